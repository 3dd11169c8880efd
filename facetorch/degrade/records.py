"""Records that are degraded as they are read. The settings are part of the reader, and so of every cache key."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from facetorch.checks import checked
from facetorch.datasets.record import Record
from facetorch.degrade.scans import degrade, finding
from facetorch.degrade.settings import Degrade
from facetorch.normalize import Normalize
from facetorch.scan import Scan
from facetorch.settings import Settings


class DegradedReader(Settings):
    reader: Any  # the record's own
    nose: tuple[float, float, float] | None  # the record's own, which an occluder may hide
    degrade: Degrade
    normalize: Normalize

    def read(self, path: str, texture: str = "") -> Scan:
        original = Record(path, "", self.reader, texture=texture, nose=self.nose)
        return degrade(original.read(), self.degrade, self.normalize)

    def files(self, path: str, texture: str = "") -> list[Path]:
        return self.reader.files(path, texture)


@checked
def degraded_record(record: Record, settings: Degrade, normalize: Normalize | None = None) -> Record:
    """`record`, with a `read` that gives what `degrade` makes of its scan."""
    if not settings.active:
        return record
    normalize = finding(normalize or Normalize())
    reader = DegradedReader(reader=record.reader, nose=record.nose, degrade=settings, normalize=normalize)
    return replace(record, reader=reader, nose=None)


def is_degraded(record: Record) -> bool:
    return isinstance(record.reader, DegradedReader)
