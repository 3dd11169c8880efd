"""Sending the steps that touch every point or pixel to their CPU kernels."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import torch

F = TypeVar("F", bound=Callable[..., Any])


def with_cpu_kernel(torch_form: F) -> F:
    """On a CPU, run the function of the same name in `cpu.py`, which gives the same bits. The torch form stays
    reachable as `__wrapped__`, and also serves float64."""

    @wraps(torch_form)
    def run(*args: Any) -> Any:
        last = next(arg for arg in reversed(args) if isinstance(arg, torch.Tensor))
        if last.device.type != "cpu" or last.dtype == torch.float64:
            return torch_form(*args)
        from facetorch.normalize import cpu

        return getattr(cpu, torch_form.__name__)(*args)

    return cast(F, run)
