"""A check that ten times the scans, points or gallery take no more than ten times the time and memory."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch

from experiments.benchmarks.harness import Row, Timing, main, timed
from experiments.benchmarks.inputs import probes_and_gallery, write_frgc
from experiments.benchmarks.methods import load_method
from facetorch.datasets import Auto, Record
from facetorch.methods.channel import Training
from facetorch.pipeline import Cache, Execution, evaluate, load_faces

PEOPLE = 12  # whose features are repeated to make a gallery
SLACK = 1.5  # for timing noise, and for the CPU's caches, which hold the small job and not the large one
NOISE_BYTES = 16 << 20  # a smaller peak cannot be told from the allocator's own


def growth(name: str, unit: str, items: int, small: Timing, large: Timing) -> Row:
    """`small` did `items`, and `large` ten times as many."""
    time, memory = large.seconds / small.seconds, large.peak_bytes / max(small.peak_bytes, NOISE_BYTES)
    name = f"{name}: {time:.1f}x the time, {memory:.1f}x the memory"
    baseline, met = ("a tenth of the job", items / small.seconds), max(time, memory) <= 10 * SLACK
    return Row(name, unit, 10 * items, large, *baseline, target=f"at most {10 * SLACK:g}x", met=met)


def measure(device: torch.device, quick: bool) -> Iterator[Row]:
    def tenfold(name: str, unit: str, items: int, job: Callable[[int], Callable[[], object]], repeats: int = 1) -> Row:
        """`job(times)` prepares the work, untimed."""
        return growth(name, unit, items, timed(job(1), device, repeats), timed(job(10), device, repeats, warm_up=False))

    def rates(records: list[Record]) -> object:
        return evaluate(records, device=str(device), cache=Cache(dir=None)).metrics

    few = 4 if quick else 24
    records = Auto(people=10 * few, scans_per_person=2).records(None)
    gallery, probes = records[::2], records[1::2]
    name = f"mian, scans to rates, {few} gallery scans: {few} to {10 * few} probes"
    yield tenfold(name, "probes", few, lambda times: partial(rates, gallery[:few] + probes[: few * times]))
    name = f"mian, scans to rates, {few} probes: {few} to {10 * few} gallery scans"
    yield tenfold(name, "gallery scans", few, lambda times: partial(rates, probes[:few] + gallery[: few * times]))

    with tempfile.TemporaryDirectory() as folder:
        columns, count = (320, 2) if quick else (640, 4)

        def read(times: int) -> Callable[[], object]:
            people = Auto(people=count, scans_per_person=1, resolution=4 * round(columns * times**0.5 / 4))
            files = Auto().records(write_frgc(Path(folder, str(times)), people.records(None)))
            return partial(load_faces, files, runtime=Execution(device=str(device), cache=Cache(dir=None)).start())

        name = f"Reading and normalising {count} scans: {columns}x{columns * 3 // 4} to ten times the points"
        yield tenfold(name, "pixels", count * columns**2 * 3 // 4, read, 2)

    for name, count, enrolled in ("mian", 8, 100), ("lattice", 64, 1000), ("gervei_2dpca", 512, 1000):
        enrolled //= 5 if quick else 1
        label = f"{name}, shape, comparing {count} probes: a gallery of {enrolled:,} to {10 * enrolled:,}"
        yield tenfold(label, "pairs", count * enrolled, partial(_search, name, count, enrolled, device), 3)


def _search(name: str, count: int, enrolled: int, device: torch.device, times: int) -> Callable[[], object]:
    method, settings = load_method(name)
    probes, gallery = probes_and_gallery(PEOPLE, settings, device)
    fitted = method.shape.fit(Training(gallery, gallery[:0], gallery.digest[:0]))
    sides = (
        method.shape.describe(faces, fitted)[torch.arange(size, device=device) % PEOPLE]
        for faces, size in ((probes, count), (gallery, enrolled * times))
    )
    return partial(method.shape.compare, *sides)


if __name__ == "__main__":
    main(measure)
