"""The matcher's public functions: checks, the choice of back end, and the score's definition."""

import math
from importlib import import_module
from numbers import Integral

import torch
from torch import Tensor

from facetorch.errors import FacetorchError
from facetorch.face import Features
from facetorch.matching import rounds

PENALTY = 200.0  # above the impostor distances of Mian's patches; features on another scale pass their own
LARGEST = 1e15  # sums of squares stay finite in float32
MODULES = {"torch": "rounds"}


def backend_name(device: torch.device | str) -> str:
    """The matcher that `match` uses on `device`: `numba`, `triton` or `torch`."""
    return "torch"


@torch.no_grad()
def match(
    probes: Tensor,
    gallery: Tensor,
    best: int = 100,
    probe_mask: Tensor | None = None,
    gallery_mask: Tensor | None = None,
    *,
    penalty: float = PENALTY,
    backend: str = "auto",
) -> Tensor:
    """Mean of the `best` smallest one-to-one Euclidean distances between each two faces (Mian et al., section 3.4).

    `probes` [P, K, D] and `gallery` [G, L, D] give float32 distances [P, G] on their device. The boolean masks [P, K]
    and [G, L] mark the slots that hold a feature; the others may hold anything.

    Picks are greedy: take the smallest distance (of equal ones, the lowest row, then column), strike its row and
    column, and repeat. Each pick that a pair has too few features for costs `penalty`. A face with no features scores
    NaN. When `gallery is probes` and the masks are equal, only half of the pairs are computed.
    """
    a, b = _checked(probes, gallery, probe_mask, gallery_mask, best)
    if not 0 <= penalty < math.inf:
        raise FacetorchError(f"penalty={penalty}: use a finite distance, 0 or more")
    if backend == "auto":
        backend = backend_name(a.device)
    if backend not in MODULES:
        raise FacetorchError(f"backend={backend}: use auto, {', '.join(MODULES)}")
    found = torch.minimum(a.mask.sum(1)[:, None], b.mask.sum(1)).clamp(max=best)  # [P, G]
    if not found.any():
        return torch.full_like(found, torch.nan, dtype=torch.float32)
    sums = import_module(f"facetorch.matching.{MODULES[backend]}").distance_sums(a, b, int(found.max()))
    if b is a:
        sums = sums.triu() + sums.triu(1).T
    return ((sums + (best - found).float() * penalty) / best).masked_fill(found == 0, torch.nan)


@torch.no_grad()
def matched_pairs(a: Tensor, b: Tensor, best: int = 100) -> tuple[Tensor, Tensor, Tensor]:
    """The picks behind one score, closest first: rows of `a` [K, D], rows of `b` [L, D], and their distances.

    There are min(best, K, L) of them.
    """
    if a.ndim != 2 or b.ndim != 2:
        raise FacetorchError(f"matched_pairs takes two faces [K, D], not {list(a.shape)} and {list(b.shape)}")
    left, right = _checked(a[None], b[None], None, None, best)
    count = min(best, len(a), len(b))
    if count == 0:
        nothing = torch.zeros(0, dtype=torch.int64, device=a.device)
        return nothing, nothing, nothing.float()
    rows, columns, distances = rounds.picks(left, right, count)
    return rows[0], columns[0], distances[0]


def _checked(
    probes: Tensor, gallery: Tensor, probe_mask: Tensor | None, gallery_mask: Tensor | None, best: int
) -> tuple[Features, Features]:
    """Both sides as contiguous float32; one object if they are the same."""
    if not isinstance(best, Integral) or best < 1:
        raise FacetorchError(f"best={best}: use a whole number, 1 or more")
    a = _features("probes", probes, probe_mask)
    b = a if gallery is probes and gallery_mask is probe_mask else _features("gallery", gallery, gallery_mask)
    if a.values.shape[2] != b.values.shape[2]:
        raise FacetorchError(f"probes {list(probes.shape)} and gallery {list(gallery.shape)} differ in feature length")
    if a.device != b.device:
        raise FacetorchError(f"probes are on {a.device} and gallery on {b.device}: move them to one device")
    same = gallery is probes and torch.equal(a.mask, b.mask)
    origin = None
    if torch.float64 in (a.values.dtype, b.values.dtype) and a.mask.any():
        face, slot = a.mask.nonzero()[0]
        origin = a.values[face, slot].double()  # an offset is taken off before it can use up float32's digits

    def single(side: Features) -> Features:
        values = side.values if origin is None else side.values - origin
        return Features(values.float().contiguous(), side.mask.contiguous())

    a = single(a)
    return a, a if same else single(b)


def _features(name: str, values: Tensor, mask: Tensor | None) -> Features:
    if not isinstance(values, Tensor) or values.is_complex():
        raise FacetorchError(f"{name} must be a torch tensor of real numbers")
    if values.ndim != 3 or values.shape[2] == 0:
        raise FacetorchError(f"{name} must be [faces, features, length], not {list(values.shape)}")
    if mask is None:
        mask = torch.ones(values.shape[:2], dtype=torch.bool, device=values.device)
    if not isinstance(mask, Tensor) or mask.dtype != torch.bool or mask.shape != values.shape[:2]:
        raise FacetorchError(f"the mask of {name} must be a boolean tensor {list(values.shape[:2])}")
    values, mask = values.detach(), mask.to(values.device)
    if values.is_floating_point():
        bad = mask & ~(torch.maximum(values.amax(2), -values.amin(2)).double() < LARGEST)
        if bad.any():
            place = bad.nonzero()[0].tolist()
            raise FacetorchError(
                f"{name}{place} holds NaN, infinity or a value past {LARGEST:g}: fix it or mask it out"
            )
    return Features(values, mask)
