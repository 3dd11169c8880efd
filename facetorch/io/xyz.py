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

_NUMBER = re.compile(r"[-+]?(?:(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d+)?|nan|inf)", re.I)
_NAME = re.compile(r"[#/%\s]*(?:(?:points?|pos|position|coord)[._ ]?)?([a-z]+)(?:[ _]?[(\[]?(?:mm|cm|m)[)\]]?)?")
_COLOR_NAMES = ("r", "g", "b"), ("red", "green", "blue"), ("rf", "gf", "bf")
_LEAST_ROWS = 200  # a shorter table found in a folder lists landmarks or results, not a surface
_MOST_COLUMNS = 64


@dataclass(frozen=True)
class Layout:
    start: int  # of the first row of numbers
    separator: str  # a space stands for any run of blanks
    decimal: str
    columns: int
    names: list[str]  # empty without a header that names x, y and z
    promised: int  # rows, as a PTS file states them


def is_scan(path: Path) -> bool:
    if path.suffix.lower() not in (".csv", ".tsv", ".txt", ".asc", ".pts"):
        return True
    head = _utf8(read_head(path))
    try:
        layout = _layout(head)
    except ScanError:
        return False
    long_enough = len(head) >= HEAD_BYTES // 2 or len(head[layout.start :].splitlines()) >= _LEAST_ROWS
    return long_enough and (bool(layout.names) or layout.columns <= 10)


def companions(path: Path) -> Companions:
    return Companions()


def read(path: Path, found: Companions) -> Scan:
    from facetorch.io.text import may_be_cut, table

    data = _utf8(read_bytes(path))
    layout = _layout(data[:HEAD_BYTES])
    if layout.columns > (_MOST_COLUMNS if layout.names else 10):
        raise ScanError(f"it has {layout.columns} columns, and no header that names x, y and z")
    rows = table(data, layout.start, layout.columns, layout.separator, layout.decimal, MAX_POINTS)
    check_length(len(rows), layout.promised, "points")
    names = layout.names or ["x", "y", "z"]
    if "".join(names[layout.columns - 1 :]) in ("x", "y", "z") and may_be_cut(data):
        rows = rows[:-1]
    if not layout.names:
        return scan_from_rows(rows)
    colors = next((rows[:, [names.index(n) for n in rgb]] for rgb in _COLOR_NAMES if set(rgb) <= set(names)), None)
    return Scan.from_arrays(rows[:, [names.index(axis) for axis in "xyz"]], colors)


def scan_from_rows(rows: np.ndarray) -> Scan:
    """From unnamed columns: x, y, z, then perhaps an intensity, normals and colours."""
    check_limit(len(rows), MAX_POINTS, "points")
    if rows.shape[1] > 3 and len(rows) > 3 and rows[0, 0] in (0, 1) and (np.diff(rows[:, 0]) == 1).all():
        rows = rows[:, 1:]  # row numbers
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
    """Finds the first row of three or more numbers. What lies above it is a title, a count or a header."""
    start, above = 0, list[str]()
    for raw in head.splitlines(keepends=True)[:1000]:
        line = raw.decode(errors="replace").rstrip("\r\n")
        for separator in ";\t ,":
            cells = _cells(line, separator)
            filled = [cell for cell in cells if cell]
            if len(filled) < 3 or not all(map(_NUMBER.fullmatch, filled)):
                continue
            decimal = "," if separator != "," and _has_decimal_commas(head[start:]) else "."
            if separator == "," and any("," in cell for cell in cells):
                decimal = ","  # in quotes
            names = _names(above[-1], separator) if above else []
            if not names and any(cell == "" for cell in cells[cells.index(filled[0]) :]):
                break  # a point with a hole cannot tell how many columns there are
            names = names or ([] if cells[0] else [""] * cells.index(filled[0]) + ["x", "y", "z"])
            count = re.fullmatch(r"\s*([0-9]{1,12})\s*", above[0]) if len(above) == 1 else None
            return Layout(start, separator, decimal, len(names) or len(cells), names, int(count[1]) if count else 0)
        if (
            line.strip(' \t,;"') and not re.fullmatch(r'[\s,;"]*((nan|na|[-+.\de]+)[\s,;"]+){0,2}', line + " ", re.I)
        ) or (not above and line.strip().isdigit()):
            above.append(line)
        start += len(raw)
    raise ScanError("it has no row of three or more numbers, such as x y z")


def _has_decimal_commas(rows: bytes) -> bool:
    return b"." not in rows[:2000] and re.search(rb"\d,\d", rows[:2000]) is not None


def _names(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = re.sub(r"^[#/%\s]+|\s*[(\[]\w+[)\]]", "", line).replace(",", " ")
    matches = [_NAME.fullmatch(cell.lower()) for cell in _cells(line, separator)]
    names = [match[1] if match else "" for match in matches]
    return names if {"x", "y", "z"} <= set(names) else []
