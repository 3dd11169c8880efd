"""Choosing each scan's face: the likeliest units and axes are tried first, and others only while there is doubt."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from facetorch.devices import batch_size
from facetorch.face import Status
from facetorch.networks.finder import HEAD_CENTRE_MM, SCENE_PIXEL_MM
from facetorch.normalize.cloud import Cloud
from facetorch.normalize.finder import Sightings, detect, locate
from facetorch.normalize.settings import Normalize
from facetorch.normalize.views import ROTATIONS, View, allowed_axes, guesses

# The logit that a face needs in each round of `guesses`: the more views are tried, the better the best looks by chance.
LEAST_LOGITS = (3.0, 7.0, 8.5)
SURE_LOGIT = 6.0  # a face under this is doubtful; real ones get about 14
CERTAIN_LOGIT = 9.0  # ends the search
HEAD_SIZES = (0.7, 1.22)  # from a small child to the largest adult
MOST_STRETCH = 1.3  # a face's most stretched direction over its least
SIZE_SPREAD = 0.06  # of the logarithm of adults' sizes, as measured
ALIKE_SCORES = 1.0  # two different readings of a file are ambiguous if their scores are this near
SAME_HEAD_MM = 70  # between noses
SIDEWAYS_COSINE = 0.3  # a head that is turned further than this is in profile
CHEEKS = np.s_[10:22, 8:11], np.s_[10:22, 21:24]  # in `Face.skin`
LARGEST_VIEW = 1024  # pixels along a side: a scene of 8 m
LOOKS_AT_A_NOSE = ((0, 0, 0), (-45, 0, 20), (45, 0, 20))  # shifts of the head's centre for a face and either profile


@dataclass(frozen=True, eq=False)
class Face:
    """One row of `Sightings`, and the view in which it was seen."""

    view: View
    pose: np.ndarray  # [4, 4]: from the cloud to the head's axes
    logit: float
    size: float
    stretch: float
    skin: np.ndarray  # [32, 32], over `skin_view`
    skin_view: np.ndarray  # [4, 4]
    least_logit: float = 0  # that it needs, in the round in which it was found

    @cached_property
    def nose(self) -> np.ndarray:
        """In the cloud's own units and axes."""
        return np.linalg.solve(self.pose[:3, :3], -self.pose[:3, 3])

    @property
    def score(self) -> float:
        """Roughly the logarithm of how likely it is that this is a face, and in the right units and axes."""
        odd_size = min((math.log(self.size) / SIZE_SPREAD) ** 2 / 2, 20)
        return min(self.logit, CERTAIN_LOGIT) - self.least_logit / 2 - odd_size

    @property
    def is_face(self) -> bool:
        return self.logit > self.least_logit

    @property
    def is_life_size(self) -> bool:
        return HEAD_SIZES[0] <= self.size <= HEAD_SIZES[1] and self.stretch <= MOST_STRETCH

    def has_nose_near(self, point: np.ndarray) -> bool:
        return bool(np.linalg.norm(self.nose - point) * self.view.unit_mm < SAME_HEAD_MM)


@dataclass(frozen=True)
class Verdict:
    face: Face  # the best guess, even if the status is not OK
    status: Status
    count: int  # of the faces in the scene


def search(clouds: Sequence[Cloud], points: Tensor, settings: Normalize) -> list[Verdict]:
    """`points` [B, 3, N] is the padded batch of `clouds`."""
    views = [guesses(cloud, settings) for cloud in clouds]
    found: list[list[Face]] = [[] for _ in clouds]
    for attempt, least_logit in enumerate(LEAST_LOGITS):
        unsure = [row for row, faces in enumerate(found) if all(face.logit < CERTAIN_LOGIT for face in faces)]
        jobs = [(row, view) for row in unsure if len(clouds[row]) for view in views[row][attempt]]
        for row, face in _faces(clouds, points, jobs):
            found[row].append(replace(face, least_logit=least_logit))
    return [_verdict(found[row], cloud, views[row][0][0], settings) for row, cloud in enumerate(clouds)]


def _faces(clouds: Sequence[Cloud], points: Tensor, jobs: list[tuple[int, View]]) -> list[tuple[int, Face]]:
    """Everything that may be a face in these views of these rows."""
    if not jobs:
        return []
    rows = torch.tensor([row for row, _ in jobs], device=points.device)
    views = torch.tensor(np.stack([view.matrix for _, view in jobs]), device=points.device)
    proposals = _proposals(clouds, points, jobs, rows, views)
    faces = []
    step = batch_size(points.device, _view_bytes(points) + (1 << 20))
    for start in range(0, len(proposals), step):
        numbers = [job for job, _ in proposals[start : start + step]]
        centres = views.new_tensor([centre for _, centre in proposals[start : start + step]])
        seen: Sightings = locate(points, rows[numbers], views[numbers], centres).to("cpu")
        poses, skins, skin_views = seen.pose.numpy(), seen.skin.numpy(), seen.view.numpy()
        logits, sizes, stretches = seen.logit.tolist(), seen.size.tolist(), seen.stretch.tolist()
        for i, job in enumerate(numbers):
            row, view = jobs[job]
            faces.append((row, Face(view, poses[i], logits[i], sizes[i], stretches[i], skins[i], skin_views[i])))
    return faces


def _proposals(
    clouds: Sequence[Cloud], points: Tensor, jobs: list[tuple[int, View]], rows: Tensor, views: Tensor
) -> list[tuple[int, list[float]]]:
    """The job and the centre of each head to look at: the detector's, or round the nose that the user gave."""
    proposals, by_shape = [], defaultdict(list)
    for job, (row, view) in enumerate(jobs):
        cloud = clouds[row]
        if cloud.nose is None:
            by_shape[_view_shape(cloud, view)].append(job)
        else:
            centre = view.matrix[:3, :3] @ cloud.nose + HEAD_CENTRE_MM
            proposals += [(job, (centre + shift).tolist()) for shift in LOOKS_AT_A_NOSE]
    for shape, alike in by_shape.items():
        step = batch_size(points.device, _view_bytes(points) + 100 * math.prod(shape))
        for start in range(0, len(alike), step):
            some = alike[start : start + step]
            numbers, centres = detect(points, rows[some], views[some], shape)
            proposals += zip([some[number] for number in numbers.tolist()], centres.tolist(), strict=True)
    return sorted(proposals, key=lambda proposal: proposal[0])


def _view_bytes(points: Tensor) -> int:
    """The working memory of one depth view. A CPU's kernel needs none."""
    return 0 if points.device.type == "cpu" else 60 * points.shape[2]


def _view_shape(cloud: Cloud, view: View) -> tuple[int, int]:
    """The rows and columns that hold the scene, in steps large enough for scans of one kind to share a batch."""
    width, height = np.abs(view.matrix[:2, :3] @ cloud.extent) / SCENE_PIXEL_MM + 4
    rows, columns = (16 * math.ceil(min(max(side, 32), LARGEST_VIEW) / 16) for side in (height, width))
    return rows, columns


def _verdict(found: list[Face], cloud: Cloud, likeliest: View, settings: Normalize) -> Verdict:
    faces = [face for face in found if face.is_face]
    if cloud.nose is not None:
        faces = [face for face in faces if face.has_nose_near(cloud.nose)]
    if not faces:
        unseen = np.full((32, 32), np.nan, np.float32)
        nothing = Face(likeliest, likeliest.matrix, -math.inf, 1.0, 1.0, unseen, likeliest.matrix)
        if not len(cloud):
            return Verdict(nothing, Status.UNREAD, 0)
        return Verdict(nothing, Status.NO_FACE, 0) if cloud.nose is None else Verdict(nothing, Status.OK, 1)

    best = max(faces, key=lambda face: (face.is_life_size, face.score, face.logit))
    if cloud.nose is not None:
        return Verdict(_in_its_own_axes(best, settings), Status.OK, 1)
    if not best.is_life_size:
        return Verdict(best, Status.WRONG_SIZE, 0)
    if any(face.score > best.score - ALIKE_SCORES and _contradicts(face, best) for face in faces):
        return Verdict(best, Status.AMBIGUOUS, 0)

    people = [best]
    for face in sorted(faces, key=lambda face: -face.logit):
        sure = face.view == best.view and face.logit > SURE_LOGIT and face.is_life_size
        if sure and not any(face.has_nose_near(other.nose) for other in people):
            people.append(face)
    nearest = max(people, key=lambda face: ROTATIONS[face.view.axes][2] @ face.nose)
    return Verdict(_in_its_own_axes(nearest, settings), Status.OK, len(people))


def _contradicts(one: Face, other: Face) -> bool:
    """Whether they read the file in different ways. Two choices of axes can show one turned head, and then agree."""
    if one.view.unit_mm != other.view.unit_mm:
        return True
    between = one.pose @ np.linalg.inv(other.pose)
    return one.view != other.view and bool(np.abs(between[:3, :3] - np.eye(3)).max() > 0.5)


def _in_its_own_axes(face: Face, settings: Normalize) -> Face:
    """A head in profile is a frontal one in other axes if its far cheek was measured too, or the view is unusual."""
    turn = face.pose[:3, :3] / face.view.unit_mm
    both_cheeks = all(np.isfinite(face.skin[cheek]).mean() > 0.8 for cheek in CHEEKS)
    in_profile = turn[2] @ ROTATIONS[face.view.axes][2] <= SIDEWAYS_COSINE
    unusual_view = face.least_logit == LEAST_LOGITS[-1]
    if not (in_profile and (both_cheeks or unusual_view)):
        return face
    axes = max(allowed_axes(settings), key=lambda axes: (turn * ROTATIONS[axes]).sum())
    return replace(face, view=replace(face.view, axes=axes))
