"""Timing beside a baseline, with peak memory and the share of the hardware's limit."""

import argparse
import ctypes
import gc
import os
import platform
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil
import torch

from facetorch.devices import full_precision, resolve_device

COLUMNS = "Work", "Time", "Rate", "Baseline", "Speed-up", "Peak memory", "Share of limit", "Target"
MISSED = 3  # an exit status; a crash gives 1, and a bad argument 2
clock: Callable[[], float] = time.perf_counter


def cpu_seconds() -> float:
    """Of this process's threads, and of its children that have ended."""
    return time.process_time() + sum(os.times()[2:4])


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_bytes: int  # above what was in use before; for a command, all of its process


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
    target: str = ""
    met: bool | None = None  # None: the target is not for this size or device

    @property
    def rate(self) -> float:
        return self.items / self.timing.seconds


def timed(work: Callable[[], object], device: torch.device, repeats: int = 3, warm_up: bool = True) -> Timing:
    """The best of `repeats` runs, after one that loads and compiles. The first of them also measures memory."""

    def run() -> float:
        start = clock()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return clock() - start

    if warm_up:
        run()
    seconds, peak = _with_peak_bytes(run, device)
    return Timing(min([seconds, *(run() for _ in range(repeats - 1))]), peak)


def timed_python(*words: object, **environment: object) -> Timing:
    """One run of `python words...`, start-up included."""
    command, variables = [sys.executable, *map(str, words)], {name: str(value) for name, value in environment.items()}
    start = clock()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, env=os.environ | variables)
    with _sizes(psutil.Process(child.pid)) as sizes:
        errors = child.communicate()[1]
        seconds = clock() - start
    if child.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{errors.decode(errors='replace')}")
    return Timing(seconds, max(sizes, default=0))


def _with_peak_bytes(run: Callable[[], float], device: torch.device) -> tuple[float, int]:
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        return run(), torch.cuda.max_memory_allocated(device) - before
    with suppress(AttributeError):  # glibc keeps freed memory, and work that reused it would seem to need none
        ctypes.CDLL(None).malloc_trim(0)
    before = psutil.Process().memory_info().rss
    with _sizes(psutil.Process()) as sizes:
        seconds = run()
    return seconds, max([before, *sizes]) - before


@contextmanager
def _sizes(process: psutil.Process) -> Iterator[list[int]]:
    """The process's resident bytes, sampled while the block runs."""
    sizes, done = [], threading.Event()

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            while not done.wait(0.005):
                sizes.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield sizes
    finally:
        done.set()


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


def show(rows: Iterable[Row], device: torch.device) -> bool:
    """Print rows as a Markdown table, each as soon as it is measured. The result is whether no target was missed."""
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|", flush=True)
    verdicts = []
    for row in rows:
        print(f"| {' | '.join(_cells(row, device))} |", flush=True)
        verdicts.append(row.met)
    return False not in verdicts


def _cells(row: Row, device: torch.device) -> tuple[str, ...]:
    seconds, baseline, speedup, share = row.timing.seconds, "", "", ""
    if row.baseline:
        baseline = f"{_figure(row.baseline_rate)}/s, {row.baseline}"
        speedup = f"{_figure(row.rate / row.baseline_rate)}x"
    if row.flops or row.moved_bytes:
        flops, bandwidth = limits(device, row.precision)
        share = f"{_figure(100 * row.rate * max(row.flops / flops, row.moved_bytes / bandwidth))}%"
    duration = f"{_figure(seconds)} s" if seconds >= 0.1 else f"{_figure(1000 * seconds)} ms"
    memory = f"{row.timing.peak_bytes / 1e6:,.0f} MB" if row.timing.peak_bytes else ""
    target = row.target + {None: "", True: ": met", False: ": MISSED"}[row.met]
    return row.name, duration, f"{_figure(row.rate)} {row.unit}/s", baseline, speedup, memory, share, target


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def hardware(device: torch.device) -> str:
    """What every figure must be quoted with."""
    processor = platform.machine()
    with suppress(OSError, IndexError):
        processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    card = f"{torch.cuda.get_device_name(device)}; " if device.type == "cuda" else ""
    threads = f"{processor}, {torch.get_num_threads()} of {os.cpu_count()} threads"
    return f"{card}{threads}; Python {platform.python_version()}, torch {torch.__version__}"


def options(description: str | None = None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="auto", type=_device, help="auto, cpu, cuda or cuda:N")
    parser.add_argument("--quick", action="store_true", help="small inputs only")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine; set OMP_NUM_THREADS=1 too")
    return parser


def _device(name: str) -> torch.device:
    try:
        return resolve_device(name)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def main(measure: Callable[[torch.device, bool], Iterator[Row]]) -> None:
    """One benchmark as a command. A missed target ends it with the status MISSED."""
    global clock
    args = options(sys.modules[measure.__module__].__doc__).parse_args()
    clock = cpu_seconds if args.cpu_time else clock
    sys.exit(0 if show(measure(args.device, args.quick), args.device) else MISSED)
