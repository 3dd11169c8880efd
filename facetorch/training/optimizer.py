"""Muon for the hidden layers, and AdamW for the rest."""

import torch
from torch import Tensor, nn

LEAST_SIDE = 16  # a matrix with fewer rows or columns is an input or output layer, which Muon does not suit


class Optimizer:
    """Muon takes only matrices, so it is given a flat view of each filter, which shares the filter's memory."""

    def __init__(self, network: nn.Module, weight_decay: float) -> None:
        parameters = list(network.parameters())
        self.hidden = [each for each in parameters if each.ndim in (2, 4) and min(_flat(each).shape) >= LEAST_SIDE]
        self.matrices = [_flat(each.detach()) for each in self.hidden]
        others = [each for each in parameters if not any(each is hidden for hidden in self.hidden)]
        self.parts = {
            "muon": torch.optim.Muon(self.matrices, weight_decay=weight_decay, adjust_lr_fn="match_rms_adamw"),
            "adamw": torch.optim.AdamW(others, weight_decay=0, betas=(0.9, 0.98)),
        }

    def step(self, learning_rate: float) -> None:
        for matrix, parameter in zip(self.matrices, self.hidden, strict=True):
            matrix.grad = None if parameter.grad is None else _flat(parameter.grad)
        for optimizer in self.parts.values():
            optimizer.param_groups[0]["lr"] = learning_rate
            optimizer.step()

    def tensors(self) -> dict[str, Tensor]:
        """Its whole state, named `<optimiser>.<parameter's number>.<name>`."""
        tensors = {}
        for part, optimizer in self.parts.items():
            for number, state in optimizer.state_dict()["state"].items():
                tensors.update({f"{part}.{number}.{name}": value for name, value in state.items()})
        return tensors

    def restore(self, tensors: dict[str, Tensor]) -> None:
        states = {part: optimizer.state_dict() for part, optimizer in self.parts.items()}
        for key, value in tensors.items():
            part, number, name = key.split(".")
            states[part]["state"].setdefault(int(number), {})[name] = value
        for part, optimizer in self.parts.items():
            optimizer.load_state_dict(states[part])


def _flat(weight: Tensor) -> Tensor:
    """[outputs, inputs], without a copy: filters are stored with their channels last."""
    return weight.movedim(1, -1).view(len(weight), -1)
