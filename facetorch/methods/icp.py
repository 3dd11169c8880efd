"""Regional point-to-plane ICP on Open3D: the usual peer of a 3D face method."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import ModuleType
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor
from torch.nn.functional import grid_sample

from facetorch.checks import checked
from facetorch.devices import usable_cores
from facetorch.errors import FacetorchError
from facetorch.face import Faces, Features, Pose
from facetorch.features.batches import by_parts
from facetorch.features.points import on_face, to_pixels
from facetorch.methods.channel import Channel, Fitted
from facetorch.normalize.filters import blur, gradient

NOSTRILS_Y_MM, EYES_Y_MM = -6.0, 30.0  # the region widens from the one to the other
MARGIN_MM = 5.0  # by which the fixed surface is larger than the moving one
LEAST_POINTS = 12  # twice the unknowns of a rigid motion


class _Surface(NamedTuple):
    points: np.ndarray  # [N, 3]
    normals: np.ndarray  # [N, 3]
    cloud: Any  # the same, for Open3D


class Icp(Channel):
    """Aligns the probe's nose, eyes and forehead, which expressions move least, to each gallery face.

    The distance is the mean gap in mm between the surfaces, over the probe's points that fit best. Open3D aligns on
    the CPU, whatever the device.
    """

    nose_half_width_mm: float = Field(default=15, gt=0, le=120)
    brow_half_width_mm: float = Field(default=50, gt=0, le=120)
    top_mm: float = Field(default=60, gt=0, le=120)  # above the nose tip; higher, a fringe gets in
    spacing_mm: float = Field(default=3, ge=0.5, le=10)  # of the gallery's points; the probe uses every second one
    iterations: int = Field(default=3, ge=0)  # few are enough, because both faces are already fitted to the mean face
    reach_mm: float = Field(default=10, gt=0)  # a point with no partner this near counts as this far away
    huber_mm: float = Field(default=0.5, gt=0)  # larger gaps pull no harder
    kept: float = Field(default=0.75, gt=0, le=1)  # the share of the probe's points that is scored

    stage_version: ClassVar[int] = 1
    default_pose: ClassVar[Pose] = "template"
    symmetric: ClassVar[bool] = False
    unused_by_describe: ClassVar[tuple[str, ...]] = ("iterations", "reach_mm", "huber_mm", "kept")

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        """Say that Open3D is missing now, not after every scan has been read."""
        _open3d()
        return self

    @checked
    def describe(self, faces: Faces, fitted: Fitted, /) -> Features:
        """Points of the region, [B, K, 7]: the place, the normal, and 1 if the point is one that a probe moves."""
        xy_mm, moves = self._grid(faces.device)

        def sample(rows: slice) -> Features:
            some = faces[rows]
            slopes = (slope / some.pixel_mm[:, None, None] for slope in gradient(blur(some.depth, 2)))
            images = torch.stack([some.depth, *slopes, some.measured.float()], 1)
            height, width = images.shape[2:]
            where = 2 * to_pixels(some, xy_mm[None]) / xy_mm.new_tensor([width - 1, height - 1]) - 1
            z, slope_x, slope_y, measured = grid_sample(images, where[:, None], align_corners=True)[:, :, 0].unbind(1)
            normals = torch.stack([-slope_x, -slope_y, torch.ones_like(z)], -1)
            places = torch.cat([xy_mm.expand(len(some), -1, -1), z[..., None]], -1)
            moving = (moves & (measured > 0.5))[..., None]
            values = torch.cat([places, normals / normals.norm(dim=-1, keepdim=True), moving], -1)
            return Features(values, on_face(some, xy_mm[None]))

        return by_parts(sample, faces, 48 * math.prod(faces.depth.shape[1:]))

    def _grid(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """The region with its margin [K, 2], and a chequerboard on the region itself [K]."""
        most = int((max(self.nose_half_width_mm, self.brow_half_width_mm, self.top_mm) + MARGIN_MM) / self.spacing_mm)
        steps = np.mgrid[-most : most + 1, -most : most + 1].reshape(2, -1)
        x, y = steps * self.spacing_mm
        half_width = np.interp(y, [NOSTRILS_Y_MM, EYES_Y_MM], [self.nose_half_width_mm, self.brow_half_width_mm])
        outside_mm = np.max([abs(x) - half_width, NOSTRILS_Y_MM - y, y - self.top_mm], 0)
        near, moves = outside_mm <= MARGIN_MM, (outside_mm <= 0) & (steps.sum(0) % 2 == 0)
        xy_mm = torch.tensor(np.column_stack([x, y])[near], dtype=torch.float32, device=device)
        return xy_mm, torch.tensor(moves[near], device=device)

    @checked
    def compare(self, probes: Features, gallery: Features, /) -> Tensor:
        registration = _open3d().pipelines.registration
        estimation = registration.TransformationEstimationPointToPlane(registration.HuberLoss(self.huber_mm))
        criteria, start = registration.ICPConvergenceCriteria(max_iteration=self.iterations), np.eye(4)
        fixed = _surfaces(gallery.values, gallery.mask)
        distances = np.full((len(probes), len(gallery)), np.nan, np.float32)

        def search(row: int, probe: _Surface | None) -> None:
            for column, face in enumerate(fixed):
                if probe and face:
                    fit = registration.registration_icp(
                        probe.cloud, face.cloud, self.reach_mm, start, estimation, criteria
                    )
                    distances[row, column] = self._gap_mm(probe, face, fit)

        moving = _surfaces(probes.values, probes.mask & (probes.values[..., 6] > 0))
        with _threads() as count, ThreadPoolExecutor(count) as pool:
            list(pool.map(search, range(len(moving)), moving))
        return torch.from_numpy(distances).to(probes.device)

    def _gap_mm(self, probe: _Surface, face: _Surface, fit: Any) -> float:
        """Point to plane. Open3D's own error is point to point, and so mostly measures the spacing of the points."""
        own, partners = np.asarray(fit.correspondence_set).T
        motion, gaps = fit.transformation, np.full(len(probe.points), self.reach_mm, float)
        offsets = probe.points[own] @ motion[:3, :3].T + motion[:3, 3] - face.points[partners]
        gaps[own] = abs(np.einsum("ij,ij->i", offsets, face.normals[partners]))
        return np.sort(gaps)[: math.ceil(self.kept * len(gaps))].mean()


def _surfaces(values: Tensor, mask: Tensor) -> list[_Surface | None]:
    """Each face's chosen points; None where they are too few to align."""
    open3d = _open3d()

    def surface(rows: np.ndarray) -> _Surface:
        points, normals = rows[:, :3].astype(float), rows[:, 3:6].astype(float)
        cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points))
        cloud.normals = open3d.utility.Vector3dVector(normals)
        return _Surface(points, normals, cloud)

    faces = zip(values.cpu().numpy(), mask.cpu().numpy(), strict=True)
    return [surface(rows[chosen]) if chosen.sum() >= LEAST_POINTS else None for rows, chosen in faces]


@contextmanager
def _threads() -> Iterator[int]:
    """How many pairs to align at once. Clouds this small run faster with a thread each than sharing all threads."""
    utility = _open3d().utility
    if not hasattr(utility, "set_max_threads"):  # before 0.20 Open3D uses OpenMP, and follows OMP_NUM_THREADS
        yield 1
        return
    before = utility.get_max_threads()
    utility.set_max_threads(1)
    try:
        yield usable_cores()
    finally:
        utility.set_max_threads(before)


def _open3d() -> ModuleType:
    try:
        import open3d
    except (ImportError, OSError) as error:
        raise FacetorchError(
            f"method=icp needs Open3D ({str(error).partition(chr(10))[0]}): pip install open3d, which needs the "
            "system's libGL, libEGL and libusb-1.0; or use environment.yml, which brings them"
        ) from error
    return open3d
