"""Numbers from text, in compiled loops that release the GIL.

`np.loadtxt` takes 1.5 times as long on a table and 7 times as long on an FRGC scan, and cannot read lists or polygons.
"""

import re

import numpy as np

from facetorch import jit
from facetorch.errors import ScanError

TAB, LF, CR, SPACE, QUOTE, HASH, PLUS, COMMA, MINUS, DOT, SLASH, ZERO = b'\t\n\r "#+,-./0'
_END_OF_FILE = 26  # Ctrl-Z, from old Windows programs
_BLOCK_BYTES = 1 << 18  # these stay in the processor's cache
_LINE = re.compile(rb"[^\r\n]*")
_POWERS = np.array([float(10**exponent) for exponent in range(309)])
_LOWER_CASE = 32  # the bit that makes a letter so
_IN_NOT_FINITE = np.isin(np.arange(256), list(b"adfinqstyADFINQSTY()0"))  # the bytes that spell NaN and infinity
_NAN, _INF = int.from_bytes(b"nan"), int.from_bytes(b"inf")
_LAST_DECIMALS = re.compile(rb"[.,](\d+(?:[eE][-+]\d+)?)[ \t]*(?:[\r\n]|\Z)")

# For functions that allocate nothing. Counting references to the text would take a third of their time.
kernel, inlined = jit.kernel(_nrt=False), jit.kernel(_nrt=False, forceinline=True)


def numbers(data: bytes, start: int, stop: int, most: int) -> np.ndarray:
    """The numbers in data[start:stop], between blanks, commas and # comments. More than `most` is an error."""
    values = np.empty(min(most, (stop - start + 1) // 2))
    count, end = fill(data, start, stop, values)
    if end < stop and count == most:
        raise ScanError(f"line {line_number(data, end)} goes on after the {most:,} numbers that there is room for")
    if end < stop:
        raise unexpected(data, end, "a number")
    return values[:count]


def fill(data: bytes, start: int, stop: int, values: np.ndarray) -> tuple[int, int]:
    """Reads numbers into `values` until it is full or something else comes. Returns their count, and where that was."""
    words = np.ndarray(max(stop - 7, 0), np.uint64, data, 0, (1,))  # the eight bytes at every position
    return _fill(np.frombuffer(data, np.uint8, stop), words, start, values)


def number_rows(
    data: bytes, starts: np.ndarray, wanted: np.ndarray, separator: str = " ", decimal_mark: str = "."
) -> tuple[np.ndarray, np.ndarray]:
    """The first cells [L, C] float32 of the lines at `starts` [L], and how many cells each line has [L].

    Empty, absent and NA cells are NaN, a cell may be quoted, and a # starts a comment. Columns that are not `wanted`
    [C] may hold any text. A line that holds anything else has the count -1.
    """
    rows, counts = np.full((len(starts), len(wanted)), np.nan, np.float32), np.zeros(len(starts), np.int32)
    delimiter = -1 if separator == " " else ord(separator)
    _fill_rows(np.frombuffer(data, np.uint8), starts, wanted, delimiter, ord(decimal_mark), rows, counts)
    return rows, counts


def line_starts(data: bytes) -> np.ndarray:
    """Where each line starts, whether lines end in LF, CR LF or CR."""
    text, has_cr = np.frombuffer(data, np.uint8), b"\r" in data
    starts = [np.zeros(1, np.int64)]
    for first in range(0, len(text), _BLOCK_BYTES):
        block = text[first : first + _BLOCK_BYTES + 1]
        is_end = block[:-1] == LF
        if has_cr:
            is_end |= (block[:-1] == CR) & (block[1:] != LF)
        starts.append(np.flatnonzero(is_end) + (first + 1))
    return np.concatenate(starts)


def line_at(data: bytes, position: int) -> bytes:
    """From `position` to the end of its line."""
    return next(_LINE.finditer(data, position))[0]


def line_number(data: bytes, position: int) -> int:
    return 1 + (data.count(b"\n", 0, position) or data.count(b"\r", 0, position))


def unexpected(data: bytes, position: int, wanted: str) -> ScanError:
    found = line_at(data, position)[:24].decode(errors="replace")
    if not found and position >= len(data):
        return ScanError(f"it is truncated: line {line_number(data, position)} ends where {wanted} should be")
    return ScanError(f"line {line_number(data, position)} has {found!r} where {wanted} should be")


def may_be_cut(data: bytes) -> bool:
    """Whether the file may end inside a number, whose point must then be left out.

    It does not if a blank follows the number, or if the lines before it all end in as many decimals as it has.
    """
    if not data[-1:].strip():
        return False
    lines = [line for line in data[-4096:].splitlines()[-16:] if line.strip()][1:]
    endings = [_LAST_DECIMALS.search(line) for line in lines]
    return len(lines) < 2 or not all(endings) or len({len(ending[1]) for ending in endings if ending}) > 1


@inlined
def byte_at(text: np.ndarray, position: int) -> int:
    """A byte, or a line feed past the end."""
    return np.int64(text[np.uint64(position)]) if position < len(text) else LF  # type: ignore[return-value]


@inlined
def is_digit(text: np.ndarray, position: int) -> bool:
    return bool(np.uint64(byte_at(text, position) - ZERO) < np.uint64(10))


@inlined
def skip_blanks(text: np.ndarray, position: int, delimiter: int) -> int:
    """The next position that holds no blank. A tab is no blank where it is the `delimiter`."""
    while byte_at(text, position) in (SPACE, TAB, _END_OF_FILE) and byte_at(text, position) != delimiter:
        position += 1
    return position


@inlined
def ends_line(text: np.ndarray, position: int) -> bool:
    return byte_at(text, position) in (LF, CR, HASH)


@inlined
def number_at(text: np.ndarray, start: int, point: int) -> tuple[float, int]:
    """The number at `start` and where it ends, which is `start` if there is none. `point` is the decimal mark."""
    sign = byte_at(text, start)
    first = position = start + (sign == MINUS or sign == PLUS)  # noqa: SIM109
    mantissa = exponent = 0
    while is_digit(text, position):
        if mantissa < 10**17:
            mantissa = 10 * mantissa + (byte_at(text, position) - ZERO)
        else:
            exponent += 1
        position += 1
    digits = position - first
    if byte_at(text, position) == point:
        position += 1
        while is_digit(text, position):
            if mantissa < 10**17:
                mantissa = 10 * mantissa + (byte_at(text, position) - ZERO)
                exponent -= 1
            position += 1
        digits = position - first - 1
    if digits == 0 or byte_at(text, position) == HASH:
        word = position + (digits > 0)
        end = _after_not_finite(text, word, digits > 0)
        if end > word:
            return np.nan, end
        if digits == 0:
            return np.nan, start
    if byte_at(text, position) | _LOWER_CASE == ord("e"):
        power, position = _exponent_at(text, position)
        exponent += power
    power_of_ten = _POWERS[min(abs(exponent), 308)]
    value = mantissa / power_of_ten if exponent < 0 else mantissa * power_of_ten
    return -value if sign == MINUS else value, position


@kernel
def _exponent_at(text: np.ndarray, start: int) -> tuple[int, int]:
    sign = byte_at(text, start + 1)
    first = position = start + 1 + (sign == MINUS or sign == PLUS)  # noqa: SIM109
    power = 0
    while is_digit(text, position):
        power = min(10 * power + byte_at(text, position) - ZERO, 9999)
        position += 1
    return -power if sign == MINUS else power, position if position > first else start


@kernel
def _after_not_finite(text: np.ndarray, start: int, after_hash: bool) -> int:
    """The end of nan, inf, infinity or nan(ind), or of what follows the hash in Windows' 1.#QNAN and 1.#IND."""
    word = 0
    for letter in range(3):
        word = 256 * word + (byte_at(text, start + letter) | _LOWER_CASE)
    known = word in (_NAN, _INF) or (after_hash and byte_at(text, start) in (ord("Q"), ord("I"), ord("S")))
    position = start
    while known and _IN_NOT_FINITE[byte_at(text, position)]:
        position += 1
    return position


@kernel
def _fill(text: np.ndarray, words: np.ndarray, position: int, values: np.ndarray) -> tuple[int, int]:
    count = 0
    while position < len(text):
        byte = byte_at(text, position)
        if byte <= SPACE or byte == COMMA:
            position += 1
        elif byte == HASH:
            while byte_at(text, position) not in (LF, CR):
                position += 1
        else:
            value, end = number_at(text, position, DOT)
            after = byte_at(text, end)
            if end == position or count == len(values) or (after > SPACE and after != COMMA and after != HASH):
                break
            # Most of a range scan is runs of one flag or marker. Comparing a run with itself is faster than parsing it.
            period = end - position + (after != HASH)
            ahead = position + period
            while ahead < len(words) and words[np.uint64(ahead)] == words[np.uint64(ahead - period)] and after != HASH:
                ahead += 8
            repeats = 1 if ahead - position < 2 * period else min((ahead - position) // period, len(values) - count)
            for repeat in range(repeats):
                values[np.uint64(count + repeat)] = value
            count, position = count + repeats, position + repeats * period
    return count, position


@inlined
def _cell_at(text: np.ndarray, start: int, delimiter: int, point: int) -> tuple[float, int]:
    """The number or NA in a cell and where it ends, which is `start` if the cell holds neither."""
    is_quoted = byte_at(text, start) == QUOTE
    first = start + is_quoted
    value, end = number_at(text, first, point if is_quoted or point != delimiter else DOT)
    if end == first and byte_at(text, first) == ord("N") and byte_at(text, first + 1) == ord("A"):
        end += 2
    if not is_quoted:
        return value, end
    return value, end + 1 if byte_at(text, end) == QUOTE else start


@inlined
def _cell_end(text: np.ndarray, position: int, delimiter: int) -> int:
    """The end of a cell of any text."""
    is_quoted = in_quotes = byte_at(text, position) == QUOTE
    position += is_quoted
    while True:
        byte = byte_at(text, position)
        separates = byte <= SPACE if delimiter < 0 else byte == delimiter
        if byte in (LF, CR) or (separates and not in_quotes):
            return position
        if is_quoted and byte == QUOTE:
            in_quotes = not in_quotes
        position += 1


@kernel
def _fill_rows(
    text: np.ndarray,
    starts: np.ndarray,
    wanted: np.ndarray,
    delimiter: int,
    point: int,
    rows: np.ndarray,
    counts: np.ndarray,
) -> None:
    for row in range(len(starts)):
        column, position = 0, skip_blanks(text, starts[row], delimiter)
        while not ends_line(text, position):
            if column < len(wanted) and not wanted[column]:
                value, end = np.nan, _cell_end(text, position, delimiter)
            else:
                value, end = _cell_at(text, position, delimiter, point)
            if end > position:
                counts[row] = column + 1
                if column < len(wanted):
                    rows[row, column] = value
            column, position = column + 1, skip_blanks(text, end, delimiter)
            if byte_at(text, position) == delimiter:
                if counts[row] and column < len(wanted):  # another cell follows, though it may be empty
                    counts[row] = column + 1
                position = skip_blanks(text, position + 1, delimiter)
            elif not ends_line(text, position) and (position == end or delimiter >= 0):
                counts[row] = -1
                break
        if delimiter >= 0 and column > 0 and byte_at(text, position) == HASH:
            counts[row] = -1  # as in #N/A, which is no comment
