"""Which matcher runs where. A back end is a module with `pair_sums` and `STRIP`, imported on first use."""

import warnings
from dataclasses import replace
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import torch

from facetorch.errors import FacetorchError
from facetorch.face import Features
from facetorch.matching import rounds

MODULES = {"numba": "cpu", "triton": "gpu", "torch": "rounds"}


def backend_name(device: torch.device | str) -> str:
    """The matcher that `match` uses on `device`: `numba` on a CPU, `triton` on CUDA once it has passed its check
    against the torch form there, and otherwise `torch`."""
    device = torch.device(device)
    if device.type == "cpu":
        return "numba"
    if device.type != "cuda" or find_spec("triton") is None:
        return "torch"
    if device.index is None:
        device = torch.device("cuda", torch.cuda.current_device())
    if fault := triton_fault(device):
        warnings.warn(f"matching with the slower torch form on {device}: {fault}", stacklevel=1)
    return "torch" if fault else "triton"


def load(name: str, device: torch.device) -> ModuleType:
    """The back end `name`, or `auto`. One that is asked for and cannot run on `device` is an error."""
    if name == "auto":
        name = backend_name(device)
    if name not in MODULES:
        raise FacetorchError(f"backend={name}: use auto, {', '.join(MODULES)}")
    if name == "numba" and device.type != "cpu":
        raise FacetorchError(f"backend=numba needs features on the CPU, not on {device}")
    if name == "triton" and (fault := triton_fault(device)):
        raise FacetorchError(f"backend=triton on {device}: {fault}")
    return import_module(f"facetorch.matching.{MODULES[name]}")


@cache
def triton_fault(device: torch.device) -> str:
    """Why the Triton kernel must not be used on `device`; empty if it equals its twin there, at both kinds of width."""
    generator = torch.Generator().manual_seed(0)
    values = torch.randint(2, (3, 70, 90), generator=generator, device="cpu")
    values[..., :6] = torch.randint(12, (3, 70, 6), generator=generator, device="cpu")  # ties, and a few strong axes
    mask = torch.rand(3, 70, generator=generator, device="cpu") < 0.8
    faces = Features((values + 1000.0).float().where(mask[..., None], torch.nan), mask).to(device)
    case = faces[:2], faces[1:], torch.tensor([[0, 0, 1], [0, 1, 0]], device=device), 20
    expected = rounds.pair_sums(*case)
    try:
        from facetorch.matching import gpu

        for widths in (), (32,):
            sums = gpu.pair_sums(*case, replace(gpu.COSTS, widths=widths, search=0, project=0, refine=0, visit=1))
            if not torch.allclose(sums, expected, rtol=1e-5, atol=0):
                return f"the Triton kernel failed its check, giving {sums.tolist()} for {expected.tolist()}"
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # such as no Triton, no C compiler for its launcher, or too old a GPU
        return f"the Triton kernel cannot run: {error!r}"
    return ""
