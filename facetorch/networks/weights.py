"""Weights on disk: safetensors, in half precision."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from facetorch.errors import FacetorchError
from facetorch.storage.files import replacing

Network = TypeVar("Network", bound=nn.Module)


def save_weights(network: nn.Module, path: Path, notes: dict[str, str] | None = None) -> None:
    """Matrices and filters are rounded to half precision, which halves the file and changes no result."""
    tensors = {}
    for name, tensor in network.state_dict().items():
        tensors[name] = (tensor.half() if tensor.ndim > 1 else tensor).cpu().contiguous()
    with replacing(path, private=True, durable=True) as file:
        file.write(safetensors.torch.save(tensors, notes or None))


def read_notes(path: Path) -> dict[str, str]:
    """Those that `save_weights` was given."""
    with _explained(path), safe_open(path, "pt") as file:
        return file.metadata() or {}


def load_weights(make: Callable[[], Network], path: Path) -> Network:
    """On the CPU."""
    with torch.device("meta"):  # it draws no random numbers there
        network = make()
    with _explained(path):
        tensors = safetensors.torch.load(path.read_bytes())
    try:
        network.load_state_dict({name: tensor.float() for name, tensor in tensors.items()}, assign=True)
    except RuntimeError as error:
        raise FacetorchError(f"{path}: holds the weights of another network than {type(network).__name__}") from error
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise FacetorchError(f"{path}: is damaged: some of its weights are not finite numbers")
    return network


def load_for_inference(make: Callable[[], Network], path: Path, device: torch.device) -> Network:
    """On `device`, without gradients, and with each batch normalisation folded into the convolution before it."""
    network = load_weights(make, path).eval().requires_grad_(False)
    for layers in list(network.modules()):
        if isinstance(layers, nn.Sequential) and isinstance(layers[0], nn.Conv2d):
            assert isinstance(layers[1], nn.BatchNorm2d)
            layers[0], layers[1] = fuse_conv_bn_eval(layers[0], layers[1]), nn.Identity()
    return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FacetorchError(f"{path}: cannot read these weights ({error.strerror or error})") from error
    except SafetensorError as error:
        raise FacetorchError(f"{path}: is damaged, or is not a safetensors file of weights") from error
