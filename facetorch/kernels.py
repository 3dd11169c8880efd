"""Choosing between a torch function and its faster twins: numba's for a CPU, and Triton's for CUDA.

The torch form defines the result, and runs on any device. A twin is a function with the same name and arguments in
another module, which is imported on first use. A Triton module also has `self_check(device)`, which raises unless its
kernel equals the torch form there.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, wraps
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import Any, Literal, TypeVar, cast

import torch

from facetorch.errors import FacetorchError

F = TypeVar("F", bound=Callable[..., Any])
Backend = Literal["auto", "numba", "triton", "torch"]

_load = cache(resolve_name)
_switched_off: list[str] = []


@dataclass(frozen=True)
class Kernel:
    """A torch function, and the modules that hold its twins."""

    torch_form: Callable[..., Any]
    numba: str = ""
    triton: str = ""

    def backend(self, device: torch.device) -> Backend:
        """The fastest form that works on `device`. Warns if Triton is installed and its twin does not work."""
        if "all" in _switched_off or self.torch_form.__name__ in _switched_off:
            return "torch"
        if self.numba and device.type == "cpu":
            return "numba"
        if self.triton and device.type == "cuda" and find_spec("triton"):
            fault = triton_fault(self.triton, device)
            if not fault:
                return "triton"
            warnings.warn(f"using the slower torch form on {device}: {fault}", stacklevel=1)
        return "torch"

    def function(self, device: torch.device, backend: Backend = "auto") -> Callable[..., Any]:
        """The form to call. One that is asked for and cannot run on `device` is an error."""
        if backend == "auto":
            backend = self.backend(device)
        if backend == "torch":
            return self.torch_form
        if backend == "numba" and device.type != "cpu":
            raise FacetorchError(f"backend=numba needs features on the CPU, not on {device}")
        if backend == "triton" and triton_fault(self.triton, device):
            raise FacetorchError(f"backend=triton on {device}: {triton_fault(self.triton, device)}")
        return _load(f"{getattr(self, backend)}:{self.torch_form.__name__}")


def twins(*, numba: str = "", triton: str = "", float64: bool = False) -> Callable[[F], F]:
    """A decorator: calls go to the fastest form for the device of the last tensor argument.

    If that holds float64, they go to the torch form, unless the twins take `float64`.
    """

    def decorate(torch_form: F) -> F:
        kernel = Kernel(torch_form, numba, triton)

        @wraps(torch_form)
        def run(*args: Any) -> Any:
            last = next(arg for arg in reversed(args) if isinstance(arg, torch.Tensor))
            has_twin = float64 or last.dtype != torch.float64
            return kernel.function(last.device, "auto" if has_twin else "torch")(*args)

        return cast(F, run)

    return decorate


@contextmanager
def torch_forms(*names: str) -> Iterator[None]:
    """Switch off the twins of the functions with these names, or of all, in every thread. For tests and timings."""
    before = _switched_off.copy()
    _switched_off.extend(names or ["all"])
    try:
        yield
    finally:
        _switched_off[:] = before


@cache
def triton_fault(module: str, device: torch.device) -> str:
    """Why the Triton kernel in `module` must not be used on `device`; empty if it passes its check there."""
    try:
        _load(f"{module}:self_check")(device)
    except torch.OutOfMemoryError:
        raise
    except AssertionError as error:
        return f"the Triton kernel failed its check in {module}: {error}"
    except Exception as error:  # such as no Triton, no C compiler for its launcher, or too old a GPU
        return f"the Triton kernel cannot run in {module}: {error!r}"
    return ""
