"""One row of a data set: a scan that has not been read yet, and its labels."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from facetorch.scan import Scan


class Reader(Protocol):
    """How a record becomes a scan. Readers are `Settings`, so that a cache key can cover them."""

    def read(self, path: str, texture: str = "") -> Scan:
        """Raises `ScanError`. Safe in threads."""

    def files(self, path: str, texture: str = "") -> list[Path]:
        """Every file that `read` would open now, the scan first, found without parsing its points."""


@dataclass(frozen=True)
class Record:
    path: str  # absolute, or the name of a synthetic scan
    subject: str
    reader: Reader
    role: str = ""  # gallery, probe, train, or empty
    expression: str = ""  # lower case; "neutral", another word, or empty if unknown
    texture: str = ""  # an absolute path that overrides the texture found beside the scan
    nose: tuple[float, float, float] | None = None
    columns: Mapping[str, str] = field(default_factory=dict)  # the manifest's other columns, for breakdowns

    def read(self) -> Scan:
        scan = self.reader.read(self.path, self.texture)
        return scan if self.nose is None else replace(scan, nose=self.nose)
