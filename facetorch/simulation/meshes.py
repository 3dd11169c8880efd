"""The triangle meshes that scenes are made of, and simple shapes to build them from. Lengths are in mm."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

Array = np.ndarray


@dataclass(frozen=True, eq=False)
class Mesh:
    """Each property is given for every vertex, or once for all of them."""

    vertices: Array  # [V, 3] float32
    triangles: Array  # [T, 3] int32
    color: Array | tuple[float, float, float] = (0.5, 0.5, 0.5)  # [V, 3] in 0..1, before lighting
    skin: Array | float = 0.0  # [V]: 1 on bare skin of the head, 0 on hair and on everything else
    hair: Array | float = 0.0  # [V] in 0..1; sensors measure hair badly

    def moved(self, pose: Array) -> "Mesh":
        return replace(self, vertices=transformed(pose, self.vertices))


def transformed(pose: Array, points: Array) -> Array:
    """`points` [N, 3] under the 4 x 4 `pose`."""
    pose = pose.astype(np.float32)
    return points @ pose[:3, :3].T + pose[:3, 3]


def rotation(yaw_deg: float, pitch_deg: float, roll_deg: float) -> Array:
    """A 4 x 4 pose of right-handed turns about y, then x, then z."""
    angles = np.radians([yaw_deg, pitch_deg, roll_deg])
    (cy, cp, cr), (sy, sp, sr) = np.cos(angles), np.sin(angles)
    yaw = np.array([[cy, 0, sy], [0, 1, 0], [-sy, 0, cy]])
    pitch = np.array([[1, 0, 0], [0, cp, -sp], [0, sp, cp]])
    roll = np.array([[cr, -sr, 0], [sr, cr, 0], [0, 0, 1]])
    pose = np.eye(4)
    pose[:3, :3] = roll @ pitch @ yaw
    return pose


def translation(shift: ArrayLike) -> Array:
    pose = np.eye(4)
    pose[:3, 3] = shift
    return pose


def scaling(factors: ArrayLike) -> Array:
    return np.diag([*np.broadcast_to(factors, 3), 1.0])


def waves(random: Generator, points: Array, wavelength_mm: ArrayLike, count: int = 8) -> Array:
    """A smooth random field [N] of unit variance over `points` [N, 3]. The wavelength may differ along each axis."""
    frequencies = random.normal(size=(count, 3)) * 2 * np.pi / np.sqrt(3) / wavelength_mm
    phases = frequencies.astype(np.float32) @ points.T
    phases += random.uniform(0, 2 * np.pi, (count, 1)).astype(np.float32)
    return np.sin(phases).sum(0) * np.float32(np.sqrt(2 / count))


@cache
def grid_triangles(rows: int, columns: int) -> Array:
    """Two triangles a cell, [T, 3], facing +z if rows go up and columns go right."""
    index = np.arange(rows * columns, dtype=np.int32).reshape(rows, columns)
    a, b, c, d = index[:-1, :-1], index[:-1, 1:], index[1:, 1:], index[1:, :-1]
    return np.stack([a, b, c, a, c, d], -1).reshape(-1, 3)


def sheet(x: Array, y: Array, z: Array) -> Mesh:
    """The surface through a grid of points, whose coordinates broadcast to [rows, columns]."""
    grid = np.stack(np.broadcast_arrays(x, y, z), -1).astype(np.float32)
    return Mesh(grid.reshape(-1, 3), grid_triangles(*grid.shape[:2]))


@cache
def _unit_ball(rows: int, squareness: float) -> Mesh:
    latitude = np.linspace(-np.pi / 2, np.pi / 2, rows)[:, None]
    longitude = np.linspace(-np.pi, np.pi, 2 * rows - 1)
    ball = sheet(np.cos(latitude) * np.sin(longitude), np.sin(latitude), np.cos(latitude) * np.cos(longitude))
    lengths = (np.abs(ball.vertices) ** squareness).sum(1, keepdims=True) ** (1 / squareness)
    return replace(ball, vertices=ball.vertices / lengths)


def ellipsoid(centre: ArrayLike, radii: ArrayLike, rows: int = 13, squareness: float = 2) -> Mesh:
    """With a `squareness` of 2 it is round, and with 20 nearly a box."""
    return _unit_ball(rows, squareness).moved(translation(centre) @ scaling(radii))


def rod(start: ArrayLike, end: ArrayLike, radius: float) -> Mesh:
    """A cylinder with rounded ends, such as a finger."""
    along = np.subtract(end, start)
    length = np.linalg.norm(along)
    across = np.cross(along, (0.3, 0.5, 0.8))
    across /= np.linalg.norm(across)
    pose = translation(np.add(start, end) / 2)
    pose[:3, :3] = np.stack([across, along / length, np.cross(across, along / length)], 1)
    ball = _unit_ball(6, 2)
    vertices = ball.vertices * radius
    vertices[:, 1] += np.sign(vertices[:, 1]) * length / 2
    return replace(ball, vertices=vertices).moved(pose)


def crumpled(mesh: Mesh, random: Generator, height_mm: float, wavelength_mm: ArrayLike) -> Mesh:
    """With smooth random bumps, pushed out from its middle."""
    outwards = mesh.vertices - mesh.vertices.mean(0)
    outwards /= np.linalg.norm(outwards, axis=1, keepdims=True) + 1e-6
    bumps = np.float32(height_mm) * waves(random, mesh.vertices, wavelength_mm)
    return replace(mesh, vertices=mesh.vertices + outwards * bumps[:, None])
