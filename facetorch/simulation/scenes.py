"""People and rooms, placed in front of the camera and scanned."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from facetorch.simulation.builtin.body import AXIS_Z_MM, body
from facetorch.simulation.heads import Head
from facetorch.simulation.meshes import Array, Mesh, crumpled, ellipsoid, rod, rotation, sheet, translation, waves
from facetorch.simulation.occluders import OCCLUDERS, collar, with_beard
from facetorch.simulation.render import Camera, Light, render
from facetorch.simulation.sensors import Sensor

NECK = np.array([0, -45, AXIS_Z_MM])  # the head turns about this point


@dataclass(frozen=True, eq=False)
class Person:
    meshes: list[Mesh]  # in the camera's axes
    pose: Array  # [4, 4]: lays the mean head on theirs; see `Head.frame`


@dataclass(frozen=True, eq=False)
class Capture:
    """A simulated scan with its truth, in the camera's axes."""

    points: Array  # [N, 3]
    colors: Array | None  # [N, 3] in 0..1
    skin: Array  # [N] bool: the point lies on the bare skin of a head
    poses: list[Array]  # of each person


def person(
    head: Head,
    nose: Array,
    angles_deg: Sequence[float],
    day: Generator,
    wearing: Collection[str] = (),
    body_yaw_deg: float | None = None,
    folds_mm: float = 0,
) -> Person:
    """`head` on shoulders, with its nose tip at `nose`. Unless told, the shoulders follow half of its yaw."""
    torso = body(np.reshape(head.mesh.color, (-1, 3)).mean(0), day)
    clothes = [crumpled(torso, day, folds_mm, day.uniform(40, 160, 3)) if folds_mm else torso]
    if "collar" in wearing:
        clothes += collar(day)
    if "beard" in wearing:
        head = with_beard(head, day)
    worn = [mesh.moved(head.frame) for name, make in OCCLUDERS.items() if name in wearing for mesh in make(day)]

    head_turn = rotation(*angles_deg) @ translation(-NECK)
    body_turn = rotation(angles_deg[0] / 2 if body_yaw_deg is None else body_yaw_deg, 0, 0) @ translation(-NECK)
    shift = translation(nose - (head_turn @ [*head.nose, 1])[:3])
    meshes = [mesh.moved(shift @ head_turn) for mesh in (head.mesh, *worn)]
    return Person(meshes + [mesh.moved(shift @ body_turn) for mesh in clothes], shift @ head_turn @ head.frame)


def room(random: Generator, near: Array) -> list[Mesh]:
    """A wall, and furniture beside and behind the point `near`."""
    behind_mm = 260 + 2500 * random.random() ** 3
    steps = np.linspace(-4000, 4000, 17)
    tilt = rotation(random.normal(0, 12), random.normal(0, 5), 0)
    wall = sheet(steps, steps[:, None], np.zeros(1)).moved(translation(near - (0, 0, behind_mm)) @ tilt)
    things = []
    for _ in range(random.integers(5)):
        direction = random.uniform(0, 2 * np.pi)
        away = random.uniform(260, 450) * np.array([np.cos(direction), np.sin(direction), 0])
        things += thing(random, near + away - (0, 0, random.uniform(120, behind_mm)))
    return [wall, *things]


def thing(random: Generator, centre: Array) -> list[Mesh]:
    """Something that is no face, though it may have a head's size and a bump or two: a ball, box, cushion or lamp."""
    between = random.uniform
    radii = between(50, 130) * random.lognormal(0, 0.3, 3)
    lump = ellipsoid((0, 0, 0), radii, 29, float(random.choice([2, 2, 2, 3, 20])))
    parts = [crumpled(lump, random, 14 * random.random() ** 2, between(40, 220))]
    for _ in range(random.integers(4)):
        start = lump.vertices[random.integers(len(lump.vertices))]
        parts.append(rod(start, start + random.normal(0, between(8, 70), 3), between(5, 30)))
    pose = translation(centre) @ rotation(*between(-180, 180, 3))
    color = tuple(between(0.1, 0.8, 3))
    return [replace(part.moved(pose), color=color) for part in parts]


def cloth(random: Generator, centre: Array) -> list[Mesh]:
    """A curtain or a blanket: a sheet with folds of every size."""
    steps = np.linspace(-300, 300, 100)
    flat = sheet(steps, steps[:, None], np.zeros(1))
    for _ in range(2):
        wavelength_mm = random.uniform(35, 300)
        flat.vertices[:, 2] += random.uniform(0, 0.12) * wavelength_mm * waves(random, flat.vertices, wavelength_mm, 16)
    return [flat.moved(translation(centre) @ rotation(*random.normal(0, 20, 3)))]


def capture(
    people: Sequence[Person],
    things: Sequence[Mesh],
    camera: Camera,
    sensor: Sensor,
    random: Generator,
    light: Light | None = None,
) -> Capture:
    """Scan a scene. Without a `light` the scan has no colours."""
    picture = render([*(mesh for each in people for mesh in each.meshes), *things], camera, light)
    pixels, distances = sensor.measure(picture, camera, random)
    colors = None
    if picture.color is not None:
        grain = 0.008 * random.standard_normal((len(pixels), 1), np.float32)
        colors = (picture.color.reshape(3, -1).take(pixels, 1).T + grain).clip(0, 1)
    skin = picture.skin.take(pixels) > 0.5
    return Capture(camera.points(pixels, distances), colors, skin, [each.pose for each in people])
