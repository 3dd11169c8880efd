"""A training's state, in one file that a kill cannot leave half written."""

import json
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import nn

from facetorch.errors import FacetorchError
from facetorch.storage.files import replacing
from facetorch.training.optimizer import Optimizer
from facetorch.training.task import History


def save_checkpoint(
    path: Path, settings: dict[str, Any], history: History, network: nn.Module, optimizer: Optimizer
) -> None:
    tensors = {f"network.{name}": tensor for name, tensor in network.state_dict().items()} | optimizer.tensors()
    tensors = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    metadata = {"settings": json.dumps(settings), "history": json.dumps(history)}
    with replacing(path, private=True, durable=True) as file:
        file.write(safetensors.torch.save(tensors, metadata))


def restore_checkpoint(path: Path, settings: dict[str, Any], network: nn.Module, optimizer: Optimizer) -> History:
    """Load the state into `network` and `optimizer`, if it is that of a training with these `settings`."""
    damaged = FacetorchError(f"{path}: is damaged; delete it to train from the start")
    try:
        with safe_open(path, "pt") as file:
            saved, history = json.loads(file.metadata()["settings"]), json.loads(file.metadata()["history"])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (it is no dict)
    except (SafetensorError, LookupError, TypeError, ValueError) as error:
        raise damaged from error
    for name in settings | saved:
        if saved.get(name) != settings.get(name):
            raise FacetorchError(
                f"{path.parent} holds a training with {name}={saved.get(name)}, not {settings.get(name)}; "
                "choose another --out"
            )
    names = [name for name in tensors if name.startswith("network.")]
    try:
        network.load_state_dict({name.removeprefix("network."): tensors.pop(name) for name in names})
        optimizer.restore(tensors)
    except (RuntimeError, LookupError, ValueError) as error:
        raise damaged from error
    return history
