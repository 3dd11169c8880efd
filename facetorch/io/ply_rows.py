"""Finding the rows of a PLY element whose lists differ in length. Other PLY files do not wait for numba."""

import numba
import numpy as np

from facetorch.errors import ScanError


def walk(
    data: bytes | memoryview, start: int, rows: int, types: list[tuple[np.dtype | None, np.dtype]]
) -> tuple[np.ndarray, np.ndarray, int]:
    """Where each property of each row starts [P, rows], how many values it has [P, rows], and where the rows end.

    `types` has, for each property, the type of its length (None if it is no list) and of its values.
    """
    layout = np.array(
        [
            (size.itemsize, size.str[0] == ">", size == np.float64, kind.itemsize) if size else (0, 0, 0, kind.itemsize)
            for size, kind in types
        ]
    )
    offsets, sizes = np.empty((2, len(types), rows), np.int64)
    raw = np.frombuffer(data, np.uint8)
    raw.flags.writeable = False
    end = _walk(raw, np.frombuffer(raw, np.float64, len(raw) // 8), start, layout, offsets, sizes)
    if end < 0:
        raise ScanError("it is truncated, or its header is wrong: its lists run past its end")
    return offsets, sizes, end


@numba.njit(cache=True, nogil=True)
def _walk(
    raw: np.ndarray, doubles: np.ndarray, position: int, layout: np.ndarray, offsets: np.ndarray, sizes: np.ndarray
) -> int:
    for row in range(offsets.shape[1]):
        for item in range(len(layout)):
            size_bytes, big_endian, is_double, value_bytes = layout[item]
            if position + size_bytes > len(raw):
                return -1
            size = 0 if size_bytes else 1
            if is_double:
                size = int(doubles[position // 8]) if 0 <= doubles[position // 8] < len(raw) else -1
            else:
                for byte in range(size_bytes):
                    size = size << 8 | raw[position + (byte if big_endian else size_bytes - 1 - byte)]
            position += size_bytes
            if not 0 <= size <= (len(raw) - position) // value_bytes:
                return -1
            offsets[item, row], sizes[item, row] = position, size
            position += size * value_bytes
    return position
