"""Numbers from text, in compiled loops that release the GIL."""

import re
from typing import Any

import numba
import numpy as np

from facetorch.errors import ScanError

TAB, LF, CR, SPACE, QUOTE, HASH, PLUS, COMMA, MINUS, DOT, SLASH, ZERO = b'\t\n\r "#+,-./0'
_POWERS = np.array([float(10**exponent) for exponent in range(309)])
_NOT_FINITE = np.frombuffer(b"naninf", np.uint8)
_LAST_DECIMALS = re.compile(rb"[.,](\d+(?:[eE][-+]\d+)?)[ \t]*(?:[\r\n]|\Z)")

# For functions that allocate nothing. Counting references to the text would take a third of their time.
_OPTIONS: dict[str, Any] = {"cache": True, "nogil": True, "error_model": "numpy", "_nrt": False}
kernel, inlined = numba.njit(**_OPTIONS), numba.njit(forceinline=True, **_OPTIONS)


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


def line_number(data: bytes, position: int) -> int:
    return 1 + (data.count(b"\n", 0, position) or data.count(b"\r", 0, position))


def unexpected(data: bytes, position: int, wanted: str) -> ScanError:
    found = re.split(rb"[\r\n]", data[position : position + 24])[0].decode(errors="replace")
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
def line_end(text: np.ndarray, position: int) -> int:
    while byte_at(text, position) != LF and byte_at(text, position) != CR:
        position += 1
    return position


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
    if byte_at(text, position) | 32 == ord("e"):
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
    known = after_hash and byte_at(text, start) in (ord("Q"), ord("I"), ord("S"))
    for word in (0, 3):
        same = 0
        for letter in range(3):
            same += byte_at(text, start + letter) | 32 == _NOT_FINITE[word + letter]
        known = known or same == 3
    position = start
    while known and (ord("a") <= byte_at(text, position) | 32 <= ord("z") or byte_at(text, position) in (40, 41, ZERO)):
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
            position = line_end(text, position)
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
