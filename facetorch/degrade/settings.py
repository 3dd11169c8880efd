"""The settings of degradation."""

from typing import Any, ClassVar, Literal

from pydantic import Field, ValidationInfo, field_validator

from facetorch.settings import Settings


class Degrade(Settings):
    """What is done to every probe before it is normalised. By default, nothing."""

    noise_mm: float = Field(default=0, ge=0, le=50)  # the standard deviation of the error added to each point's depth
    spacing_mm: float = Field(default=0, ge=0, le=20)  # between the points that are kept; 0 keeps them all
    occlude: Literal["none", "mask", "sunglasses", "hand", "half"] = "none"
    seed: int = Field(default=0, ge=0, lt=2**63)  # with each scan's content, it decides every random choice

    stage_version: ClassVar[int] = 1  # covers the simulator's occluders and noise as well

    @field_validator("noise_mm", "spacing_mm", "occlude", mode="before")
    @classmethod
    def _null_is_off(cls, value: Any, info: ValidationInfo) -> Any:
        return cls.model_fields[str(info.field_name)].default if value is None else value

    @property
    def active(self) -> bool:
        return bool(self.noise_mm or self.spacing_mm or self.occlude != "none")
