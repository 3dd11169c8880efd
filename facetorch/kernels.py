"""Choosing between a torch function and its faster twins: numba's for a CPU, and Triton's for CUDA.

The torch form defines the result, and runs on any device. A twin is a function with the same name and arguments in
another module, which is imported on first use. Triton compiles a variant of a kernel for each set of constants, so a
Triton twin first passes those of its call to a `self_check`, which compares that very variant with the torch form.
"""

import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partial, wraps
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import Any, Literal, TypeVar, cast

import torch

from facetorch.devices import is_out_of_memory
from facetorch.errors import FacetorchError

F = TypeVar("F", bound=Callable[..., Any])
Backend = Literal["auto", "numba", "triton", "torch"]
FORMS = "numba", "triton", "torch"

_load = cache(resolve_name)
_switched_off: list[str] = []
_recording: ContextVar[tuple["Kernel", set[str]] | None] = ContextVar("recording", default=None)


class KernelFault(Exception):
    """Why a variant of a Triton kernel must not be used."""


@dataclass(frozen=True)
class Kernel:
    """A torch function, and the modules that hold its twins."""

    torch_form: Callable[..., Any]
    numba: str = ""
    triton: str = ""

    def backend(self, device: torch.device) -> Backend:
        """The form that `auto` tries first on `device`. Warns if that would be Triton's, were it installed."""
        if "all" in _switched_off or self.torch_form.__name__ in _switched_off:
            return "torch"
        if self.numba and device.type == "cpu":
            return "numba"
        if self.triton and device.type == "cuda":
            if find_spec("triton"):
                return "triton"
            _warn_of_torch_form(device, "Triton is not installed; pip install triton")
        return "torch"

    def function(self, device: torch.device, backend: Backend = "auto") -> Callable[..., Any]:
        """What to call. If Triton's twin fails, `auto` warns and runs the torch form; `triton` raises."""
        if backend == "numba" and device.type != "cpu":
            raise FacetorchError(f"backend=numba needs features on the CPU, not on {device}")
        return partial(self._call, device, backend)

    @contextmanager
    def recording(self) -> Iterator[set[str]]:
        """The names of the forms that give this thread a result within the context."""
        used: set[str] = set()
        token = _recording.set((self, used))
        try:
            yield used
        finally:
            _recording.reset(token)

    def _call(self, device: torch.device, asked: Backend, *args: Any) -> Any:
        backend = self.backend(device) if asked == "auto" else asked
        if backend != "triton":
            return self._run(backend, args)
        try:
            return self._run(backend, args)
        except Exception as error:  # such as no C compiler for its launcher, too old a GPU, or too little memory
            fault = f"the Triton kernel {_describe(error)} (in {self.triton})"
            if asked == "triton":
                raise FacetorchError(f"backend=triton on {device}: {fault}") from error
        _warn_of_torch_form(device, fault)
        return self._run("torch", args)

    def _run(self, backend: Backend, args: tuple[Any, ...]) -> Any:
        form = self.torch_form if backend == "torch" else _load(f"{getattr(self, backend)}:{self.torch_form.__name__}")
        result = form(*args)
        recording = _recording.get()
        if recording and recording[0] is self:
            recording[1].add(backend)
        return result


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


def once_per_variant(self_check: F) -> F:
    """A decorator: the check runs once for each set of arguments, and if it fails, every call raises `KernelFault`."""

    @cache
    def fault(*variant: Hashable) -> str:
        try:
            self_check(*variant)
        except Exception as error:
            if is_out_of_memory(error):  # which may pass, so it is not remembered
                raise
            return _describe(error)
        return ""

    @wraps(self_check)
    def check(*variant: Hashable) -> None:
        if fault(*variant):
            raise KernelFault(fault(*variant))

    return cast(F, check)


@contextmanager
def torch_forms(*names: str) -> Iterator[None]:
    """Switch off the twins of the functions with these names, or of all, in every thread. For tests and timings."""
    before = _switched_off.copy()
    _switched_off.extend(names or ["all"])
    try:
        yield
    finally:
        _switched_off[:] = before


def _describe(error: Exception) -> str:
    if isinstance(error, KernelFault):
        return str(error)
    if is_out_of_memory(error):
        return "ran out of memory"
    text = " ".join(str(error).split())
    if isinstance(error, AssertionError):
        return f"failed its check: {text}"
    advice = "; if it cannot write there, set TRITON_CACHE_DIR" if isinstance(error, OSError) else ""
    return f"cannot run: {type(error).__name__}: {text}{advice}"


def _warn_of_torch_form(device: torch.device, reason: str) -> None:
    warnings.warn(f"using the far slower torch form on {device}: {reason}", stacklevel=1)
