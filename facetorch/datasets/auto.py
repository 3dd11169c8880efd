"""The default data set: whatever DATA turns out to be."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from facetorch.datasets.dataset import Dataset
from facetorch.datasets.folders import lone_scan, read_folders
from facetorch.datasets.manifest import read_manifest
from facetorch.datasets.record import Record
from facetorch.datasets.synthetic.population import Population
from facetorch.errors import FacetorchError
from facetorch.io import is_scan
from facetorch.io.companions import find

_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xls", ".ods", ".txt")  # a workbook is refused, with advice


class Auto(Dataset, Population):
    """A manifest, a folder that holds one, a folder of people or one scan; and without data, synthetic faces."""

    def records(self, data: str | PathLike[str] | None) -> list[Record]:
        if data is None:
            self._refuse_changed(Dataset.model_fields, "needs DATA; the built-in faces are not read from files")
            return self.synthetic_records()
        self._refuse_changed(Population.model_fields.keys() - {"seed"}, "is for the built-in faces, not for DATA")
        return super().records(data)

    def scans(self, data: Path) -> list[Record]:
        if data.is_dir():
            manifest = find(data, (f"manifest{suffix}" for suffix in _TABLE_SUFFIXES if suffix != ".txt"))
            return read_manifest(manifest, self.reader) if manifest else read_folders(data, self.reader)
        if is_scan(data):
            return [lone_scan(data, self.reader)]
        if data.suffix.lower() in _TABLE_SUFFIXES:
            return read_manifest(data, self.reader)
        raise FacetorchError(f"{data}: is neither a manifest (.csv) nor a scan")

    def _refuse_changed(self, names: Iterable[str], why: str) -> None:
        """A sweep over a setting that does nothing would look like a result."""
        for name in sorted(names):
            if getattr(self, name) != type(self).model_fields[name].default:
                raise FacetorchError(f"dataset.{name} {why}")
