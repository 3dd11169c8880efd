"""What the trainer needs to know about a network."""

from abc import abstractmethod
from typing import Literal

from pydantic import Field
from torch import Tensor, nn

from facetorch.settings import Settings

Batch = dict[str, Tensor]


class Task(Settings):
    """A network, its data and its loss. Its fields are the `train.*` settings."""

    steps: int = Field(ge=1)
    learning_rate: float = Field(default=0.003, gt=0)  # the peak; it falls to 0 over the last 60% of the steps
    weight_decay: float = Field(default=0.03, ge=0)
    seed: int = Field(default=0, ge=0, lt=2**63)

    precision: Literal["auto", "bfloat16", "float32"] = "auto"  # auto: mixed, where the device has bfloat16
    workers: int = Field(default=0, ge=0)  # processes that simulate while the device trains
    checkpoint_steps: int = Field(default=1000, ge=1)  # how often to validate and to save

    @abstractmethod
    def network(self) -> nn.Module:
        """As training starts."""

    @property
    @abstractmethod
    def round_steps(self) -> int:
        """How many batches `batches` makes at once."""

    @abstractmethod
    def batches(self, seed: int) -> list[Batch]:
        """`round_steps` batches on the CPU, which depend on the settings and `seed` alone."""

    @abstractmethod
    def losses(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        """Named scalars, whose sum is minimised."""

    @abstractmethod
    def measure(self, network: nn.Module) -> dict[str, float]:
        """Figures on data that `batches` never gives."""
