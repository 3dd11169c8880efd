"""Heads from ICT-FaceKit (USC Institute for Creative Technologies), read from the user's own clone of it."""

from functools import cache
from itertools import islice
from pathlib import Path
from typing import Annotated

import numpy as np
from numpy.random import Generator
from pydantic import AfterValidator

from facetorch.errors import FacetorchError
from facetorch.simulation.heads import Head, fitted_frame, rigid_vertices
from facetorch.simulation.meshes import Array, Mesh, waves
from facetorch.simulation.render import vertex_normals
from facetorch.storage.files import absolute

Clone = Annotated[Path, AfterValidator(absolute)]  # a setting that names the clone's folder

NEUTRAL = "generic_neutral_mesh.obj"
VERTICES = 26_719
SKIN, EYEBALLS = range(11_248), range(21_451, 24_591)
KEPT = np.array([*SKIN, *EYEBALLS])  # not the teeth, tongue or lashes
MM_PER_UNIT = 10

# The blend shapes of each expression, by the start of their names.
EXPRESSIONS: dict[str, dict[str, float]] = {
    "neutral": {},
    "smile": {"mouthSmile": 0.8, "cheekRaiser": 0.4, "cheekSquint": 0.4, "mouthDimple": 0.2, "eyeSquint": 0.3},
    "laugh": {"mouthSmile": 0.9, "cheekRaiser": 0.6, "jawOpen": 0.35, "mouthLowerDown": 0.4, "mouthUpperUp": 0.4},
    "surprise": {"jawOpen": 0.6, "mouthFunnel": 0.2, "browInnerUp": 0.8, "browOuterUp": 0.8, "eyeWide": 0.7},
    "disgust": {"noseSneer": 0.8, "browDown": 0.7, "mouthUpperUp": 0.5, "mouthFrown": 0.3, "cheekSquint": 0.4},
    "puff": {"cheekPuff": 0.9, "mouthPucker": 0.5},
    "sad": {"mouthFrown": 0.8, "browInnerUp": 0.6, "browDown": 0.3, "mouthShrugLower": 0.5},
    "grimace": {},  # any shapes at all
}
GRIMACE_SHAPES = 7
IDLE_SHAPES = 6  # that are slightly active in any scan
RELIEF = ((70, 0.8), (35, 0.55), (18, 0.3))  # wavelength and height in mm of the personal detail that the model lacks
# Dark patches at (x, y) and their mirror images: half width, half height and strength.
SHADING = ((31, 51, 19, 4, 0.55), (32, 35, 9, 4, 0.6), (0, -35, 22, 7, 0.25))


class IctHeads:
    expressions = tuple(EXPRESSIONS)

    def __init__(self, clone: Path) -> None:
        folder = clone / "FaceXModel" if (clone / "FaceXModel").is_dir() else clone
        identities = sorted(folder.glob("identity[0-9]*.obj"))
        shapes = sorted(set(folder.glob("*.obj")) - {*identities, folder / NEUTRAL})
        if not (folder / NEUTRAL).is_file() or not identities or not shapes:
            raise FacetorchError(f"{clone}: is not a clone of ICT-FaceKit, whose FaceXModel folder holds {NEUTRAL}")
        neutral = _read_vertices(folder / NEUTRAL)
        self.identities = np.stack([_read_vertices(path) - neutral for path in identities])
        self.shapes = np.stack([_read_vertices(path) - neutral for path in shapes])
        self.shape_names = np.array([path.stem for path in shapes])
        self.triangles = _read_triangles(folder / NEUTRAL)
        self.tip = neutral[:, 2].argmax()
        self.places = neutral - neutral[self.tip]
        self.rigid = rigid_vertices(self.places[: len(SKIN)])

    def head(self, person: Generator, day: Generator, expression: str, colored: bool) -> Head:
        weights = person.standard_normal(len(self.identities), np.float32)
        neutral = self.places + np.einsum("m,mvi->vi", weights, self.identities)
        size = np.float32(person.uniform(0.93, 1.03))
        vertices = (neutral + self._expression(expression, day)) * size

        folded = self.places.copy()  # fields over it are the same on both sides of the face
        folded[:, 0] = np.abs(folded[:, 0])
        relief = sum(height * waves(person, folded, wavelength) for wavelength, height in RELIEF)
        relief += 0.4 * waves(person, self.places, 60) + 0.3 * waves(day, self.places, 45)
        normals = vertex_normals(vertices, self.triangles)
        nose = vertices[self.tip] + normals[self.tip] * relief[self.tip]
        hair, thickness_mm = self._hair(person, day)
        vertices += normals * (relief + hair * thickness_mm)[:, None]

        color = self._color(person, day, hair) if colored else (0.5, 0.5, 0.5)
        mesh = Mesh(vertices, self.triangles, color, skin=1 - hair, hair=hair)
        frame = fitted_frame(self.places[self.rigid], neutral[self.rigid] * size, nose)
        return Head(mesh, normals, self.places, nose, frame)

    def _expression(self, name: str, day: Generator) -> Array:
        weights = np.zeros(len(self.shapes), np.float32)
        weights[day.choice(len(weights), IDLE_SHAPES)] = np.abs(day.normal(0, 0.2, IDLE_SHAPES))
        if name == "grimace":
            weights[day.choice(len(weights), GRIMACE_SHAPES)] = day.uniform(0.2, 0.9, GRIMACE_SHAPES)
        weights[np.char.startswith(self.shape_names, "jaw")] *= 0.5
        weights[np.char.startswith(self.shape_names, "eyeBlink")] = day.random() ** 8
        strength = day.uniform(0.5, 1.2)
        for start, weight in EXPRESSIONS[name].items():
            chosen = np.char.startswith(self.shape_names, start)
            weights[chosen] += weight * strength * day.uniform(0.6, 1.3) * day.uniform(0.8, 1.2, chosen.sum())
        active = np.flatnonzero(weights)
        return np.einsum("m,mvi->vi", weights[active], self.shapes[active])

    def _hair(self, person: Generator, day: Generator) -> tuple[Array, Array]:
        """Where the hair is, in 0..1, and its thickness in mm. Some days it falls on the brow."""
        _, y, z = self.places.T
        hairline_mm = person.uniform(85, 115) - 50 * day.random() ** 3
        further_back_mm = np.clip((-z - 65) * person.uniform(0.5, 1.1), 0, 150)
        hair = np.clip((y - hairline_mm + further_back_mm + 6 * waves(day, self.places, 70)) / 8, 0, 1)
        thickness_mm = 25 * person.random() ** 2 * (1 + 0.3 * waves(day, self.places, (30, 60, 60))) + 1
        return hair.astype(np.float32), thickness_mm.astype(np.float32)

    def _color(self, person: Generator, day: Generator, hair: Array) -> Array:
        x, y, z = self.places.T
        shade = 1 + 0.04 * waves(person, self.places, 24) + 0.03 * waves(person, self.places, 12)
        shade += 0.012 * waves(day, self.places, 14)
        for across, up, width, height, strength in SHADING:
            distance = ((np.abs(x) - across) / width) ** 2 + ((y - up - person.normal()) / height) ** 2
            shade *= 1 - strength * person.uniform(0.7, 1.2) * np.exp(-distance) * (z > -80)
        return (shade * (1 - 0.8 * hair))[:, None] * np.array([0.92, 0.72, 0.62]) * person.uniform(0.45, 1)


@cache
def load_ict(clone: Path) -> IctHeads:
    """Reading takes a few seconds, so a process does it once."""
    return IctHeads(clone)


def _read_vertices(path: Path) -> Array:
    try:
        with path.open() as file:
            lines = list(islice((line for line in file if line.startswith("v ")), VERTICES))
        return np.loadtxt(lines, np.float32, usecols=(1, 2, 3))[KEPT] * MM_PER_UNIT
    except (ValueError, IndexError) as error:
        raise FacetorchError(f"{path}: is not one of ICT-FaceKit's meshes, which have {VERTICES:,} vertices") from error


def _read_triangles(path: Path) -> Array:
    """Those among the vertices that are kept."""
    triangles = []
    with path.open() as file:
        for line in file:
            if line.startswith("f "):
                corners = [int(word.partition("/")[0]) - 1 for word in line.split()[1:]]
                triangles += [(corners[0], corners[i], corners[i + 1]) for i in range(1, len(corners) - 1)]
    renumbered = np.full(VERTICES, -1, np.int32)
    renumbered[KEPT] = np.arange(len(KEPT))
    numbers = renumbered[triangles]
    return numbers[(numbers >= 0).all(1)]
