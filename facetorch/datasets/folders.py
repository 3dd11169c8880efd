"""Scans labelled by the folders that hold them."""

from pathlib import Path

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
    return [Record(str(path), composed(path.relative_to(folder).parts[0]), reader) for path in scans]


def lone_scan(path: Path, reader: Reader) -> Record:
    """A scan whose name is its subject."""
    return Record(str(path), composed(stem(path.name)), reader)
