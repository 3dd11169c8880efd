"""The cells of a delimited table of points, parsed in one compiled pass."""

import numba
import numpy as np

from facetorch.errors import ScanError
from facetorch.io.limits import MAX_POINTS
from facetorch.io.text import (
    CR,
    HASH,
    LF,
    QUOTE,
    SPACE,
    TAB,
    byte_at,
    kernel,
    line_end,
    line_number,
    number_at,
    unexpected,
)

_DONE, _NO_NUMBER, _RAGGED, _NO_ROOM = range(4)
_END_OF_FILE = 26  # Ctrl-Z, from old Windows programs


def table(data: bytes, start: int, columns: int, wanted: list[int], separator: str, decimal: str) -> np.ndarray:
    """The `wanted` columns [N, len(wanted)] float32. Empty cells and NA are NaN; blank rows and comments go."""
    slots = np.full(columns, -1)
    slots[wanted] = range(len(wanted))
    rows = np.empty((min(MAX_POINTS, (len(data) - start) // columns + 1), len(wanted)), np.float32)
    count, end, problem = _fill(np.frombuffer(data, np.uint8), start, slots, ord(separator), ord(decimal), rows)
    if problem == _NO_ROOM:
        raise ScanError(f"it has more than the limit of {MAX_POINTS:,} points")
    if problem == _NO_NUMBER:
        raise unexpected(data, end, "a number")
    if problem == _RAGGED:
        cause = "it is truncated: " if end >= len(data) else ""
        raise ScanError(f"{cause}line {line_number(data, end)} does not have the {columns} columns of the first")
    return rows[:count]


@kernel
def _cell_end(text: np.ndarray, position: int, separator: int) -> int:
    quoted = position > 0 and byte_at(text, position - 1) == QUOTE
    while True:
        byte = byte_at(text, position)
        if byte in (LF, CR) or (not quoted and (byte == separator or (byte == TAB and separator == SPACE))):
            return position
        quoted ^= byte == QUOTE
        position += 1


@kernel
def _after_not_available(text: np.ndarray, start: int) -> int:
    """The end of NA, n/a or #N/A; otherwise `start`."""
    n = start + (byte_at(text, start) == HASH)
    a = n + 1 + (byte_at(text, n + 1) == ord("/"))
    return a + 1 if byte_at(text, n) | 32 == ord("n") and byte_at(text, a) | 32 == ord("a") else start


@numba.njit(cache=True, nogil=True)
def _fill(
    text: np.ndarray, position: int, slots: np.ndarray, separator: int, point: int, rows: np.ndarray
) -> tuple[int, int, int]:
    """`slots` has each column's place in `rows`, or -1. Returns the rows read, where reading stopped, and why."""
    count, row, needed = 0, np.empty(rows.shape[1], np.float32), np.flatnonzero(slots >= 0)[-1] + 1
    while position < len(text):
        column, filled, in_cell = 0, 0, False  # `in_cell`: this cell already has its value
        for slot in range(len(row)):
            row[slot] = np.nan
        while True:
            byte = byte_at(text, position)
            if byte in (LF, CR):
                break
            if byte == separator or (byte == TAB and separator == SPACE):
                column += in_cell or separator != SPACE
                position, in_cell = position + 1, False
            elif byte in (SPACE, TAB, QUOTE, _END_OF_FILE):
                position += 1
            elif byte == HASH and (column == 0 or separator == SPACE):
                position = line_end(text, position)
            elif column >= len(slots):
                return count, position, _RAGGED
            elif slots[column] < 0:
                position, in_cell = _cell_end(text, position, separator), True
            else:
                quoted = position > 0 and byte_at(text, position - 1) == QUOTE
                value, end = number_at(text, position, point if quoted or point != separator else ord("."))
                if end == position:
                    end = _after_not_available(text, position)
                if end == position or in_cell:
                    return count, position, _NO_NUMBER
                row[slots[column]] = value
                position, filled, in_cell = end, filled + 1, True
        if filled:
            if column + (in_cell or separator != SPACE) < needed:
                return count, position, _RAGGED
            if count == len(rows):
                return count, position, _NO_ROOM
            for slot in range(len(row)):
                rows[count, slot] = row[slot]
            count += 1
        position += 1
    return count, position, _DONE
