"""Depth images as text: a line for each row of pixels, as rs-convert, NumPy and spreadsheets write them."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from facetorch.errors import ScanError
from facetorch.io import table
from facetorch.io.limits import MAX_POINTS, check_limit, read_bytes, read_head
from facetorch.io.xyz import names_axes, utf8

SUFFIXES = (".csv", ".tsv", ".txt", ".asc")
LEAST_COLUMNS = 32
_WORD = re.compile(r"(?<![a-z])(?!(?:e|nan?|inf)(?![a-z]))[a-z]+", re.I)  # that is no part of a number


class Layout(NamedTuple):
    skip: int  # lines above the first row
    separator: str
    width: int


def holds_image(path: Path) -> bool:
    """Whether a table is too wide to list points, and has no header that says it does."""
    return _layout(utf8(read_head(path))) is not None


def read_table(path: Path) -> np.ndarray:
    """[H, W] float32, with NaN for empty cells."""
    from facetorch.io.text import line_at, line_starts, number_rows

    data = utf8(read_bytes(path))
    layout = _layout(data)
    if layout is None:
        raise ScanError("it is not a table of depths")
    skip, separator, width = layout
    starts = line_starts(data)[skip:]
    check_limit(len(starts) * width, MAX_POINTS, "points")
    decimal_mark = "," if separator != "," and data.find(b",", starts[0]) >= 0 else "."
    values, counts = number_rows(data, starts, np.ones(width, bool), separator, decimal_mark)
    is_row = np.ones(len(starts), bool)
    for row in np.flatnonzero(counts != width).tolist():  # blank lines, empty or quoted cells, and mistakes
        line, line_number = line_at(data, starts[row]).decode(errors="replace"), skip + row + 1
        is_row[row] = bool(line.strip(" \x1a")) and not line.startswith("#")
        if is_row[row] and _width(line, separator) != width:
            raise ScanError(f"line {line_number} does not have the {width} columns of the first")
        if is_row[row] and counts[row] < 0:
            values[row] = _cells(line, line_number, separator, width)
    if skip and not np.isnan(values[counts != 0]).any():  # holes are not empty here, so empty rows follow a title
        is_row &= counts != 0
    return _without_margins(values[is_row])


def _cells(line: str, line_number: int, separator: str, width: int) -> list[float]:
    try:
        numbers = [table.number(cell, line_number) for cell in table.split(line, separator)]
    except ValueError as error:
        raise ScanError(str(error)) from error
    return numbers + [np.nan] * (width - len(numbers))


def _without_margins(values: np.ndarray) -> np.ndarray:
    """Without the numbers that pandas gives to columns and rows, and the empty column after a closing separator."""
    if (np.diff(values[0, 1:-1]) == 1).all() and values[0, 1] <= 2:
        values = values[1:]
    if len(values) <= 3:
        raise ScanError(f"it has {values.shape[1]} columns and no header that names x, y and z, but too few rows")
    if (np.diff(values[:, 0]) == 1).all() and values[0, 0] <= 1:
        values = values[:, 1:]
    return values[:, :-1] if values.shape[1] % 2 and np.isnan(values[:, -1]).all() else values


def _layout(data: bytes) -> Layout | None:
    """From the first line of numbers, if that is wide enough for an image."""
    for index, found in zip(range(table.TOP_LINES), re.finditer(rb"([^\r\n]*+)(?:\r\n|\r|\n|\Z)", data), strict=False):
        line = found[1].decode(errors="replace")
        words = len(_WORD.findall(line))
        if words and names_axes(line):
            return None
        if words and len(re.findall(r"\d+", line)) < LEAST_COLUMNS + words:  # a title or names, not a row with a slip
            continue
        separator = next((each for each in ";\t|" if each in line), ",")
        if separator == "," and ("," not in line or re.search(r"\d +\d", line)):
            separator = table.BLANKS
        width = _width(line, separator)
        if width >= LEAST_COLUMNS:
            return Layout(index, separator, width)
        if len(table.split(line, separator)) >= 3:
            return None
    return None


def _width(line: str, separator: str) -> int:
    return len(line.split()) if separator == table.BLANKS else re.sub(r'"[^"]*"', "", line).count(separator) + 1
