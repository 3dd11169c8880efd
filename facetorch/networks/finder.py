"""The face finder's two networks: a detector for whole scenes, and a locator for one head.

Both look at depth views: orthographic images of the nearest point in each pixel, in mm, with -inf where there is none.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate, pad, pixel_shuffle

from facetorch.kernels import twins

STRIDE = 4  # pixels along the side of a cell, for which the networks give their answers
SCENE_PIXEL_MM = 8.0
HEAD_PIXEL_MM, HEAD_PIXELS = 3.5, 64
HEAD_DEPTH_MM = (-220.0, 120.0)  # a head's view holds only the points in this range
HEAD_CENTRE_MM = (0.0, 10.0, -50.0)  # from the nose tip: inside the outline in any pose, so views are centred here
UNIT_MM = 40.0  # of lengths inside the networks


class Detections(NamedTuple):
    logits: Tensor  # [B, H / 4, W / 4]: whether a head's centre is in the cell
    offsets_mm: Tensor  # [B, 2, H / 4, W / 4]: x and y from the cell's middle to that centre


class Locations(NamedTuple):
    """Answers for each of 16 x 16 cells, in reading order."""

    face_logit: Tensor  # [B]: whether a face is in the middle of the view
    points: Tensor  # [B, 3, 256]: the cell's mean point in the view
    places: Tensor  # [B, 3, 256]: where that point lies on a head of average size, from its nose tip
    spread_mm: Tensor  # [B, 256]: the expected error of `places`
    head_logits: Tensor  # [B, 256]: whether the point belongs to this head
    seen: Tensor  # [B, 256] bool: the cell has points
    skin_logits: Tensor  # [B, 32, 32]: whether what is seen there is bare skin


class Finder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.detector = Detector()
        self.locator = Locator()


class Detector(nn.Module):
    """Finds heads in depth views [B, H, W] of any size that 8 divides. It sees only slopes, never the distance."""

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(block(3, 16, stride=2, size=4), block(16, 32, stride=2), block(32, 32))
        self.coarse = nn.Sequential(block(32, 64, stride=2), block(64, 64), block(64, 64), block(64, 32, size=1))
        self.merge = block(32, 32)
        self.answer = nn.Conv2d(32, 3, 1)

    def forward(self, depth: Tensor) -> Detections:
        seen, _, across, down = view_channels(depth, SCENE_PIXEL_MM).unbind(1)
        fine = self.fine(_channels(seen, across, down))
        merged = self.merge(fine + interpolate(self.coarse(fine), scale_factor=2))
        with torch.autocast(depth.device.type, enabled=False):
            answer = self.answer(merged.float())
        return Detections(answer[:, 0] - 4, answer[:, 1:] * UNIT_MM)


class Locator(nn.Module):
    """A U-Net that tells, for a depth view [B, 64, 64] of one head, which place on a head each cell shows."""

    def __init__(self) -> None:
        super().__init__()
        cells = HEAD_PIXELS // STRIDE
        self.stem = nn.Sequential(block(4, 16, stride=2, size=4), block(16, 48, stride=2))
        self.position = nn.Parameter(torch.zeros(48, cells, cells))
        self.down_16 = block(48, 48)
        self.down_8 = nn.Sequential(block(48, 80, stride=2), block(80, 80))
        self.down_4 = nn.Sequential(block(80, 128, stride=2), block(128, 128))
        self.summary = nn.Sequential(nn.Linear(128 * 16, 128, bias=False), nn.BatchNorm1d(128), nn.ReLU())
        self.broadcast = nn.Linear(128, 128)
        self.from_4 = block(128, 80, size=1)
        self.up_8 = nn.Sequential(block(80, 80), block(80, 48, size=1))
        self.up_16 = block(48, 48)
        self.is_face = nn.Linear(128, 1)
        self.answer = nn.Conv2d(48, 9, 1)

    def forward(self, depth: Tensor) -> Locations:
        channels = view_channels(depth, HEAD_PIXEL_MM)
        at_16 = self.stem(channels)
        at_16 = self.down_16(at_16 + self.position.to(at_16.dtype))
        at_8 = self.down_8(at_16)
        at_4 = self.down_4(at_8)
        summary = self.summary(at_4.permute(0, 2, 3, 1).flatten(1))
        at_4 = self.from_4(at_4 + self.broadcast(summary)[..., None, None])
        at_8 = self.up_8(at_8 + interpolate(at_4, scale_factor=2))
        at_16 = self.up_16(at_16 + interpolate(at_8, scale_factor=2))
        with torch.autocast(depth.device.type, enabled=False):
            answer, face_logit = self.answer(at_16.float()), self.is_face(summary.float())[:, 0]
            points, share = cell_means(channels)
        # What is learnt is the difference from a frontal head, which a second look nearly is.
        places = points + points.new_tensor(HEAD_CENTRE_MM)[:, None] + answer[:, :3].flatten(2) * UNIT_MM
        spread_mm = 0.3 + 8 * answer[:, 3].flatten(1).clamp(max=4).exp()
        skin_logits = pixel_shuffle(answer[:, 5:], 2)[:, 0]
        return Locations(face_logit, points, places, spread_mm, answer[:, 4].flatten(1), share > 0, skin_logits)


def block(inputs: int, outputs: int, stride: int = 1, size: int = 3) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, size, stride, (size - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


@twins(numba="facetorch.networks.finder_cpu")
def view_channels(depth: Tensor, pixel_mm: float) -> Tensor:
    """What the networks see, [B, 4, H, W]: whether a pixel has a point, its height, and its two slopes."""
    depth = without_gaps(depth)
    seen = depth.isfinite()
    return _channels(seen.float(), depth.where(seen, 0) / (2 * UNIT_MM), *slopes(depth, pixel_mm))


def without_gaps(depth: Tensor) -> Tensor:
    """Each empty pixel takes the nearest of its four neighbours, since sparse clouds leave pixels out."""
    padded = pad(depth, (1, 1, 1, 1), value=-torch.inf)
    across = torch.maximum(padded[:, 1:-1, :-2], padded[:, 1:-1, 2:])
    down = torch.maximum(padded[:, :-2, 1:-1], padded[:, 2:, 1:-1])
    return depth.where(depth > -torch.inf, torch.maximum(across, down))


def slopes(depth: Tensor, pixel_mm: float) -> tuple[Tensor, Tensor]:
    """The steps to the next column and row, squashed into -2..2; 0 where either pixel is empty."""
    padded = pad(depth, (0, 1, 0, 1), value=-torch.inf)
    steps = torch.stack([padded[:, :-1, 1:] - depth, padded[:, 1:, :-1] - depth]).nan_to_num_(0, 0, 0)
    across, down = 2 * steps / (steps.abs() + 1.5 * pixel_mm)
    return across, down


def pixel_places(count: int, pixel_mm: float, device: torch.device) -> Tensor:
    """[count]: the x of each column of a view, which is also minus the y of each row."""
    return (torch.arange(count, device=device) - (count - 1) / 2) * pixel_mm


def _channels(*images: Tensor) -> Tensor:
    """[B, C, H, W], stored channel by channel within each pixel, which convolves fastest."""
    return torch.stack(images, -1).permute(0, 3, 1, 2)


@twins(numba="facetorch.networks.finder_cpu")
def cell_means(channels: Tensor) -> tuple[Tensor, Tensor]:
    """The mean point [B, 3, 256] of each cell, and the share of its pixels that are seen [B, 256]."""
    weight, height = channels[:, 0], channels[:, 1] * (2 * UNIT_MM)
    x = pixel_places(HEAD_PIXELS, HEAD_PIXEL_MM, channels.device)
    means = avg_pool2d(_channels(x * weight, -x[:, None] * weight, height, weight), STRIDE).flatten(2)
    return means[:, :3] / means[:, 3:].clamp(min=1e-6), means[:, 3]
