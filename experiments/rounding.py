"""How far scores move when float32 products and sums are rounded differently, as another batch or GPU would.

python -m experiments.rounding [DATA] [key=value ...]
"""

import sys
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from facetorch import Faces, Recognizer
from facetorch.cli.arguments import split_words
from facetorch.cli.config import load_config
from facetorch.kernels import torch_forms
from facetorch.methods.lattice import LATTICE
from facetorch.methods.mian import MIAN
from facetorch.normalize import normalize, prepare

PRODUCTS = "mm", "bmm", "addmm", "baddbmm", "matmul", "sum", "mean"
CONVOLUTIONS = "convolution", "conv2d"
SCANS, FACES = 128, 24  # that go through the slow torch forms: for normalising, and for describing


class OtherRounding(TorchDispatchMode):
    """These operations work in float64, and round once. It holds only in the thread that enters it."""

    def __init__(self, names: Collection[str]) -> None:
        super().__init__()
        self.names = names

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function.overloadpacket.__name__ not in self.names or args[0].dtype != torch.float32:
            return function(*args, **kwargs or {})
        return function(*(x.double() if isinstance(x, Tensor) else x for x in args), **kwargs or {}).float()


def moves(a: Faces, b: Faces) -> Tensor:
    return (a.depth - b.depth).abs().flatten(1).amax(1)


def largest_change(recognizer: Recognizer, a: Any, b: Any) -> str:
    """Relative, over the pairs of different scans in every channel."""
    before, after = (torch.stack(list(recognizer.compare(side, side).values())) for side in (a, b))
    change = ((after - before).abs() / before).triu(1).nan_to_num(0)
    return f"scores changed by up to {float(change.max()):.1e}"


def main() -> None:
    torch.set_num_threads(1)
    paths, overrides = split_words(sys.argv[1:], 1)
    clouds = [prepare(record.read()) for record in load_config(overrides).dataset.records(next(iter(paths), None))]
    for name, method in ("mian", MIAN), ("lattice", LATTICE):
        faces = normalize(clouds, method.default_normalize)
        with OtherRounding(PRODUCTS + CONVOLUTIONS):
            other = normalize(clouds, method.default_normalize)
        rows = moves(faces, other).argsort(descending=True, stable=True)[:FACES]
        recognizer = Recognizer(method, "cpu").fit_channels(faces[rows])
        change = largest_change(recognizer, recognizer.describe(faces[rows]), recognizer.describe(other[rows]))
        print(f"{name}, all of normalising: {moves(faces, other).count_nonzero()} of {len(faces)} moved; {change}")

        with torch_forms():
            faces = normalize(clouds[:SCANS], method.default_normalize)
            features = recognizer.describe(faces[:FACES])
            with OtherRounding(PRODUCTS):
                other = normalize(clouds[:SCANS], method.default_normalize)
            with OtherRounding(PRODUCTS + CONVOLUTIONS):
                other_features = recognizer.describe(faces[:FACES])
        print(f"{name}, but for the convolutions: {moves(faces, other).count_nonzero()} of {len(faces)} moved")
        print(f"{name}, describing: {largest_change(recognizer, features, other_features)}", flush=True)


if __name__ == "__main__":
    main()
