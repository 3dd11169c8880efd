"""LZF decompression, for binary_compressed PCD files.

liblzf's Python bindings unpack into one buffer and copy it to a second, which makes reading up to twice as slow.
"""

import numpy as np

from facetorch.errors import ScanError
from facetorch.jit import exact_jit

_BEST_RATIO = 88  # three bytes stand for at most 264


def decompress(packed: bytes, size: int) -> memoryview:
    if size <= _BEST_RATIO * len(packed):
        unpacked = np.empty(size, np.uint8)
        if _expand(np.frombuffer(packed, np.uint8), unpacked) == size:
            return unpacked.data
    raise ScanError(f"its compressed points are damaged: they do not unpack to {size:,} bytes")


@exact_jit
def _expand(packed: np.ndarray, unpacked: np.ndarray) -> int:
    """Returns the number of bytes written, or -1."""
    source = target = 0
    while source < len(packed):
        control = np.int64(packed[source])
        source += 1
        if control < 32:  # literal bytes
            length = int(control) + 1
            if source + length > len(packed) or target + length > len(unpacked):
                return -1
            for step in range(length):
                unpacked[np.uint64(target + step)] = packed[np.uint64(source + step)]
            source += length
        else:  # a repeat of earlier output, which it may overlap
            length = int(control >> 5) + 2
            if source + (length == 9) >= len(packed):
                return -1
            if length == 9:
                length += packed[source]
                source += 1
            earlier = target - ((control & 31) << 8) - packed[source] - 1
            source += 1
            if earlier < 0 or target + length > len(unpacked):
                return -1
            for step in range(length):
                unpacked[np.uint64(target + step)] = unpacked[np.uint64(earlier + step)]
        target += length
    return target
