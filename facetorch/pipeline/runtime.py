"""What the stages of a run share: the device, the places that keep results, and the clock."""

import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import torch
from pydantic import Field
from tqdm import tqdm

from facetorch.devices import resolve_device
from facetorch.settings import Settings
from facetorch.storage.cache import Cache, Store, Tensors

STAGES = ("read", "normalize", "fit", "describe", "match")


class Execution(Settings):
    """Where and how a run is computed. None of it changes the scores, beyond rounding."""

    device: str = "auto"
    cache: Cache = Field(default_factory=Cache)
    block_scans: int | None = Field(default=None, ge=1)  # the most scans along a block of scores; None: by device

    def start(self, resume: Path | None = None, progress: bool = False) -> "Runtime":
        """`resume` is a folder for the state of this one run. It also stands in for a cache that is off."""
        checkpoint = Store(resume)
        cache = checkpoint if self.cache.dir is None else self.cache.open()
        return Runtime(resolve_device(self.device), cache, checkpoint, self.block_scans, progress)


class Tally(NamedTuple):
    """What a worker process did."""

    seconds: dict[str, float]
    computed: Counter[str]
    reused: Counter[str]


@dataclass(eq=False)
class Runtime:
    """An `Execution` under way."""

    device: torch.device
    cache: Store = field(default_factory=Store)
    checkpoint: Store = field(default_factory=Store)  # what this run must not lose, whatever the cache evicts
    block_scans: int | None = None
    progress: bool = False
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float, dict.fromkeys(STAGES, 0.0)))
    computed: Counter[str] = field(default_factory=Counter)  # entries, by stage
    reused: Counter[str] = field(default_factory=Counter)

    def recall(self, stage: str, key: str) -> Tensors | None:
        """An entry from the checkpoint, or else from the cache."""
        found = self.checkpoint.get(stage, key)
        if found is None:
            found = self.cache.get(stage, key)
            if found is None:
                return None
            self.checkpoint.put(stage, key, found)
        self.reused[stage] += 1
        return found

    def fetch(self, stage: str, key: str, compute: Callable[[], Tensors]) -> Tensors:
        """An entry on the CPU, computed by one job however many ask for it at once."""
        with self.cache.lock(stage, key) or nullcontext():
            found = self.recall(stage, key)
            if found is None:
                found = compute()
                self.computed[stage] += 1
                for store in dict.fromkeys((self.cache, self.checkpoint)):
                    store.put(stage, key, found)
        return found

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        self.seconds[stage] += time.perf_counter() - start

    def take_tally(self) -> Tally:
        """What was done since the last call."""
        tally = Tally(dict(self.seconds), self.computed, self.reused)
        self.seconds, self.computed, self.reused = defaultdict(float), Counter(), Counter()
        return tally

    def add_tally(self, tally: Tally, workers: int) -> None:
        """Count the work of one of several `workers` that run at once."""
        for stage, seconds in tally.seconds.items():
            self.seconds[stage] += seconds / workers
        self.computed.update(tally.computed)
        self.reused.update(tally.reused)

    def bar(self, label: str, total: int, unit: str) -> tqdm:
        quiet = not (self.progress and total and sys.stderr.isatty())  # a pipe or a log file gets no bars
        return tqdm(desc=label, total=total, unit=unit, unit_scale=total > 9999, mininterval=0.2, disable=quiet)
