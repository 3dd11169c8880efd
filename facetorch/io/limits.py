"""The most that a scan file may hold, and reading its bytes within that."""

from collections.abc import Iterator
from pathlib import Path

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
_BEST_GZIP_RATIO = 1032


def check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise ScanError(f"it has {count:,} {what}, and the limit is {limit:,}")


def check_length(found: int, promised: int, what: str) -> None:
    """Call this before allocating for what a header promises."""
    if found < promised:
        raise ScanError(f"it is truncated, or its header is wrong: {promised:,} {what} promised, {found:,} found")


def read_head(path: Path) -> bytes:
    return next(read_blocks(path, HEAD_BYTES), b"")


def read_bytes(path: Path) -> bytes:
    """A file's content, unpacked if it is gzip."""
    return b"".join(read_blocks(path, path.stat().st_size + HEAD_BYTES))


def read_blocks(path: Path, size: int) -> Iterator[bytes]:
    """A file's content, unpacked if it is gzip, in blocks of `size` bytes."""
    check_limit(path.stat().st_size, MAX_BYTES, "bytes")
    with path.open("rb") as file:
        stream, total = igzip.open(file) if file.peek(len(_GZIP)).startswith(_GZIP) else file, 0
        while block := stream.read(size):
            total += len(block)
            if total > MAX_BYTES:
                raise ScanError(f"it unpacks to more than the limit of {MAX_BYTES:,} bytes")
            yield block
            if len(block) < size:
                return


def most_bytes(path: Path) -> int:
    """An upper bound on the length of a file's content, found without unpacking it."""
    with path.open("rb") as file:
        return path.stat().st_size * (_BEST_GZIP_RATIO if file.read(len(_GZIP)) == _GZIP else 1)
