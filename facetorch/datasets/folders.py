"""Scans labelled by the folders that hold them."""

import re
from pathlib import Path

from facetorch.datasets.databases import Database
from facetorch.datasets.names import composed, files_under, stem
from facetorch.datasets.record import Reader, Record
from facetorch.errors import FacetorchError
from facetorch.io import is_scan


def read_folders(folder: Path, reader: Reader) -> list[Record]:
    """One subfolder a person, searched to any depth; or, if no subfolder holds a scan, one file a person."""
    scans = [path for path in files_under(folder) if is_scan(path)]
    if not scans:
        raise FacetorchError(f"{folder}: holds no manifest.csv and no scans; docs/datasets.md lists the layouts")
    loose = [path for path in scans if path.parent == folder]
    if len(loose) == len(scans):
        return [lone_scan(path, reader) for path in scans]
    if loose:
        raise FacetorchError(f"{loose[0]}: is in no person's folder; move it into one, or write a manifest.csv")
    records = [Record(str(path), composed(path.relative_to(folder).parts[0]), reader) for path in scans]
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


def lone_scan(path: Path, reader: Reader) -> Record:
    """A scan whose name is its subject."""
    return Record(str(path), composed(stem(path.name)), reader)
