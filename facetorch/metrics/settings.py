"""What a run reports."""

from typing import Annotated, ClassVar

from pydantic import Field

from facetorch.settings import Settings

Rate = Annotated[float, Field(gt=0, lt=1)]


class Reporting(Settings):
    """Rank-1, the EER and verification at 0.1% FAR are always reported."""

    rounds: int = Field(default=1000, ge=0, le=10_000)  # of the bootstrap; 0 gives no intervals
    seed: int = Field(default=0, ge=0)  # of the bootstrap
    by: tuple[str, ...] | None = None  # columns to break down by; None is expression and all with few values
    ranks: tuple[Annotated[int, Field(ge=1)], ...] = (5, 10)
    fars: tuple[Rate, ...] = (0.01, 0.0001)
    fpirs: tuple[Rate, ...] = (0.1, 0.01)

    stage_version: ClassVar[int] = 2  # of the rates and their intervals
