"""Bosphorus .bnt files: a header, then float64 planes x, y, z, u and v."""

import os
import struct
from pathlib import Path

import numpy as np

from facetorch.errors import ScanError
from facetorch.io.companions import Companions, named_textures
from facetorch.io.images import read_texture
from facetorch.io.limits import MAX_POINTS, check_length, check_limit, read_bytes, read_head
from facetorch.io.polygons import stack_columns
from facetorch.scan import Scan

_START = struct.Struct("<HHdH")  # rows, columns, the value of invalid points, the length of the image's name


def companions(path: Path) -> Companions:
    return named_textures(path, [_header(read_head(path))[2]])


def read(path: Path, found: Companions) -> Scan:
    data = read_bytes(path)
    count, invalid, _, start = _header(data)
    check_length(len(data), start + 5 * 8 * count, "bytes")
    x, y, z, u, v = np.frombuffer(data, "<f8", 5 * count, start).reshape(5, count)
    valid = np.flatnonzero(z != invalid)
    points = stack_columns([x[valid], y[valid], z[valid]])
    if found.texture is None:
        return Scan.from_arrays(points)
    return Scan.from_arrays(points, uv=stack_columns([u[valid], v[valid]]), image=read_texture(found.texture))


def _header(data: bytes) -> tuple[int, float, str, int]:
    """The number of points, the value of invalid ones, the image's name, and where the planes start."""
    check_length(len(data), _START.size, "bytes")
    rows, columns, invalid, length = _START.unpack_from(data)
    start = _START.size + length + 4
    check_length(len(data), start, "bytes")
    check_limit(rows * columns, MAX_POINTS, "points")
    stated = int.from_bytes(data[start - 4 : start], "little")
    if stated != 5 * rows * columns:
        raise ScanError(f"its header is wrong: {rows} rows and {columns} columns do not make {stated:,} values")
    return rows * columns, invalid, os.fsdecode(data[_START.size : start - 4].rstrip(b"\0")), start
