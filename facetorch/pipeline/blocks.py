"""A channel's score matrix, block by block. A block is the unit that is cached, resumed and given to a shard.

Faces are sorted by content and cut into tiles whose size does not depend on free memory, so that every job and
machine cuts the same blocks. Memory only decides how many tiles of features are held at once.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from math import ceil

import torch
from torch import Tensor

from facetorch.devices import free_bytes, in_batches
from facetorch.errors import FacetorchError
from facetorch.face import Features
from facetorch.pipeline.features import Describer, usable
from facetorch.storage.cache import Tensors
from facetorch.storage.keys import key, settings_key

Tile = tuple[int, ...]  # indices of faces
Block = tuple[Tile, Tile]  # rows, columns

TILE_SCANS = {"cpu": 256, "cuda": 1024}  # a block takes seconds
TILE_BYTES = {"cpu": 512 << 20, "cuda": 1 << 30}
MOST_HELD_CPU_BYTES = 4 << 30  # a cluster's limit on a job's memory does not show in the machine's free memory
COHORT_SCANS = 100  # the first faces get tiles of their own, which the fusion's statistics then use again


@dataclass(frozen=True)
class Shard:
    """One of `count` jobs that share the blocks of a run."""

    index: int = 0
    count: int = 1


class Scorer:
    """Distances between the loaded faces. Ask for matrices with `plan`, `compute` them, and read them with `matrix`."""

    def __init__(self, name: str, describer: Describer) -> None:
        self.name, self.describer, self.channel = name, describer, describer.channel
        self.loaded, self.work = describer.loaded, describer.work
        self.key = key(describer.key, settings_key(self.channel))
        self.blocks: dict[Block, Tensors | None] = {}
        self._face_bytes = 0
        self._clock = 0.0

    @property
    def seconds(self) -> float:
        """What describing and matching took, in whichever run or shard they were done."""
        return sum(float(block["seconds"]) for block in self.blocks.values() if block)

    def plan(self, probes: Sequence[int], gallery: Sequence[int]) -> None:
        columns = self._tiles(gallery)
        for row in self._tiles(probes):
            for column in columns:
                if not (self.channel.symmetric and (column, row) in self.blocks):
                    self.blocks.setdefault((row, column))

    def _tiles(self, indices: Sequence[int]) -> list[Tile]:
        if not (faces := usable(self.loaded, indices)):
            return []
        self._face_bytes = self._face_bytes or max(self.describer.face_bytes(faces[0]), 1)
        kind = self.work.device.type
        size = min(self.work.block_scans or TILE_SCANS[kind], max(TILE_BYTES[kind] // self._face_bytes, 1))
        return [*_cut(faces[:COHORT_SCANS], size), *_cut(faces[COHORT_SCANS:], size)]

    def _key(self, block: Block) -> str:
        return key(self.key, [[self.loaded.keys[i] for i in tile] for tile in block])

    def compute(self, shard: Shard) -> None:
        """The shard's blocks. They are neighbours, so that it describes few tiles."""
        planned = list(self.blocks)
        mine = planned[len(planned) * shard.index // shard.count : len(planned) * (shard.index + 1) // shard.count]
        self.blocks |= {block: self.work.recall("scores", self._key(block)) for block in mine}
        if not (missing := [block for block in mine if self.blocks[block] is None]):
            return
        rows = list(dict.fromkeys(row for row, _ in missing))
        tile_bytes = self._face_bytes * max(len(tile) for block in missing for tile in block)
        panel = max(_held_bytes(self.work.device) // tile_bytes - 1, 1)
        self._clock = time.perf_counter()
        with self.work.bar(f"match {self.name}", sum(len(a) * len(b) for a, b in missing), "pair") as self._bar:
            for _ in in_batches(lambda part: self._panel(rows[part], missing), len(rows), panel):
                pass

    def _panel(self, rows: list[Tile], wanted: list[Block]) -> None:
        """Hold the features of some row tiles, and stream the column tiles past them."""
        held: dict[Tile, Features] = {}

        def distances(block: Block) -> Tensors:
            held.update({tile: self.describer(tile) for tile in dict.fromkeys(block) if tile not in held})
            with self.work.timing("match"):
                result = self._compare(held[block[0]], held[block[1]]).float().cpu()
            return {"distances": result, "seconds": torch.tensor(time.perf_counter() - self._clock, device="cpu")}

        blocks = [block for block in wanted if block[0] in rows and self.blocks[block] is None]
        for column in dict.fromkeys(column for _, column in blocks):
            for block in (block for block in blocks if block[1] == column):
                self.blocks[block] = self.work.fetch("scores", self._key(block), partial(distances, block))
                self._clock = time.perf_counter()
                self._bar.update(len(block[0]) * len(column))
            if column not in rows:
                held.pop(column, None)

    @torch.no_grad()
    def _compare(self, probes: Features, gallery: Features) -> Tensor:
        def some(rows: slice) -> Tensor:
            part = probes if rows == slice(0, len(probes)) else probes[rows]  # a channel may halve its work on a, a
            result = self.channel.compare(part, gallery)
            if not isinstance(result, Tensor) or result.shape != (len(part), len(gallery)):
                raise FacetorchError(f"{type(self.channel).__name__}.compare must return a tensor [probes, gallery]")
            return result

        return torch.cat(list(in_batches(some, len(probes), len(probes))))

    def matrix(self, probes: Sequence[int], gallery: Sequence[int]) -> Tensor:
        """[P, G] on the CPU, with NaN for scans that failed."""
        result = torch.full((len(probes), len(gallery)), torch.nan, dtype=torch.float32, device="cpu")
        rows, columns = (
            {tile: torch.tensor([place[i] for i in tile], device="cpu") for tile in self._tiles(indices)}
            for indices in (probes, gallery)
            for place in [{index: at for at, index in enumerate(indices)}]
        )
        for row, row_places in rows.items():
            for column, column_places in columns.items():
                mirrored = (row, column) not in self.blocks
                block = self.blocks[(column, row) if mirrored else (row, column)]
                assert block is not None
                result[row_places[:, None], column_places] = block["distances"].T if mirrored else block["distances"]
        return result


def _cut(faces: list[int], size: int) -> list[Tile]:
    """As few tiles as `size` allows, all about as long."""
    count = ceil(len(faces) / size)
    return [tuple(faces[a:b]) for a, b in pairwise(len(faces) * i // max(count, 1) for i in range(count + 1))]


def _held_bytes(device: torch.device) -> int:
    return free_bytes(device) // 2 if device.type == "cuda" else min(free_bytes(device) // 3, MOST_HELD_CPU_BYTES)
