"""The settings of normalisation."""

from typing import ClassVar, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from facetorch.face import Pose
from facetorch.settings import Settings

Axis = Literal["auto", "x", "-x", "y", "-y", "z", "-z"]


class Normalize(Settings):
    pose: Pose = "hotelling"
    crop_mm: int | None = Field(default=None, ge=40, le=120)  # see `radius_mm`; not used by `otsu`
    mirror: bool = True  # fill what a turned head hides from the side that it shows; not used by `otsu`
    units: Literal["auto", "mm", "cm", "m"] | PositiveFloat = "auto"  # a number is the mm in one unit of the file
    up: Axis = "auto"  # the file's axis from chin to forehead
    front: Axis = "auto"  # the file's axis along which the face looks
    max_residual_mm: PositiveFloat = 5.0  # a scan that the mean face fits worse fails

    stage_version: ClassVar[int] = 3

    @property
    def radius_mm(self) -> int:
        """Of the sphere kept around the nose tip. Unless set: the paper's 80, or with `template` the whole face."""
        return self.crop_mm or (110 if self.pose == "template" else 80)

    @model_validator(mode="after")
    def _axes_differ(self) -> Self:
        if self.up != "auto" and self.up[-1] == self.front[-1]:
            raise ValueError("normalize.up and normalize.front must be different axes")
        return self
