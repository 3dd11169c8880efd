"""A task that trains in a second: telling the mean of a small image."""

import os
from pathlib import Path

import torch
from torch import nn

from facetorch.networks.finder import block
from facetorch.training.task import Task


class Mean(Task):
    steps: int = 20
    checkpoint_steps: int = 5
    data: Path | None = None

    def network(self):
        return nn.Sequential(block(2, 16), block(16, 16), nn.Flatten(), nn.Linear(16 * 16, 1))

    @property
    def round_steps(self):
        return 3

    def batches(self, seed):
        images = torch.randn(3, 32, 2, 4, 4, generator=torch.Generator().manual_seed(seed % 2**63))
        return [{"images": each} for each in images]

    def losses(self, network, batch):
        if network.training and os.environ.get("TOY_DIES_AT") == str(int(network[0][1].num_batches_tracked)):
            os._exit(9)  # as a kill does, it lets nothing tidy up
        return {"error": (network(batch["images"])[:, 0] - 4 * batch["images"].mean((1, 2, 3))).square().mean()}

    def measure(self, network):
        return {"loss": float(self.losses(network, self.batches(1)[0])["error"])}


class Watched(Mean):
    """Each process leaves its latest batch and parameters in the folder `data`."""

    def losses(self, network, batch):
        if network.training:
            seen = {
                "images": batch["images"],
                "parameters": torch.cat([each.flatten() for each in network.parameters()]),
            }
            torch.save(seen, self.data / os.environ["RANK"])
        return super().losses(network, batch)
