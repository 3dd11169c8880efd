"""A 15-point sweep from `.abs.gz` files beside uncached runs, each timed as a whole command."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

from experiments.benchmarks.harness import Row, Timing, main, timed_python
from experiments.benchmarks.inputs import write_frgc
from facetorch.datasets import Auto

RADII_MM, SAMPLES = (15, 20, 25, 30, 40), (10, 20, 30)
SPEED_UP = 4


def measure(device: torch.device, quick: bool) -> Iterator[Row]:
    """The radius barely changes a run's time, so the baseline has one run for each resolution; if `quick`, one."""
    records = Auto(people=20 if quick else 40, resolution=640).records(None)
    with tempfile.TemporaryDirectory() as folder:
        data = write_frgc(Path(folder, "scans"), records)

        def evaluate(out: str, *words: object) -> Timing:
            return timed_python("-m", "facetorch", "evaluate", "--out", Path(folder, out), f"device={device}", *words)

        def sweep(*radii_mm: int) -> Timing:
            axes = {"patches.radius_mm": radii_mm, "patches.samples": SAMPLES}
            grid = [f"{name}={','.join(map(str, values))}" for name, values in axes.items()]
            return evaluate("sweep", data, "-m", *grid, f"cache.dir={Path(folder, 'cache')}")

        evaluate("warm-up", "dataset.people=2", "cache.dir=null")  # compiles the kernels
        runs = [
            evaluate(f"run-{samples}", data, "patches.radius_mm=25", f"patches.samples={samples}", "cache.dir=null")
            for samples in (SAMPLES[1:2] if quick else SAMPLES)
        ]
        baseline = "uncached runs", len(runs) / sum(run.seconds for run in runs)
        points, first = len(RADII_MM) * len(SAMPLES), sweep(*RADII_MM)
        met = points / first.seconds >= SPEED_UP * baseline[1]
        name = f"{points}-point sweep of {len(records)} scans, empty cache"
        yield Row(name, "points", points, first, *baseline, target=f"{SPEED_UP}x", met=met)
        yield Row("the finished sweep, repeated", "commands", 1, sweep(*RADII_MM))
        if not quick:
            yield Row("the sweep, grown by one radius", "new points", len(SAMPLES), sweep(*RADII_MM, 35), *baseline)


if __name__ == "__main__":
    main(measure)
