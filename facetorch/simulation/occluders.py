"""What people wear or hold in front of their faces. Each is made to fit a face that looks along +z from the origin."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from facetorch.simulation.heads import Head
from facetorch.simulation.meshes import (
    Mesh,
    crumpled,
    ellipsoid,
    rod,
    rotation,
    sheet,
    translation,
    waves,
)

DARK = (0.08, 0.07, 0.07)
SKIN = (0.8, 0.62, 0.52)


def mask(random: Generator) -> list[Mesh]:
    """A surgical mask or a respirator, from the nose to under the chin."""
    between = random.uniform
    across, up = np.linspace(-1, 1, 25), np.linspace(0, 1, 45)[:, None]
    x = across * between(58, 76)
    top = between(4, 26) - between(0, 22) * across**2
    bottom = between(-95, -72) + between(0, 35) * across**2
    y = bottom + up * (top - bottom)
    z = between(-2, 6) - x**2 / between(60, 100) - y**2 / np.where(y > 0, between(40, 200), between(190, 450))
    z += 16 * random.random() ** 3 * np.exp(-((x / 30) ** 2) - ((y + 30) / 30) ** 2)
    z += between(0, 1.6) * np.sin(y / between(2, 5) + between(0, 7))
    cloth = crumpled(sheet(x, y, z), random, between(0, 1.2), 45)
    return [replace(cloth, color=(0.6, 0.75, 0.9))]


def glasses(random: Generator) -> list[Mesh]:
    """Frames with clear lenses, which sensors see through."""
    return _spectacles(random, tinted=False)


def sunglasses(random: Generator) -> list[Mesh]:
    return _spectacles(random, tinted=True)


def _spectacles(random: Generator, tinted: bool) -> list[Mesh]:
    between = random.uniform
    half_width, half_height, eye_y = between(24, 31), between(14, 24), between(31, 39)
    front, wrap = between(-22, -11), between(170, 600)
    angle = np.linspace(0, 2 * np.pi, 21)
    reach = np.linspace(0 if tinted else between(0.8, 0.92), 1, 4)[:, None]
    parts = [rod((-9, eye_y + 6, front), (9, eye_y + 6, front), 2)]
    for side in (-1, 1):
        x = side * (half_width + 5) + half_width * reach * np.cos(angle)
        parts.append(sheet(x, eye_y + half_height * reach * np.sin(angle), front - x**2 / wrap))
        hinge_x = 2 * half_width + 5
        parts.append(rod((side * hinge_x, eye_y + 6, front - hinge_x**2 / wrap), (side * 80, eye_y, -130), 2.5))
    return [replace(part, color=DARK) for part in parts]


def hand(random: Generator) -> list[Mesh]:
    """A hand and forearm, over the mouth, an eye or a cheek."""
    between = random.uniform
    parts = [ellipsoid((0, 0, 0), (42, 50, 14), 9, 3), rod((0, -55, 0), (0, -290, between(0, 130)), between(24, 34))]
    spread, curl = between(0, 0.5), between(0, 50)
    for x in (-29.0, -10.0, 10.0, 29.0):
        parts.append(rod((x, 42, 0), (x * (1 + 2 * spread), 120 - abs(x) / 2 - curl / 2, -curl), 9))
    side = random.choice([-1, 1])
    parts.append(rod((side * 36, -20, 0), (side * between(50, 90), 35, -10), 10))
    x, y = between(-65, 65), between(-85, 45)
    place = translation((x, y, between(14, 45) - x**2 / 130))
    pose = place @ rotation(0.7 * x, 0, random.normal(0.5 * x, 35)) @ translation((0, -between(10, 70), 0))
    return [replace(part.moved(pose), color=SKIN) for part in parts]


def hat(random: Generator) -> list[Mesh]:
    between = random.uniform
    rim_y = between(62, 90)
    crown = ellipsoid((0, rim_y, -115), (between(84, 98), between(75, 105), between(102, 115)), 17)
    crown.vertices[:, 1] = np.maximum(crown.vertices[:, 1], rim_y)
    parts = [crumpled(crown, random, between(0, 2), 60)]
    if random.random() < 0.6:
        parts.append(ellipsoid((0, rim_y + 3, between(-110, -20)), (between(75, 140), 5, between(70, 150))))
    color = tuple(between(0.1, 0.7, 3))
    return [replace(part, color=color) for part in parts]


def long_hair(random: Generator) -> list[Mesh]:
    """A curtain round the head, which may hang over a cheek. A hood or a headscarf looks much the same."""
    between = random.uniform
    y = np.linspace(between(-290, -40), 150, 30)[:, None]
    parting = np.clip((125 - y) / 70, 0.01, 1) ** 0.5
    left, right = np.radians(between(28, 85, 2))
    angle = left * parting + np.linspace(0, 1, 41) * (2 * np.pi - (left + right) * parting)
    girth = np.sqrt(1 - np.clip((y - 30) / 121, 0, 1) ** 2) * (1 + between(-0.1, 0.5) * np.clip(-y / 200, 0, 1))
    curtain = sheet(between(84, 118) * girth * np.sin(angle), y, -122 + between(95, 115) * girth * np.cos(angle))
    curtain = crumpled(curtain, random, between(1, 6), (between(30, 70), between(50, 250), 60))
    return [replace(curtain, color=DARK, hair=1.0)]


def big_hair(random: Generator) -> list[Mesh]:
    between = random.uniform
    radii = between(80, 125), between(85, 125), between(85, 105)
    bush = ellipsoid((0, between(55, 85), -55 - radii[2]), radii, 25)
    return [replace(crumpled(bush, random, between(1, 7), between(30, 80)), color=DARK, hair=1.0)]


def collar(random: Generator) -> list[Mesh]:
    """A collar or a scarf. Unlike the rest, it belongs to the body, and does not turn with the head."""
    between = random.uniform
    gap = between(0, 0.8)
    angle, round_it = np.linspace(gap, 2 * np.pi - gap, 33), np.linspace(0, 2 * np.pi, 9)[:, None]
    radius = between(58, 78) + between(3, 22) * np.cos(round_it)
    y = between(-135, -110) - between(5, 35) * np.cos(angle) + between(10, 28) * np.sin(round_it)
    return [crumpled(sheet(radius * np.sin(angle), y, -135 + radius * np.cos(angle)), random, between(0, 6), 60)]


def with_beard(head: Head, random: Generator) -> Head:
    """Anything from a goatee to a full beard."""
    x, y, z = head.places.T
    half_width = random.choice([random.uniform(22, 38), 85])
    upper_edge = -17 + np.abs(x) ** 2 / 260 - 18 * np.exp(-(((np.abs(x) - 42) / 16) ** 2))
    beard = np.clip(np.minimum(upper_edge - y, half_width - np.abs(x)) / 8, 0, 1) * (y > -105) * (z > -120)
    beard = (beard * np.clip((x / 24) ** 2 + ((y + 38) / 7) ** 2 - 0.5, 0, 1)).astype(np.float32)  # not the lips
    length_mm = 2 + 22 * random.random() ** 2 * np.clip(-y / 75, 0, 1) ** 2
    thickness_mm = (beard * length_mm * (1 + 0.2 * waves(random, head.places, 25))).astype(np.float32)
    mesh = replace(
        head.mesh,
        vertices=head.mesh.vertices + head.normals * thickness_mm[:, None],
        color=np.asarray(head.mesh.color) * (1 - 0.75 * beard[:, None]),
        skin=head.mesh.skin * (thickness_mm < 6),
        hair=np.maximum(head.mesh.hair, 0.5 * beard),
    )
    return replace(head, mesh=mesh)


OCCLUDERS: dict[str, Callable[[Generator], list[Mesh]]] = {
    make.__name__: make for make in (mask, glasses, sunglasses, hand, hat, long_hair, big_hair)
}
