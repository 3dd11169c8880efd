"""`FaceEncoder`: the learned method's network, for training code of one's own."""

from collections.abc import Mapping
from os import PathLike
from typing import Any, Literal

import torch
from kornia.color import rgb_to_grayscale
from torch import Tensor, nn

from facetorch.assets import DESCRIPTOR_WEIGHTS
from facetorch.checks import checked
from facetorch.errors import FacetorchError
from facetorch.networks.descriptor import CELL_DIMENSIONS, CELLS, Descriptor, Descriptors
from facetorch.networks.face_maps import face_maps
from facetorch.networks.weights import load_weights, read_notes, save_weights
from facetorch.storage.files import absolute


class FaceEncoder(nn.Module):
    """A batch of a `FaceDataset` to unit vectors [B, `dimensions`], whose dot product says how alike two faces are.

    It starts on the CPU and in `eval` mode, with the shipped weights or those of the file `weights`. Gradients reach
    its parameters and the batch's images. A face of which it sees nothing, such as one without texture, gives 0.
    """

    dimensions = CELLS * CELL_DIMENSIONS

    @checked
    def __init__(
        self, channel: Literal["shape", "texture"] = "shape", weights: str | PathLike[str] | None = None
    ) -> None:
        super().__init__()
        path = DESCRIPTOR_WEIGHTS if weights is None else absolute(weights)
        descriptors, self._notes = load_weights(Descriptors, path), read_notes(path)
        self.channel = channel
        self.descriptor: Descriptor = getattr(descriptors, channel)
        self.descriptor.quality.requires_grad_(False)  # no output depends on it, which DistributedDataParallel minds
        self._first_weights = descriptors.state_dict()  # a file of weights holds the other channel's too
        self.eval()

    def forward(self, batch: Mapping[str, Any]) -> Tensor:
        """The batch's tensors are moved to the encoder's device."""
        image_name = "depth" if self.channel == "shape" else "colors"
        if not isinstance(batch, Mapping) or not batch.keys() >= {image_name, "measured", "textured", "pixel_mm"}:
            raise FacetorchError(f"FaceEncoder takes a dict with {image_name}, measured, textured and pixel_mm")
        if batch[image_name].ndim != 4:
            raise FacetorchError("FaceEncoder takes a batch; torch.utils.data.default_collate([item]) makes one")
        device = self.descriptor.cell_weights.device
        image, measured = batch[image_name].to(device), batch["measured"].to(device)
        if self.channel == "texture":
            image, measured = rgb_to_grayscale(image), measured * batch["textured"].to(device).view(-1, 1, 1, 1)
        with torch.autocast(device.type, enabled=False):  # half precision is too coarse for depth in mm
            maps = face_maps(image[:, 0], measured[:, 0], float(batch["pixel_mm"][0]))
        return self.descriptor.embed(maps)[0]

    @checked
    def save(self, path: str | PathLike[str]) -> None:
        """Write a file of weights for `method=learned`, for its owner only. The other channel's stay as they were."""
        with torch.device("meta"):
            descriptors = Descriptors()
        descriptors.load_state_dict(self._first_weights, assign=True)
        setattr(descriptors, self.channel, self.descriptor)
        save_weights(descriptors, absolute(path), self._notes)
