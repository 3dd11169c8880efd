"""FRGC's .abs range scans: a header, then the planes flag, X, Y and Z as text."""

import re
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import numpy as np

from facetorch.errors import ScanError
from facetorch.io.companions import Companions, find, image_beside, stem_of
from facetorch.io.images import grid_scan
from facetorch.io.limits import MAX_POINTS, check_length, check_limit, most_bytes, read_blocks
from facetorch.io.polygons import stack_columns
from facetorch.io.text import fill
from facetorch.scan import Scan

_HEADER = re.compile(rb"(?:\xef\xbb\xbf)?\s*(\d{1,9})\s+rows\s+(\d{1,9})\s+columns\s+pixels[^\r\n]*", re.I)
_INVALID = -999999
_BLOCK_BYTES = 1 << 18
_LONGEST_NUMBER = 512


def companions(path: Path) -> Companions:
    """The texture of 02463d452.abs is 02463d453.ppm. Under other names it shares the scan's."""
    stem = stem_of(path)
    texture = None
    if name := re.fullmatch(r"(\d+d)(\d+)", stem, re.I):
        following = str(int(name[2]) + 1)
        names = [f"{name[1]}{n}.ppm{gz}" for gz in ("", ".gz") for n in (following.zfill(len(name[2])), following)]
        texture = find(path.parent, names)
    return Companions((texture or image_beside(path.parent, stem),))


def read(path: Path, found: Companions) -> Scan:
    blocks = read_blocks(path, _BLOCK_BYTES)
    first = next(blocks, b"")
    header = _HEADER.match(first)
    if header is None:
        raise ScanError("it is not an .abs file: it does not start with its rows and columns")
    rows, columns = int(header[1]), int(header[2])
    check_limit(rows * columns, MAX_POINTS, "points")
    if 8 * rows * columns > most_bytes(path):
        raise ScanError(f"it is truncated, or its header is wrong: it is too short for {rows} x {columns} points")
    flags, x, y, z = _planes(chain([first[header.end() :]], blocks), rows * columns)
    pixels = np.flatnonzero((flags != 0) & (z != _INVALID))
    points = stack_columns([plane.take(pixels) for plane in (x, y, z)])
    return grid_scan(points, found.texture, rows, columns, pixels)


def _planes(blocks: Iterable[bytes], pixels: int) -> np.ndarray:
    """[4, pixels]. Each block is parsed as it is unpacked, while it is in the processor's cache."""
    values, count, rest = np.empty(4 * pixels, np.float32), 0, b""
    for block in chain(blocks, [b""]):
        text = rest + block
        last = text[-_LONGEST_NUMBER:].rsplit(None, 1)[-1] if block and text[-1:].strip() else b""
        stop = len(text) - len(last)  # the next block may go on with the last number
        made, end = fill(text, 0, stop, values[count:])
        count += made
        if end < stop and count == len(values):
            raise ScanError(f"its header is wrong: it has more than the {count:,} numbers promised")
        if end < stop:
            raise ScanError(f"number {count + 1:,} is {text[end : end + 16].decode(errors='replace')!r}")
        if rest and not block:
            values[count - 1] = np.nan  # the file may have been cut inside this number
        rest = last
    check_length(count, len(values), "numbers")
    return values.reshape(4, pixels)
