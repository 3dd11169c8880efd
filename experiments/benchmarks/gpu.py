"""Prove a GPU in under 10 minutes: CUDA's scores against the CPU's, its rates, a whole gallery, and the CUDA tests.

It needs no network, Open3D, OpenCV, trimesh or Hydra. On a CPU it rehearses, smaller, with a pretend GPU where the
scores and tests need one; that proves nothing about a GPU. What cannot run here is listed as not run.
"""

import multiprocessing
import os
import re
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from experiments.benchmarks.harness import MISSED, Row, hardware, options, show, timed, timed_python

PARTLY, NOT_RUN = 4, 5  # a part's exit status, besides 0 and MISSED
OUTCOMES = {
    0: "passed",
    MISSED: "a target was MISSED",
    PARTLY: "passed in part; the rest was NOT RUN",
    NOT_RUN: "NOT RUN",
}
FRGC_PEOPLE, FRGC_SCANS = 466, 4007
GALLERY_TARGETS_S = {"mian": 20, "learned": 12}
# The command needs Hydra, so a fresh Python does its work, up to the rates and their intervals.
EVALUATION = """
import pkgutil, sys
from facetorch.evaluation.protocols import AllAgainstAll
from facetorch.pipeline import Cache, evaluate
data, method, device, cache = sys.argv[1:]
evaluate(data, pkgutil.resolve_name(method), protocol=AllAgainstAll(), device=device, cache=Cache(dir=cache)).metrics
"""


def agreement(found: Tensor, expected: Tensor) -> tuple[float, float]:
    """The share of scores that agree to 1e-4, and the largest relative difference. A NaN must meet a NaN."""
    errors = ((found - expected).abs() / expected.abs().clamp(min=1e-6)).nan_to_num(torch.inf)
    errors = errors[~(found.isnan() & expected.isnan())]
    return (float((errors <= 1e-4).float().mean()), float(errors.max())) if len(errors) else (0, torch.inf)


def scores(device: torch.device, quick: bool) -> int:
    """Every method's raw scores on the GPU and the CPU: from the same features, and from the same scans."""
    from experiments.benchmarks.inputs import probes_and_gallery
    from experiments.benchmarks.methods import METHODS, load_method
    from facetorch.datasets import Auto
    from facetorch.methods.channel import Training
    from facetorch.pipeline import Cache, evaluate
    from tests.pretend_gpu import pretend_gpu

    real, cpu = device.type == "cuda", torch.device("cpu")
    gpu: Callable[[], Any] = partial(nullcontext, device) if real else pretend_gpu
    people, status = 40 if real and not quick else 4, 0
    records = Auto(people=people, scans_per_person=2).records(None)
    print("| Scores | From | Within 1e-4 | Largest difference | Allowed |\n|---|---|---|---|---|")
    for name in METHODS:
        try:
            method, settings = load_method(name)
        except ValueError:
            print(f"| {name}: not run, because Open3D is missing. It aligns on the CPU on every device. |")
            status = status or PARTLY
            continue
        run = partial(evaluate, records, method, normalize=settings, cache=Cache(dir=None))
        with gpu() as there:
            from_scans = run(device=str(there)).scores.channels
        expected, faces = run(device="cpu").scores.channels, probes_and_gallery(people, settings, cpu)
        for label, channel in method.channels.items():
            fitted = channel.fit(Training(faces[1], faces[1][:0], faces[1].digest[:0]))
            features = [channel.describe(side, fitted) for side in faces]
            with gpu() as there:
                found = channel.compare(*(side.to(there) for side in features)).cpu()
            # From scans, rounding may also move a point across a pixel's edge, or a keypoint across a threshold.
            for source, least, (share, worst) in (
                ("features", 0.998, agreement(found, channel.compare(*features))),
                ("scans", 0, agreement(from_scans[label], expected[label])),
            ):
                good = share >= least and worst <= 1e-2
                allowed = f"{f'{least:.1%}, ' if least else ''}1e-2: {'met' if good else 'FAILED'}"
                print(f"| {name}, {label} | {source} | {share:.1%} | {worst:.1e} | {allowed} |", flush=True)
                status = status if good else 1
    return status


def _stages(device: torch.device, quick: bool) -> Iterator[Row]:
    from experiments.benchmarks.inputs import probes_and_gallery, repeated
    from experiments.benchmarks.matching import batched_match
    from facetorch.datasets import Auto
    from facetorch.features.patches import to_square
    from facetorch.features.scale_space import octaves
    from facetorch.matching import match
    from facetorch.matching.api import MATCHER
    from facetorch.methods.mian import PatchChannel, SiftChannel
    from facetorch.normalize import Normalize, normalize, prepare

    full = device.type == "cuda" and not quick
    people, scans, count, side, few, everyone = (128, 512, 2048, 512, 32, FRGC_SCANS) if full else (4, 4, 16, 16, 3, 32)

    def judged(row: Row, rate: float, target: str = "") -> Row:
        target = f"{target or f'{rate:,.0f}/s'} on an H100"
        return replace(row, target=target, met=row.rate >= rate if full else None)

    clouds = [prepare(record.read()) for record in Auto(people=4, scans_per_person=1, resolution=640).records(None)]
    timing = timed(partial(normalize, clouds * (scans // 4), device=device), device)
    moved = 15 * len(clouds[0]) + normalize(clouds[:1], device=device).nbytes
    yield judged(
        Row(f"Normalising {scans} scans of 640x480, from host memory", "scans", scans, timing, moved_bytes=moved), 500
    )

    probes, enrolled = probes_and_gallery(people, Normalize(), device)
    patches, sift, faces = PatchChannel(), SiftChannel(), repeated(enrolled, count)
    for name, channel, moved, rate in (
        ("300 patches", patches, faces.depth[0].nbytes + patches.describe(faces[:1], {}).nbytes, 5000),
        ("SIFT", sift, 8 * octaves(faces.depth.shape[1], faces.depth.shape[2], sift.sift.upsample)[-1].stop, 2000),
    ):
        timing = timed(partial(channel.describe, faces, {}), device)
        yield judged(Row(f"{name}, {count:,} faces", "faces", count, timing, moved_bytes=moved), rate)

    a, b = (patches.describe(repeated(some, side), {}) for some in (probes, enrolled))
    a, b = (replace(some, values=to_square(some.values, patches.patches).flatten(2)) for some in (a, b))
    with MATCHER.recording() as used:
        timing = timed(partial(match, a.values, b.values, 100, a.mask, b.mask), device)
    plain = "batched cdist and rounds", few**2 / timed(partial(batched_match, a[:few], b[:few]), device).seconds
    name, moved = f"Matching 300 x 900, {side} x {side} faces ({' and '.join(used)})", 200 * a.values[0, 0].nbytes
    row = Row(name, "pairs", side**2, timing, *plain, moved_bytes=moved)
    yield judged(row, max(3e6, 10 * row.baseline_rate), "10x and 3,000,000/s")

    def all_against_all() -> Tensor:
        features = patches.describe(faces, {})
        return patches.compare(features, features)

    faces, pairs = repeated(type(faces).cat([probes, enrolled]), everyone), everyone * (everyone + 1) // 2
    name = f"{everyone:,} normalised faces, all against all, shape ({2 * people} scans, repeated with other points)"
    row = Row(name, "pairs", pairs, timed(all_against_all, device, 1, warm_up=False), moved_bytes=moved * 648 / 900)
    yield judged(row, pairs / 10, f"10 s for {FRGC_SCANS:,}")


def stages(device: torch.device, quick: bool) -> int:
    return 0 if show(_stages(device, quick), device) else MISSED


def methods(device: torch.device, quick: bool) -> int:
    from experiments.benchmarks.methods import measure

    rows = measure(device, quick or device.type == "cpu", with_icp=False)  # which aligns on the CPU
    return 0 if show(rows, device) else MISSED


def _galleries(device: torch.device, quick: bool) -> Iterator[Row]:
    from experiments.benchmarks.inputs import write_frgc
    from facetorch.datasets import Auto

    full = device.type == "cuda" and not quick
    people, scans = (FRGC_PEOPLE, FRGC_SCANS) if full else (3, 6)
    records = Auto(people=people, total_scans=scans, resolution=640).records(None)
    with tempfile.TemporaryDirectory() as folder:
        data = write_frgc(Path(folder, "all"), records)
        few = write_frgc(Path(folder, "few"), records[:32]) if full else data  # on which kernels are compiled
        for name, target_s in GALLERY_TARGETS_S.items():
            method = f"facetorch.methods.{name}:{name.upper()}"
            timed_python("-c", EVALUATION, few, method, device, Path(folder, f"warm-{name}"))
            timing = timed_python("-c", EVALUATION, data, method, device, Path(folder, f"cache-{name}"))
            row = Row(f"{scans:,} `.abs.gz` files to their rates, all against all, {name}", "scans", scans, timing)
            met = timing.seconds <= target_s if full else None
            yield replace(row, target=f"{target_s} s for {FRGC_SCANS:,} on an H100", met=met)


def gallery(device: torch.device, quick: bool) -> int:
    return 0 if show(_galleries(device, quick), device) else MISSED


class Tally:
    """A pytest plugin that tells a test that failed from one that could not run."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()

    def pytest_runtest_logreport(self, report: Any) -> None:
        if not report.passed:
            missing = report.skipped or re.search(r"^E +ModuleNotFoundError", report.longreprtext, re.MULTILINE)
            self.counts["not run" if missing else "failed"] += 1
        elif report.when == "call":
            self.counts["passed"] += 1

    pytest_collectreport = pytest_runtest_logreport

    @property
    def status(self) -> int:
        if self.counts["failed"]:
            return 1
        return NOT_RUN if not self.counts["passed"] else PARTLY if self.counts["not run"] else 0


def tests(device: torch.device, quick: bool) -> int:
    import pytest

    folder, tally = Path(__file__).parents[2] / "tests", Tally()
    where = folder / "test_devices.py" if quick else folder
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # a GPU machine's image brings plugins of its own
    ignored = [f"--ignore={folder / name}" for name in ("cli", "experiments")]  # they need Hydra, and no GPU
    words = "-q", "-rsfE", "--tb=short", "--continue-on-collection-errors", "-k", "cuda or gpu", *ignored, where
    ended = pytest.main(list(map(str, words)), [tally])
    print("\nTests, and files of tests:", ", ".join(f"{count} {outcome}" for outcome, count in tally.counts.items()))
    return tally.status if ended in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED) else 1


Part = Callable[[torch.device, bool], int]
# Time that one part saves goes to the next.
LIMITS_S: dict[Part, int] = {scores: 130, stages: 100, methods: 40, tests: 130, gallery: 180}


def _run(part: Part, device: torch.device, quick: bool) -> None:
    try:
        sys.exit(part(device, quick))
    except ModuleNotFoundError as error:
        print(f"Not run: {error}")
        sys.exit(NOT_RUN)


def outcome(part: Part, device: torch.device, quick: bool, deadline: float) -> str:
    """In a process of its own, so that a crash or a hang on the GPU hides no other part."""
    process = multiprocessing.get_context("spawn").Process(target=_run, args=(part, device, quick))
    process.start()
    process.join(deadline - time.monotonic())
    if process.exitcode is None:
        process.kill()
        process.join()
        return "FAILED: out of time"
    return OUTCOMES.get(process.exitcode, "FAILED")


def main(argv: Sequence[str] | None = None) -> int:
    parser, names = options(__doc__), {part.__name__: part for part in LIMITS_S}
    parser.add_argument("--only", choices=names, help="one part, with all of the time")
    args, deadline, outcomes = parser.parse_args(argv), time.monotonic(), {}
    print(f"{hardware(args.device)}. Inputs are synthetic.")
    for name in [args.only] if args.only else names:
        print(f"\n## {name}\n", flush=True)
        deadline += sum(LIMITS_S.values()) if args.only else LIMITS_S[names[name]]
        outcomes[name] = outcome(names[name], args.device, args.quick, deadline)
    print("\n## Parts\n")
    for name, text in outcomes.items():
        print(f"- {name}: {text}" if args.device.type == "cuda" else f"- {name}: NOT RUN on a GPU. Rehearsal: {text}")
    return int(any(text not in (OUTCOMES[0], OUTCOMES[PARTLY]) for text in outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())
