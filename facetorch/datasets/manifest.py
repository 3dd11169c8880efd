"""A table with one row a scan."""

from pathlib import Path

from facetorch.datasets.labels import labelled, located
from facetorch.datasets.record import Reader, Record
from facetorch.datasets.table import read_table
from facetorch.errors import FacetorchError


def read_manifest(path: Path, reader: Reader) -> list[Record]:
    """Records in the order of the rows. Paths are absolute, or relative to the manifest."""
    records = []
    spellings: dict[str, str] = {}
    for row in read_table(path, ["path", "subject"]):
        for name in "path", "subject":
            if not row.cells[name]:
                raise FacetorchError(f"{row.place}: the {name} is empty")
        record = labelled(Record(located(row.cells["path"], path.parent, row), "", reader), row, path.parent)
        if (other := spellings.setdefault(record.subject.casefold(), record.subject)) != record.subject:
            raise FacetorchError(
                f"{row.place}: the subjects {record.subject!r} and {other!r} differ only in letter case; "
                "spell one person one way, and two people differently"
            )
        records.append(record)
    return records
