"""CSV files in which text stays text: no cell opens as a formula."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from math import isnan
from pathlib import Path
from typing import Any

from facetorch.errors import FacetorchError
from facetorch.storage.files import replacing

_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
# A cell starts at the start of the text or, where spreadsheets split at them, after a semicolon, tab or line end.
_START, _FORMULA = r"(^|[;\t\r\n])", r"""(?='*[ "]*[-+=@])"""


def cell(value: Any) -> str:
    """Numbers and ordinary text as they are, nothing for None and NaN, and an apostrophe before a would-be formula."""
    if value is None or (isinstance(value, float) and isnan(value)):
        return ""
    text = str(value)
    return text if _NUMBER.fullmatch(text) else re.sub(_START + _FORMULA, r"\1'", text)


def unguarded(text: str) -> str:
    """Without the apostrophes that `cell` adds."""
    return re.sub(f"{_START}'{_FORMULA}", r"\1", text) if "'" in text else text


def csv_line(values: Iterable[Any]) -> bytes:
    line = io.StringIO()
    csv.writer(line).writerow(map(cell, values))
    return line.getvalue().encode(errors="backslashreplace")


def write_csv(path: Path, rows: Iterable[Mapping[str, Any]], columns: Sequence[str] = ()) -> None:
    """The header is every key in order of appearance, then any of `columns` that no row has."""
    rows = list(rows)
    header = list(dict.fromkeys([*(key for row in rows for key in row), *columns]))
    with replacing(Path(path)) as file:
        file.write(csv_line(header))
        file.writelines(csv_line(row.get(key) for key in header) for row in rows)


def read_csv(path: Path) -> list[dict[str, str]]:
    """The rows that `write_csv` wrote, as text and without its apostrophes."""
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            lines = [list(map(unguarded, line)) for line in csv.reader(file)]
        return [dict(zip(lines[0], line, strict=True)) for line in lines[1:] if line]
    except (csv.Error, ValueError) as error:
        raise FacetorchError(f"{path}: changed or damaged since it was written ({error})") from error
