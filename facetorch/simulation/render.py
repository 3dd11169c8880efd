"""The renderer: a pinhole camera at the origin that looks along -z, and a z-buffer."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from facetorch.jit import exact_jit
from facetorch.simulation.meshes import Array, Mesh

NEAREST_MM = 30  # triangles that come nearer to the camera are not drawn


@dataclass(frozen=True)
class Camera:
    width: int
    height: int
    focal_px: float
    centre_px: tuple[float, float]  # the column and row straight ahead; outside the image for a view off to one side

    @classmethod
    def framing(cls, middle: Array, width_mm: float, height_mm: float, spacing_mm: float) -> "Camera":
        """Sees a window around the point `middle`, with pixels `spacing_mm` apart there."""
        width, height = round(width_mm / spacing_mm), round(height_mm / spacing_mm)
        centre = (width - 1) / 2 - middle[0] / spacing_mm, (height - 1) / 2 + middle[1] / spacing_mm
        return cls(width, height, float(-middle[2] / spacing_mm), centre)

    def points(self, pixels: Array, distances: Array) -> Array:
        """[N, 3]: the points at flat pixel indices [N] and at `distances` [N] along -z."""
        row, column = np.divmod(pixels.astype(np.int32), self.width)
        per_pixel = distances / np.float32(self.focal_px)
        x = (column.astype(np.float32) - np.float32(self.centre_px[0])) * per_pixel
        y = (np.float32(self.centre_px[1]) - row.astype(np.float32)) * per_pixel
        return np.stack([x, y, -distances], 1)


@dataclass(frozen=True)
class Light:
    direction: tuple[float, float, float] = (0.0, 0.1, 0.4)  # towards the lamp, as long as it is bright
    ambient: float = 0.45


@dataclass(frozen=True, eq=False)
class Picture:
    """What a perfect camera sees. Images are [H, W]."""

    distance: Array  # along -z; infinite where there is nothing
    facing: Array  # the cosine between the surface's normal and the ray
    skin: Array
    hair: Array
    color: Array | None  # [3, H, W]


def render(meshes: Sequence[Mesh], camera: Camera, light: Light | None) -> Picture:
    """Without a `light`, there is no colour, which is faster."""
    planes = 3 if light is None else 6
    distance = np.full((camera.height, camera.width), np.inf, np.float32)
    image = np.zeros((planes, camera.height, camera.width), np.float32)
    for mesh in meshes:
        normals = vertex_normals(mesh.vertices, mesh.triangles)
        towards = -np.einsum("vi,vi->v", normals, mesh.vertices)
        values = np.empty((planes, len(normals)), np.float32)
        values[0] = np.abs(towards) / np.sqrt(np.einsum("vi,vi->v", mesh.vertices, mesh.vertices))
        values[1], values[2] = mesh.skin, mesh.hair
        if light is not None:
            lit = light.ambient + (np.sign(towards) * (normals @ np.array(light.direction, np.float32))).clip(0)
            values[3:] = (np.asarray(mesh.color) * lit[:, None]).T
        _draw(mesh.vertices, mesh.triangles, values, camera.focal_px, *camera.centre_px, distance, image)
    return Picture(distance, image[0], image[1], image[2], None if light is None else image[3:])


@exact_jit
def vertex_normals(vertices: Array, triangles: Array) -> Array:
    """Unit normals [V, 3]."""
    normals = np.zeros_like(vertices)
    for t in range(len(triangles)):
        a, b, c = triangles[t, 0], triangles[t, 1], triangles[t, 2]
        for axis in range(3):
            i, j = (axis + 1) % 3, (axis + 2) % 3
            area = (vertices[b, i] - vertices[a, i]) * (vertices[c, j] - vertices[a, j])
            area -= (vertices[b, j] - vertices[a, j]) * (vertices[c, i] - vertices[a, i])
            normals[a, axis] += area
            normals[b, axis] += area
            normals[c, axis] += area
    for v in range(len(normals)):
        length = np.sqrt(normals[v, 0] ** 2 + normals[v, 1] ** 2 + normals[v, 2] ** 2) + np.float32(1e-9)
        for axis in range(3):
            normals[v, axis] /= length
    return normals


@exact_jit
def _draw(
    vertices: Array,
    triangles: Array,
    values: Array,
    focal_px: float,
    centre_x: float,
    centre_y: float,
    distance: Array,
    image: Array,
) -> None:
    """Draw the triangles, whose vertices carry `values` [K, V], into `image` [K, H, W] where they are the nearest."""
    height, width = distance.shape
    nearness = -1 / vertices[:, 2].astype(np.float64)  # unlike distance, it is linear across the image
    u = centre_x + focal_px * vertices[:, 0] * nearness
    v = centre_y - focal_px * vertices[:, 1] * nearness
    for t in range(len(triangles)):
        a, b, c = triangles[t, 0], triangles[t, 1], triangles[t, 2]
        if max(vertices[a, 2], vertices[b, 2], vertices[c, 2]) > -NEAREST_MM:
            continue
        top, bottom = _span(v[a], v[b], v[c], height)
        left, right = _span(u[a], u[b], u[c], width)
        area = (u[c] - u[a]) * (v[b] - v[a]) - (u[b] - u[a]) * (v[c] - v[a])
        if top >= bottom or left >= right or area == 0:
            continue
        per_area = 1 / area
        for y in range(top, bottom):
            for x in range(left, right):
                of_a = ((u[c] - x) * (v[b] - y) - (u[b] - x) * (v[c] - y)) * per_area
                of_b = ((u[a] - x) * (v[c] - y) - (u[c] - x) * (v[a] - y)) * per_area
                of_c = ((u[b] - x) * (v[a] - y) - (u[a] - x) * (v[b] - y)) * per_area
                if min(of_a, of_b, of_c) < 0:
                    continue
                here = 1 / (of_a * nearness[a] + of_b * nearness[b] + of_c * nearness[c])
                if here < distance[y, x]:
                    distance[y, x] = here
                    for k in range(len(values)):
                        image[k, y, x] = of_a * values[k, a] + of_b * values[k, b] + of_c * values[k, c]


@exact_jit
def _span(a: float, b: float, c: float, size: int) -> tuple[int, int]:
    return max(int(np.ceil(min(a, b, c))), 0), min(int(np.floor(max(a, b, c))) + 1, size)
