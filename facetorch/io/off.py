"""OFF meshes. After its header, an OFF file is a text PLY file, which is read 60 times as fast as by trimesh."""

import math
import re
from itertools import islice
from pathlib import Path

from facetorch.errors import ScanError
from facetorch.io import ply
from facetorch.io.companions import Companions
from facetorch.io.limits import MAX_POINTS, MAX_TRIANGLES, check_limit, read_bytes
from facetorch.scan import Scan

_GAP = rb"(?:\s|#[^\r\n]*+)*+"
_START = rb"(?:\xef\xbb\xbf)?%b(?P<extras>(?:ST|C|N){0,3})OFF" % _GAP
_HEADER = re.compile(rb"%b%b(?P<points>\d{1,18}+)%b(?P<faces>\d{1,18}+)[^\r\n]*" % (_START, _GAP, _GAP))
_ROW = re.compile(rb"%b([^#\r\n]*)" % _GAP)


def read(path: Path, found: Companions) -> Scan:
    data = read_bytes(path)
    header = _HEADER.match(data)
    if header is None:
        raise ScanError("it is not an OFF file: it does not start with OFF and its counts")
    point_count, face_count = int(header["points"]), int(header["faces"])
    check_limit(point_count, MAX_POINTS, "points")
    check_limit(face_count, MAX_TRIANGLES, "faces")

    # The first and last rows show how many values, such as colours, follow the ones that the header announces.
    rows = [row[1][:1000].split() for row in islice(_ROW.finditer(data, header.end()), min(point_count, 64) or 1)]
    names, last = _vertex_names(header["extras"], rows), _last_words(data)
    extra = len(last) - 1 - int(last[0]) if last and re.fullmatch(rb"\d{1,9}", last[0]) else 0
    corners = ply.Property("vertex_indices", size_type="d")
    elements = [
        ply.Element("vertex", point_count, [ply.Property(name) for name in names]),
        ply.Element("face", face_count, [corners, *[ply.Property("")] * extra]),
    ]
    return ply.scan_of(data, ply.Header(True, elements, [], header.end()), found)


def _vertex_names(extras: bytes, rows: list[list[bytes]]) -> list[str]:
    """A name for each value of a vertex. The standard puts the normal before the colour, and MeshLab after it."""
    width, color = len(rows[0]), ["r", "g", "b"] if b"C" in extras else []
    if color and b"N" in extras:
        end = width - 2 if b"ST" in extras else width
        before, after = _unit_vectors(rows, 3), _unit_vectors(rows, end - 3)
        if before > after or (before == after and b"NC" not in extras):
            color = ["nx", "ny", "nz", *color]
    return ["x", "y", "z", *color, *[""] * width][: max(width, 3)]


def _unit_vectors(rows: list[list[bytes]], start: int) -> int:
    """How many rows have a vector of length 1 at `start`."""
    try:
        return sum(abs(math.hypot(*map(float, row[start : start + 3])) - 1) < 0.01 for row in rows)
    except ValueError:  # reading the rows says where
        return 0


def _last_words(data: bytes) -> list[bytes]:
    rows = [line.partition(b"#")[0].split() for line in data[-4096:].splitlines()]
    return next(filter(None, reversed(rows)), [])
