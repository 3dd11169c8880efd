"""The default data set: whatever DATA turns out to be."""

import re
from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path

from facetorch.datasets.databases import Database
from facetorch.datasets.dataset import Dataset
from facetorch.datasets.manifest import read_manifest
from facetorch.datasets.names import files_under, stem, subject_text
from facetorch.datasets.record import Reader, Record
from facetorch.datasets.skipped import skipped_files
from facetorch.datasets.synthetic.population import Population
from facetorch.errors import FacetorchError, ScanError
from facetorch.io import is_scan
from facetorch.io.companions import find
from facetorch.io.frame_names import named_depth
from facetorch.storage.files import absolute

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
            manifest = _manifest_in(data)
            return read_manifest(manifest, self.reader) if manifest else _read_folders(data, self.reader)
        if is_scan(data, landmarks=True):  # the user named this very file
            return [_lone_scan(data, self.reader)]
        if data.suffix.lower() in _TABLE_SUFFIXES:
            return read_manifest(data, self.reader)
        raise FacetorchError(f"{data}: is neither a manifest (.csv) nor a scan{_why_not([data], self.reader)}")

    def skipped(self, data: Path, records: Sequence[Record]) -> list[Path]:
        if not data.is_dir() or _manifest_in(data):
            return []
        return [path for path in skipped_files(data, records) if not self.labels or path != absolute(self.labels)]

    def _refuse_changed(self, names: Iterable[str], why: str) -> None:
        """A sweep over a setting that does nothing would look like a result."""
        for name in sorted(names):
            if getattr(self, name) != type(self).model_fields[name].default:
                raise FacetorchError(f"dataset.{name} {why}")


def _manifest_in(folder: Path) -> Path | None:
    return find(folder, (f"manifest{suffix}" for suffix in _TABLE_SUFFIXES if suffix != ".txt"))


def _why_not(passed_over: Sequence[Path], reader: Reader) -> str:
    """The end of a message: why the first of these files that is named as depth cannot be read."""
    path = next(filter(named_depth, passed_over), None)
    try:
        if path:
            reader.read(str(path))
    except ScanError as error:
        return f". {error}"
    return ""


def _read_folders(folder: Path, reader: Reader) -> list[Record]:
    """One subfolder a person, searched to any depth; or, if no subfolder holds a scan, one file a person."""
    scans = [path for path in files_under(folder) if is_scan(path)]
    if not scans:
        skipped = skipped_files(folder, [])
        count = f" (skipped files: {len(skipped)}, such as {skipped[0].name})" if skipped else ""
        raise FacetorchError(
            f"{folder}: holds no manifest.csv and no scans{count}; docs/reference/datasets.md lists the layouts"
            f"{_why_not(skipped, reader)}"
        )
    loose = [path for path in scans if path.parent == folder]
    if len(loose) == len(scans):
        return [_lone_scan(path, reader) for path in scans]
    if loose:
        raise FacetorchError(f"{loose[0]}: is in no person's folder; move it into one, or write a manifest.csv")
    records = [Record(str(path), subject_text(path.relative_to(folder).parts[0]), reader) for path in scans]
    if layout := _database_in(records):
        raise FacetorchError(
            f"{folder}: its subfolders look like parts of a database, not people; add dataset={layout}, "
            "or write a manifest.csv"
        )
    return records


def _database_in(records: list[Record]) -> str | None:
    """The database by whose names one subfolder holds several people, as a session of FRGC does."""
    if any(record.subject.startswith("rap3df_data") for record in records):
        return "rap3df"
    for database in Database.__subclasses__():
        pattern, people = re.compile(database.pattern, re.IGNORECASE), dict[str, str]()
        for record in records:
            name = pattern.fullmatch(Path(record.path).name.lower())
            if name and people.setdefault(record.subject, name["subject"]) != name["subject"]:
                return database.__name__.lower()
    return None


def _lone_scan(path: Path, reader: Reader) -> Record:
    """A scan whose name is its subject."""
    return Record(str(path), subject_text(stem(path.name)), reader)
