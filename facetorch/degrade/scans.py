"""Degrading one scan. Its face is found first, so that the simulator can work in mm and in the face's own axes."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.random import Generator

from facetorch.checks import checked
from facetorch.degrade.settings import Degrade
from facetorch.errors import ScanError
from facetorch.mesh import surface_points
from facetorch.normalize import Normalize, scan_reports
from facetorch.normalize import normalize as normalize_scans
from facetorch.normalize.cloud import MESH_POINTS
from facetorch.normalize.views import ROTATIONS
from facetorch.scan import Scan
from facetorch.simulation.degradations import coarser, cover, depth_noise
from facetorch.simulation.meshes import Array, scaling
from facetorch.simulation.occluders import OCCLUDERS

ANY_RESIDUAL_MM = 1000.0
SLACK_MM = 8  # how far a face may stick through what is made for the mean face
NOSE_GONE_MM = 5  # a given nose tip no longer holds once no point is this near to it
FACE_MM = 100  # from the nose tip
LOPSIDED = 0.1  # one side of a face has this much more than half of its points, if it was seen from that side
FINEST_MM = 0.01  # a finer grid keeps every point too


@dataclass(frozen=True)
class Axes:
    """Millimetres from the nose tip, along some axes."""

    nose: Array  # [3], in the file
    turn: Array  # [3, 3]: from the file's units and axes

    def of(self, scan: Scan) -> Array:
        return (scan.points.numpy() - self.nose) @ self.turn.T

    def raised(self, scan: Scan, heights_mm: Array) -> Scan:
        """With each point moved along +z."""
        points = scan.points.numpy() + heights_mm[:, None] * np.linalg.inv(self.turn)[:, 2]
        return replace(scan, points=torch.from_numpy(points.astype(np.float32)))


@checked
def degrade(scan: Scan, settings: Degrade, normalize: Normalize | None = None) -> Scan:
    """A worse copy of `scan`, in the same units and axes. It depends only on the scan's points and the settings.

    `normalize` gives the file's units and axes, where they cannot be found. Raises `ScanError` if there is no face.
    """
    if not settings.active:
        return scan
    sensor, face, size = _locate(scan, normalize or Normalize())
    # Each step has its own stream, so a scan wears the same mask at every level of noise.
    grid, noise, occluder = np.random.default_rng([settings.seed, scan.digest]).spawn(3)
    if settings.spacing_mm:
        scan = _as_cloud(scan)
        scan = _only(scan, coarser(sensor.of(scan), max(settings.spacing_mm, FINEST_MM), grid))
    if settings.noise_mm:
        scan = sensor.raised(scan, depth_noise(len(scan.points), settings.noise_mm, noise))
    if settings.occlude == "half":
        scan = _halved(_as_cloud(scan), face, occluder)
    elif settings.occlude != "none":
        scan = _covered(_as_cloud(scan), face, size, settings, occluder)
    if scan.nose is not None and np.linalg.norm(face.of(scan), axis=1).min() > NOSE_GONE_MM:
        scan = replace(scan, nose=None)
    return scan


def finding(normalize: Normalize) -> Normalize:
    """How the face is found for degrading. It is the same for every method, so that all get the same scans."""
    units, up, front = normalize.units, normalize.up, normalize.front
    return Normalize(pose="template", units=units, up=up, front=front, max_residual_mm=ANY_RESIDUAL_MM)


def _locate(scan: Scan, normalize: Normalize) -> tuple[Axes, Axes, float]:
    """The sensor's axes, the face's axes, and the face's size.

    A face that was seen from one side was seen along the file's axes. Any other counts as seen from its front, since
    a whole mesh can lie in its file at any angle.
    """
    faces = normalize_scans([scan], finding(normalize), "cpu")
    if not faces.ok[0]:
        raise ScanError(f"it cannot be degraded: {scan_reports(faces)[0]['reason']}")
    nose, turn = faces.nose[0].double().numpy(), faces.pose[0, :3, :3].double().numpy()
    face, file = Axes(nose, turn), Axes(nose, ROTATIONS[int(faces.view[0])] * np.linalg.norm(turn[0]))
    on_one_side = (_across(face.of(scan)) > 0).mean()
    return file if abs(on_one_side - 0.5) > LOPSIDED else face, face, float(faces.size[0])


def _across(points: Array) -> Array:
    """The x of those `points`, in the face's axes, that lie on the face."""
    return points[np.linalg.norm(points, axis=1) < FACE_MM, 0]


def _as_cloud(scan: Scan) -> Scan:
    points, colors = surface_points(scan, MESH_POINTS)
    return replace(scan, points=points, colors=colors, triangles=None, uv=None, image=None)


def _only(cloud: Scan, kept: Array) -> Scan:
    return replace(cloud, points=cloud.points[kept], colors=None if cloud.colors is None else cloud.colors[kept])


def _halved(cloud: Scan, face: Axes, random: Generator) -> Scan:
    """The left or the right half of what was seen of the face. A frontal face is cut along its nose."""
    points = face.of(cloud)
    return _only(cloud, np.flatnonzero((points[:, 0] - np.median(_across(points))) * random.choice([-1, 1]) >= 0))


def _covered(cloud: Scan, face: Axes, size: float, settings: Degrade, random: Generator) -> Scan:
    """The points that the occluder hides are moved onto it, so it is sampled as finely as the face was."""
    occluder = [mesh.moved(scaling(size)) for mesh in OCCLUDERS[settings.occlude](random)]
    points = face.of(cloud)
    hidden, heights_mm, colors = cover(points, occluder, SLACK_MM + 3 * settings.noise_mm)
    moves_mm = np.zeros(len(points))
    moves_mm[hidden] = heights_mm + depth_noise(len(hidden), settings.noise_mm, random) - points[hidden, 2]
    cloud = face.raised(cloud, moves_mm)
    if cloud.colors is not None:
        cloud = replace(cloud, colors=cloud.colors.index_put((torch.from_numpy(hidden),), torch.from_numpy(colors)))
    return cloud
