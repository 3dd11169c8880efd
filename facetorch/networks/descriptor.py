"""The descriptors: networks that turn a face's shape, or its texture, into one vector.

A face is folded along its middle, so that a cell describes a place and its mirror image together, from whichever of
them was seen. Each cell gives a short unit vector and a confidence. The embedding is all those vectors, each as long as
its confidence, so the cosine of two embeddings is a sum over the cells.

The networks are shallow on purpose. Cells that see more of the face learn how simulated heads are put together, and
do worse on real ones.
"""

from abc import abstractmethod

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, normalize

from facetorch.networks.face_maps import COLUMNS, ROWS, face_maps, pixel_places, smoothed
from facetorch.networks.finder import block

CELL_PIXELS = 8
CELLS = (ROWS // CELL_PIXELS) * (COLUMNS // 2 // CELL_PIXELS)
CELL_DIMENSIONS = 16
WIDTHS = 32, 64, 128
DARK = 0.03  # added to the luma before its logarithm, so that noise in shadows stays small


class Descriptor(nn.Module):
    """Embeds images [B, H, W] of normalised faces, as `Faces` has them, of which only `measured` pixels count.

    An embedding's direction says who it is, so compare two by their cosine. Its length, from 0 to 1, is the scan's
    quality: two scans of one person have a cosine of about the product of their lengths.
    """

    def __init__(self) -> None:
        super().__init__()
        fine, middle, coarse = WIDTHS
        self.trunk = nn.Sequential(
            *(block(6, fine, stride=2, size=4), Residual(fine)),
            *(block(fine, middle, stride=2, size=4), Residual(middle), Residual(middle)),
            block(middle, coarse, stride=2, size=4),
        )
        self.cell_weights = nn.Parameter(torch.empty(CELLS * (1 + CELL_DIMENSIONS), coarse).uniform_(-0.087, 0.087))
        self.cell_biases = nn.Parameter(torch.zeros(CELLS * (1 + CELL_DIMENSIONS)))
        self.quality = nn.Sequential(nn.Linear(3, 32), nn.ReLU(), nn.Linear(32, 1))

    def forward(self, image: Tensor, measured: Tensor, pixel_mm: float = 1.0) -> Tensor:
        """[B, 960]; 0 for a face of which nothing was measured."""
        directions, quality = self.embed(face_maps(image, measured, pixel_mm))
        return directions * quality[:, None]

    def embed(self, maps: Tensor) -> tuple[Tensor, Tensor]:
        """Unit vectors [B, 960] and qualities [B], from `face_maps`."""
        with torch.autocast(maps.device.type, enabled=False):
            channels = folded(self.channels(maps[:, 0], maps[:, 1]))
            seen = avg_pool2d(folded(maps[:, 1:].detach()).amax(1), CELL_PIXELS).flatten(1)
        features = self.trunk(channels.contiguous(memory_format=torch.channels_last)).flatten(2).permute(2, 0, 1)
        answers = features @ self.cell_weights.unflatten(0, (CELLS, -1)).mT  # each cell has its own linear map
        answers = answers.float().transpose(0, 1) + self.cell_biases.view(CELLS, -1)
        confidence = answers[..., 0].sigmoid() * seen.sqrt()
        cells = normalize(answers[..., 1:], dim=2) * confidence[..., None]
        with torch.autocast(maps.device.type, enabled=False):
            signs = torch.stack([_noise(channels), seen.mean(1), confidence.mean(1)], 1).detach()
            quality = self.quality(6 * signs - 3).sigmoid()
        return normalize(cells.flatten(1)), quality[:, 0]

    @abstractmethod
    def channels(self, values: Tensor, seen: Tensor) -> Tensor:
        """What the trunk sees, [B, 3, 96, 80], given the two planes of `face_maps`."""


class ShapeDescriptor(Descriptor):
    """Of `Faces.depth`. It looks at how a face differs from the mean face."""

    mean_depth: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean_depth", torch.zeros(ROWS, COLUMNS))

    def channels(self, values: Tensor, seen: Tensor) -> Tensor:
        x, y = pixel_places(values.device)
        weight = seen * torch.exp(-((x / 55) ** 2) - ((y - 20) / 65) ** 2)  # the middle of the face sets the level
        relief = values - self.mean_depth
        relief = relief - (relief * weight).sum((1, 2), keepdim=True) / (weight.sum((1, 2), keepdim=True) + 3)
        detail = relief - smoothed(relief, seen, 5)
        return torch.stack([seen, (relief / 5).asinh() * seen, (detail / 1.5).asinh() * seen], 1)


class TextureDescriptor(Descriptor):
    """Of `Faces.grey`. It looks at contrasts, which a lamp's brightness does not change."""

    def channels(self, values: Tensor, seen: Tensor) -> Tensor:
        luma = (values + DARK).log()
        broad, detail = luma - smoothed(luma, seen, 12), luma - smoothed(luma, seen, 4)
        contrast = (smoothed(detail**2, seen, 12) + 0.02**2).sqrt()
        return torch.stack([seen, (3 * broad).clamp(-3, 3) * seen, detail / contrast * seen], 1)


class Descriptors(nn.Module):
    """What one file of weights holds."""

    def __init__(self) -> None:
        super().__init__()
        self.shape = ShapeDescriptor()
        self.texture = TextureDescriptor()


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.change = block(width, width)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.change(features)


def _noise(channels: Tensor) -> Tensor:
    """[B], about 0 to 1: how much the finest of the folded `channels` bends from row to row."""
    seen, detail = channels[:, ::3], channels[:, 2::3]
    weight = seen[:, :, :-2] * seen[:, :, 1:-1] * seen[:, :, 2:]
    return 3 * (detail.diff(2, 2).abs().clamp(max=0.5) * weight).sum((1, 2, 3)) / (weight.sum((1, 2, 3)) + 1)


def folded(maps: Tensor) -> Tensor:
    """[B, C, H, W] -> [B, 2 C, H, W / 2]: the half at x > 0, and then the mirror image of the other."""
    left, right = maps.chunk(2, 3)
    return torch.cat([right, left.flip(3)], 1)


def cell_places(device: torch.device) -> Tensor:
    """(x, y) in mm [60, 2] of the cells' middles at x > 0, in the order of the embedding."""
    xy = torch.stack(torch.broadcast_tensors(*pixel_places(device)))
    return avg_pool2d(xy[..., COLUMNS // 2 :], CELL_PIXELS).flatten(1).T
