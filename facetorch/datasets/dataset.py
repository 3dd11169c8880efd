"""The base of every data set."""

from abc import abstractmethod
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from facetorch.checks import checked
from facetorch.datasets.manifest import apply_labels
from facetorch.datasets.record import Record
from facetorch.errors import FacetorchError
from facetorch.io import FileReader
from facetorch.io.companions import find
from facetorch.settings import Settings
from facetorch.storage.files import absolute


class Dataset(Settings):
    """A layout of scans on a disk. A subclass says how to list its `scans`."""

    reader: FileReader = FileReader()
    labels: str | None = None  # a table of labels for the scans; by default `labels.csv` in the data's folder

    @checked
    def records(self, data: str | PathLike[str] | None) -> list[Record]:
        """The scans under `data` with their labels, in a defined order. No scan is parsed."""
        if data is None:
            raise FacetorchError(f"dataset={type(self).__name__.lower()} needs DATA, the folder that holds the scans")
        data = absolute(data)
        if not data.exists():
            raise FacetorchError(f"{data}: no such file or folder")
        records = self.scans(data)
        table = absolute(self.labels) if self.labels else find(data, ["labels.csv"])
        return apply_labels(records, table) if table else records

    def skipped(self, data: Path, records: Sequence[Record]) -> list[Path]:
        """The files under `data` that the search for its `records` passed over."""
        return []

    @abstractmethod
    def scans(self, data: Path) -> list[Record]:
        """The scans under `data`, which is absolute and exists. Raises `FacetorchError` if there is none."""
