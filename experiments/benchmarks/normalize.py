"""Normalising scans, beside the paper in NumPy, SciPy and OpenCV with a process on each core."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch

from experiments.benchmarks.harness import Row, main, timed
from experiments.benchmarks.inputs import cores, on_grid
from facetorch.datasets import Auto, Record
from facetorch.normalize import Normalize, normalize
from facetorch.scan import Scan

DISTINCT = 12
BASELINES = {"interpolated": "NumPy, SciPy and OpenCV", "binned": "the same, binning instead of `griddata`"}


def noses_found(noses: np.ndarray, records: Sequence[Record]) -> str:
    truth = [[float(record.columns[f"nose_true_{axis}"]) for axis in "xyz"] for record in records]
    return f"{(np.linalg.norm(noses - truth, axis=1) < 6).sum()} of {len(records)} noses within 6 mm"


def _plain(records: Sequence[Record]) -> dict[str, tuple[float, str]]:
    """Each baseline's scans a second on this core, and how well it did."""
    from experiments.benchmarks import plain_normalize as plain

    plain.cv2.setNumThreads(1)
    grids, results = [on_grid(record.read(), 640) for record in records], {}
    plain.plain_normalize(*grids[0])
    for name in BASELINES:
        start = time.perf_counter()
        noses = [plain.plain_normalize(*grid, getattr(plain, name)).nose for grid in grids]
        results[name] = len(grids) / (time.perf_counter() - start), noses_found(np.array(noses), records)
    return results


def _baselines(records: Sequence[Record]) -> list[tuple[str, float]]:
    """Empty where OpenCV is not installed."""
    if find_spec("cv2") is None:
        return []
    with cores() as pool:
        results = list(pool.map(_plain, [records] * torch.get_num_threads()))
    return [
        (f"{label} ({results[0][name][1]})", sum(result[name][0] for result in results))
        for name, label in BASELINES.items()
    ]


def _row(name: str, scans: list[Scan], count: int, settings: Normalize, device: torch.device) -> Row:
    scans = [scans[index % len(scans)] for index in range(count)]
    moved = 15 * len(scans[0].points) + normalize(scans[:1], settings, device).nbytes
    timing = timed(partial(normalize, scans, settings, device), device, 2)
    return Row(name, "scans", count, timing, moved_bytes=moved)


def measure(device: torch.device, quick: bool) -> Iterator[Row]:
    count = 512 if device.type == "cuda" else DISTINCT if quick else 4 * DISTINCT
    records = Auto(people=DISTINCT // 3, resolution=640).records(None)
    scans = [record.read() for record in records]
    found = noses_found(normalize(scans, device=device).nose.cpu().numpy(), records)
    row = _row(f"Normalising {count} scans of 640x480, hotelling ({found})", scans, count, Normalize(), device)
    if baselines := [replace(row, baseline=label, baseline_rate=rate) for label, rate in _baselines(records)]:
        baselines[0] = replace(baselines[0], target="5x", met=row.rate >= 5 * baselines[0].baseline_rate)
    yield from baselines or [row]
    for pose in "template", "otsu":
        yield _row(f"The same, {pose}", scans, count, Normalize(pose=pose), device)
    yield _row("One scan of 640x480, hotelling", scans, 1, Normalize(), device)
    if not quick:
        # Not the usual case: the first guess at the axes fails.
        z_up = [replace(scan, points=scan.points[:, [0, 2, 1]] * torch.tensor([1e-3, -1e-3, 1e-3])) for scan in scans]
        yield _row("640x480 in metres with z up, hotelling", z_up, count // 4, Normalize(), device)
        for columns, some in (200, count), (2024, count // 12):
            scans = [record.read() for record in Auto(people=1, resolution=columns).records(None)]
            yield _row(f"{columns}x{columns * 3 // 4}, hotelling", scans, some, Normalize(), device)


if __name__ == "__main__":
    main(measure)
