"""What each numba twin gains on a CPU: a whole stage, beside the same stage with that twin switched off.

A twin should gain 1.5x, alone or with its group. Times are CPU times on one thread, whatever `--device` says.
"""

from collections.abc import Callable, Iterator
from functools import partial
from time import process_time
from timeit import timeit

import torch

from experiments.benchmarks.harness import Row, Timing, main
from facetorch.datasets import Auto
from facetorch.kernels import torch_forms
from facetorch.methods.channel import Training
from facetorch.methods.lattice import LatticeChannel
from facetorch.methods.mian import PatchChannel, SiftChannel
from facetorch.normalize import Normalize, normalize

REPEATS = 5
NORMALIZE_GROUP = (
    "depth_views",
    "view_channels",
    "cell_means",
    "within",
    "transform",
    "rough_surface",
    "normal_equations",
    "principal_axes",
    "resample",
    "crop",
)
GRADIENT_GROUP = ("orientations", "descriptors")


def gains(
    stage: str, work: Callable[[], object], count: int, alone: tuple[str, ...], group: tuple[str, ...] = ()
) -> Iterator[Row]:
    """A row for each twin `alone` and in `group`, and one for the whole group."""
    choices: list[tuple[str, ...]] = [(name,) for name in alone + group]
    if group:
        choices.append(group)
    for names in choices:
        fast, slow = [], []
        for _ in range(REPEATS):  # in turns, so that a change in the machine's load meets both
            fast.append(timeit(work, timer=process_time, number=1))
            with torch_forms(*names):
                slow.append(timeit(work, timer=process_time, number=1))
        label = f"{stage}: {', '.join(names)}"
        yield Row(label, "faces", count, Timing(min(fast), 0), "the torch form", count / min(slow))


def measure(device: torch.device, quick: bool) -> Iterator[Row]:
    torch.set_num_threads(1)
    scans = [record.read() for record in Auto(people=1 if quick else 4, resolution=640).records(None)]
    count = len(scans)
    yield from gains("Normalising 640x480", partial(normalize, scans), count, (), NORMALIZE_GROUP)

    faces = normalize(scans)
    yield from gains("Patches", partial(PatchChannel().describe, faces, {}), count, ("heights",))
    sift = partial(SiftChannel().describe, faces, {})
    yield from gains("SIFT", sift, count, ("gaussian_levels", "extrema"), GRADIENT_GROUP)

    faces, lattice = normalize(scans, Normalize(pose="template")), LatticeChannel()
    describe = partial(lattice.describe, faces, lattice.fit(Training(faces, faces[:0], faces.digest[:0])))
    yield from gains("Lattice", describe, count, ("gaussian_levels", "descriptors", "heights"))


if __name__ == "__main__":
    main(measure)
