"""Heads from the built-in generator, and what every model of heads provides."""

from dataclasses import dataclass
from functools import cache
from typing import Protocol

import numpy as np
from numpy.random import Generator

from facetorch.simulation.builtin import anatomy
from facetorch.simulation.builtin.expressions import EXPRESSIONS, express
from facetorch.simulation.builtin.fields import field
from facetorch.simulation.builtin.person import colouring, hair_cover, head_shape
from facetorch.simulation.meshes import Array, Mesh, grid_triangles, scaling, translation
from facetorch.simulation.render import vertex_normals


@dataclass(frozen=True, eq=False)
class Head:
    """One person on one day, facing +z with the nose tip near the origin."""

    mesh: Mesh
    normals: Array  # [V, 3]
    places: Array  # [V, 3]: where each vertex lies on the model's mean head, whose nose tip is the origin
    nose: Array  # [3]
    frame: Array  # [4, 4]: lays the mean head on this one, by a turn, a change of size and a shift to its nose tip


class HeadModel(Protocol):
    expressions: tuple[str, ...]

    def head(self, person: Generator, day: Generator, expression: str, colored: bool) -> Head:
        """`person` decides who it is, and `day` all that changes between two scans of them."""


class BuiltInHeads:
    """Procedural heads, which need no data."""

    expressions = tuple(EXPRESSIONS)

    def head(self, person: Generator, day: Generator, expression: str, colored: bool) -> Head:
        move, mouth = express(expression, day)
        neutral = head_shape(person)
        grid = neutral + move
        nose = _nose_tip(grid)
        color = np.full((3, 1, 1), 0.5, np.float32)
        if colored:
            color, hair_color = colouring(person, day)
        hair, thickness_mm = hair_cover(person, day)
        if colored:
            color = (color + hair * (hair_color - color)) * (1 - 0.85 * mouth)

        triangles = grid_triangles(anatomy.ROWS, anatomy.COLUMNS)
        vertices = _as_rows(grid)
        normals = vertex_normals(vertices, triangles)
        vertices += normals * (thickness_mm + 0.3 * field(day, 25)).reshape(-1, 1)
        mesh = Mesh(vertices, triangles, _as_rows(color), skin=1 - hair.ravel(), hair=hair.ravel())
        places, rigid = _mean_head()
        return Head(mesh, normals, places, nose, fitted_frame(places[rigid], _as_rows(neutral)[rigid], nose))


def rigid_vertices(places: Array) -> Array:
    """The indices of some vertices on the nose, eye sockets and forehead of a mean head."""
    x, y, z = places.T
    return np.flatnonzero((np.abs(x) < 60) & (y > -15) & (y < 75) & (z > -70))[::7]


def fitted_frame(mean: Array, own: Array, nose: Array) -> Array:
    """`Head.frame`, from the same vertices [N, 3] of the mean head and of a person's."""
    mean, own = mean - mean.mean(0), own - own.mean(0)
    left, strengths, right = np.linalg.svd(own.T.astype(float) @ mean)
    turn = np.eye(4)
    turn[:3, :3] = left @ right
    return translation(nose) @ turn @ scaling(strengths.sum() / np.square(mean).sum())


@cache
def _mean_head() -> tuple[Array, Array]:
    places = _as_rows(anatomy.mean_head()) - _nose_tip(anatomy.mean_head())
    return places, rigid_vertices(places)


def _as_rows(grid: Array) -> Array:
    """[3, rows, columns] -> [rows x columns, 3]."""
    return np.array(grid.reshape(3, -1).T, np.float32, order="C")


def _nose_tip(grid: Array) -> Array:
    """The most forward vertex at the end of the nose."""
    low, high = anatomy.mean_head()[1, :, 0].searchsorted([-8, 8])
    left = anatomy.COLUMNS // 2 - 5
    window = grid[:, low:high, left:-left].reshape(3, -1)
    return window[:, window[2].argmax()]
