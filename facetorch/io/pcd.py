"""The Point Cloud Library's PCD: ascii, binary and binary_compressed."""

import re
import struct
from pathlib import Path

import numpy as np

from facetorch.errors import ScanError
from facetorch.io.companions import Companions
from facetorch.io.limits import HEAD_BYTES, MAX_BYTES, MAX_POINTS, check_length, check_limit, read_bytes
from facetorch.io.polygons import stack_columns
from facetorch.scan import Scan

_TYPES = {"f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"}

Field = tuple[str, np.dtype, int]  # name, type, values for each point


def read(path: Path, found: Companions) -> Scan:
    data = read_bytes(path)
    last_line = re.search(rb"(\r\n|\r|\n)DATA[ \t]+(ascii|binary|binary_compressed)[ \t]*(?:\1|\n)", data[:HEAD_BYTES])
    if last_line is None:
        raise ScanError("it is truncated, or not a PCD file: its header has no DATA line that names a known encoding")
    fields, count = _header(data[: last_line.start()])
    decode = {b"ascii": _text, b"binary": _binary, b"binary_compressed": _compressed}[last_line[2]]
    columns = decode(data, last_line.end(), fields, count)
    valid = np.isfinite(columns["z"])  # an organised cloud is mostly holes
    colors, packed = None, columns.get("rgb", columns.get("rgba"))
    if packed is not None and packed.itemsize == 4:
        blue, green, red, _ = packed[valid].view(np.uint8).reshape(-1, 4).T
        colors = stack_columns([red, green, blue])
    elif {"r", "g", "b"} <= columns.keys():
        colors = stack_columns([columns[name][valid] for name in "rgb"])
    return Scan.from_arrays(stack_columns([columns[axis][valid] for axis in "xyz"]), colors)


def _header(text: bytes) -> tuple[list[Field], int]:
    rows = [line.split() for line in text.decode("utf-8-sig", "replace").lower().splitlines()]
    lines = {words[0]: words[1:] for words in rows if words}
    try:
        names = lines["fields"]
        kinds = [kind + size for kind, size in zip(lines["type"], lines["size"], strict=True)]
        counts = [int(count) for count in lines.get("count", ["1"] * len(names))]
        count = int(lines["points"][0]) if "points" in lines else int(lines["width"][0]) * int(lines["height"][0])
        if not set(kinds) <= _TYPES or not all(0 < each < HEAD_BYTES for each in counts) or count < 0:
            raise ValueError("a type or a count is out of range")
        fields = list(zip(names, [np.dtype("<" + kind) for kind in kinds], counts, strict=True))
    except (LookupError, ValueError) as error:
        raise ScanError(f"its header lacks FIELDS, SIZE, TYPE or POINTS, or they disagree: {error}") from error
    if not {"x", "y", "z"} <= set(names):
        raise ScanError("it has no fields x, y and z")
    if not count:
        raise ScanError("it holds no valid point")
    check_limit(count, MAX_POINTS, "points")
    check_limit(count * _row_bytes(fields), MAX_BYTES, "bytes of points")
    return fields, count


def _row_bytes(fields: list[Field]) -> int:
    return sum(dtype.itemsize * values for _, dtype, values in fields)


def _text(data: bytes, start: int, fields: list[Field], count: int) -> dict[str, np.ndarray]:
    from facetorch.io.text import may_be_cut, numbers

    width = sum(values for _, _, values in fields)
    rows = numbers(data, start, len(data), count * width)
    check_length(len(rows), count * width, "numbers")
    if fields[-1][0] in ("x", "y", "z") and may_be_cut(data):
        rows[-1] = np.nan
    columns, position = {}, 0
    for name, _, values in fields:
        column = rows[position::width]
        if name in ("rgb", "rgba"):  # four bytes, printed as an integer or, whatever TYPE says, as a float
            as_integer = (column == column.round()) & (np.abs(column) < 2**32)
            column = np.where(as_integer, column.astype(np.int64).astype("<u4"), column.astype("<f4").view("<u4"))
        columns[name], position = column, position + values
    return columns


def _binary(data: bytes, start: int, fields: list[Field], count: int) -> dict[str, np.ndarray]:
    end = start + count * _row_bytes(fields)
    check_length(len(data), end, "bytes")
    if data[end:].strip(b"\0\r\n"):  # PCL pads with zeros
        raise ScanError(f"its header is wrong, or it is damaged: {len(data) - end:,} bytes are left over")
    return _columns(data, start, fields, count, by_field=False)


def _compressed(data: bytes, start: int, fields: list[Field], count: int) -> dict[str, np.ndarray]:
    from facetorch.io.lzf import decompress  # loads numba

    check_length(len(data), start + 8, "bytes")
    packed, unpacked = struct.unpack_from("<II", data, start)
    check_length(len(data), start + 8 + packed, "bytes")
    fields = [field for field in fields if field[0] != "_" or unpacked == count * _row_bytes(fields)]  # padding
    if unpacked != count * _row_bytes(fields):
        raise ScanError(f"its header is wrong: {count:,} points do not make {unpacked:,} bytes")
    planes = decompress(data[start + 8 : start + 8 + packed], unpacked)
    return _columns(planes, 0, fields, count, by_field=True)


def _columns(
    data: bytes | memoryview, position: int, fields: list[Field], count: int, by_field: bool
) -> dict[str, np.ndarray]:
    """Views of each field's first value, in data stored point by point or field by field."""
    columns: dict[str, np.ndarray] = {}
    row_bytes = _row_bytes(fields)
    for name, dtype, values in fields:
        size = dtype.itemsize * values
        columns[name] = np.ndarray(count, dtype, data, position, (size if by_field else row_bytes,))
        position += size * count if by_field else size
    return columns
