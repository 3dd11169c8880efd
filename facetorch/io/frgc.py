"""FRGC's .abs range scans: a header, then the planes flag, X, Y and Z as text."""

import re
from pathlib import Path

import numpy as np

from facetorch.errors import ScanError
from facetorch.io.companions import Companions, find, image_beside, stem_of
from facetorch.io.images import grid_colors
from facetorch.io.limits import MAX_POINTS, check_length, check_limit, read_bytes
from facetorch.io.polygons import stack_columns
from facetorch.io.text import numbers
from facetorch.scan import Scan

_HEADER = re.compile(rb"(?:\xef\xbb\xbf)?\s*(\d{1,9})\s+rows\s+(\d{1,9})\s+columns\s+pixels[^\r\n]*", re.I)
_INVALID = -999999


def companions(path: Path) -> Companions:
    """The texture of 02463d452.abs is 02463d453.ppm. Under other names it shares the scan's."""
    stem = stem_of(path)
    texture = image_beside(path.parent, stem)
    if name := re.fullmatch(r"(\d+d)(\d+)", stem, re.I):
        following = str(int(name[2]) + 1)
        names = [f"{name[1]}{n}.ppm{gz}" for gz in ("", ".gz") for n in (following.zfill(len(name[2])), following)]
        texture = find(path.parent, names) or texture
    return Companions((texture,))


def read(path: Path, found: Companions) -> Scan:
    data = read_bytes(path)
    header = _HEADER.match(data)
    if header is None:
        raise ScanError("it is not an .abs file: it does not start with its rows and columns")
    rows, columns = int(header[1]), int(header[2])
    check_limit(rows * columns, MAX_POINTS, "points")
    values = numbers(data, header.end(), len(data), 4 * rows * columns, np.float32)
    check_length(len(values), 4 * rows * columns, "numbers")
    if data[-1:].strip():
        values[-1:] = np.nan  # the file may have been cut inside this number
    flags, x, y, z = values.reshape(4, rows * columns)
    pixels = np.flatnonzero((flags != 0) & (z != _INVALID))
    points = stack_columns([plane.take(pixels) for plane in (x, y, z)])
    return Scan.from_arrays(points, grid_colors(found.texture, rows, columns, pixels))
