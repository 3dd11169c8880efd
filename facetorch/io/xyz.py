"""Tables of points as text: XYZ, CSV, TSV and PTS, with or without a header."""

import codecs
import re
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path

import numpy as np

from facetorch.errors import ScanError
from facetorch.io import table
from facetorch.io.companions import Companions
from facetorch.io.limits import HEAD_BYTES, MAX_POINTS, check_length, check_limit, read_bytes, read_head
from facetorch.io.polygons import stack_columns
from facetorch.scan import Scan

_NAME = re.compile(r"[#/%\s]*(?:(?:points?|pos|position|coord)[._ ]?)?([a-z]+?)(?:[ _]+(?:mm|cm|m))?")
_UNIT = re.compile(r" *[(\[]\w+[)\]]")
_COUNT = re.compile(r'[\s"]*(\d{1,12})(?:\.0*)?[\s",;|]*')
_PARAVIEW_NAMES = {"points:0": "x", "points:1": "y", "points:2": "z"}
_COLOR_NAMES = ("r", "g", "b"), ("red", "green", "blue"), ("rf", "gf", "bf")
_SEPARATORS = table.SEPARATORS + table.BLANKS
LEAST_ROWS = 200  # a shorter table found in a folder lists landmarks or results, not a surface
MOST_COLUMNS = 10  # without names; anything wider is an image


@dataclass(frozen=True)
class Layout:
    skip: int  # lines above the first row of numbers
    separator: str
    columns: int
    wanted: list[int]  # the columns to read
    names: list[str]  # empty without a header that names x, y and z


def is_scan(path: Path) -> bool:
    if path.suffix.lower() not in (".csv", ".tsv", ".txt", ".asc", ".pts"):
        return True
    head = read_head(path)
    try:
        layout = _layout(utf8(head))
    except ScanError:
        return False
    long_enough = len(head) == HEAD_BYTES or len(utf8(head).splitlines()) >= LEAST_ROWS
    return long_enough and not {"path", "subject"} & set(layout.names)


def read(path: Path, found: Companions) -> Scan:
    from facetorch.io.text import may_be_cut

    data = utf8(read_bytes(path))
    layout = _layout(data[:HEAD_BYTES])
    rows = _rows(data, layout)
    check_limit(len(rows), MAX_POINTS, "points")
    above = data[:HEAD_BYTES].splitlines()[: layout.skip]
    count = _COUNT.fullmatch(above[-1].decode(errors="replace")) if above else None
    if count and (layout.skip == 1 or layout.names):  # as PTS files and CloudCompare have it
        check_length(len(rows), int(count[1]), "points")
    if not layout.names and _has_row_numbers(rows):
        rows = rows[:, 1:]
    ends_in_coordinate = layout.columns - 1 in layout.wanted[:3] if layout.names else rows.shape[1] == 3
    if ends_in_coordinate and may_be_cut(data):
        rows = rows[:-1]
    if not layout.names:
        return scan_from_rows(rows)
    return Scan.from_arrays(rows[:, :3], rows[:, 3:] if rows.shape[1] > 3 else None)


def _rows(data: bytes, layout: Layout) -> np.ndarray:
    """The wanted columns [N, C]. Lines of plain numbers are parsed in a compiled loop, and the others one by one."""
    from facetorch.io.text import line_at, line_starts, number_rows

    starts = line_starts(data)[layout.skip :]
    sample = data[starts[0] : starts[0] + 2000] if len(starts) else b""
    comma_in_number = re.search(rb'"-?\d+,\d+"' if layout.separator == "," else rb"\d,\d", sample)
    decimal_mark = "," if comma_in_number and not re.search(rb"\d\.\d", sample) else "."
    check_limit(len(starts) * layout.columns, MOST_COLUMNS * MAX_POINTS, "cells")
    is_wanted = np.isin(np.arange(layout.columns), layout.wanted)
    rows, counts = number_rows(data, starts, is_wanted, layout.separator, decimal_mark)
    for row in np.flatnonzero((counts != layout.columns) & (counts != 0)).tolist():
        line = line_at(data, starts[row]).decode(errors="replace")
        rows[row, layout.wanted] = _wanted_cells(line, layout.skip + row + 1, layout, decimal_mark)
    if layout.wanted != list(range(layout.columns)):
        rows = stack_columns([rows[:, column] for column in layout.wanted])
    return rows if counts.all() else rows.compress(counts != 0, 0)


def _wanted_cells(line: str, line_number: int, layout: Layout, decimal_mark: str) -> list[float]:
    cells = table.split(line, layout.separator)
    present = len(cells) if layout.separator == table.BLANKS else line.count(layout.separator) + 1
    if len(cells) > layout.columns or present <= max(layout.wanted):
        raise ScanError(f"line {line_number} does not have the {layout.columns} columns of the first")
    cells += [""] * layout.columns
    try:
        return [table.number(cells[column], line_number, decimal_mark) for column in layout.wanted]
    except ValueError as error:
        raise ScanError(str(error)) from error


def _has_row_numbers(rows: np.ndarray) -> bool:
    return rows.shape[1] > 3 and len(rows) > 3 and rows[0, 0] in (0, 1) and bool((np.diff(rows[:, 0]) == 1).all())


def scan_from_rows(rows: np.ndarray) -> Scan:
    """From unnamed columns: x, y, z, then perhaps an intensity, normals and colours."""
    sample = rows[:: len(rows) // 1000 + 1]
    sample = sample[np.isfinite(sample).all(1)].astype(np.float64)
    starts = {6: (3,), 7: (4, 3), 9: (3, 6), 10: (3, 6, 4, 7)}.get(rows.shape[1], ())  # where colours may start
    if rows.shape[1] == 7 and len(sample) and (sample[:, 6] == sample[0, 6]).all():
        starts = (3,)  # a constant alpha comes last
    for start in starts:
        if _are_colors(sample[:, start : start + 3]):
            return Scan.from_arrays(rows[:, :3], rows[:, start : start + 3])
    return Scan.from_arrays(rows[:, :3])


def _are_colors(values: np.ndarray) -> bool:
    if not len(values) or values.min() < 0 or np.allclose(np.linalg.norm(values, axis=1), 1, atol=0.02):
        return False
    return bool(values.max() <= 1 or (values.max() <= 65535 and (values == values.round()).all()))


def utf8(data: bytes) -> bytes:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # Excel's "Unicode text", and PowerShell's >
        return data.decode("utf-16", "replace").encode()
    return data.removeprefix(codecs.BOM_UTF8)


def _layout(head: bytes) -> Layout:
    """From the header, or else from the first row of numbers. What lies above that is a title or a count."""
    lines = [line[:4096].decode(errors="replace") for line in head.splitlines()[: table.TOP_LINES]]
    for skip, line in enumerate(lines):
        numbers = table.first_row([line], _are_numbers, _SEPARATORS.replace("\t", ""))  # tabs may only align columns
        if numbers:
            break
        if layout := _under_header(lines, skip):
            return layout
    else:
        raise ScanError("it has neither a header that names x, y and z nor a row of three or more numbers")
    wanted = [column for column, cell in enumerate(numbers.cells) if cell]
    if len(wanted) > MOST_COLUMNS:
        raise ScanError(f"it has {len(wanted)} columns, and no header that names x, y and z")
    if numbers.separator in ",;" and numbers.cells[wanted[0] :] == [str(column) for column in range(len(wanted))]:
        skip += 1  # the header that pandas gives to unnamed columns
    return Layout(skip, numbers.separator, len(numbers.cells), wanted, [])


def names_axes(line: str) -> table.FirstRow | None:
    """A line as a header, if it names x, y and z."""
    line = _UNIT.sub("", line).lstrip("#/% ")
    return table.first_row([line], lambda cells: {"x", "y", "z"} <= set(_names(cells)), _SEPARATORS)


def _under_header(lines: list[str], index: int) -> Layout | None:
    """The layout that one of the lines gives, if it names x, y and z."""
    header = names_axes(lines[index])
    if header is None:
        return None
    names = _names(header.cells)
    # A row of units or a count may follow, and a header in a comment may be separated otherwise than the rows.
    numbered = [below for below in range(index + 1, len(lines)) if re.search(r"\d", lines[below])]
    skip = next((below for below in numbered if not _COUNT.fullmatch(lines[below])), index + 1)
    row = lines[skip] if skip < len(lines) else ""
    fitting = [each for each in header.separator + _SEPARATORS if len(table.split(row, each)) == len(names)]
    if not fitting and header.separator == table.BLANKS:
        return None  # a title that mentions x y z
    colors = next((rgb for rgb in _COLOR_NAMES if set(rgb) <= set(names)), ())
    wanted = [names.index(name) for name in ("x", "y", "z", *colors)]
    return Layout(skip, fitting[0] if fitting else header.separator, len(names), wanted, names)


def _are_numbers(cells: list[str]) -> bool:
    """Whether three or more numbers follow any empty cells."""
    filled = list(dropwhile(lambda cell: not cell, cells))
    return len(filled) >= 3 and all(map(table.is_number, filled))


def _names(cells: list[str]) -> list[str]:
    """Column names without prefixes and units: `Position.X` and `x_mm` are both `x`."""
    matches = [_NAME.fullmatch(_PARAVIEW_NAMES.get(cell.lower(), cell.lower())) for cell in cells]
    return [match[1] if match else "" for match in matches]
