"""A channel's score matrix, block by block. A block is the unit that is cached and resumed.

Faces are sorted by content and cut into tiles whose size does not depend on free memory, so that every job and
machine cuts the same blocks. Memory only decides how many tiles of features are held at once. Where shards share
a block, each leaves a strip of its rows in the run's checkpoint, and the merge joins them.
"""

import time
from collections.abc import Sequence
from functools import partial
from itertools import compress, pairwise, product
from math import ceil

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from facetorch.devices import free_bytes, in_batches
from facetorch.face import Features
from facetorch.kernels import FORMS
from facetorch.matching.api import MATCHER
from facetorch.methods.recognizer import COHORT_SCANS, Recognizer, cohort_order
from facetorch.pipeline.caching import describe_cached, features_key
from facetorch.pipeline.runtime import Runtime
from facetorch.pipeline.shards import Block, Shard, Tile
from facetorch.pipeline.stored import StoredScans
from facetorch.storage.cache import Tensors
from facetorch.storage.keys import key, settings_key, tensors_key

ENTRY_FORMAT = 2
TILE_SCANS = {"cpu": 512, "cuda": 1024}  # a block takes seconds
TILE_BYTES = {"cpu": 512 << 20, "cuda": 1 << 30}
MOST_HELD_CPU_BYTES = 2 << 30  # so that describing other tiles again takes a twentieth of the time of matching them


class BlockedDistances:
    """One channel's distances. Ask for matrices with `plan`, `compute` them, and read them with `matrix`."""

    def __init__(self, recognizer: Recognizer, name: str, scans: StoredScans, runtime: Runtime) -> None:
        self.recognizer, self.name, self.scans, self.runtime = recognizer, name, scans, runtime
        self.channel = recognizer.channels[name]
        self.features_key = features_key(self.channel, recognizer.fitted[name])
        self.key = key(settings_key(self.channel), tensors_key(recognizer.fitted[name]), ENTRY_FORMAT)
        self.blocks: dict[Block, Tensors | None] = {}  # None until it is computed
        self._face_bytes = 0
        self._reliability: dict[int, float] = {}  # of each scan that was described

    @property
    def seconds(self) -> float:
        """What describing and matching took, in whichever run or shard they were done."""
        return sum(float(block["seconds"]) for block in self.blocks.values() if block)

    @property
    def matchers(self) -> set[str]:
        """The back ends of `facetorch.match` that gave the distances, likewise."""
        used = (block["matchers"].tolist() for block in self.blocks.values() if block)
        return {form for flags in used for form in compress(FORMS, flags)}

    def plan(self, probes: Sequence[int], gallery: Sequence[int]) -> None:
        for row, column in self._blocks_of(probes, gallery):
            if not (self.channel.symmetric and (column, row) in self.blocks):
                self.blocks.setdefault((row, column))

    def compute(self, shard: Shard) -> None:
        """Those of the shard's pairs that no earlier run or other shard has left."""
        share = shard.share(list(self.blocks), self.channel.symmetric)
        self.blocks |= {block: self._recall(block) for block in share}
        missing = {block: rows for block, rows in share.items() if self.blocks[block] is None}
        if not missing:
            return
        tiles = list(dict.fromkeys(row for row, column in self.blocks if (row, column) in missing))
        streamed = max(len(column) for _, column in missing)
        held_scans = memory_for_features(self.runtime.device) // self._face_bytes - streamed
        pairs = sum(len(rows) * len(column) for (_, column), rows in missing.items())
        with self.runtime.bar(f"match {self.name}", pairs, "pair") as bar:
            for group in _groups(tiles, held_scans):
                # All of the group's tiles at once, or fewer if memory runs out.
                list(in_batches(partial(self._compute_rows, group, missing, bar), len(group), len(group)))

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

    def reliability(self, indices: Sequence[int]) -> Tensor:
        """`Channel.reliability` of these scans, on the CPU; 0 for those that failed."""
        for tile in self._tiles([index for index in indices if index not in self._reliability]):
            self._describe(tile)
        return torch.tensor([self._reliability.get(index, 0.0) for index in indices], device="cpu")

    def _blocks_of(self, probes: Sequence[int], gallery: Sequence[int]) -> list[Block]:
        columns = self._tiles(gallery)
        return list(product(self._tiles(probes), columns)) if columns else []

    def _tiles(self, indices: Sequence[int]) -> list[Tile]:
        """The fusion's cohort comes first and gets tiles of its own, so that a block can serve twice."""
        faces = cohort_order(self.scans.summary, self.scans.by_key(indices))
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

        size_key = key(self.features_key, self.scans.grid)
        return int(self.runtime.fetch("sizes", size_key, measure)["bytes"])

    def _describe(self, tile: Tile) -> Features:
        features = describe_cached(self.recognizer, self.name, self.features_key, self.scans, tile, self.runtime)
        if self.channel.judges_scans:
            self._reliability.update(zip(tile, self.channel.reliability(features).tolist(), strict=True))
        return features

    def _key(self, block: Block) -> str:
        row, column = block
        return key(self.key, [self.scans.keys[i] for i in row], [self.scans.keys[i] for i in column])

    def _is_triangle(self, block: Block) -> bool:
        return self.channel.symmetric and block[0] == block[1]

    def _recall(self, block: Block) -> Tensors | None:
        """A block that was computed before, whole or as strips."""
        block_key = self._key(block)
        if found := self.runtime.recall("scores", block_key):
            return found
        strips, start = [], 0
        while start < len(block[0]):
            strip = self.runtime.checkpoint.get("strips", key(block_key, start))
            if strip is None:
                return None
            strips.append(strip)
            start += len(strip["distances"])
        distances = torch.cat([strip["distances"] for strip in strips])
        if self._is_triangle(block):
            distances = distances.where(torch.ones_like(distances, dtype=torch.bool).triu(), distances.T)
        joined = {"distances": distances, "seconds": torch.stack([strip["seconds"] for strip in strips]).sum()}
        joined["matchers"] = torch.stack([strip["matchers"] for strip in strips]).any(0)
        self.runtime.cache.put("scores", block_key, joined)
        return joined

    def _compute_rows(self, group: list[Tile], missing: dict[Block, range], bar: tqdm, part: slice) -> None:
        """Hold the features of the row tiles `group[part]`, and stream columns past them. Blocks leave `missing`."""
        tiles = group[part]
        held: dict[Tile, Features] = {}

        def compare(block: Block, rows: range) -> Tensors:
            start = time.perf_counter()
            for tile in block:
                if tile not in held:
                    held[tile] = self._describe(tile)
            with self.runtime.timing("match"), MATCHER.recording() as used:
                distances = self._compare(held[block[0]], held[block[1]], rows, self._is_triangle(block))
            notes = {"seconds": time.perf_counter() - start, "matchers": [form in used for form in FORMS]}
            return {"distances": distances} | {name: torch.tensor(note, device="cpu") for name, note in notes.items()}

        blocks = [block for block in self.blocks if block in missing and block[0] in tiles]
        for column in dict.fromkeys(column for _, column in blocks):
            for block in (block for block in blocks if block[1] == column):
                rows, block_key = missing[block], self._key(block)
                if len(rows) == len(block[0]):
                    self.blocks[block] = self.runtime.fetch("scores", block_key, partial(compare, block, rows))
                elif self.runtime.checkpoint.get("strips", key(block_key, rows.start)) is None:
                    self.runtime.checkpoint.put("strips", key(block_key, rows.start), compare(block, rows))
                bar.update(len(missing.pop(block)) * len(column))
            if column not in tiles:
                held.pop(column, None)

    def _compare(self, probes: Features, gallery: Features, rows: range, triangle: bool) -> Tensor:
        """Some rows of a block. Of a triangle, the columns before them are left NaN."""
        compare = partial(self.recognizer.compare_channel, self.name)
        if len(rows) == len(probes):
            return compare(probes, gallery)
        strip = probes[rows.start : rows.stop]
        if not triangle:
            return compare(strip, gallery)
        before = torch.full((len(rows), rows.start), torch.nan, dtype=torch.float32, device="cpu")
        return torch.cat([before, compare(strip, strip), compare(strip, gallery[rows.stop :])], 1)


def _cut(faces: list[int], size: int) -> list[Tile]:
    """As few tiles as `size` allows, all about as long."""
    count = ceil(len(faces) / size)
    return [tuple(faces[a:b]) for a, b in pairwise(len(faces) * i // max(count, 1) for i in range(count + 1))]


def _groups(tiles: list[Tile], scans: int) -> list[list[Tile]]:
    """Runs of one tile, or of several with at most so many `scans`."""
    groups: list[list[Tile]] = []
    for tile in tiles:
        if not groups or sum(map(len, groups[-1])) + len(tile) > scans:
            groups.append([])
        groups[-1].append(tile)
    return groups


def memory_for_features(device: torch.device) -> int:
    return free_bytes(device) // 2 if device.type == "cuda" else min(free_bytes(device) // 3, MOST_HELD_CPU_BYTES)
