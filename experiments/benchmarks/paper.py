"""Mian's experiment, from 640x480 `.abs.gz` files to the table: 466 gallery scans and 400 probes, all synthetic.

facetorch does the whole job, as one command with no cache. The plain baseline would take far longer, so each
core times it on a sample of the scans and pairs, and that time is scaled up. Its start-up, fusion and rates are free.
"""

import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean

import numpy as np
import torch

from experiments.benchmarks.harness import Row, main, timed_python
from experiments.benchmarks.inputs import cores, write_frgc
from experiments.benchmarks.matching import plain_score
from experiments.benchmarks.patches import plain_patches
from experiments.benchmarks.sift import plain_sift
from facetorch.datasets import Auto
from facetorch.evaluation.run import read_metrics
from facetorch.pipeline import Cache, evaluate


def plain_features(path: Path) -> tuple[torch.Tensor, torch.Tensor]:
    """One scan's patches and SIFT descriptors, from its files."""
    from experiments.benchmarks.plain_normalize import cv2, plain_normalize

    cv2.setNumThreads(1)
    colors = cv2.imread(str(path).replace(".abs.gz", ".ppm"), cv2.IMREAD_COLOR_RGB)
    assert colors is not None
    valid, *xyz = np.loadtxt(path, skiprows=3).reshape(4, *colors.shape[:2])
    face = plain_normalize(np.where(valid > 0, xyz, np.nan).transpose(1, 2, 0), colors)
    return torch.from_numpy(plain_patches(face.depth, face.mask)), torch.from_numpy(plain_sift(face.colors, face.mask))


def _plain_seconds(paths: list[Path]) -> tuple[float, float]:
    """For a scan and for a pair, on this core. The first scan only warms up."""
    features, start = [plain_features(paths[0])], time.perf_counter()
    features += map(plain_features, paths[1:])
    middle, pairs = time.perf_counter(), [(a, b) for a in features for b in features if a is not b]
    for (shape, texture), (other_shape, other_texture) in pairs:
        plain_score(shape, other_shape)
        plain_score(texture, other_texture, 20)
    return (middle - start) / (len(paths) - 1), (time.perf_counter() - middle) / len(pairs)


def measure(device: torch.device, quick: bool) -> Iterator[Row]:
    gallery, half, sample = (12, 4, 2) if quick else (466, 200, 9)
    records = Auto(people=gallery, resolution=640).records(None)
    records = records[::3] + records[1::3][:half] + records[2::3][-half:]  # gallery, neutral, with an expression
    with tempfile.TemporaryDirectory() as name:
        data, out = write_frgc(Path(name, "scans"), records), Path(name, "run")
        # Kernels are compiled once on a machine, which `commands` times.
        evaluate(Auto().records(data)[gallery - 2 : gallery + 1], device=str(device), cache=Cache(dir=None))
        words = "evaluate", data, "protocol=mian", "cache.dir=null", f"device={device}", "--out", out
        row = Row(f"{gallery} gallery scans, {2 * half} probes", "runs", 1, timed_python("-m", "facetorch", *words))
        metrics = read_metrics(out)
        stages = ", ".join(f"{stage} {seconds:.1f} s" for stage, seconds in metrics["seconds"].items() if seconds)
        rank1 = metrics["scores"]["fused"]["all"]["rank1"]
        row = replace(row, name=f"{row.name}, files to table ({stages}; fused rank-1 {rank1:.1%})")
        if find_spec("cv2"):
            paths, count = sorted(data.glob("*.abs.gz")), torch.get_num_threads()
            with cores() as pool:
                scan, pair = map(fmean, zip(*pool.map(_plain_seconds, [paths[:sample]] * count), strict=True))
            seconds = (len(records) * scan + gallery * 2 * half * pair) / count
            label = (
                f"plain: {seconds:,.0f} s, scaled up from {sample - 1} scans and {sample * (sample - 1)} pairs a core"
            )
            row = replace(row, baseline=label, baseline_rate=1 / seconds)
    met = row.rate >= 20 * row.baseline_rate and row.timing.peak_bytes < 4e9
    yield row if quick or not row.baseline else replace(row, target="20x, under 4 GB", met=met)


if __name__ == "__main__":
    main(measure)
