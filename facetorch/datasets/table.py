"""Tables as spreadsheets save them and people type them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from facetorch.errors import FacetorchError
from facetorch.storage.spreadsheet import unguarded

MAX_TABLE_BYTES = 256 << 20
_SEPARATORS = ",;\t|"
_MAX_TITLE_LINES = 100


@dataclass(frozen=True)
class Row:
    place: str  # the file and line, for messages
    cells: dict[str, str]  # by column name in lower case, without surrounding spaces


def read_table(path: Path, required: Collection[str]) -> list[Row]:
    """The rows under the first line that names the `required` columns. Titles, blank rows and comments are skipped."""
    lines = _lines(path)
    start, separator, names = _header(path, lines, required)
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise FacetorchError(f"{path}, line {start}: the column {repeated[0]!r} appears twice")
    named = max(index for index, name in enumerate(names) if name) + 1

    rows, line = [], start + 1
    # Strict, or an unclosed quotation mark would swallow the rows after it.
    padding = re.compile(rf'" +(?={re.escape(separator)}|$)')
    body = (padding.sub('"', text) for text in lines[start:])
    reader = csv.reader(body, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for raw in reader:
            place, line = f"{path}, line {line}", start + reader.line_num + 1
            cells = [unguarded(cell).strip() for cell in raw]
            comment = cells and cells[0].startswith("#") and not any(cells[1:])
            if not any(cells) or comment or [*map(column_name, cells[:named])] == names[:named]:
                continue
            if any(cells[len(names) :]):
                raise FacetorchError(f"{place}: more cells than columns; quote any cell that holds {separator!r}")
            rows.append(Row(place, {name: cell for name, cell in zip_longest(names, cells, fillvalue="") if name}))
    except csv.Error as error:
        raise FacetorchError(f"{path}, line {line}: {error}; look for a quotation mark that is not closed") from error
    if not rows:
        raise FacetorchError(f"{path}: there are no rows under the header")
    return rows


def _lines(path: Path) -> list[str]:
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise FacetorchError(f"{path}: a table may be at most {MAX_TABLE_BYTES >> 20} MB")
        return io.StringIO(path.read_text(encoding="utf-8-sig")).readlines()
    except UnicodeDecodeError as error:
        raise FacetorchError(f"{path}: not UTF-8 text; in a spreadsheet, save it as 'CSV UTF-8'") from error
    except OSError as error:
        raise FacetorchError(f"{path}: {error.strerror}") from error


def _header(path: Path, lines: list[str], required: Collection[str]) -> tuple[int, str, list[str]]:
    """The header's line number, its separator and its column names."""
    nearest: list[str] = []
    for number, line in enumerate(lines[:_MAX_TITLE_LINES], 1):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True), [])
            names = [column_name(cell) for cell in cells]
            if set(required) <= set(names):
                return number, separator, names
            nearest = max(nearest, names, key=lambda names: (len(set(required) & set(names)), len(names)))
    found = ", ".join(filter(None, nearest))
    hint = f"found {found[:120]!r}" if found else "the file is empty"
    if found and len(nearest) == 1:
        hint += " as one column: separate the columns with commas"
    raise FacetorchError(f"{path}: needs a header row with the columns {' and '.join(required)}; {hint}")


def column_name(cell: str) -> str:
    """A header in lower case, with underscores for its spaces and hyphens."""
    return re.sub(r"[\s-]+", "_", cell.strip().lstrip("#\ufeff").strip().lower())
