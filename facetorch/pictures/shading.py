"""Normalised faces as pictures, a batch at a time."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from facetorch.face import Faces

Colour = tuple[int, int, int]

LIGHT = (-0.36, 0.48, 0.8)  # from the upper left: x, y, z
AMBIENT = 0.16
WHITE: Colour = (255, 255, 255)
CLAY: Colour = (244, 238, 228)
FILLED: Colour = (150, 195, 255)  # surface that the scanner did not see
COVERED: Colour = (255, 190, 110)  # surface behind a mask, glasses, a hand or hair


def brightness(depth: Tensor, pixel: float) -> Tensor:
    """Lambertian shading in 0..1 of heights [B, H, W], whose pixels are `pixel` apart in the heights' unit."""
    padded = pad(depth[:, None], (1, 1, 1, 1), mode="replicate")[:, 0]
    x = (padded[:, 1:-1, :-2] - padded[:, 1:-1, 2:]).div_(2 * pixel)  # the normal is (x, y, 1)
    y = (padded[:, 2:, 1:-1] - padded[:, :-2, 1:-1]).div_(2 * pixel)
    lit = (x * LIGHT[0]).add_(y, alpha=LIGHT[1]).add_(LIGHT[2])
    return lit.mul_(x.square_().addcmul_(y, y).add_(1).rsqrt_()).clamp_(0, 1).mul_(1 - AMBIENT).add_(AMBIENT)


def painted(light: Tensor, paint: Tensor, colours: tuple[Colour, ...], background: Colour = WHITE) -> Tensor:
    """uint8 [..., 3]: `background` where `paint` is 0, and elsewhere `colours[paint - 1]` under `light` in 0..1."""
    levels = torch.linspace(0, 1, 256, device=light.device)[:, None]
    ramps = [levels.new_tensor(background).expand(256, 3), *(levels * levels.new_tensor(each) for each in colours)]
    index = (light * 255).int().add_(paint, alpha=256)
    return torch.cat(ramps).byte().index_select(0, index.flatten()).view(*index.shape, 3)


def shape_images(faces: Faces) -> Tensor:
    """uint8 [B, H, W, 3]: the lit surface, blue where it was filled in, and orange where it was covered."""
    paint = faces.mask.int() * (2 - faces.measured.int())  # 1 where measured, and 2 where filled in
    paint = paint.masked_fill(faces.covered, 3)
    return painted(brightness(faces.depth, float(faces.pixel_mm[0])), paint, (CLAY, FILLED, COVERED))


def texture_images(faces: Faces) -> Tensor:
    """uint8 [B, H, W, 3]. A face without texture is all white."""
    shown = (faces.mask & faces.textured[:, None, None]).byte()[:, None]
    return (faces.colors * shown + 255 * (1 - shown)).permute(0, 2, 3, 1)
