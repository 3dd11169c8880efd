"""The reader of synthetic scans: it poses and lights a person, and has the simulator scan them."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
import torch
from numpy.random import Generator
from pydantic import Field

from facetorch.scan import Scan
from facetorch.settings import Settings
from facetorch.simulation import scenes
from facetorch.simulation.heads import BuiltInHeads, Head, HeadModel
from facetorch.simulation.ict import Clone, load_ict
from facetorch.simulation.render import Camera, Light
from facetorch.simulation.sensors import TYPICAL, Sensor, SensorKind

Wearable = Literal["beard", "mask", "glasses", "sunglasses", "hand", "hat", "long_hair", "big_hair"]

FIRST_TURN_DEG = 8  # people face the camera for their first scan
BEHIND_MM = (300, 450)  # how far the bystander stands behind the person
COLLAR_MM = -135  # below the nose tip
# Separate random streams, so that one setting changes one thing.
PERSON, DAY, PLACE, SENSOR, LIGHT, BYSTANDER, ROOM = range(7)


@dataclass(frozen=True)
class Sitting:
    """One scan of one person."""

    subject: str
    take: int
    expression: str

    @property
    def name(self) -> str:
        return f"synthetic/{self.subject}_{self.take}_{self.expression}"

    @classmethod
    def named(cls, name: str) -> "Sitting":
        subject, take, expression = name.removeprefix("synthetic/").split("_")
        return cls(subject, int(take), expression)


class Scanner(Settings):
    """A scan depends only on these settings and on its name. Each None is the value that is typical of the sensor."""

    seed: int = Field(default=0, ge=0)
    heads: Clone | None = None  # a clone of ICT-FaceKit, in place of the built-in generator
    sensor: SensorKind = "laser"
    resolution: int = Field(default=320, ge=64, le=2560)  # columns of a 4:3 range image; 640 is FRGC's size
    noise_mm: float | None = Field(default=None, ge=0, le=20)  # standard deviation of depth
    spikes: float | None = Field(default=None, ge=0, le=1)  # share of points thrown tens of mm off
    holes: float | None = Field(default=None, ge=0, le=0.9)  # share of the skin that is lost, in blobs
    turn_deg: float = Field(default=15, ge=0, le=90)  # largest yaw; pitch goes to 0.6 and roll to 0.4 of it
    wearing: tuple[Wearable, ...] = ()  # in every scan but a person's first
    room: bool = False  # a wall and furniture
    bystander: bool = False  # somebody else, further back

    stage_version: ClassVar[int] = 2

    def files(self, path: str, texture: str = "") -> list[Path]:
        return []

    def read(self, path: str, texture: str = "") -> Scan:
        sitting, sensor = Sitting.named(path), self._sensor()
        model = BuiltInHeads() if self.heads is None else load_ict(self.heads)
        day = self._random(sitting, DAY)
        head = model.head(self._random(sitting, PERSON), day, sitting.expression, colored=True)
        nose, angles = self.placement(sitting)
        wearing = self.wearing if sitting.take else ()
        people = [scenes.person(_above_collar(head), nose, angles.tolist(), day, wearing)]
        if self.bystander:
            people.append(_bystander(model, nose, self._random(sitting, BYSTANDER)))
        rearmost = nose - (0, 0, max(BEHIND_MM)) if self.bystander else nose
        things = scenes.room(self._random(sitting, ROOM), rearmost) if self.room else []

        light = _light(self._random(sitting, LIGHT))
        width, height = self.resolution, self.resolution * 3 // 4
        camera = Camera(width, height, sensor.distance_mm / sensor.spacing_mm, ((width - 1) / 2, (height - 1) / 2))
        scan = scenes.capture(people, things, camera, sensor, self._random(sitting, SENSOR), light)
        return Scan(torch.from_numpy(scan.points), torch.from_numpy(np.ascontiguousarray(scan.colors)))

    def placement(self, sitting: Sitting) -> tuple[np.ndarray, np.ndarray]:
        """The truth, known without rendering: the nose tip in mm, and yaw, pitch and roll in degrees."""
        spread = self._random(sitting, PLACE).uniform(-1, 1, (2, 3))
        turn_deg = self.turn_deg if sitting.take else min(self.turn_deg, FIRST_TURN_DEG)
        nose = spread[0] * (30, 15, 100) + (0, 10, -TYPICAL[self.sensor].distance_mm)
        return nose, spread[1] * (1, 0.6, 0.4) * turn_deg

    def _sensor(self) -> Sensor:
        typical = TYPICAL[self.sensor]
        faults = self.model_dump(include={"noise_mm", "spikes", "holes"}, exclude_none=True)
        default_columns = Scanner.model_fields["resolution"].default
        return replace(typical, spacing_mm=typical.spacing_mm * default_columns / self.resolution, **faults)

    def _random(self, sitting: Sitting, stream: int) -> Generator:
        take = 0 if stream == PERSON else sitting.take
        return np.random.default_rng([stream, take, *sitting.subject.encode(), 256, self.seed])


def _above_collar(head: Head) -> Head:
    """ICT-FaceKit's heads are busts, whose shoulders would turn with them and show through the shirt."""
    triangles, is_above = head.mesh.triangles, head.places[:, 1] > COLLAR_MM
    if is_above.all():
        return head
    return replace(head, mesh=replace(head.mesh, triangles=triangles[is_above[triangles].any(1)]))


def _bystander(model: HeadModel, near: np.ndarray, random: Generator) -> scenes.Person:
    beside = random.choice([-1, 1]) * random.uniform(190, 215), random.normal(0, 20), -random.uniform(*BEHIND_MM)
    head = _above_collar(model.head(random, random, "neutral", colored=True))
    return scenes.person(head, near + beside, random.normal(0, 8, 3).tolist(), random)


def _light(random: Generator) -> Light:
    lamp = np.array([random.normal(0, 0.22), random.normal(0.2, 0.12), 1])
    lamp *= random.uniform(0.3, 0.5) / np.linalg.norm(lamp)
    return Light(tuple(lamp), ambient=random.uniform(0.35, 0.55))
