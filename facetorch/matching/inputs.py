"""What the matcher accepts."""

import torch
from torch import Tensor

from facetorch.errors import FacetorchError
from facetorch.face import Features

LARGEST = 1e15  # sums of squares stay finite in float32
MOST_FEATURES = 16384  # a face; one pair's distances then take 1 GB
FEW_FACES = 8  # against so few, reading the other side's features is most of the work


def as_features(
    probes: Tensor,
    gallery: Tensor,
    probe_mask: Tensor | None,
    gallery_mask: Tensor | None,
    best: int,
    check: bool = True,
) -> tuple[Features, Features]:
    """Both sides as contiguous float32; one object if they are the same. `check`: read every value too."""
    if best < 1:
        raise FacetorchError(f"best={best}: use a whole number, 1 or more")
    a = checked_features("probes", probes, probe_mask, check)
    is_same = gallery is probes and gallery_mask is probe_mask
    b = a if is_same else checked_features("gallery", gallery, gallery_mask, check)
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


def checked_features(name: str, values: Tensor, mask: Tensor | None, check: bool) -> Features:
    if values.is_complex():
        raise FacetorchError(f"{name} must be a torch tensor of real numbers")
    if values.ndim != 3 or values.shape[2] == 0:
        raise FacetorchError(f"{name} must be [faces, features, length], not {list(values.shape)}")
    if values.shape[1] > MOST_FEATURES:
        raise FacetorchError(f"{name} has {values.shape[1]} features a face; the limit is {MOST_FEATURES}")
    if mask is None:
        mask = torch.ones(values.shape[:2], dtype=torch.bool, device=values.device)
    if mask.dtype != torch.bool or mask.shape != values.shape[:2]:
        raise FacetorchError(f"the mask of {name} must be a boolean tensor {list(values.shape[:2])}")
    values, mask = values.detach(), mask.to(values.device)
    has_floats = values.is_floating_point() and values.numel()
    if check and has_floats and not all(abs(float(x)) < LARGEST for x in values.aminmax()):
        bad = mask & ~(torch.maximum(values.amax(2), -values.amin(2)).double() < LARGEST)
        if bad.any():
            place = bad.nonzero()[0].tolist()
            raise FacetorchError(
                f"{name}{place} holds NaN, infinity or a value past {LARGEST:g}: fix it or mask it out"
            )
    return Features(values, mask)
