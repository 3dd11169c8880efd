"""A channel's score matrix, block by block. A block is the unit that is cached, resumed and given to a shard.

Faces are sorted by content and cut into tiles whose size does not depend on free memory, so that every job and
machine cuts the same blocks. Memory only decides how many tiles of features are held at once.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, product
from math import ceil

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from facetorch.devices import free_bytes, in_batches
from facetorch.face import Features
from facetorch.methods.recognizer import COHORT_SCANS, Recognizer, cohort_order
from facetorch.pipeline.caching import describe_cached
from facetorch.pipeline.faces import Loaded
from facetorch.pipeline.runtime import Runtime
from facetorch.storage.cache import Tensors
from facetorch.storage.keys import key, settings_key, tensors_key

Tile = tuple[int, ...]  # indices of faces
Block = tuple[Tile, Tile]  # rows, columns

TILE_SCANS = {"cpu": 256, "cuda": 1024}  # a block takes seconds
TILE_BYTES = {"cpu": 512 << 20, "cuda": 1 << 30}
MOST_HELD_CPU_BYTES = 4 << 30  # a cluster's limit on a job's memory does not show in the machine's free memory


@dataclass(frozen=True)
class Shard:
    """One of `count` jobs that share the blocks of a run."""

    index: int = 0
    count: int = 1


class BlockedDistances:
    """One channel's distances. Ask for matrices with `plan`, `compute` them, and read them with `matrix`."""

    def __init__(self, recognizer: Recognizer, name: str, scans: Loaded, runtime: Runtime) -> None:
        self.recognizer, self.name, self.scans, self.runtime = recognizer, name, scans, runtime
        self.channel = recognizer.channels[name]
        # By what was learnt, not from what: two fits on the same scans may differ in the sign of an axis.
        learnt = tensors_key(recognizer.fitted[name])
        self.features_key = key(settings_key(self.channel, self.channel.unused_by_describe), learnt)
        self.key = key(settings_key(self.channel), learnt)
        self.blocks: dict[Block, Tensors | None] = {}  # None until it is computed
        self._face_bytes = 0

    @property
    def seconds(self) -> float:
        """What describing and matching took, in whichever run or shard they were done."""
        return sum(float(block["seconds"]) for block in self.blocks.values() if block)

    def plan(self, probes: Sequence[int], gallery: Sequence[int]) -> None:
        for row, column in self._blocks_of(probes, gallery):
            if not (self.channel.symmetric and (column, row) in self.blocks):
                self.blocks.setdefault((row, column))

    def compute(self, shard: Shard) -> None:
        """The shard's blocks. They are neighbours, so that it describes few tiles."""
        planned = list(self.blocks)
        mine = planned[len(planned) * shard.index // shard.count : len(planned) * (shard.index + 1) // shard.count]
        self.blocks |= {block: self.runtime.recall("scores", self._key(block)) for block in mine}
        missing = [block for block in mine if self.blocks[block] is None]
        if not missing:
            return
        rows = list(dict.fromkeys(row for row, _ in missing))
        tile_bytes = self._face_bytes * max(len(tile) for block in missing for tile in block)
        held_tiles = max(memory_for_features(self.runtime.device) // tile_bytes - 1, 1)
        with self.runtime.bar(f"match {self.name}", sum(len(a) * len(b) for a, b in missing), "pair") as bar:
            list(in_batches(lambda part: self._compute_rows(rows[part], missing, bar), len(rows), held_tiles))

    def matrix(self, probes: Sequence[int], gallery: Sequence[int]) -> Tensor:
        """[P, G] on the CPU, with NaN for scans that failed."""
        result = torch.full((len(probes), len(gallery)), torch.nan, dtype=torch.float32, device="cpu")
        row_of = {index: place for place, index in enumerate(probes)}
        column_of = {index: place for place, index in enumerate(gallery)}
        for row, column in self._blocks_of(probes, gallery):
            mirrored = (row, column) not in self.blocks
            block = self.blocks[(column, row) if mirrored else (row, column)]
            assert block is not None
            places = np.ix_([row_of[index] for index in row], [column_of[index] for index in column])
            result[places] = block["distances"].T if mirrored else block["distances"]
        return result

    def _blocks_of(self, probes: Sequence[int], gallery: Sequence[int]) -> list[Block]:
        columns = self._tiles(gallery)
        return list(product(self._tiles(probes), columns)) if columns else []

    def _tiles(self, indices: Sequence[int]) -> list[Tile]:
        """The fusion's cohort comes first and gets tiles of its own, so that a block can serve twice."""
        faces = cohort_order(self.scans.faces, self.scans.by_key(indices))
        if not faces:
            return []
        self._face_bytes = self._face_bytes or self._measure_features(faces[0])
        kind = self.runtime.device.type
        size = min(self.runtime.block_scans or TILE_SCANS[kind], max(TILE_BYTES[kind] // self._face_bytes, 1))
        return _cut(faces[:COHORT_SCANS], size) + _cut(faces[COHORT_SCANS:], size)

    def _measure_features(self, index: int) -> int:
        """The bytes of a face's features, which are the same for every face."""

        def measure() -> Tensors:
            return {"bytes": torch.tensor(max(self._describe((index,)).nbytes, 1), device="cpu")}

        size_key = key(self.features_key, self.scans.faces.depth.shape[1:])
        return int(self.runtime.fetch("sizes", size_key, measure)["bytes"])

    def _describe(self, tile: Tile) -> Features:
        return describe_cached(self.recognizer, self.name, self.features_key, self.scans, tile, self.runtime)

    def _key(self, block: Block) -> str:
        row, column = block
        return key(self.key, [self.scans.keys[i] for i in row], [self.scans.keys[i] for i in column])

    def _compute_rows(self, rows: list[Tile], wanted: list[Block], bar: tqdm) -> None:
        """Hold the features of some row tiles, and stream the column tiles past them."""
        held: dict[Tile, Features] = {}

        def compare(row: Tile, column: Tile) -> Tensors:
            start = time.perf_counter()
            for tile in row, column:
                if tile not in held:
                    held[tile] = self._describe(tile)
            with self.runtime.timing("match"):
                distances = self.recognizer.compare_channel(self.name, held[row], held[column])
            return {"distances": distances, "seconds": torch.tensor(time.perf_counter() - start, device="cpu")}

        blocks = [block for block in wanted if block[0] in rows and self.blocks[block] is None]
        for column in dict.fromkeys(column for _, column in blocks):
            for block in (block for block in blocks if block[1] == column):
                self.blocks[block] = self.runtime.fetch("scores", self._key(block), partial(compare, *block))
                bar.update(len(block[0]) * len(column))
            if column not in rows:
                held.pop(column, None)


def _cut(faces: list[int], size: int) -> list[Tile]:
    """As few tiles as `size` allows, all about as long."""
    count = ceil(len(faces) / size)
    return [tuple(faces[a:b]) for a, b in pairwise(len(faces) * i // max(count, 1) for i in range(count + 1))]


def memory_for_features(device: torch.device) -> int:
    return free_bytes(device) // 2 if device.type == "cuda" else min(free_bytes(device) // 3, MOST_HELD_CPU_BYTES)
