"""Scans as dense point clouds, and padded batches of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from facetorch.checks import checked
from facetorch.face import Batch
from facetorch.kernels import twins
from facetorch.mesh import surface_points
from facetorch.normalize.sparse import MOST_POINTS, with_triangles
from facetorch.normalize.units import plausible_units
from facetorch.scan import Scan

MESH_POINTS = 200_000  # about 1 mm apart on a whole bust
ROOM_MM, CLOSE_UP_MM = 800, 260  # the extent from which a scene gets a close-up, and that close-up's radius
SAMPLE_POINTS = 2048  # enough to measure a scan's extent


@dataclass(frozen=True, eq=False)
class Cloud:
    """One scan on the CPU, in the file's units and axes, moved so that float32 keeps its detail."""

    points: Tensor  # [3, N] float32, relative to `centre`
    colors: Tensor | None  # [3, N] uint8
    centre: np.ndarray  # [3] float64: the middle of the box that holds all but stray points
    extent: np.ndarray  # [3] float64: that box's sides
    nose: np.ndarray | None  # [3] float64: `Scan.nose`, relative to `centre`
    digest: int
    scan: Scan | None = None  # kept if it is a mesh or sparse, since its head may need a closer look
    color_left_out: bool = False

    @classmethod
    def empty(cls) -> "Cloud":
        """Stands for a scan that could not be read."""
        return cls(torch.empty(3, 0, device="cpu"), None, np.zeros(3), np.zeros(3), None, 0)

    def __len__(self) -> int:
        return self.points.shape[1]


@checked
def prepare(scan: Scan) -> Cloud:
    """The per-scan work that comes before batching. Reader threads do it while the device is busy."""
    low, high = _box(scan.points.numpy())
    unit_mm = plausible_units(float((high.astype(float) - low).max()), len(scan.points))[0]
    points, colors = surface_points(with_triangles(scan, unit_mm), MESH_POINTS)
    if points is not scan.points:
        low, high = _box(points.numpy())
        if (high - low).max() * unit_mm > ROOM_MM:  # the walls took nearly all of the sample
            points, colors = _with_vertices(points, colors, scan)
    centre = low / 2 + high / 2
    planar, colors = _planar(points, centre), _bytes(colors)
    extent = high.astype(float) - low
    coarse = scan.triangles is not None or len(scan.points) < MOST_POINTS
    nose = None if scan.nose is None else np.subtract(scan.nose, centre, dtype=float)
    kept = scan if coarse else None
    return Cloud(planar, colors, centre.astype(float), extent, nose, scan.digest, kept, scan.color_left_out)


def close_up(cloud: Cloud, nose: np.ndarray, unit_mm: float) -> Cloud:
    """`cloud`, with its surface sampled afresh round `nose` if it is of a whole room, where the head got few points."""
    if cloud.scan is None or cloud.extent.max() * unit_mm < ROOM_MM:
        return cloud
    scan = cloud.scan
    near = (scan.points - torch.from_numpy(nose + cloud.centre).float()).norm(dim=1) * unit_mm < CLOSE_UP_MM
    if scan.triangles is None:
        scan = with_triangles(Scan(scan.points[near], None if scan.colors is None else scan.colors[near]), unit_mm)
    else:
        kept = near[scan.triangles].any(1)
        scan = replace(scan, triangles=scan.triangles[kept], uv=None if scan.uv is None else scan.uv[kept])
    points, colors = surface_points(scan, MESH_POINTS)
    return replace(cloud, points=_planar(points, cloud.centre), colors=_bytes(colors))


def _with_vertices(points: Tensor, colors: Tensor | None, scan: Scan) -> tuple[Tensor, Tensor | None]:
    if colors is not None:
        colors = torch.cat([colors, torch.zeros_like(scan.points) if scan.colors is None else scan.colors])
    return torch.cat([points, scan.points]), colors


def _planar(points: Tensor, centre: np.ndarray) -> Tensor:
    return torch.from_numpy(np.subtract(points.numpy().T, centre[:, None], dtype=np.float32, order="C"))


def _bytes(colors: Tensor | None) -> Tensor | None:
    return None if colors is None else torch.from_numpy((colors.numpy() * 255 + 0.5).T.astype(np.uint8, order="C"))


def _box(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The corners of the box that holds all but stray points."""
    if not len(points):
        return np.zeros(3, np.float32), np.zeros(3, np.float32)
    sample = np.sort(points[:: len(points) // SAMPLE_POINTS | 1], axis=0)
    stray = len(sample) // 200
    return sample[stray], sample[-1 - stray]


@dataclass(frozen=True, eq=False)
class ScanBatch(Batch):
    points: Tensor  # [B, 3, N] float32, padded with NaN
    colors: Tensor  # [B, 3, N] uint8

    @classmethod
    def pad(cls, clouds: Sequence[Cloud], device: torch.device) -> "ScanBatch":
        shape = len(clouds), 3, max(1, *map(len, clouds))
        points = torch.empty(shape, dtype=torch.float32, device=device)
        colors = torch.zeros(shape, dtype=torch.uint8, device=device)
        for row, cloud in enumerate(clouds):
            points[row, :, : len(cloud)].copy_(cloud.points, non_blocking=True)
            points[row, :, len(cloud) :] = torch.nan
            if cloud.colors is not None:
                colors[row, :, : len(cloud)].copy_(cloud.colors, non_blocking=True)
        return cls(points, colors)


@twins(numba="facetorch.normalize.cloud_cpu")
def within(points: Tensor, colors: Tensor, centre: Tensor, radius: Tensor) -> tuple[Tensor, Tensor]:
    """The points and colours of a `ScanBatch` within `radius` [B] of `centre` [B, 3], with shorter padding."""
    x, y, z = (points - centre[..., None]).square_().unbind(1)
    inside = x.add_(y).add_(z) < radius[:, None] ** 2  # [B, N]
    place = inside.cumsum(1)
    counts = place[:, -1:].clone()
    length = max(int(counts.max()), 1)
    every = torch.arange(inside.shape[1], device=points.device)
    source = place.new_zeros(len(points), length + 1).scatter_(1, place.mul_(inside), every.expand_as(place))
    source, padding = source[:, None, 1:].expand(-1, 3, -1), (every[:length] >= counts)[:, None]
    return points.gather(2, source).masked_fill_(padding, torch.nan), colors.gather(2, source).masked_fill_(padding, 0)
