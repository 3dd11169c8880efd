"""From a score matrix to rates, intervals and the report, beside bob.measure.

bob.measure asks for NumPy 1 but runs on 2: `pip install --no-deps bob.measure h5py`. Without it there is no baseline.
"""

import tempfile
from collections.abc import Iterator
from importlib import import_module
from types import ModuleType

import numpy as np
import torch

from experiments.benchmarks.harness import Row, main, timed
from facetorch.evaluation.run import Run
from facetorch.metrics import rates as metrics
from facetorch.metrics.scores import Scores
from facetorch.metrics.settings import Reporting

CPU = torch.device("cpu")


def all_against_all(scans: int, people: int, channels: int, device: torch.device, labelled: bool = False) -> Scores:
    """Gaussian distances with an EER near 4%, and unequal numbers of scans a person."""
    rng = np.random.default_rng(0)
    person = np.concatenate([np.arange(people), rng.integers(people, size=scans - people)])
    same = person[:, None] == person
    matrices = {
        f"channel {number}": torch.from_numpy(rng.standard_normal(same.shape, np.float32) - np.float32(3.5) * same)
        for number in range(channels)
    }
    subjects, paths = [str(number) for number in person], [f"scan {number}" for number in range(scans)]
    columns = {"expression": rng.choice(["neutral", "smile", "surprise"], scans, p=[0.6, 0.2, 0.2]).tolist()}
    mask = ~torch.eye(scans, dtype=torch.bool, device=device)
    on_device = {name: matrix.to(device) for name, matrix in matrices.items()}
    return Scores(on_device, mask, subjects, subjects, paths, paths, columns if labelled else {})


def with_bob(bob: ModuleType, scores: Scores, curves: bool) -> None:
    """The same figures from the same matrix, sorting once wherever bob's functions allow it."""
    similarity = -next(iter(scores.channels.values())).numpy()
    person = np.unique(scores.probe_subjects, return_inverse=True)[1]
    same, mask = person[:, None] == person, scores.mask.numpy()
    genuine, impostor = same & mask, ~same
    negatives, positives = np.sort(similarity[impostor]), np.sort(similarity[genuine])
    thresholds = [bob.far_threshold(negatives, positives, far, True) for far in (0.01, 0.001, 0.0001)]
    for threshold in [bob.eer_threshold(negatives, positives, True), *thresholds]:
        bob.farfrr(negatives, positives, threshold)
    if curves:
        bob.cmc([(row[no], row[yes]) for row, no, yes in zip(similarity, impostor, genuine, strict=True) if yes.any()])
        bob.det(negatives, positives, 100)


def measure(device: torch.device, quick: bool) -> Iterator[Row]:
    scans, people = (800, 100) if quick else (4007, 466)
    size, scores = f"{scans:,} x {scans:,}", all_against_all(scans, people, 1, device)
    points = timed(lambda: metrics.measure(scores, Reporting(rounds=0)), device)
    name = f"EER, 3 FARs, CMC and DET, {size}"
    try:
        bob = import_module("bob.measure")
    except ImportError:
        yield Row(name, "matrices", 1, points)
    else:
        on_cpu = all_against_all(scans, people, 1, CPU)
        for curves, baseline in (True, "bob.measure, 100 DET points"), (False, "bob.measure, EER and FARs alone"):
            seconds = timed(lambda curves=curves: with_bob(bob, on_cpu, curves), CPU, 1).seconds  # type: ignore[misc]
            yield Row(name, "matrices", 1, points, baseline, 1 / seconds)
    rounds = timed(lambda: metrics.measure(scores, Reporting(rounds=1000)), device, 1)
    yield Row(f"The same with 1,000 bootstrap rounds, {size}", "matrices", 1, rounds)
    for count, persons in dict.fromkeys([(300, 60), (scans, people)]):
        whole = all_against_all(count, persons, 4, device, labelled=True)
        with tempfile.TemporaryDirectory() as out:
            timing = timed(lambda whole=whole, out=out: Run(whole).save(out), device, 1)  # type: ignore[misc]
        yield Row(f"Rates, intervals, breakdown and report, 4 channels, {count:,} x {count:,}", "runs", 1, timing)


if __name__ == "__main__":
    main(measure)
