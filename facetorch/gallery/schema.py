"""What a gallery's JSON files hold, in format 1.

Faces, rosters and the recipe are the gallery, and every later release must read them. `Derived` can be made again
from those, so any release may change it.
"""

import json
import zlib
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidatorFunctionWrapHandler, field_validator

from facetorch.datasets.names import subject_text
from facetorch.gallery.calibration import Calibration

FORMAT = 1
FILE_NAME = r"[0-9a-f]{16}\.(?:face\.gz|roster\.json|features|fitted)"


class Stored(BaseModel):
    """A part of a JSON file."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class File(Stored):
    """A file in `data/`. It is written once and never changed."""

    name: str = Field(pattern=f"^{FILE_NAME}$")
    size: int
    crc32: int


class StoredScan(Stored):
    """One scan."""

    subject: str
    train: bool  # only learnt from, never a candidate
    source: str  # the path that it was read from
    digest: str  # `Scan.digest` in hexadecimal
    textured: bool
    face: File

    _one_spelling = field_validator("subject")(subject_text)  # earlier releases stored names as they were typed


class Roster(Stored):
    """A segment: scans whose features share a file. Training scans have segments of their own."""

    scans: tuple[StoredScan, ...] = Field(min_length=1)


class Recipe(Stored):
    """Settings as JSON, with each class named by `_target_`."""

    name: str = Field(default="", pattern=r"^[\w-]*$")  # the command line's `method=`, if it made the gallery
    method: dict[str, Any]
    normalize: dict[str, Any]
    reader: dict[str, Any]


class Derived(Stored):
    """What is made from the faces: the recogniser, the features and the thresholds."""

    code: str  # a hash of the stage versions, and of the user's own code, that made all this
    channels: tuple[str, ...]
    fitted: File
    fitted_on: tuple[str, ...]  # names of face files
    features: dict[str, File] = Field(default_factory=dict)  # by the name of a segment's roster
    statistics: dict[str, tuple[float, float]] = Field(default_factory=dict)  # the fusion's
    calibration: Calibration | None = None
    calibrated_on: tuple[str, ...] = ()  # the face files that had a part in the statistics or the calibration
    calibrated_at: tuple[int, int, int] = (0, 0, 0)  # the gallery's `Counts` then
    added: int = 0  # scans enrolled since


class Index(Stored):
    recipe: Recipe | None = None  # until a first scan is stored
    segments: tuple[File, ...] = ()  # rosters
    derived: Derived | None = None

    @field_validator("derived", mode="wrap")
    @classmethod
    def _of_this_release(cls, value: Any, parse: ValidatorFunctionWrapHandler) -> Derived | None:
        try:
            return parse(value)
        except ValidationError:
            return None


def checksum(content: Any) -> int:
    """Of a JSON value, however it is laid out."""
    return zlib.crc32(json.dumps(content, sort_keys=True, separators=(",", ":")).encode())
