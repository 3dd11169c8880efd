"""The most that a scan file may hold, and reading its bytes within that."""

from pathlib import Path
from typing import IO

from isal import igzip

from facetorch.errors import ScanError

MAX_POINTS = 20_000_000
MAX_TRIANGLES = 40_000_000
MAX_PIXELS = 80_000_000  # of a scan's textures together
MAX_BYTES = 1 << 30  # of a file, after decompression
MAX_NESTING = 64  # of VRML nodes
MAX_NODES = 200_000  # VRML words outside lists of numbers; OBJ material changes
HEAD_BYTES = 1 << 16  # a header lies within these

_GZIP = b"\x1f\x8b\x08"


def check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise ScanError(f"it has {count:,} {what}, and the limit is {limit:,}")


def check_length(found: int, promised: int, what: str) -> None:
    """Call this before allocating for what a header promises."""
    if found < promised:
        raise ScanError(f"it is truncated, or its header is wrong: {promised:,} {what} promised, {found:,} found")


def read_head(path: Path) -> bytes:
    with path.open("rb") as file:
        return (igzip.open(file) if _is_gzip(file) else file).read(HEAD_BYTES)


def read_bytes(path: Path) -> bytes:
    """A file's content, unpacked if it is gzip."""
    size = path.stat().st_size
    check_limit(size, MAX_BYTES, "bytes")
    with path.open("rb", buffering=0) as file:
        if not _is_gzip(file):
            return file.read()
        file.seek(max(size - 4, 0))
        stated = int.from_bytes(file.read(4), "little")  # only a hint, which saves joining pieces
        file.seek(0)
        pieces, total = [], 0
        with igzip.open(file) as stream:
            while piece := stream.read(min(stated + HEAD_BYTES, MAX_BYTES // 8)):
                pieces.append(piece)
                total += len(piece)
                if total > MAX_BYTES:
                    raise ScanError(f"it unpacks to more than the limit of {MAX_BYTES:,} bytes")
        return b"".join(pieces)


def _is_gzip(file: IO[bytes]) -> bool:
    start = file.read(len(_GZIP))
    file.seek(0)
    return start == _GZIP
