"""The score's definition, over whichever back end sums the picks."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from facetorch.checks import checked
from facetorch.errors import FacetorchError
from facetorch.face import Features
from facetorch.kernels import Backend, Kernel
from facetorch.matching import rounds
from facetorch.matching.inputs import FEW_FACES, as_features, checked_features
from facetorch.matching.prepared import Prepared, is_prepared

PENALTY = 200.0  # above the impostor distances of Mian's patches; features on another scale pass their own
BLOCK = 1024  # faces of each side that a back end gets at once
# Faces that stay in the last-level cache while the other side passes. A GPU runs about 2,000 pairs at once, and a
# square of them touches the fewest faces.
CPU_STRIP, GPU_STRIP = 10, 48
MATCHER = Kernel(rounds.pair_sums, numba="facetorch.matching.cpu", triton="facetorch.matching.gpu")


@checked
def backend_name(device: torch.device | str) -> str:
    """The matcher that `match` uses on `device`: `numba` on a CPU, `triton` on CUDA if it passes its check on a small
    case there, and otherwise `torch`. `MATCHER.recording()` tells which one a particular call has used."""
    try:
        device = torch.device(device)
    except RuntimeError as error:
        raise FacetorchError(f"device={device}: use cpu, cuda or cuda:N") from error
    if MATCHER.backend(device) != "triton":
        return MATCHER.backend(device)
    with MATCHER.recording() as used:
        match(*torch.ones(2, 1, 32, 32, device=device))
    return used.pop()


@checked
@torch.no_grad()
def match(
    probes: Tensor,
    gallery: Tensor | Features,
    best: int = 100,
    probe_mask: Tensor | None = None,
    gallery_mask: Tensor | None = None,
    *,
    penalty: float | Tensor = PENALTY,
    backend: Backend = "auto",
) -> Tensor:
    """Mean of the `best` smallest one-to-one Euclidean distances between each two faces (Mian et al., section 3.4).

    `probes` [P, K, D] and `gallery` [G, L, D] give float32 distances [P, G] on their device. The boolean masks [P, K]
    and [G, L] mark the slots that hold a feature; the others may hold anything.

    Picks are greedy: take the smallest distance (of equal ones, the lowest row, then column), strike its row and
    column, and repeat. Each pick that a pair has too few features for costs `penalty`. A face with no features scores
    NaN. When `gallery is probes` and the masks are equal, only half of the pairs are computed. `backend` is `auto`,
    `numba`, `triton` or `torch`. The gallery may also be `Features`, with their mask, as from `prepare_gallery`.
    """
    given = gallery
    if isinstance(gallery, Features):
        if gallery_mask is not None:
            raise FacetorchError("this gallery has its own mask: leave out gallery_mask")
        gallery_mask, gallery = gallery.mask, gallery.values
    inputs = probes, gallery, probe_mask, gallery_mask, best
    check_later = _kernel_checks(probes, gallery, backend)
    a, b = as_features(*inputs, check=not check_later)
    height = width = BLOCK
    if is_prepared(given) and b is not a and probes.dtype != torch.float64:  # for which both sides were shifted
        b, width = given, len(given)  # a slice of it would not be prepared
        height = min(math.ceil(BLOCK**2 / width), BLOCK)
    if not 0 <= penalty < math.inf:
        raise FacetorchError(f"penalty={penalty}: use a finite distance, 0 or more")
    pair_sums = MATCHER.function(a.device, backend)
    scores = torch.empty(len(a), len(b), dtype=torch.float32, device=a.device)
    with torch.autocast(a.device.type, enabled=False):
        for top in range(0, len(a), height):
            rows = slice(top, top + height)
            left = a[rows]
            for start in range(top if b is a else 0, len(b), width):
                columns = slice(start, start + width)
                right = left if b is a and start == top else _rows(b, columns)
                block = _block(pair_sums, left, right, int(best), float(penalty))
                if check_later and block.isinf().any():
                    as_features(*inputs)  # names the value
                scores[rows, columns] = block
                if b is a:
                    scores[columns, rows] = block.T
    if check_later and scores.isnan().all():  # one side has no features, so the kernel never saw the other
        as_features(*inputs)
    return scores


@checked
@torch.inference_mode(False)  # whose tensors would not count their changes
def prepare_gallery(gallery: Tensor | Features, best: int = 100) -> Features:
    """A copy of `gallery` [G, L, D] that `match` compares faster with a few probes at a time, on a CPU.

    Scores are the same, with any `best`: that only tunes it.
    """
    values, mask = (gallery.values, gallery.mask) if isinstance(gallery, Features) else (gallery, None)
    faces = checked_features("gallery", values, mask, check=True)
    copy = faces.new_empty(len(faces))
    copy[:] = faces
    if values.dtype == torch.float64 or MATCHER.backend(copy.device) != "numba" or not copy.mask.any():
        return copy
    from facetorch.matching import cpu  # which loads numba

    copy = Features(copy.values.float(), copy.mask)
    return Prepared.of(copy, cpu.shortened(copy, max(best, 1)))


def _rows(faces: Features, rows: slice) -> Features:
    return faces if rows.start == 0 and rows.stop >= len(faces) else faces[rows]


def _kernel_checks(probes: Tensor, gallery: Tensor, backend: Backend) -> bool:
    """Whether to leave the values' check to the numba kernel, which reads them all anyway."""
    is_numba = probes.is_cpu and (MATCHER.backend(probes.device) if backend == "auto" else backend) == "numba"
    return is_numba and probes.dtype == gallery.dtype == torch.float32


def _block(pair_sums: Callable[..., Tensor], a: Features, b: Features, best: int, penalty: float) -> Tensor:
    # Scores are symmetric, and a back end does its per-face work on the second side.
    if len(a) < len(b) and not is_prepared(b):
        return _block(pair_sums, b, a, best, penalty).T
    rows, columns = (side.counts if is_prepared(side) else side.mask.sum(1) for side in (a, b))
    found = torch.minimum(rows[:, None], columns).clamp(max=best)  # picks, [P, G]
    strip = GPU_STRIP if a.values.is_cuda else 1 if len(b) <= FEW_FACES else CPU_STRIP  # the few stay cached anyway
    pairs = _in_strips((found > 0).triu() if b is a else found > 0, strip)
    sums = torch.full_like(found, torch.nan, dtype=torch.float32)
    if pairs.numel():
        sums[pairs[0], pairs[1]] = values = pair_sums(a, b, pairs, int(found.max()))
        if b is a:
            sums[pairs[1], pairs[0]] = values
    return (sums + (best - found).float() * penalty) / best


def _in_strips(wanted: Tensor, height: int) -> Tensor:
    """The places [2, N] of a matrix's true entries, column by column in strips of rows, so that faces stay cached."""
    strips = torch.cat([wanted, wanted.new_zeros(-len(wanted) % height, wanted.shape[1])]).unflatten(0, (-1, height))
    strip, column, row = strips.mT.nonzero().T
    return torch.stack([strip * height + row, column])


@checked
@torch.no_grad()
def matched_pairs(a: Tensor, b: Tensor, best: int = 100) -> tuple[Tensor, Tensor, Tensor]:
    """The picks behind one score, closest first: rows of `a` [K, D], rows of `b` [L, D], and their distances.

    There are min(best, K, L) of them.
    """
    if a.ndim != 2 or b.ndim != 2:
        raise FacetorchError(f"matched_pairs takes two faces [K, D], not {list(a.shape)} and {list(b.shape)}")
    left, right = as_features(a[None], b[None], None, None, best)
    count = min(best, len(a), len(b))
    if count == 0:
        nothing = torch.zeros(0, dtype=torch.int64, device=a.device)
        return nothing, nothing, nothing.float()
    rows, columns, distances = rounds.picks(left, right, count)
    return rows[0], columns[0], distances[0]
