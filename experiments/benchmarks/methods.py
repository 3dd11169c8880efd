"""Fitting, describing and comparing with each method's own channels, the lattice beside ICP, and `learned` beside it.

Mian's channels have benchmarks of their own: patches, sift and matching.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import torch

from experiments.benchmarks.harness import Row, main, timed
from experiments.benchmarks.inputs import probes_and_gallery, repeated
from facetorch.methods.channel import Channel, Training
from facetorch.methods.gervei import TwoDPCA
from facetorch.methods.icp import Icp
from facetorch.methods.lattice import LATTICE
from facetorch.methods.learned import LEARNED
from facetorch.methods.method import Method
from facetorch.normalize import Normalize
from facetorch.pipeline import MIAN

METHODS: dict[str, Callable[[], Method | Channel]] = {
    "mian": lambda: MIAN,
    "gervei_2dpca": TwoDPCA,
    "gervei_2d2pca": partial(TwoDPCA, bidirectional=True),
    "lattice": lambda: LATTICE,
    "learned": lambda: LEARNED,
    "icp": Icp,
}
PEOPLE = 32


def load_method(name: str) -> tuple[Method, Normalize]:
    """What `method=name` chooses, without Hydra. `icp` raises ValueError where Open3D is missing."""
    method = Method.of(METHODS[name]())
    return method, method.default_normalize


def _rows(name: str, enrolled: int, side: int, device: torch.device) -> Iterator[Row]:
    """Fitting on `enrolled` faces and describing as many, then comparing `side` x `side` faces, and one with `side`."""
    method, settings = load_method(name)
    faces = probes_and_gallery(PEOPLE, settings, device)
    many = repeated(faces[1], enrolled)
    training = Training(many, many[:0], many.digest[:0])
    for label, channel in method.channels.items():
        title = f"{name}, {label}:"
        if fitted := channel.fit(training):
            timing = timed(partial(channel.fit, training), device, 1, warm_up=False)
            yield Row(f"{title} fitting on {enrolled:,} faces", "faces", enrolled, timing)
        probes, gallery = (channel.describe(some, fitted) for some in faces)
        size = probes[:1].nbytes
        timing = timed(partial(channel.describe, many, fitted), device, 1)
        moved = size + (many.colors if channel.needs_texture else many.depth)[0].nbytes
        yield Row(f"{title} describing {enrolled:,} faces", "faces", enrolled, timing, moved_bytes=moved)
        order = torch.arange(side, device=device) % PEOPLE
        probes, gallery = probes[order], gallery[order]
        for count in side, 1:
            timing = timed(partial(channel.compare, probes[:count], gallery), device, 2)
            row = Row(f"{title} comparing {count:,} x {side:,}", "pairs", count * side, timing)
            # A pair takes a product of two faces' features, and each face is read once. ICP has no such floor.
            least = 2 * probes.values[0].numel(), size * (count + side) / row.items
            yield row if name == "icp" else replace(row, flops=least[0], moved_bytes=least[1])


def _icp_rows(enrolled: int, side: int, device: torch.device) -> Iterator[Row]:
    try:
        load_method("icp")
    except ValueError:
        print("| icp: not run, because Open3D is missing |")
    else:
        yield from _rows("icp", enrolled, side, device)


def measure(device: torch.device, quick: bool, with_icp: bool = True) -> Iterator[Row]:
    enrolled, side = (32, 256) if quick else (2048, 4007) if device.type == "cuda" else (466, 1024)
    icp = list(_icp_rows(enrolled, 32 if quick else 96, device)) if with_icp else []
    yield from icp
    lattice = {row.name: row for row in _rows("lattice", enrolled, side, device)}
    for row in lattice.values():
        if icp and f"comparing {side:,} x" in row.name:
            row = replace(row, baseline="method=icp", baseline_rate=icp[1].rate)
            row = replace(row, target="100x", met=row.rate >= 100 * icp[1].rate)
        yield row
    for row in _rows("learned", enrolled, side, device):
        if row.name.startswith("learned, shape"):
            peer, target = lattice[row.name.replace("learned", "lattice")], 2 if row.unit == "faces" else 10
            row = replace(row, baseline="method=lattice", baseline_rate=peer.rate)
            row = replace(row, target=f"{target}x", met=row.rate >= target * peer.rate)
        yield row
    for name in "gervei_2dpca", "gervei_2d2pca":
        yield from _rows(name, enrolled, side, device)


if __name__ == "__main__":
    main(measure)
