"""Turning the polygons of mesh formats into triangles."""

import numpy as np

from facetorch.errors import ScanError
from facetorch.io.limits import MAX_TRIANGLES, check_limit


def ranges(starts: np.ndarray, sizes: np.ndarray, step: int = 1) -> np.ndarray:
    """Many `arange`s, one after another."""
    return np.repeat(starts - step * (np.cumsum(sizes) - sizes), sizes) + step * np.arange(sizes.sum())


def triangulate(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cuts polygons of `sizes` corners, listed in a row, into fans: each triangle's corners [T, 3] and polygon [T]."""
    if (sizes == 3).all():
        check_limit(len(sizes), MAX_TRIANGLES, "triangles")
        return np.arange(3 * len(sizes)).reshape(-1, 3), np.arange(len(sizes))
    starts, counts = np.cumsum(sizes) - sizes, np.maximum(sizes - 2, 0)
    check_limit(int(counts.sum()), MAX_TRIANGLES, "triangles")
    polygons, second = np.repeat(np.arange(len(sizes)), counts), ranges(starts + 1, counts)
    return np.stack([starts.take(polygons), second, second + 1], 1), polygons


def look_up(table: np.ndarray, indices: np.ndarray, what: str) -> np.ndarray:
    if indices.size and not 0 <= indices.min() <= indices.max() < len(table):
        raise ScanError(f"a face uses a {what} that is not among its {len(table)}")
    return table.take(indices.astype(np.int64, copy=False), 0)


def could_grow(index: float, largest: int) -> bool:
    """Whether an index that ends its file may be the first digits of another. Its face must then be left out."""
    return 0 < 10 * abs(index) <= largest


def stack_columns(columns: list[np.ndarray]) -> np.ndarray:
    """[N, C] in native byte order. This is several times faster than copying rows of three."""
    return np.stack(columns, 1, dtype=np.result_type(*columns).newbyteorder("="))
