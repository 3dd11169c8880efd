"""Finding scans that were saved again: the same points in another order, unit or axes, or with fewer decimals.

A few numbers of each scan name its likely copies, and only those are read again and compared point by point.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch

from facetorch.face import Faces, Status
from facetorch.normalize.views import ROTATIONS
from facetorch.pipeline.runtime import Runtime
from facetorch.pipeline.stored import StoredScans
from facetorch.scan import Scan
from facetorch.storage.cache import Tensors
from facetorch.storage.keys import key

MOMENTS_APART = 0.005  # whole millimetres move a face's moments by less
CANDIDATES = 3  # for each scan, which keeps the cost linear among thousands of frames that look alike
FACE_MM = 80  # points are compared this far from the nose tip, since a background may be the same in every frame
EXACT_MM = 0.01  # what six significant digits lose
LEAST_SHARED = 0.99  # of the points
VERSION = 1  # of the comparison, whose verdicts the cache keeps


class Points(NamedTuple):
    """A scan's points in mm from their centroid, with y up and z to the front."""

    xyz: np.ndarray  # [N, 3]
    from_nose_mm: np.ndarray  # [N]
    radius_mm: float  # their root mean square
    step_mm: float  # to which the file rounds them, or 0


def content_ids(scans: StoredScans, runtime: Runtime) -> list[int | None]:
    """A number for each scan, which its copies share; None for a scan that could not be read."""
    from scipy.cluster.hierarchy import DisjointSet
    from scipy.spatial import KDTree

    @lru_cache(CANDIDATES + 1)
    def points_of(row: int) -> Points:
        return _points(scans.records[row].read(), faces[row : row + 1])

    def are_copies(one: int, other: int) -> bool:
        def compare() -> Tensors:
            return {"same": torch.tensor(_same(points_of(one), points_of(other)), device="cpu")}

        return bool(runtime.fetch("copies", key(scans.keys[one], scans.keys[other], VERSION), compare)["same"])

    faces = scans.summary
    digests = faces.digest.tolist()
    groups = DisjointSet(digests)
    rows = list({digests[row]: row for row in faces.ok.nonzero()[:, 0].tolist()}.values())
    if rows:
        tree = KDTree([scans.moments[row] for row in rows])
        _, nearest = tree.query(tree.data, CANDIDATES + 1, p=np.inf, distance_upper_bound=MOMENTS_APART)
        pairs = {(min(one, other), max(one, other)) for one, others in enumerate(nearest) for other in others}
        for one, other in sorted((rows[one], rows[other]) for one, other in pairs if other < len(rows)):
            if not groups.connected(digests[one], digests[other]) and are_copies(*scans.by_key([one, other])):
                groups.merge(digests[one], digests[other])
    unread = (faces.status == Status.UNREAD).tolist()
    return [None if failed else groups[digest] for failed, digest in zip(unread, digests, strict=True)]


def _points(scan: Scan, face: Faces) -> Points:
    points, turn = scan.points.double().numpy(), face.pose[0, :3, :3].double().numpy()
    unit_mm = float(np.linalg.norm(turn[0]))
    xyz = (points - points.mean(0)) @ ROTATIONS[int(face.view[0])].T * unit_mm
    from_nose_mm = np.linalg.norm(points - face.nose[0].numpy(), axis=1) * unit_mm
    return Points(xyz, from_nose_mm, float(np.sqrt((xyz**2).mean())), _rounding(points) * unit_mm)


def _rounding(points: np.ndarray) -> float:
    """The largest power of ten, up to 1, of which every coordinate is a multiple; or 0."""
    for step in 10.0 ** -np.arange(6):
        if np.allclose(points, (points / step).round() * step, rtol=2e-7, atol=0):
            return float(step)
    return 0.0


def _same(one: Points, other: Points) -> bool:
    """Whether they differ by rounding alone. Two frames that are rounded alike differ by whole steps, which is more."""
    from scipy.spatial import KDTree

    tolerance_mm = 0.6 * max(one.step_mm, other.step_mm) + EXACT_MM
    tree = KDTree(other.xyz[other.from_nose_mm < 1.5 * FACE_MM] * one.radius_mm / other.radius_mm)
    distances, _ = tree.query(one.xyz[one.from_nose_mm < FACE_MM], p=np.inf, distance_upper_bound=tolerance_mm)
    return bool(np.isfinite(distances).mean() >= LEAST_SHARED)
