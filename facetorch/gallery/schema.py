"""What a gallery's JSON files hold, in format 1.

Faces, rosters and the recipe are the gallery, and every later release must read them. `Derived` can be made again
from those, so any release may change it.
"""

import json
import zlib
from typing import Any

from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, field_validator

from facetorch.gallery.calibration import Calibration
from facetorch.settings import Settings

FORMAT = 1
FILE_NAME = r"[0-9a-f]{16}\.(?:face\.gz|roster\.json|features|fitted)"


class File(Settings):
    """A file in `data/`. It is written once and never changed."""

    name: str = Field(pattern=f"^{FILE_NAME}$")
    size: int
    crc32: int


class Entry(Settings):
    """One scan."""

    subject: str
    train: bool  # only learnt from, never a candidate
    source: str  # the path that it was read from
    digest: str  # `Scan.digest` in hexadecimal
    textured: bool
    face: File


class Roster(Settings):
    """A segment: scans whose features share a file. Training scans have segments of their own."""

    scans: tuple[Entry, ...] = Field(min_length=1)


class Recipe(Settings):
    """Settings as JSON, with each class named by `_target_`."""

    name: str = Field(default="", pattern=r"^[\w-]*$")  # the command line's `method=`, if it made the gallery
    method: dict[str, Any]
    normalize: dict[str, Any]
    reader: dict[str, Any]


class Derived(Settings):
    code: str  # a hash of the code that made all this
    channels: tuple[str, ...]
    fitted: File
    fitted_on: tuple[str, ...]  # names of face files
    features: dict[str, File]  # by the name of a segment's roster
    calibration: Calibration
    calibrated_on: tuple[str, ...]
    calibrated_at: tuple[int, int, int]  # the gallery's `Census` then
    witnesses: tuple[float | None, ...] = ()  # distances among the first of `calibrated_on`, to try other code with
    added: int = 0  # scans enrolled since


class Index(Settings):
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
