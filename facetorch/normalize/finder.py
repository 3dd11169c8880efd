"""The faces in one view of a scene: the detector proposes heads, and the locator looks at each until it is frontal."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d, pad

from facetorch.assets import FINDER_WEIGHTS
from facetorch.devices import full_precision
from facetorch.face import Batch
from facetorch.networks.finder import (
    HEAD_CENTRE_MM,
    HEAD_DEPTH_MM,
    HEAD_PIXEL_MM,
    HEAD_PIXELS,
    SCENE_PIXEL_MM,
    STRIDE,
    Finder,
    pixel_places,
)
from facetorch.networks.weights import load_for_inference
from facetorch.normalize.depth_views import depth_views
from facetorch.normalize.procrustes import place
from facetorch.normalize.rigid import rounded, shifted, turn_cosine

Answer = TypeVar("Answer", bound=tuple)

GPU_BATCH_PIXELS = 1 << 19  # of the views in one call of a network
MOST_HEADS = 16  # in one scene
LEAST_PEAK = -2.5  # the detector's logit from which a place is worth a look
LEAST_LOGIT = -2.0  # the locator's from which it is worth another
SURFACE_PIXELS = 4  # the surface over a head's centre is sought this far around it
SURFACE_MM = 45.0  # and lies about this far in front of it
MOST_LOOKS = 4
SETTLED_MM, SETTLED_COSINE = 12.0, 0.985  # a look that moves the head less than this, and under 10 degrees, is the last


@dataclass(frozen=True, eq=False)
class Sightings(Batch):
    """What the locator made of some places."""

    pose: Tensor  # [S, 4, 4] float64: from the cloud to the head's axes in mm, with the nose tip at the origin
    logit: Tensor  # [S]: that it is a face
    size: Tensor  # [S]: 1 for an average adult
    stretch: Tensor  # [S]: its most stretched direction over its least; 1 for ordinary proportions
    skin: Tensor  # [S, 32, 32]: the probability of bare skin, over the last view; NaN where nothing was seen
    view: Tensor  # [S, 4, 4] float64: from the cloud to the last view


@cache
def finder(device: torch.device) -> Finder:
    return load_for_inference(Finder, FINDER_WEIGHTS, device)


def detect(points: Tensor, rows: Tensor, views: Tensor, shape: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """Likely heads in the `views` [J, 4, 4] of the clouds `rows` [J]: each one's view [S], and its centre [S, 3]."""
    depth = depth_views(rows, views, points, shape, SCENE_PIXEL_MM, (-torch.inf, torch.inf))
    logits, offsets_mm = _answer(finder(points.device).detector, depth)
    peaks = logits.where(logits == max_pool2d(logits, 3, 1, 1), -torch.inf).flatten(1)
    strengths, cells = peaks.topk(min(MOST_HEADS, peaks.shape[1]))
    job, rank = (strengths > LEAST_PEAK).nonzero().unbind(1)
    row, column = cells[job, rank] // logits.shape[2], cells[job, rank] % logits.shape[2]
    x = pixel_places(logits.shape[2], STRIDE * SCENE_PIXEL_MM, points.device)[column] + offsets_mm[job, 0, row, column]
    y = -pixel_places(logits.shape[1], STRIDE * SCENE_PIXEL_MM, points.device)[row] + offsets_mm[job, 1, row, column]
    z = _surface_near(depth, job, x, y) - SURFACE_MM
    centres = torch.stack([x, y, z], 1).round()
    return job[z.isfinite()], centres[z.isfinite()].double()


def _surface_near(depth: Tensor, job: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """The height [S] of the surface round the places `x`, `y` of the views `depth[job]`; -inf where there is none."""
    _, height, width = depth.shape
    window = torch.arange(2 * SURFACE_PIXELS + 1, device=depth.device)
    rows = (height / 2 - y / SCENE_PIXEL_MM).long().clamp(0, height - 1)[:, None, None] + window[:, None]
    columns = (width / 2 + x / SCENE_PIXEL_MM).long().clamp(0, width - 1)[:, None, None] + window
    around = pad(depth, (SURFACE_PIXELS,) * 4, value=-torch.inf)[job[:, None, None], rows, columns].flatten(1)
    nearer_third = around.isfinite().sum(1, keepdim=True) // 3  # not a spike, and not the wall beside a profile
    return around.sort(descending=True).values.gather(1, nearer_third)[:, 0]


def locate(points: Tensor, rows: Tensor, views: Tensor, centres: Tensor) -> Sightings:
    """Look at the `centres` [S, 3] in the `views` [S, 4, 4], then from the front of the head that seems to be there."""
    found = _look(points, rows, shifted(views, -centres))
    first_logit = found.logit.clone()
    again = (found.logit > LEAST_LOGIT).nonzero()[:, 0]
    for _ in range(MOST_LOOKS - 1):
        if not len(again):
            break
        before = found[again]
        from_the_front = shifted(before.pose, -before.size[:, None] * centres.new_tensor(HEAD_CENTRE_MM))
        after = _look(points, rows[again], from_the_front)
        kept = after.logit > LEAST_LOGIT  # a look that loses the face lowers its logit, but has no pose to give
        for name, value in after.tensors().items():
            getattr(found, name)[again[kept]] = value[kept]
        found.logit[again] = after.logit
        change = after.pose @ torch.linalg.inv_ex(before.pose).inverse
        cosine = turn_cosine(change[:, :3, :3])
        moved = (cosine < SETTLED_COSINE) | (change[:, :3, 3].norm(dim=1) > SETTLED_MM)
        again = again[moved & kept]
    found.logit.lerp_(first_logit, 0.5)  # later looks are from the side that is most like a face, so they flatter
    return found


def _look(points: Tensor, rows: Tensor, views: Tensor) -> Sightings:
    depth = depth_views(rows, views, points, (HEAD_PIXELS, HEAD_PIXELS), HEAD_PIXEL_MM, HEAD_DEPTH_MM)
    answer = _answer(finder(points.device).locator, depth)
    pose, size, stretch = place(answer)
    strengths = torch.linalg.eigvalsh(stretch.nan_to_num(0, 0, 0)).abs()
    nearest = torch.maximum(depth[:, ::2], depth[:, 1::2])  # of 2 x 2 pixels; `max_pool2d` is several times slower
    nearest = torch.maximum(nearest[..., ::2], nearest[..., 1::2])
    skin = answer.skin_logits.sigmoid().where(nearest > -torch.inf, torch.nan)
    size = (size * 1024).round() / 1024  # like the pose, so that the next view does not depend on the last bits
    return Sightings(rounded(pose) @ views, answer.face_logit, size, strengths.amax(1) / strengths.amin(1), skin, views)


@full_precision()
def _answer(network: Callable[[Tensor], Answer], depth: Tensor) -> Answer:
    """The same bits in any batch, since a change in the last one can move a face by a step of its rounded pose.

    cuDNN chooses its kernels by shape, so a GPU always gets the same number of views, made up with copies. On a CPU
    only a batch of one is convolved in another way.
    """
    size = max(GPU_BATCH_PIXELS // depth.shape[1:].numel() if depth.is_cuda else len(depth), 2)
    answers = []
    for views in depth.split(size):
        full = views if len(views) == size else torch.cat([views, views[:1].expand(size - len(views), -1, -1)])
        answers.append(network(full))
    return type(answers[0])(*(torch.cat(parts)[: len(depth)] for parts in zip(*answers, strict=True)))
