"""Guessing a file's units and axes: the usual case first, others only while no face fits well."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from facetorch.devices import batch_size
from facetorch.face import Status
from facetorch.normalize.cloud import Cloud
from facetorch.normalize.nose import QUICK, THOROUGH, Effort, find_face
from facetorch.normalize.raster import LAYER_PIXEL_MM
from facetorch.normalize.rigid import inverse, transform
from facetorch.normalize.settings import Normalize
from facetorch.normalize.units import DEPTH_STEPS_MM, UNITS_MM, plausible_units

DIRECTIONS = {sign + name: np.eye(3)[i] * int(f"{sign}1") for i, name in enumerate("xyz") for sign in ("", "-")}
Y_UP, CAMERA = ("y", "z"), ("-y", "-z")
USUAL_AXES = [Y_UP, CAMERA, ("z", "-y"), ("z", "y"), ("y", "-z"), ("z", "-x"), ("z", "x")]
# (up, front). `Faces.view` is an index into this.
AXES = list(
    dict.fromkeys(USUAL_AXES + [(up, front) for up in DIRECTIONS for front in DIRECTIONS if up[-1] != front[-1]])
)
ROTATIONS = [np.stack([np.cross(DIRECTIONS[u], DIRECTIONS[f]), DIRECTIONS[u], DIRECTIONS[f]]) for u, f in AXES]
SEARCH_SIZES = (128, 256, 512, 1024)
SURE_MM = 3.9  # a residual that ends the search
HANDICAPS_MM = (0.0, 0.5, 0.8)  # the more views are tried, the better the best of them fits by chance
TIE_MM = 0.1


@dataclass(frozen=True)
class View:
    """One way to read a cloud."""

    axes: int
    unit_mm: float
    size: int  # of the search image
    handicap_mm: float

    @property
    def matrix(self) -> np.ndarray:
        matrix = np.eye(4)
        matrix[:3, :3] = ROTATIONS[self.axes] * self.unit_mm
        return matrix


@dataclass(frozen=True)
class Found:
    view: View
    pose: np.ndarray  # [4, 4]: from the view to the face
    residual_mm: float

    @property
    def cost_mm(self) -> float:
        return self.residual_mm + self.view.handicap_mm


def guesses(cloud: Cloud, settings: Normalize) -> list[Iterator[View]]:
    """The views to try, in three rounds: the likeliest, the usual, and the rest."""
    if settings.units == "auto":
        units = plausible_units(cloud.extent.max(), len(cloud))
    else:
        units = [UNITS_MM[settings.units] if isinstance(settings.units, str) else settings.units]
    axes = [
        i for i, (up, front) in enumerate(AXES) if settings.up in ("auto", up) and settings.front in ("auto", front)
    ]
    if cloud.centre[2] > cloud.extent[2] / 2:  # all in front of a camera that looks along +z
        axes.sort(key=lambda i: AXES[i] != CAMERA)

    def view(handicap_mm: float, guess: tuple[int, float]) -> View:
        axes, unit = guess
        pixels = np.abs(ROTATIONS[axes][:2] @ cloud.extent).max() * unit / LAYER_PIXEL_MM + 8
        return View(axes, unit, next((size for size in SEARCH_SIZES if size >= pixels), SEARCH_SIZES[-1]), handicap_mm)

    usual = [
        (i, unit)
        for unit in units
        for i in axes[: len(USUAL_AXES)]
        if unit == units[0] or unit not in DEPTH_STEPS_MM or AXES[i] == CAMERA
    ]
    # The depth steps are too alike for the first good fit among them to be trusted.
    first = [guess for guess in usual if guess[0] == axes[0]] if units[0] in DEPTH_STEPS_MM else usual[:1]
    rounds = first, [guess for guess in usual if guess not in first], [(i, units[0]) for i in axes[len(USUAL_AXES) :]]
    return [map(partial(view, handicap), some) for some, handicap in zip(rounds, HANDICAPS_MM, strict=True)]


def locate(clouds: Sequence[Cloud], points: Tensor, settings: Normalize) -> list[tuple[Found, Status]]:
    """The best view of each cloud and the face's rough pose in it. `points` [B, 3, N] is their padded batch."""
    fits: list[list[Found]] = [[] for _ in clouds]
    likeliest, usual, rest = zip(*(guesses(cloud, settings) for cloud in clouds), strict=True)

    def attempt(views: Sequence[Iterable[View]], effort: Effort) -> None:
        unsure = [row for row, found in enumerate(fits) if all(fit.residual_mm > SURE_MM for fit in found)]
        jobs = [(row, view) for row in unsure if len(clouds[row]) or not fits[row] for view in views[row]]
        for size in {view.size for _, view in jobs}:
            alike = [job for job in jobs if job[1].size == size]
            step = batch_size(points.device, 40 * points.shape[2] + 150 * size**2 + 800 * size * effort.kept[0])
            for start in range(0, len(alike), step):
                batch = alike[start : start + step]
                for (row, view), pose, residual in zip(batch, *_search(clouds, points, batch, effort), strict=True):
                    fits[row].append(Found(view, pose, residual))

    attempt(likeliest, QUICK)
    attempt(usual, QUICK)
    attempt([dict.fromkeys([found[0].view, _best(found).view]) for found in fits], THOROUGH)
    attempt(rest, QUICK)
    return [_verdict(found, cloud, settings) for found, cloud in zip(fits, clouds, strict=True)]


def _best(fits: list[Found]) -> Found:
    return min(fits, key=lambda fit: fit.cost_mm)


def _search(
    clouds: Sequence[Cloud], points: Tensor, jobs: list[tuple[int, View]], effort: Effort
) -> tuple[np.ndarray, list[float]]:
    rows = torch.tensor([row for row, _ in jobs], device=points.device)
    views = points.new_tensor(np.stack([view.matrix for _, view in jobs]))
    known = transform(views, points.new_tensor(known_noses([clouds[row] for row, _ in jobs]))[..., None])[..., 0]
    pose, residual = find_face(transform(views, points.index_select(0, rows)), jobs[0][1].size, effort, known)
    return inverse(pose.double()).cpu().numpy(), residual.nan_to_num(torch.inf).tolist()


def known_noses(clouds: Sequence[Cloud]) -> np.ndarray:
    """[B, 3], relative to each cloud's centre; NaN where the user gave none."""
    return np.stack([np.subtract(cloud.nose or (np.nan,) * 3, cloud.centre) for cloud in clouds])


def _verdict(fits: list[Found], cloud: Cloud, settings: Normalize) -> tuple[Found, Status]:
    best = _best(fits)
    if best.cost_mm > settings.max_residual_mm and cloud.nose is None:
        return best, Status.NO_FACE
    if best.residual_mm > SURE_MM and any(fit.cost_mm < best.cost_mm + TIE_MM and _differ(fit, best) for fit in fits):
        return best, Status.AMBIGUOUS
    return best, Status.OK


def _differ(one: Found, other: Found) -> bool:
    """Two views can show one turned face; then they agree on where it is."""
    between = (one.pose @ one.view.matrix) @ np.linalg.inv(other.pose @ other.view.matrix)
    return bool(np.abs(between[:3, :3] - np.eye(3)).max() > 0.2 or np.linalg.norm(between[:3, 3]) > 15)
