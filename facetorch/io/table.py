"""Tables as spreadsheets save them and people type them: manifests, labels, score files and tables of points."""

import csv
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from facetorch.errors import FacetorchError

SEPARATORS = ";\t|,"
BLANKS = " "  # as a separator, it stands for any run of spaces and tabs
TOP_LINES = 1000  # a table starts within these
MISSING = {"", "-", "na", "n/a", "#n/a", "nan", "none", "null"}  # what R, pandas and people write in an empty cell


class FirstRow(NamedTuple):
    line: int  # counted from 0
    separator: str
    cells: list[str]


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Turns whatever goes wrong in reading a table into a `FacetorchError` that names its file."""
    try:
        yield
    except FacetorchError:
        raise
    except OSError as error:
        raise FacetorchError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise FacetorchError(f"{path}: not UTF-8 text; in a spreadsheet, save it as 'CSV UTF-8'") from error
    except (ValueError, EOFError) as error:
        raise FacetorchError(f"{path}: {error}") from error


def first_row(lines: Iterable[str], accept: Callable[[list[str]], bool], separators: str) -> FirstRow | None:
    """The first line whose cells are accepted, with the separator that gives the most. Titles lie above it."""
    for index, line in enumerate(islice(lines, TOP_LINES)):
        readings = [FirstRow(index, separator, split(line, separator)) for separator in separators]
        accepted = [reading for reading in readings if reading.cells and accept(reading.cells)]
        if accepted:
            return max(accepted, key=lambda reading: len(reading.cells))
    return None


def header(lines: Sequence[str], required: Sequence[str]) -> FirstRow:
    """The first line that names the `required` columns. Its cells are column names."""
    found = first_row(lines, lambda cells: set(required) <= set(map(column_name, cells)), SEPARATORS)
    if found is None:
        partial = first_row(lines, lambda cells: any(column_name(cell) in required for cell in cells), SEPARATORS)
        nearest = partial or first_row(lines, any, SEPARATORS)
        hint = f"found {', '.join(nearest.cells)[:120]!r}" if nearest else "the file is empty"
        raise ValueError(f"needs a header row such as {','.join(required)!r}; {hint}")
    names = [column_name(cell) for cell in found.cells]
    for name in filter(None, names):
        if names.count(name) > 1:
            raise ValueError(f"line {found.line + 1}: the column {name!r} appears twice")
    return found._replace(cells=names)


def rows(lines: Iterable[str], separator: str, skip: int = 0) -> Iterator[tuple[int, list[str]]]:
    """The line number and the cells of each row after the first `skip` lines, without blank rows and # comments."""
    lines = islice(lines, skip, None)
    if separator == BLANKS:
        lines = (" ".join(line.split()) for line in lines)
    padding = re.compile(rf'" +(?={re.escape(separator)}|\r?$)')
    lines = (padding.sub('"', line) if '" ' in line else line for line in lines)
    # Strict, or an unclosed quotation mark would swallow the rows after it.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line_number = skip + 1
    try:
        for cells in reader:
            if any(cells) and (not cells[0].startswith("#") or any(cells[1:])):
                yield line_number, cells
            line_number = skip + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {line_number}: {error}; look for a quotation mark that is not closed") from error


def split(line: str, separator: str) -> list[str]:
    """The cells of one line, without surrounding spaces, up to the last that is filled."""
    if separator == BLANKS:
        return line.replace('"', "").split()
    reader = csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True)
    cells = [cell.strip() for cell in next(reader, [])]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def column_name(cell: str) -> str:
    """A header in lower case, with underscores for its spaces and hyphens."""
    return re.sub(r"[\s-]+", "_", cell.strip().lstrip("#\ufeff").strip().lower())


def number(cell: str, line: int, decimal_mark: str = ",") -> float:
    """The number in a cell of a line, or NaN if it is missing. A decimal point is always understood."""
    try:
        return float(cell.replace(decimal_mark, ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        if cell.strip().lower() in MISSING:
            return math.nan
        raise ValueError(f"line {line}: {cell[:40]!r} is not a number") from None


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+\N{MINUS SIGN}]?((\d+(\.\d*|,\d+)?|[.,]\d+)(e[-+]?\d+)?|nan|inf)", cell, re.I))
