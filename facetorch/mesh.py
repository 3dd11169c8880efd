"""Points spread over a mesh's surface, so that a coarse mesh can be treated as a cloud."""

import math

import numpy as np
import torch
from torch import Tensor

from facetorch.checks import checked
from facetorch.errors import FacetorchError
from facetorch.jit import exact_jit
from facetorch.scan import Scan

HUGE_AREA = 40  # times the area of the triangle at the 90th percentile
HUGE_SHARE = 0.15  # of the points, at most, go to such triangles


@checked
def surface_points(scan: Scan, count: int) -> tuple[Tensor, Tensor | None]:
    """About `count` points [M, 3] on the triangles, and their colours [M, 3]. A cloud comes back as it is.

    Each triangle is cut by one square lattice, seen along the axis that it faces most. The lattice runs on across
    edges, so small or thin triangles leave neither gaps nor clumps, and slope thins it by at most a factor of 1.73.
    A few huge triangles, such as a wall, get a coarser lattice.
    """
    if count < 1:
        raise FacetorchError(f"surface_points: count must be at least 1, not {count}")
    if scan.triangles is None or not len(scan.triangles):
        return scan.points, scan.colors
    vertices, triangles = scan.points.contiguous().numpy(), scan.triangles.contiguous().numpy()
    axes, areas = _projections(vertices, triangles)
    if not areas.any():
        return scan.points, scan.colors

    uv, image, colors = np.empty((0, 3, 2), np.float32), np.empty((0, 0, 3), np.uint8), np.empty((0, 3), np.float32)
    if scan.uv is not None and scan.image is not None:
        uv, image = scan.uv.contiguous().numpy(), scan.image.contiguous().numpy()
    elif scan.colors is not None:
        colors = scan.colors.contiguous().numpy()
    points, point_colors = np.empty((2, 2 * count + 64, 3), np.float32)
    made = _rasterize(
        vertices, triangles, axes, areas, _spacings(areas, count), uv, image, colors, points, point_colors
    )
    if not made:
        return scan.points, scan.colors
    return torch.from_numpy(points[:made]), torch.from_numpy(point_colors[:made]) if len(uv) or len(colors) else None


def _spacings(areas: np.ndarray, count: int) -> np.ndarray:
    """The lattice's spacing on each triangle [T]."""
    real = areas[areas > 0]
    rank = int(0.9 * (len(real) - 1))
    huge = areas > HUGE_AREA * np.partition(real, rank)[rank]
    huge_area, usual_area = areas[huge].sum(), areas[~huge].sum()
    usual = math.sqrt(min(usual_area + huge_area, usual_area / (1 - HUGE_SHARE)) / count)
    return np.where(huge, max(usual, math.sqrt(huge_area / (HUGE_SHARE * count))), usual)


@exact_jit
def _projections(vertices: np.ndarray, triangles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The axis that each triangle faces most [T], and its area seen along that axis [T]."""
    axes, areas = np.zeros(len(triangles), np.int64), np.zeros(len(triangles))
    for t in range(len(triangles)):
        a, b, c = triangles[t, 0], triangles[t, 1], triangles[t, 2]
        if min(a, b, c) < 0 or max(a, b, c) >= len(vertices):
            raise IndexError("a triangle uses a vertex that the scan lacks")
        for axis in range(3):
            x, y = (axis + 1) % 3, (axis + 2) % 3
            ax, ay = np.float64(vertices[a, x]), np.float64(vertices[a, y])
            area = abs((vertices[b, x] - ax) * (vertices[c, y] - ay) - (vertices[c, x] - ax) * (vertices[b, y] - ay))
            if area / 2 > areas[t]:
                axes[t], areas[t] = axis, area / 2
    return axes, areas


@exact_jit
def _rasterize(
    vertices: np.ndarray,
    triangles: np.ndarray,
    axes: np.ndarray,
    areas: np.ndarray,
    spacings: np.ndarray,
    uv: np.ndarray,
    image: np.ndarray,
    colors: np.ndarray,
    points: np.ndarray,
    point_colors: np.ndarray,
) -> int:
    """Fill `points` and `point_colors` row by row, and return how many were made."""
    made, height, width = 0, image.shape[0], image.shape[1]
    for t in range(len(triangles)):
        if areas[t] == 0:
            continue
        x, y = (axes[t] + 1) % 3, (axes[t] + 2) % 3
        i, j, k = 0, 1, 2  # the corners, from the lowest y to the highest
        if vertices[triangles[t, i], y] > vertices[triangles[t, j], y]:
            i, j = j, i
        if vertices[triangles[t, j], y] > vertices[triangles[t, k], y]:
            j, k = k, j
        if vertices[triangles[t, i], y] > vertices[triangles[t, j], y]:
            i, j = j, i
        a, b, c = triangles[t, i], triangles[t, j], triangles[t, k]
        # Lattice units, shifted so that the edges of a regular mesh do not run along the lattice.
        scale = 1 / spacings[t]
        ax, ay = vertices[a, x] * scale + 0.382, vertices[a, y] * scale + 0.293
        bx, by = vertices[b, x] * scale + 0.382 - ax, vertices[b, y] * scale + 0.293 - ay
        cx, cy = vertices[c, x] * scale + 0.382 - ax, vertices[c, y] * scale + 0.293 - ay
        cross = bx * cy - cx * by
        if cross == 0 or cy > 4096 + 64 * abs(cross) or max(abs(ax), abs(ay), abs(bx), abs(cx), cy) > 1e15:
            continue  # a needle, whose many rows would hold next to nothing
        inverse = 1 / cross
        for row in range(math.ceil(ay), math.ceil(ay + cy)):
            dy = row - ay
            long_edge = cx * dy / cy
            short_edge = bx * dy / by if dy < by or cy == by else bx + (cx - bx) * (dy - by) / (cy - by)
            for column in range(math.ceil(ax + min(long_edge, short_edge)), math.ceil(ax + max(long_edge, short_edge))):
                if made == len(points):
                    return made
                dx = column - ax
                wb, wc = (dx * cy - cx * dy) * inverse, (bx * dy - dx * by) * inverse
                wa = 1 - wb - wc
                for d in range(3):
                    points[made, d] = wa * vertices[a, d] + wb * vertices[b, d] + wc * vertices[c, d]
                if len(uv):
                    u = (wa * uv[t, i, 0] + wb * uv[t, j, 0] + wc * uv[t, k, 0]) * width - 0.5
                    v = (wa * uv[t, i, 1] + wb * uv[t, j, 1] + wc * uv[t, k, 1]) * height - 0.5
                    u, v = min(u, width - 1) if u > 0 else 0.0, min(v, height - 1) if v > 0 else 0.0
                    left, top = int(u), int(v)
                    right, bottom = min(left + 1, width - 1), min(top + 1, height - 1)
                    u, v = u - left, v - top
                    for d in range(3):
                        upper = (1 - u) * image[top, left, d] + u * image[top, right, d]
                        lower = (1 - u) * image[bottom, left, d] + u * image[bottom, right, d]
                        point_colors[made, d] = ((1 - v) * upper + v * lower) * (1 / 255)
                elif len(colors):
                    for d in range(3):
                        point_colors[made, d] = wa * colors[a, d] + wb * colors[b, d] + wc * colors[c, d]
                made += 1
    return made
