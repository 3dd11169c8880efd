"""Manifests, which list scans with their labels, and tables of labels for scans that were found otherwise."""

import logging
import math
import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path

from facetorch.datasets.names import ScanIndex, composed, is_total, subject_text
from facetorch.datasets.record import Reader, Record
from facetorch.errors import FacetorchError
from facetorch.io import table
from facetorch.storage.files import absolute
from facetorch.storage.spreadsheet import unguarded

ROLES = ("gallery", "probe", "train")
_NOSE = ("nose_x", "nose_y", "nose_z")
_FIELDS = {"path", "subject", "role", "expression", "texture", *_NOSE}
_NOTHING = table.MISSING - {"none"}  # which is an expression
MAX_TABLE_BYTES = 256 << 20


@dataclass(frozen=True)
class Row:
    line: int
    place: str  # the file and line, for messages
    cells: dict[str, str]  # by column name in lower case, without surrounding spaces


def read_manifest(path: Path, reader: Reader) -> list[Record]:
    """Records in the order of the rows. Paths are absolute, or relative to the manifest."""
    rows, records = _read_rows(path, ["path", "subject"]), []
    for row in rows:
        for name in "path", "subject":
            if not row.cells[name]:
                raise FacetorchError(f"{row.place}: the {name} is empty")
            if is_total(row.cells[name]) and not re.search(r"/|\.[a-z]", row.cells["path"], re.IGNORECASE):
                raise FacetorchError(f"{row.place}: {row.cells[name]!r} is no scan; remove any row of totals")
        records.append(_labelled(Record(_located(row.cells["path"], path.parent, row), "", reader), row, path.parent))
    _check_spellings((row, record.subject) for row, record in zip(rows, records, strict=True))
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


def apply_labels(records: Sequence[Record], labels: Path) -> list[Record]:
    """`records` with the labels of a table whose `path` column holds the scans' names, or the ends of their paths."""
    index, result, unknown = ScanIndex(records), list(records), []
    used: dict[int, Row] = {}
    for row in _read_rows(labels, ["path"]):
        name = row.cells["path"]
        found = index.find(name)
        if len({records[at].path for at in found}) > 1:
            raise FacetorchError(f"{row.place}: {name!r} fits {len(found)} scans; give its folder and extension")
        if not found:
            unknown.append(row)
        for at in found:
            if used.setdefault(at, row).cells != row.cells:
                raise FacetorchError(f"{row.place}: {name!r} already has other labels, from {used[at].place}")
            old, result[at] = records[at].subject, _labelled(records[at], row, labels.parent)
            if result[at].subject.lstrip("0").casefold() == old.lstrip("0").casefold():  # spreadsheets drop zeros
                result[at] = replace(result[at], subject=old)
    if not used:
        raise FacetorchError(f"{labels}: no row names a scan, such as {Path(records[0].path).name}")
    renamed = [at for at in used if result[at].subject != records[at].subject]
    kept = {new.subject for old, new in zip(records, result, strict=True) if old.subject == new.subject}
    _check_spellings(((used[at], result[at].subject) for at in renamed), kept)
    if unknown:
        first = unknown[0]
        message = "%s: no scan is named %r; rows like this are ignored (%d in all)"
        logging.getLogger(__name__).warning(message, first.place, first.cells["path"], len(unknown))
    return result


def _read_rows(path: Path, required: Sequence[str]) -> list[Row]:
    """The rows under the first line that names the `required` columns."""
    rows = []
    with table.naming(path), path.open(encoding="utf-8-sig") as file:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise ValueError(f"a table may be at most {MAX_TABLE_BYTES >> 20} MB")
        lines = file.readlines()
        header_line, separator, names = table.header(lines, required)
        for line, written in table.rows(lines, separator, header_line + 1):
            cells = [unguarded(cell).strip() for cell in written]
            by_name = {name: cell for name, cell in zip_longest(names, cells, fillvalue="") if name}
            if not any(cells) or all(table.column_name(cell) == name for name, cell in by_name.items()):
                continue  # files that were joined repeat their header
            if any(cells[len(names) :]) and len(cells) > lines[header_line].count(separator) + 1:
                raise ValueError(f"line {line}: more cells than columns; quote any cell that holds {separator!r}")
            rows.append(Row(line, f"{path}, line {line}", by_name))
    if not rows:
        raise FacetorchError(f"{path}: there are no rows under the header")
    return rows


def _labelled(record: Record, row: Row, folder: Path) -> Record:
    """`record` with whatever `row` fills in. A relative texture is under `folder`."""
    given = {name: cell for name, cell in row.cells.items() if name in _FIELDS and cell.lower() not in _NOTHING}
    role = _keyword(given.get("role", record.role))
    if role and role not in ROLES:
        raise FacetorchError(f"{row.place}: the role is {given['role']!r}; use {', '.join(ROLES)} or nothing")
    others = {name: cell or record.columns.get(name, "") for name, cell in row.cells.items() if name not in _FIELDS}
    return replace(
        record,
        subject=subject_text(row.cells.get("subject", "")) or record.subject,
        role=role,
        expression=_keyword(given.get("expression", record.expression)),
        texture=_located(given["texture"], folder, row) if "texture" in given else record.texture,
        nose=_nose(given, row) or record.nose,
        columns={**record.columns, **others},
    )


def _check_spellings(typed: Iterable[tuple[Row, str]], known: Collection[str] = ()) -> None:
    """Raise if a typed subject differs from an earlier or a `known` one only in letter case."""
    spellings = {subject.casefold(): subject for subject in sorted(known)}
    for row, subject in typed:
        other = spellings.setdefault(subject.casefold(), subject)
        if other != subject and subject not in known:
            raise FacetorchError(
                f"{row.place}: the subjects {subject!r} and {other!r} differ only in letter case; "
                "spell one person one way, and two people differently"
            )


def _located(cell: str, folder: Path, row: Row) -> str:
    """The absolute path that a cell means. It need not exist: a missing file fails as a scan, later."""
    if "\0" in cell:
        raise FacetorchError(f"{row.place}: {cell!r} is not a path")
    slashed = cell.replace("\\", "/")
    forms = dict.fromkeys([slashed, cell, composed(slashed), unicodedata.normalize("NFD", slashed)])
    paths = [str(absolute(form) if form.startswith("~/") else folder / form) for form in forms]
    return paths[0] if len(paths) == 1 else next(filter(os.path.exists, paths), paths[0])


def _keyword(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).lower().removesuffix(".")


def _nose(given: dict[str, str], row: Row) -> tuple[float, float, float] | None:
    cells = [given[name] for name in _NOSE if name in given]
    if not cells:
        return None
    if len(cells) < 3:
        raise FacetorchError(f"{row.place}: give all of nose_x, nose_y and nose_z, or none")
    x, y, z = (_number(name, cell, row) for name, cell in zip(_NOSE, cells, strict=True))
    if any("," in cell for cell in cells) and any("." in cell for cell in cells):
        raise FacetorchError(f"{row.place}: the nose mixes commas and points; write plain numbers such as -1500.5")
    return x, y, z


def _number(name: str, cell: str, row: Row) -> float:
    if re.fullmatch(r"\D?[1-9]\d{0,2},\d{3}", cell):
        raise FacetorchError(f"{row.place}: the comma in {name}={cell!r} may mark thousands or decimals; use a point")
    value = table.number(cell, row.line) if table.is_number(cell) else math.nan
    if not math.isfinite(value):
        raise FacetorchError(f"{row.place}: {name} is {cell!r}; write a plain number such as -1500.5")
    return value
