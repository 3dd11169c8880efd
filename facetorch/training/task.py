"""What the trainer needs to know about a network."""

from abc import abstractmethod
from typing import ClassVar, Literal

from pydantic import Field
from torch import Tensor, nn

from facetorch.pipeline.runtime import Runtime
from facetorch.settings import Settings

Batch = dict[str, Tensor]
History = list[dict[str, float]]  # the step and the figures of each validation


class Task(Settings):
    """A network, its data and its loss. Its fields are the `train.*` settings."""

    steps: int = Field(ge=1)
    learning_rate: float = Field(default=0.003, gt=0)  # the peak; it falls to 0 over the last 60% of the steps
    weight_decay: float = Field(default=0.03, ge=0)
    seed: int = Field(default=0, ge=0, lt=2**63)

    precision: Literal["auto", "bfloat16", "float32"] = "auto"  # auto: mixed, where the device has bfloat16
    workers: int = Field(default=0, ge=0)  # processes that simulate while the device trains
    checkpoint_steps: int = Field(default=1000, ge=1)  # how often to validate and to save

    measures_first: ClassVar[bool] = False  # also validate before the first step

    def prepare(self, runtime: Runtime) -> None:
        """Load or simulate whatever the other methods need. It is called once, before them."""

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

    def notes(self) -> dict[str, str]:
        """Saved with the weights. A training resumes only if they are the same."""
        return {}

    def summary(self, history: History) -> str:
        """What the command prints at the end."""
        return f"Validation: {figures_text(history[-1])}"


def figures_text(figures: dict[str, float]) -> str:
    """One validation on one line."""
    return ", ".join(f"{name} {round(value, 4)}" for name, value in figures.items())
