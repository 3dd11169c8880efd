"""Timing beside a baseline, with peak memory and the share of the hardware's limit."""

import argparse
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache

import psutil
import torch

from facetorch.devices import full_precision, resolve_device


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_bytes: int  # above what was in use before


@dataclass(frozen=True)
class Row:
    """One line of results. `flops` and `moved_bytes` are the least work that one item needs."""

    name: str
    unit: str  # what an item is, in the plural
    items: int
    timing: Timing
    baseline: str = ""
    baseline_rate: float = 0  # items a second
    flops: float = 0
    moved_bytes: float = 0
    precision: torch.dtype = torch.float32  # of `flops`


def timed(work: Callable[[], object], device: torch.device, repeats: int = 3) -> Timing:
    """The best of `repeats` runs, after one that warms up and measures memory."""

    def run() -> float:
        start = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter() - start

    peak = _peak_bytes(run, device)
    return Timing(min(run() for _ in range(repeats)), peak)


def _peak_bytes(run: Callable[[], object], device: torch.device) -> int:
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        run()
        return torch.cuda.max_memory_allocated(device) - before
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.002):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    try:
        run()
    finally:
        done.set()
    return max(sizes) - sizes[0]


@cache
@full_precision()
def limits(device: torch.device, precision: torch.dtype) -> tuple[float, float]:
    """The measured limits: FLOP/s of a large matrix product, and bytes/s of a large copy."""
    side = 8192 if device.type == "cuda" else 1536
    matrix = torch.ones(side, side, device=device, dtype=precision)
    source = torch.ones(1 << 26, device=device)
    target = torch.empty_like(source)
    return (
        2 * side**3 / timed(lambda: matrix @ matrix, device).seconds,
        2 * source.nbytes / timed(lambda: target.copy_(source), device).seconds,
    )


def show(rows: Iterable[Row], device: torch.device) -> None:
    """Print rows as a Markdown table, each as soon as it is measured."""
    print("| Work | Rate | Baseline | Speed-up | Peak memory | Share of limit |\n|---|---|---|---|---|---|")
    for row in rows:
        rate = row.items / row.timing.seconds
        baseline = speedup = share = ""
        if row.baseline:
            baseline, speedup = f"{_figure(row.baseline_rate)}/s, {row.baseline}", f"{rate / row.baseline_rate:.3g}x"
        if row.flops or row.moved_bytes:
            flops, bandwidth = limits(device, row.precision)
            share = f"{rate * max(row.flops / flops, row.moved_bytes / bandwidth):.1%}"
        cells = row.name, f"{_figure(rate)} {row.unit}/s", baseline, speedup, f"{row.timing.peak_bytes >> 20} MB", share
        print(f"| {' | '.join(cells)} |", flush=True)


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def main(measure: Callable[[torch.device, bool], Iterator[Row]]) -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--device", default="auto")
    parser.add_argument("--quick", action="store_true", help="small inputs only")
    args = parser.parse_args()
    device = resolve_device(args.device)
    show(measure(device, args.quick), device)
