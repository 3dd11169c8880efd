"""Image filters on [B, H, W] or [B, C, H, W], made of shifts so that their rounding is the same in any batch."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad


def _neighbours(image: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """The previous and the next pixel along `dim`, with the edge repeated."""
    size = image.shape[dim]
    padded = torch.cat([image.narrow(dim, 0, 1), image, image.narrow(dim, size - 1, 1)], dim)
    return padded.narrow(dim, 0, size), padded.narrow(dim, 2, size)


def over_3x3(combine: Callable[[Tensor, Tensor], Tensor], image: Tensor) -> Tensor:
    """Each 3 x 3 neighbourhood's `torch.maximum`, `torch.add` or the like."""
    for dim in (-1, -2):
        image = combine(combine(*_neighbours(image, dim)), image)
    return image


def blur(image: Tensor, times: int = 1) -> Tensor:
    """The binomial filter: a Gaussian of variance `times` / 2."""
    for _ in range(times):
        image = pad(image, (1, 1, 1, 1), "replicate")
        image = (image[..., :-2] + image[..., 2:]).add_(image[..., 1:-1], alpha=2)
        image = (image[..., :-2, :] + image[..., 2:, :]).add_(image[..., 1:-1, :], alpha=2).mul_(1 / 16)
    return image


def gradient(image: Tensor) -> tuple[Tensor, Tensor]:
    """Central differences per pixel along +x and +y."""
    (left, right), (above, below) = _neighbours(image, -1), _neighbours(image, -2)
    return (right - left) / 2, (above - below) / 2


def _middle(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    return c.clamp(torch.minimum(a, b), torch.maximum(a, b))


def median(image: Tensor) -> Tensor:
    """The 3 x 3 median, by a sorting network."""
    above, below = _neighbours(image, -2)
    low, high = torch.minimum(above, below), torch.maximum(above, below)
    low, middle, high = torch.minimum(low, image), image.clamp(low, high), torch.maximum(high, image)
    return _middle(
        torch.maximum(torch.maximum(*_neighbours(low, -1)), low),
        _middle(*_neighbours(middle, -1), middle),
        torch.minimum(torch.minimum(*_neighbours(high, -1)), high),
    )


def close(mask: Tensor, radius: int) -> Tensor:
    """Morphological closing by a square: fills gaps up to twice `radius` wide."""
    for combine in [torch.logical_or] * radius + [torch.logical_and] * radius:
        mask = over_3x3(combine, mask)
    return mask


def halve(image: Tensor) -> Tensor:
    """Binomial sums around every other pixel; an odd size keeps its centre."""
    image = pad(image, (1, 1, 1, 1), "replicate")
    image = image[..., 1:-1:2, :].add(image[..., :-2:2, :] + image[..., 2::2, :], alpha=0.5)
    return image[..., 1:-1:2].add(image[..., :-2:2] + image[..., 2::2], alpha=0.5)


def enlarge(image: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Bilinear doubling to `shape`, with pixel i going to pixel 2i."""
    for dim in (-1, -2):
        between = (image + _neighbours(image, dim)[1]).mul_(0.5)
        image = torch.stack([image, between], dim).flatten(dim - 1, dim).narrow(dim, 0, shape[dim])
    return image


def fill(sums: Tensor, weight: Tensor, enough: float = 1) -> Tensor:
    """`sums` / `weight`, taken from ever wider neighbourhoods where the weight is less than `enough`.

    This pull-push interpolation fills holes smoothly and extends the image past its data. Empty pixels add nothing.
    """
    if max(sums.shape[-2:]) <= 3:
        total = over_3x3(torch.add, weight)[..., 1:2, 1:2].clamp(min=1e-6)
        wider = over_3x3(torch.add, sums)[..., 1:2, 1:2].expand_as(sums) / total
    else:
        wider = enlarge(fill(halve(sums), halve(weight), enough), sums.shape)
    lacking = (enough - weight).clamp_(min=0)
    return wider.mul_(lacking).add_(sums).div_(lacking.add_(weight))
