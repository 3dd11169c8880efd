"""Sharing the blocks of a score matrix among jobs, so that each compares as many pairs."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isqrt

import numpy as np

from facetorch.face import numbered

Tile = tuple[int, ...]  # indices of faces
Block = tuple[Tile, Tile]  # rows, columns


@dataclass(frozen=True)
class Shard:
    """One of `count` jobs that share the blocks of a run."""

    index: int = 0
    count: int = 1

    def share(self, blocks: Sequence[Block], symmetric: bool) -> dict[Block, range]:
        """This shard's rows of each block that it works on. Only its first and last block can be shared with others."""
        total = sum(int(pairs_by_row(block, symmetric).sum()) for block in blocks)
        first, end = (total * index // self.count for index in (self.index, self.index + 1))
        share, done = {}, 0
        for block in self._in_bands(blocks):
            pairs = pairs_by_row(block, symmetric)
            if rows := range(*np.searchsorted(done + pairs.cumsum() - pairs, (first, end))):
                share[block] = rows
            done += int(pairs.sum())
        return share

    def _in_bands(self, blocks: Sequence[Block]) -> list[Block]:
        """An order in which each shard's blocks form about a square, so that it describes few tiles."""
        height = max(isqrt(len(blocks) // self.count), 1)
        rows, columns = (numbered([block[side] for block in blocks]).tolist() for side in (0, 1))
        bands = [row // height for row in rows]
        places = [(band, -column if band % 2 else column) for band, column in zip(bands, columns, strict=True)]
        return [blocks[at] for at in sorted(range(len(blocks)), key=places.__getitem__)]


def pairs_by_row(block: Block, symmetric: bool) -> np.ndarray:
    """How many pairs each row of a block takes. A tile against itself needs only its upper triangle."""
    row, column = block
    return np.arange(len(row), 0, -1) if symmetric and row == column else np.full(len(row), len(column))
