"""What a run reports."""

from itertools import pairwise
from typing import Annotated, Any, ClassVar

from pydantic import Field, PositiveFloat, field_validator

from facetorch.metrics.bins import MOST_BINS
from facetorch.settings import Settings

Rate = Annotated[float, Field(gt=0, lt=1)]


class Reporting(Settings):
    """Rank-1, the EER and verification at 0.1% FAR are always reported."""

    rounds: int = Field(default=1000, ge=0, le=10_000)  # of the bootstrap; 0 gives no intervals
    seed: int = Field(default=0, ge=0)  # of the bootstrap
    by: tuple[str, ...] | None = None  # columns to break down by; None is expression and all with few values
    # For a column of numbers, the width of its bins or the edges between them; by default, round ones.
    bins: dict[str, PositiveFloat | tuple[float, ...]] = Field(default_factory=dict)
    ranks: tuple[Annotated[int, Field(ge=1)], ...] = (5, 10)
    fars: tuple[Rate, ...] = (0.01, 0.0001)
    fpirs: tuple[Rate, ...] = (0.1, 0.01)

    stage_version: ClassVar[int] = 2  # of the rates and their intervals

    @field_validator("bins")
    @classmethod
    def _edges_rise(cls, bins: dict[str, Any]) -> dict[str, Any]:
        for edges in (edges for edges in bins.values() if isinstance(edges, tuple)):
            if len(edges) > MOST_BINS or any(low >= high for low, high in pairwise(edges)):
                raise ValueError(f"give one width, or up to {MOST_BINS} rising edges")
        return bins

    def __hash__(self) -> int:
        return hash(self.model_dump_json())
