"""Tables of points as text: XYZ, CSV, TSV and PTS, with or without a header."""

import codecs
import csv
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from facetorch.errors import ScanError
from facetorch.io.companions import Companions
from facetorch.io.limits import HEAD_BYTES, MAX_POINTS, check_length, check_limit, read_bytes, read_head
from facetorch.scan import Scan

_NUMBER = re.compile(r"[-+]?(?:(?:\d+(?:\.\d*|,\d+)?|[.,]\d+)(?:e[-+]?\d+)?|nan|inf)", re.I | re.A)
_NAME = re.compile(r"[#/%\s]*(?:(?:points?|pos|position|coord)[._ ]?)?([a-z]+?)(?:[ _]+(?:mm|cm|m)|\s*[(\[]\w+[)\]])?")
_COLOR_NAMES = ("r", "g", "b"), ("red", "green", "blue"), ("rf", "gf", "bf")
_LONGEST_HEADER = 4096
LEAST_ROWS = 200  # a shorter table found in a folder lists landmarks or results, not a surface
MOST_COLUMNS = 10  # without names; anything wider is an image


@dataclass(frozen=True)
class Layout:
    start: int  # of the first row of numbers
    separator: str  # a space stands for any run of blanks
    columns: int
    wanted: list[int]  # the columns to read
    names: list[str]  # empty without a header that names x, y and z
    promised: int = 0  # rows, as a PTS file states them


def is_scan(path: Path) -> bool:
    if path.suffix.lower() not in (".csv", ".tsv", ".txt", ".asc", ".pts"):
        return True
    head = read_head(path)
    try:
        layout = _layout(_utf8(head))
    except ScanError:
        return False
    long_enough = len(head) == HEAD_BYTES or len(_utf8(head).splitlines()) >= LEAST_ROWS
    return long_enough and not {"path", "subject"} & set(layout.names)


def companions(path: Path) -> Companions:
    return Companions()


def read(path: Path, found: Companions) -> Scan:
    from facetorch.io.cells import table
    from facetorch.io.text import may_be_cut

    data = _utf8(read_bytes(path))
    layout = _layout(data[:HEAD_BYTES])
    sample = data[layout.start : layout.start + 2000]
    comma_in_number = re.search(rb'"-?\d+,\d+"' if layout.separator == "," else rb"\d,\d", sample)
    decimal = "," if comma_in_number and not re.search(rb"\d\.\d", sample) else "."
    rows = table(data, layout.start, layout.columns, layout.wanted, layout.separator, decimal)
    check_length(len(rows), layout.promised, "points")
    if not layout.names:
        rows = _without_row_numbers(rows)
    if (layout.columns - 1 in layout.wanted[:3] or (not layout.names and rows.shape[1] == 3)) and may_be_cut(data):
        rows = rows[:-1]
    if not layout.names:
        return scan_from_rows(rows)
    return Scan.from_arrays(rows[:, :3], rows[:, 3:] if rows.shape[1] > 3 else None)


def _without_row_numbers(rows: np.ndarray) -> np.ndarray:
    numbered = rows.shape[1] > 3 and len(rows) > 3 and rows[0, 0] in (0, 1) and (np.diff(rows[:, 0]) == 1).all()
    return rows[:, 1:] if numbered else rows


def scan_from_rows(rows: np.ndarray) -> Scan:
    """From unnamed columns: x, y, z, then perhaps an intensity, normals and colours."""
    check_limit(len(rows), MAX_POINTS, "points")
    sample = rows[:: len(rows) // 1000 + 1]
    sample = sample[np.isfinite(sample).all(1)].astype(np.float64)
    starts = {6: (3,), 7: (4, 3), 9: (3, 6), 10: (3, 6, 4, 7)}.get(rows.shape[1], ())
    if rows.shape[1] == 7 and len(sample) and (sample[:, 6] == sample[0, 6]).all():
        starts = (3,)  # a constant alpha comes last
    start = next((start for start in starts if _are_colors(sample[:, start : start + 3])), None)
    return Scan.from_arrays(rows[:, :3], None if start is None else rows[:, start : start + 3])


def _are_colors(values: np.ndarray) -> bool:
    if not len(values) or values.min() < 0 or np.allclose(np.linalg.norm(values, axis=1), 1, atol=0.02):
        return False
    return bool(values.max() <= 1 or (values.max() <= 65535 and (values == values.round()).all()))


def _utf8(data: bytes) -> bytes:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # Excel's "Unicode text", and PowerShell's >
        return data.decode("utf-16", "replace").encode()
    return data.removeprefix(codecs.BOM_UTF8)


def _cells(line: str, separator: str) -> list[str]:
    cells = line.replace('"', "").split() if separator == " " else next(csv.reader([line], delimiter=separator), [])
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _layout(head: bytes) -> Layout:
    """From the first line that is a header or a row of numbers. What lies above that is a title or a count."""
    lines = head.splitlines(keepends=True)[:1000]
    start = promised = 0
    for number, raw in enumerate(lines):
        line = raw[:_LONGEST_HEADER].decode(errors="replace").rstrip("\r\n")
        below = lines[number + 1 : number + 100]
        first = next((row for row, later in enumerate(below) if re.search(rb"\d", later)), 0)  # past a row of units
        first_row = b"".join(below[first : first + 1]).decode(errors="replace").rstrip("\r\n")
        if layout := _header(line, first_row, start + len(raw) + sum(map(len, below[:first]))):
            return layout
        for separator in "; ,":
            cells = _cells(line, separator)
            wanted = [column for column, cell in enumerate(cells) if cell]
            if len(wanted) >= 3 and all(map(_NUMBER.fullmatch, cells[wanted[0] :])):
                if len(wanted) > MOST_COLUMNS:
                    raise ScanError(f"it has {len(wanted)} columns, and no header that names x, y and z")
                if separator != " " and cells[wanted[0] :] == list(map(str, range(len(wanted)))):
                    start += len(raw)  # the header that pandas gives to unnamed columns
                return Layout(start, separator, len(cells), wanted, [], promised)
        promised = int(line) if number == 0 and re.fullmatch(r"\s*[0-9]{1,12}\s*", line) else 0
        start += len(raw)
    raise ScanError("it has neither a header that names x, y and z nor a row of three or more numbers")


def _header(line: str, first_row: str, start: int) -> Layout | None:
    """The layout that `line` gives, if it names x, y and z. A comment may be separated otherwise than the rows."""
    for separator in ";\t, ":
        text = re.sub(r"^[#/%\s]+|\s*[(\[]\w+[)\]]", "", line) if separator == " " else line
        text = re.sub(r"(?i)points:([012])", lambda axis: "xyz"[int(axis[1])], text)  # ParaView
        names = [name[1] if (name := _NAME.fullmatch(cell)) else "" for cell in _cells(text.lower(), separator)]
        if not {"x", "y", "z"} <= set(names):
            continue
        used = max(";\t, ", key=lambda other: (len(_cells(first_row, other)) == len(names), other == separator))
        if used == " " and len(_cells(first_row, used)) != len(names):
            continue  # a title that mentions x y z, or names with spaces in them
        colors = next((rgb for rgb in _COLOR_NAMES if set(rgb) <= set(names)), ())
        return Layout(start, used, len(names), [names.index(name) for name in (*"xyz", *colors)], names)
    return None
