"""A GPU for machines that have none: tensors that say they are on `cuda:0` and keep CUDA's rules, but live on the CPU.

Code takes its CUDA branches, with the torch forms in place of Triton's kernels. Mixing these tensors with ordinary
ones, or handing one to NumPy, raises as it would on a GPU. It says nothing about speed or a GPU's rounding.
"""

# mypy: ignore-errors

from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

CUDA = torch.device("cuda", 0)
ANSWERS = {Tensor.device.__get__: CUDA, Tensor.is_cuda.__get__: True, Tensor.is_cpu.__get__: False}
FOLLOW_THE_FIRST = {Tensor.copy_, Tensor.expand_as, Tensor.view_as, Tensor.new_tensor}  # whatever their other tensors


class OnGpu(Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunctionSubclass():
            return _call(function, args, dict(kwargs or {}))


class _Rules(TorchFunctionMode):
    """Sees the calls that have no `OnGpu` argument too, such as `torch.zeros(device="cuda")`."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        return OnGpu.__torch_function__(function, types, args, kwargs)


def _call(function, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
    there = [isinstance(tensor, OnGpu) for tensor in tensors]
    if function in (Tensor.to, Tensor.cpu, Tensor.cuda):
        return _move(function, *args, **kwargs)
    if function is torch._has_compatible_shallow_copy_type:  # `Module.to` asks
        return there[0] == there[1]
    if any(there) and function in ANSWERS:
        return ANSWERS[function]
    if any(there) and function in (Tensor.numpy, Tensor.__array__):
        raise TypeError("can't convert cuda:0 device type tensor to numpy")
    if kwargs.get("device") is not None:
        if on_gpu := torch.device(kwargs["device"]).type == "cuda":
            kwargs["device"] = "cpu"
    elif on_gpu := any(there):
        on_gpu = there[0] if function in FOLLOW_THE_FIRST else _check(function, args, tensors)
    if on_gpu and kwargs.get("generator") is not None:
        raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
    return _placed(function(*args, **kwargs), on_gpu)


def _check(function, args, tensors):
    """Whether the result is on the GPU. Scalars mix freely, a CPU tensor may index, and a slice may be copied into."""
    if function in (Tensor.__getitem__, Tensor.__setitem__):
        index = args[1] if isinstance(args[1], tuple) else (args[1],)
        gathers = any(isinstance(part, Tensor | list) for part in index)
        tensors = [args[0], *(part for part in index if isinstance(part, OnGpu) and part.ndim)]
        tensors += [value for value in args[2:] if gathers and isinstance(value, Tensor) and value.ndim]
        if not any(isinstance(tensor, OnGpu) for tensor in tensors):
            return False
    if any(not isinstance(tensor, OnGpu) and (tensor.ndim or tensor.is_meta) for tensor in tensors):
        raise RuntimeError(f"{function.__name__}: expected all tensors to be on the same device")
    return True


def _move(function, tensor, *args, copy=False, **kwargs):
    if function is not Tensor.to:
        args, kwargs = (function.__name__,), {}
    elif args and isinstance(args[0], OnGpu):
        args = CUDA, args[0].dtype
    device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
    on_gpu = isinstance(tensor, OnGpu) if device is None else device.type == "cuda"
    real, copy = "cpu" if on_gpu else device, copy or on_gpu != isinstance(tensor, OnGpu)
    return _placed(tensor.to(device=real, dtype=dtype, copy=copy, memory_format=layout), on_gpu)


def _placed(result, on_gpu):
    if isinstance(result, torch.Size):  # which would be mapped to a plain tuple
        return result
    kind = OnGpu if on_gpu else Tensor
    return tree_map_only(Tensor, lambda x: x if isinstance(x, OnGpu) == on_gpu else x.as_subclass(kind), result)


@contextmanager
def pretend_gpu(memory_bytes=2 << 30):
    answers = dict.fromkeys(["current_device", "memory_reserved", "memory_allocated", "max_memory_allocated"], 0)
    answers |= dict.fromkeys(["synchronize", "empty_cache", "reset_peak_memory_stats"])
    answers |= {"device_count": 1, "get_device_name": "pretend GPU", "mem_get_info": (memory_bytes, memory_bytes)}
    with (
        patch.multiple(torch.cuda, **{name: lambda *_, answer=answer: answer for name, answer in answers.items()}),
        patch("facetorch.kernels.find_spec", return_value=None),
        _Rules(),
    ):
        yield CUDA
