"""Exact greedy matching beside `torch.cdist` per pair and NumPy's sort, and on a GPU beside batched rounds."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import torch
from torch import Tensor

from experiments.benchmarks.harness import Row, main, timed
from facetorch.datasets.synthetic.population import Population
from facetorch.devices import full_precision
from facetorch.face import Faces, Features
from facetorch.features.batches import joined
from facetorch.features.patches import to_square
from facetorch.matching import backend_name, match, prepare_gallery, rounds
from facetorch.methods.mian import PatchChannel, SiftChannel
from facetorch.normalize import normalize

TARGET = 150  # times the plain baseline, for patches on a CPU


def plain_score(a: Tensor, b: Tensor, best: int = 100) -> float:
    """The plain baseline for two faces' valid features, [K, D] and [L, D]: all distances, sorted and walked.

    NumPy's sort is several times faster than torch's on a CPU with AVX2 or AVX-512.
    """
    distances = torch.cdist(a, b).flatten()
    rows, columns, picks = set(), set(), []
    for entry in map(int, distances.cpu().numpy().argsort()):
        row, column = divmod(entry, len(b))
        if row not in rows and column not in columns:
            rows.add(row)
            columns.add(column)
            picks.append(entry)
            if len(picks) == min(best, len(a), len(b)):
                break
    return float(distances[picks].mean())


def plain_match(probes: Features, gallery: Features, best: int = 100) -> Tensor:
    """`plain_score` of each pair, [P, G]."""
    sides = ([values[mask] for values, mask in zip(s.values, s.mask, strict=True)] for s in (probes, gallery))
    return torch.tensor([plain_score(a, b, best) for a, b in product(*sides)]).view(len(probes), len(gallery))


@full_precision()
def batched_match(probes: Features, gallery: Features, best: int = 100) -> Tensor:
    """Batched `cdist` and greedy rounds, with no centring, copying or checks: what a GPU user would write."""
    distances = torch.cdist(probes.values.flatten(0, 1), gallery.values.flatten(0, 1))
    distances.masked_fill_(~probes.mask.view(-1, 1), torch.inf).masked_fill_(~gallery.mask.view(1, -1), torch.inf)
    pairs = distances.view(*probes.mask.shape, *gallery.mask.shape).transpose(1, 2).flatten(0, 1)
    return rounds.greedy(pairs, best)[2].mean(1).view(len(probes), len(gallery))


@dataclass(frozen=True)
class Case:
    name: str
    probes: Features
    gallery: Features
    best: int = 100
    prepared: bool = False


def _faces(side: int, device: torch.device) -> Faces:
    """`side` probes, then `side` gallery faces. No scan is on both sides; past 64 a side, a side's scans repeat."""
    people = min(side, 64)
    records = Population(people=people, scans_per_person=2).synthetic_records()
    faces = normalize([record.read() for record in records], device=device)
    return faces[[2 * (n % people) + scan for scan in (1, 0) for n in range(side)]]


def cases(device: torch.device, quick: bool) -> Iterator[Case]:
    side = 512 if device.type == "cuda" else 24 if quick else 192
    faces, channel = _faces(side, device), PatchChannel()
    live = channel.describe(faces, {})
    square = Features(to_square(live.values, channel.patches).flatten(2), live.mask)
    yield Case("patches 300 x 900", square[:side], square[side:])
    yield Case("patches 300 x 648", live[:side], live[side:])
    if not quick:
        for copies, prepared in product((1, 5), (False, True)):
            yield Case("patches 300 x 648", live[:1], joined([live[side:]] * copies, copies * side), prepared=prepared)
        yield Case("patches 300 x 648", live[:1], live[side : side + 1])
    del square, live
    sift = SiftChannel().describe(faces, {})
    yield Case("SIFT, m = 20", sift[:side], sift[side:], 20)

    def noise(count: int, *shape: int) -> tuple[Features, Features]:
        values = torch.randn(2 * count, *shape, generator=torch.Generator().manual_seed(0)).to(device)
        both = Features(values, torch.ones_like(values[..., 0], dtype=torch.bool))
        return both[:count], both[count:]

    yield Case("noise 300 x 900", *noise(side // 4, 300, 900))
    yield Case("noise 400 x 32, m = 150", *noise(side, 400, 32), 150)


def _least_bytes(case: Case) -> int:
    """What a pair has to read from main memory. On a CPU, a batch reads from the caches."""
    feature = case.gallery.values[0, 0].nbytes
    if case.gallery.values.is_cuda:
        return 2 * case.best * feature
    if len(case.probes) > 1:
        return 0
    return case.best * feature if case.prepared else case.gallery.values[0].nbytes


def measure(device: torch.device, quick: bool) -> Iterator[Row]:
    on_gpu = device.type == "cuda"
    label, baseline = ("batched cdist and rounds", batched_match) if on_gpu else ("cdist, NumPy's sort", plain_match)
    few, batch_rates = 32 if on_gpu else 3 if quick else 6, dict[str, float]()
    for case in cases(device, quick):
        a, b = case.probes, case.gallery
        gallery = prepare_gallery(b, case.best) if case.prepared else b
        timing = timed(partial(match, a.values, gallery, case.best, a.mask), device, 2 if len(a) > 1 else 5)
        plain = timed(partial(baseline, a[:few], b[:few], case.best), device)
        rate = len(a[:few]) * len(b[:few]) / plain.seconds
        faces = " prepared faces" if case.prepared else " faces"
        name = f"Matching {case.name}, {len(a)} x {len(b)}{faces} ({backend_name(device)})"
        moved = _least_bytes(case)
        row = Row(name, "pairs", len(a) * len(b), timing, label, rate, moved_bytes=moved)
        share = row.rate / batch_rates.setdefault(case.name, row.rate)
        if not on_gpu and not quick and case.name == "patches 300 x 900":
            row = replace(row, target=f"{TARGET}x", met=row.rate >= TARGET * rate)
        elif not on_gpu and len(a) == 1 < len(b):
            row = replace(row, target=f"{share:.2f} of the batch rate, of 0.5", met=share >= 0.5)
        yield row


if __name__ == "__main__":
    main(measure)
