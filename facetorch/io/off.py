"""OFF meshes. After its header, an OFF file is a text PLY file, which is read 60 times as fast as by trimesh."""

import re
from pathlib import Path

from facetorch.errors import ScanError
from facetorch.io import ply
from facetorch.io.companions import Companions
from facetorch.io.limits import MAX_POINTS, MAX_TRIANGLES, check_limit, read_bytes
from facetorch.scan import Scan

_GAP = rb"(?:\s|#[^\r\n]*+)*+"
_START = rb"(?:\xef\xbb\xbf)?%b(?:ST)?(?P<colors>C?)(?P<normals>N?)OFF" % _GAP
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
    first, last = _words(data, header.end()), _last_words(data)
    names = ["x", "y", "z"]
    if header["normals"]:
        names += ["nx", "ny", "nz"]
    if header["colors"]:
        names += ["r", "g", "b"]
    names = (names + [""] * len(first))[: max(len(first), 3)]
    extra = len(last) - 1 - int(last[0]) if last and re.fullmatch(rb"\d{1,9}", last[0]) else 0
    corners = ply.Property("vertex_indices", size_type="d")
    elements = [
        ply.Element("vertex", point_count, [ply.Property(name) for name in names]),
        ply.Element("face", face_count, [corners, *[ply.Property("")] * extra]),
    ]
    return ply.scan_of(data, ply.Header(True, elements, [], header.end()), found)


def _words(data: bytes, start: int) -> list[bytes]:
    return next(row[1] for row in _ROW.finditer(data, start))[:1000].split()


def _last_words(data: bytes) -> list[bytes]:
    rows = [line.partition(b"#")[0].split() for line in data[-4096:].splitlines()]
    return next(filter(None, reversed(rows)), [])
