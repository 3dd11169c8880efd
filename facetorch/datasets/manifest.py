"""A table with one row a scan."""

import logging
from pathlib import Path

from facetorch.datasets.labels import Row, check_spellings, labelled, located, read_rows
from facetorch.datasets.record import Reader, Record
from facetorch.errors import FacetorchError


def read_manifest(path: Path, reader: Reader) -> list[Record]:
    """Records in the order of the rows. Paths are absolute, or relative to the manifest."""
    rows, records = read_rows(path, ["path", "subject"]), []
    for row in rows:
        for name in "path", "subject":
            if not row.cells[name]:
                raise FacetorchError(f"{row.place}: the {name} is empty")
        records.append(labelled(Record(located(row.cells["path"], path.parent, row), "", reader), row, path.parent))
    check_spellings((row, record.subject) for row, record in zip(rows, records, strict=True))
    _warn_of_repeats(rows, records)
    return records


def _warn_of_repeats(rows: list[Row], records: list[Record]) -> None:
    """One file may have two roles. Under two people, or twice in one role, it is likely a slip that moves the rates."""
    firsts: dict[str, Record] = {}
    repeats = []
    for row, record in zip(rows, records, strict=True):
        first = firsts.setdefault(record.path, record)
        if first is not record and (first.subject != record.subject or first.role == record.role):
            repeats.append((row.place, row.cells["path"], first.subject))
    if repeats:
        message = "%s: %r is already listed, under the subject %r; each row counts as a scan (%d such rows)"
        logging.getLogger(__name__).warning(message, *repeats[0], len(repeats))
