"""Batches of random scenes, for training."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.random import Generator
from pydantic import Field

from facetorch.settings import Settings
from facetorch.simulation.builtin.expressions import EXPRESSIONS
from facetorch.simulation.heads import BuiltInHeads, HeadModel
from facetorch.simulation.ict import Clone, load_ict
from facetorch.simulation.meshes import Array, Mesh, rotation, translation
from facetorch.simulation.occluders import hand
from facetorch.simulation.render import Camera
from facetorch.simulation.scenes import Capture, Person, capture, cloth, person, room, thing
from facetorch.simulation.sensors import Sensor, SensorKind

SENSORS: dict[SensorKind, float] = {"laser": 0.3, "structured_light": 0.25, "time_of_flight": 0.45}
WORN = {
    "beard": 0.15,
    "mask": 0.13,
    "glasses": 0.1,
    "sunglasses": 0.1,
    "hand": 0.1,
    "hat": 0.07,
    "long_hair": 0.25,
    "big_hair": 0.2,
    "collar": 0.3,
}
BUILT_IN_SHARE = 0.12  # of the heads, when there is also a clone of ICT-FaceKit


class Simulator(Settings):
    """Scenes of every kind that the finder must handle. A scene depends only on these settings and on its seed."""

    heads: Clone | None = None  # a clone of ICT-FaceKit; without one, all heads come from the built-in generator
    rooms: float = Field(default=0.25, ge=0, le=1)  # the share of scenes with a wall and furniture
    bystanders: float = Field(default=0.08, ge=0, le=1)  # with a second person
    faceless: float = Field(default=0.16, ge=0, le=1)  # with only things, a body, or the back of a head

    def captures(self, seeds: Iterable[int]) -> list[Capture]:
        return [self._capture(np.random.default_rng(seed)) for seed in seeds]

    def _capture(self, random: Generator) -> Capture:
        sensor = random_sensor(random)
        off_axis = random.normal(0, random.choice([0.04, 0.22]), 2) * (1, 0.6)
        nose = sensor.distance_mm * np.array([*off_axis, -1])
        people: list[Person] = []
        things = room(random, nose) if random.random() < self.rooms else []
        if random.random() < self.faceless:
            things += self._no_face(random, nose)
        else:
            people.append(self._person(random, nose, random_angles(random)))
        if people and random.random() < self.bystanders:
            beside = random.choice([-1, 1]) * random.uniform(170, 280), random.normal(0, 70), -random.uniform(0, 500)
            people.append(self._person(random, nose + beside, random_angles(random)))
        middle = (people[0].pose @ (0, 0, -70, 1))[:3] if people else nose
        middle = middle + random.normal((0, -10, 0), (25, 25, 0))
        width_mm = random.uniform(270, 460) + 250 * (len(people) > 1)
        camera = Camera.framing(middle, width_mm, random.uniform(300, 480), sensor.spacing_mm)
        return capture(people, things, camera, sensor, random)

    def _person(self, random: Generator, nose: Array, angles_deg: Array) -> Person:
        expression = "neutral" if random.random() < 0.5 else str(random.choice(list(EXPRESSIONS)))
        head = head_model(self.heads, random).head(random, random, expression, colored=False)
        wearing = [name for name, share in WORN.items() if random.random() < share]
        body_yaw_deg = angles_deg[0] * random.random() + random.normal(0, 10)
        return person(head, nose, angles_deg.tolist(), random, wearing, body_yaw_deg, folds_mm=7 * random.random() ** 2)

    def _no_face(self, random: Generator, near: Array) -> list[Mesh]:
        kind = random.choice(["back of a head", "body", "hand", "cloth", "things"], p=[0.28, 0.2, 0.07, 0.13, 0.32])
        if kind == "back of a head":
            angles = np.array([random.uniform(128, 232), random.normal(0, 20), random.normal(0, 15)])
            return self._person(random, near - (150 * np.sin(np.radians(-angles[0])), 0, 180), angles).meshes
        if kind == "body":
            return self._person(random, near - (0, -150, 0), random_angles(random)).meshes[1:]
        if kind == "cloth":
            return cloth(random, near)
        if kind == "hand":
            pose = translation(near) @ rotation(*random.normal(0, 50, 3))
            return [mesh.moved(pose) for mesh in hand(random)]
        centres = near - (0, 0, 120) + random.normal(0, 1, (random.integers(1, 4), 3)) * (70, 70, 30)
        return [mesh for centre in centres for mesh in thing(random, centre)]


def head_model(clone: Path | None, random: Generator) -> HeadModel:
    """Mostly ICT-FaceKit's, if there is a `clone` of it."""
    if clone is None or random.random() < BUILT_IN_SHARE:
        return BuiltInHeads()
    return load_ict(clone)


def random_sensor(random: Generator) -> Sensor:
    kinds = list(SENSORS)
    return Sensor.random(kinds[random.choice(len(kinds), p=list(SENSORS.values()))], random)


def random_angles(random: Generator) -> Array:
    """Yaw, pitch and roll in degrees: often nearly frontal, and sometimes in full profile."""
    kind = random.random()
    if kind < 0.3:
        return random.normal(0, (10, 9, 5))
    if kind < 0.7:
        return np.array([random.uniform(-95, 95), random.normal(0, 14), random.normal(0, 8)])
    if kind < 0.85:
        return np.array([random.normal(0, 18), random.uniform(-55, 55), random.normal(0, 14)])
    return random.uniform(-1, 1, 3) * (95, 56, 40)
