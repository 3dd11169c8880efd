"""A 15-point sweep from `.abs.gz` files beside 15 uncached runs, each timed as a whole command.

The files come from the tests' writers, so this runs from a checkout.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
import torch

from experiments.benchmarks.harness import Row, Timing, main
from facetorch.datasets import Auto
from tests.io.writers import Grid, write_abs

RADII_MM, SAMPLES = (15, 20, 25, 30, 40), (10, 20, 30)


def write_people(folder: Path, people: int) -> Path:
    """Synthetic scans in FRGC's format and size, three for each person. Points fill the grid in their order."""
    for record in Auto(people=people, resolution=640).records(None):
        scan, (points, colors) = record.read(), (np.full((480 * 640, 3), value) for value in (np.nan, 0))
        points[: len(scan.points)], colors[: len(scan.points)] = scan.points, 255 * np.asarray(scan.colors)
        (folder / record.subject).mkdir(parents=True, exist_ok=True)
        grid = Grid(points.reshape(480, 640, 3), colors.reshape(480, 640, 3).astype(np.uint8))
        write_abs(folder / record.subject, Path(record.path).name, grid)
    return folder


def _evaluate(*words: object) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "facetorch", "evaluate", *map(str, words)], check=True, capture_output=True)
    return time.perf_counter() - start


def compare(data: Path, scratch: Path, device: torch.device, quick: bool) -> Iterator[Row]:
    """`quick` times the uncached runs at one radius only."""
    common = data, f"device={device}"
    points = list(product(RADII_MM[2:3] if quick else RADII_MM, SAMPLES))
    runs = [(f"patches.radius_mm={radius}", f"patches.samples={samples}") for radius, samples in points]
    _evaluate(*common, "cache.dir=null", "--out", scratch / "warm-up")  # compiles the kernels
    seconds = sum(_evaluate(*common, *run, "cache.dir=null", "--out", scratch / str(run)) for run in runs)
    baseline = "uncached runs", len(runs) / seconds

    def sweep(radii: tuple[int, ...]) -> Timing:
        grid = f"patches.radius_mm={','.join(map(str, radii))}", f"patches.samples={','.join(map(str, SAMPLES))}"
        return Timing(_evaluate(*common, "-m", *grid, f"cache.dir={scratch / 'cache'}", "--out", scratch / "sweep"), 0)

    size = len(RADII_MM) * len(SAMPLES)
    yield Row(f"{size}-point sweep, empty cache", "points", size, sweep(RADII_MM), *baseline)
    yield Row("the finished sweep, repeated", "commands", 1, sweep(RADII_MM))
    yield Row("the sweep, grown by one radius", "new points", len(SAMPLES), sweep((*RADII_MM, 35)), *baseline)


def measure(device: torch.device, quick: bool) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        data = write_people(Path(folder, "scans"), people=20 if quick else 100)
        yield from compare(data, Path(folder), device, quick)


if __name__ == "__main__":
    main(measure)
