"""SIFT's keypoints (Lowe 2004, sections 3 to 5), in a fixed number of slots a face, so that nothing synchronises."""

import math
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from facetorch.face import Batch
from facetorch.features.scale_space import BORDER, LAYERS, SIGMA, Octave
from facetorch.kernels import twins

MOVES = 3  # fits of the quadratic, each of which may move a keypoint to the next sample
ORIENTATION_BINS = 36
PEAK_SHARE = 0.8  # of the highest peak, above which another peak is another orientation
_PLACE_BITS = (1 << 32) - 1


@dataclass(frozen=True, eq=False)
class LevelKeypoints(Batch):
    """Keypoints in the pixels of the scale-space level that describes them. Every field is [B, K]."""

    start: Tensor  # int64: of the level, in the flat scale space
    height: Tensor  # int64: of the level
    width: Tensor
    step: Tensor  # image pixels to one of the level's
    column: Tensor
    row: Tensor
    sigma: Tensor
    angle: Tensor  # radians, from the columns' direction towards the rows'
    mask: Tensor  # bool

    @classmethod
    def upright(cls, pixels: Tensor, sigma: float, height: int, width: int) -> Self:
        """At `pixels` [B, K, 2] as (column, row), in a scale space of one level."""
        column, row = pixels.unbind(-1)
        zero, start = torch.zeros_like(column), torch.zeros_like(column, dtype=torch.int64)
        return cls(start, start + height, start + width, zero + 1, column, row, zero + sigma, zero, mask=zero == 0)

    @property
    def pixels(self) -> Tensor:
        """[B, K, 2] as (column, row) of the image."""
        return torch.stack([self.column, self.row], -1) * self.step[..., None]

    def take(self, slots: Tensor) -> Self:
        return self.map(lambda value: value.gather(1, slots))


def rank_keys(strength: Tensor, place: Tensor) -> Tensor:
    """int64 keys that sort by a non-negative float32 and then by place, so that no device meets a tie."""
    return strength.view(torch.int32).long() << 32 | place


@twins(numba="facetorch.features.scale_space_cpu")
def extrema(space: Tensor, layout: tuple[Octave, ...], mask: Tensor, least: float, count: int) -> Tensor:
    """The `count` strongest extrema of the difference of Gaussians that exceed `least` and lie in `mask`.

    Returns their `rank_keys`, [B, count], strongest first; 0 is an empty slot. The place is that of the lower level.
    """
    from kornia.geometry.subpix import nms3d_minmax

    keys = []
    for octave in layout:
        differences = octave.of(space).diff(dim=1)
        maxima, minima = nms3d_minmax(differences[:, None])
        inner = ..., slice(1, -1), slice(BORDER, -BORDER), slice(BORDER, -BORDER)
        strength = differences[inner].abs()
        rows, columns = (
            (torch.arange(size, device=space.device)[BORDER:-BORDER] * octave.step).long()
            for size in (octave.height, octave.width)
        )
        found = (maxima | minima)[:, 0][inner] & (strength > least) & mask[:, None, rows[:, None], columns]
        place = torch.arange(octave.start, octave.stop, device=space.device).view(-1, octave.height, octave.width)
        keys.append((rank_keys(strength, place[:-1][inner]) * found).flatten(1))
    every = torch.cat(keys, 1)
    return pad(every, (0, max(0, count - every.shape[1]))).topk(count).values


def refine(
    space: Tensor, layout: tuple[Octave, ...], keys: Tensor, contrast: float, edge_ratio: float
) -> LevelKeypoints:
    """Section 4: interpolates each extremum, and rejects low contrast and edges. Survivors come strongest first."""
    starts, heights, widths, steps, cube = _tables(layout, space.device)
    place, alive = keys & _PLACE_BITS, keys > 0
    octave = torch.bucketize(place, starts, right=True) - 1
    start, height, width = starts[octave], heights[octave], widths[octave]
    area = height * width
    level, row, column = (place - start) // area, (place - start) % area // width, (place - start) % width
    around = cube[:, octave]  # [36, B, K]
    face = torch.arange(len(space), device=space.device)[:, None] * space.shape[1]

    for _ in range(MOVES):
        alive = alive & (level >= 1) & (level <= LAYERS)
        alive = alive & (row >= BORDER) & (row < height - BORDER) & (column >= BORDER) & (column < width - BORDER)
        place = start + level * area + row * width + column
        blurred = space.take((face + place + around) * alive).unflatten(0, (4, 3, 3))
        offset, peak, trace, determinant = _fit_quadratic(blurred.diff(dim=0))
        settled = offset.abs().amax(0) <= 0.5
        move = offset.nan_to_num(1e3).clamp(-1e3, 1e3).round().long()
        column, row, level = column + move[0], row + move[1], level + move[2]

    alive = alive & settled & (peak.abs() * LAYERS >= contrast)
    alive = alive & (determinant > 0) & (trace * trace * edge_ratio < (edge_ratio + 1) ** 2 * determinant)
    ranked, order = (rank_keys(peak.abs(), place) * alive).sort(descending=True, stable=True)
    distinct = ranked != pad(ranked[:, :-1], (1, 0))  # two extrema may have moved to the same sample
    sigma = SIGMA * _exp((level + offset[2]) * (math.log(2) / LAYERS))
    start, column, row, angle = start + level * area, column + offset[0], row + offset[1], torch.zeros_like(sigma)
    keypoints = LevelKeypoints(start, height, width, steps[octave], column, row, sigma, angle, alive).take(order)
    return replace(keypoints, mask=keypoints.mask & distinct)


def _exp(x: Tensor) -> Tensor:
    """For 0 <= x <= 1, by its series. Unlike `torch.exp`, it rounds alike on every device and in every batch."""
    result = torch.ones_like(x)
    for term in range(10, 0, -1):
        result = result * x * (1 / term) + 1
    return result


@cache
def _tables(layout: tuple[Octave, ...], device: torch.device) -> tuple[Tensor, ...]:
    """By octave: start, height, width, step, and [36, octaves] offsets to the 4 x 3 x 3 samples around a place."""
    cube = [
        [(level * octave.height + row) * octave.width + column for octave in layout]
        for level in range(-1, 3)
        for row in range(-1, 2)
        for column in range(-1, 2)
    ]
    columns = [[getattr(octave, name) for octave in layout] for name in ("start", "height", "width", "step")]
    return tuple(torch.tensor(values, device=device) for values in (*columns, cube))


def _fit_quadratic(d: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Lowe's equations 2 and 3 on samples [scale 3, row 3, column 3, ...].

    Returns the extremum's offset [3, ...] as (column, row, scale), its value, and the spatial Hessian's trace and
    determinant. Cramer's rule uses only exactly rounded operations, so all devices agree.
    """
    centre = d[1, 1, 1]
    lines = d[1, 1, :], d[1, :, 1], d[:, 1, 1]
    x, y, s = ((line[2] - line[0]) * 0.5 for line in lines)
    xx, yy, ss = (line[2] + line[0] - 2 * centre for line in lines)
    xy, xs, ys = ((p[2, 2] - p[2, 0] - p[0, 2] + p[0, 0]) * 0.25 for p in (d[1], d[:, 1], d[:, :, 1]))
    a, b, c = yy * ss - ys * ys, xs * ys - xy * ss, xy * ys - xs * yy  # the Hessian's cofactors
    e, f, g = xx * ss - xs * xs, xy * xs - xx * ys, xx * yy - xy * xy
    offset = torch.stack([a * x + b * y + c * s, b * x + e * y + f * s, c * x + f * y + g * s])
    offset = offset / -(xx * a + xy * b + xs * c)
    return offset, centre + 0.5 * (x * offset[0] + y * offset[1] + s * offset[2]), xx + yy, g


def first_filled(keypoints: LevelKeypoints, count: int) -> LevelKeypoints:
    """The first `count` filled slots, in order, and then empty ones that point at the first pixel."""
    keypoints = keypoints.take((~keypoints.mask).to(torch.uint8).argsort(dim=1, stable=True)[:, :count])
    keypoints = keypoints.map(lambda value: torch.where(keypoints.mask, value, torch.zeros_like(value)))
    return replace(keypoints, height=keypoints.height.clamp(min=2), width=keypoints.width.clamp(min=2))


def orient(keypoints: LevelKeypoints, histograms: Tensor) -> LevelKeypoints:
    """Section 5: one keypoint for every high peak of `histograms` [B, K, 36]. The weakest that do not fit are lost."""
    for _ in range(2):
        histograms = histograms.roll(1, -1) + 2 * histograms + histograms.roll(-1, -1)
    before, after = histograms.roll(1, -1), histograms.roll(-1, -1)
    peaks = (histograms > before) & (histograms >= after) & keypoints.mask[..., None]
    peaks = (peaks & (histograms >= PEAK_SHARE * histograms.amax(-1, keepdim=True))).flatten(1)

    wanted = torch.arange(1, keypoints.mask.shape[1] + 1, device=peaks.device).repeat(len(peaks), 1)
    chosen = torch.searchsorted(peaks.cumsum(1), wanted)
    mask = chosen < peaks.shape[1]
    chosen = chosen * mask
    left, top, right = (values.flatten(1).gather(1, chosen) for values in (before, histograms, after))
    offset = 0.5 * (left - right) / (left - 2 * top + right)  # of the parabola's peak
    angle = (chosen % ORIENTATION_BINS + offset) * (math.tau / ORIENTATION_BINS)
    return replace(keypoints.take(chosen // ORIENTATION_BINS), angle=torch.where(mask, angle, 0), mask=mask)
