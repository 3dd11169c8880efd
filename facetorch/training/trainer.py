"""The training loop, for any `Task`, on a CPU, a GPU, or several through torchrun."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as distributed
from torch import nn
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from facetorch.checks import checked
from facetorch.devices import resolve_device
from facetorch.errors import FacetorchError
from facetorch.networks.weights import save_weights
from facetorch.pipeline.runtime import Execution
from facetorch.storage.cache import Cache
from facetorch.storage.files import absolute
from facetorch.storage.keys import flatten, key, plain
from facetorch.storage.outputs import Outputs
from facetorch.training.checkpoint import restore_checkpoint, save_checkpoint
from facetorch.training.optimizer import Optimizer
from facetorch.training.task import Batch, History, Task, figures_text

WEIGHTS, CHECKPOINT = "weights.safetensors", "checkpoint.safetensors"
MAY_CHANGE = ("precision", "workers", "checkpoint_steps")  # when a training is resumed
WARM_UP_STEPS = 100
FALLING_SHARE = 0.6  # of the steps, over which the learning rate falls to 0
LARGEST_GRADIENT = 5.0


@checked
def train(
    task: Task,
    out: str | os.PathLike[str],
    device: str | torch.device = "auto",
    progress: bool = False,
    cache: Cache | None = None,
) -> History:
    """Write `out/weights.safetensors`, and return each validation's figures. The same call resumes after a kill."""
    out = absolute(out)
    if out.is_file():
        raise FacetorchError(f"--out {out}: this is a file; give a folder")
    if (out / WEIGHTS).exists() and not (out / CHECKPOINT).exists():
        raise FacetorchError(f"{out / WEIGHTS}: would be replaced, and is not this training's; choose another --out")
    with _processes(resolve_device(device)) as (own_device, rank, count):
        quiet = rank > 0 or not progress
        task.prepare(Execution(device=str(own_device), cache=cache or Cache()).start(progress=not quiet))
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(task.seed)
            network = task.network().to(own_device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        optimizer = Optimizer(network, task.weight_decay)
        settings = {f"train.{name}": value for name, value in flatten(plain(task)).items() if name not in MAY_CHANGE}
        settings |= {name: key(text) for name, text in task.notes().items()}
        history: History = []
        if (out / CHECKPOINT).exists():
            history = restore_checkpoint(out / CHECKPOINT, settings, network, optimizer)
        elif task.measures_first:
            history.append(_validation(task, network, 0))
        out.mkdir(mode=0o700, parents=True, exist_ok=True)

        done = int(history[-1]["step"]) if history else 0
        no_bar = quiet or not sys.stderr.isatty()  # a pipe or a log file gets only the checkpoints' lines
        with tqdm(desc="train", total=task.steps, initial=done, unit="step", mininterval=0.2, disable=no_bar) as bar:
            for step, batch in enumerate(_batches(task, done, rank), done + 1):
                batch = {name: tensor.to(own_device, non_blocking=True) for name, tensor in batch.items()}
                _learn(task, network, optimizer, batch, step, count)
                bar.update()
                if rank == 0 and (step % task.checkpoint_steps == 0 or step == task.steps):
                    history.append(_validation(task, network, step))
                    save_checkpoint(out / CHECKPOINT, settings, history, network, optimizer)
                    if not quiet:
                        bar.write(figures_text(history[-1]), sys.stderr)
        if rank == 0:
            with Outputs(out, "train", private=True).writing() as new:
                save_weights(network, new / WEIGHTS, task.notes())
    return history


@torch.no_grad()
def _validation(task: Task, network: nn.Module, step: int) -> dict[str, float]:
    return {"step": step, **task.measure(network.eval())}


def _learn(task: Task, network: nn.Module, optimizer: Optimizer, batch: Batch, step: int, processes: int) -> None:
    device = next(network.parameters()).device
    mixed = task.precision == "bfloat16" or (task.precision == "auto" and _has_bfloat16(device))
    with torch.autocast(device.type, torch.bfloat16, enabled=mixed):
        loss = torch.stack(list(task.losses(network.train(), batch).values())).sum()
    network.zero_grad()
    loss.backward()
    if processes > 1:
        gradients = [each.grad for each in network.parameters() if each.grad is not None]
        total = torch.cat([gradient.flatten() for gradient in gradients])
        distributed.all_reduce(total)
        for gradient, part in zip(gradients, total.split([each.numel() for each in gradients]), strict=True):
            gradient.copy_(part.view(gradient.shape) / processes)
    if not nn.utils.clip_grad_norm_(network.parameters(), LARGEST_GRADIENT).isfinite():
        raise FacetorchError(f"the training diverged at step {step}; lower train.learning_rate")
    left = (task.steps - step + 1) / (FALLING_SHARE * task.steps)
    optimizer.step(task.learning_rate * min(1, step / min(WARM_UP_STEPS, task.steps / 10), left))


def _has_bfloat16(device: torch.device) -> bool:
    """Emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return any(has for name, has in torch.cpu.get_capabilities().items() if "bf16" in name)


class _Rounds(Dataset):
    """A task's batches, a round at a time. Each process has its own."""

    def __init__(self, task: Task, rank: int) -> None:
        self.task, self.rank = task, rank

    def __getitem__(self, index: int) -> list[Batch] | FacetorchError:
        try:
            return self.task.batches(int(key(self.task.seed, self.rank, index), 16))
        except FacetorchError as error:  # raised in a worker, it would gain that worker's traceback
            return error


def _batches(task: Task, done: int, rank: int) -> Iterator[Batch]:
    """Those of the steps after `done`."""
    if done == task.steps:
        return
    rounds = range(done // task.round_steps, (task.steps - 1) // task.round_steps + 1)
    loader = DataLoader(_Rounds(task, rank), batch_size=None, sampler=rounds, num_workers=task.workers)
    for index, batches in zip(rounds, loader, strict=True):
        if isinstance(batches, FacetorchError):
            raise batches
        start = index * task.round_steps
        yield from batches[max(done - start, 0) : task.steps - start]


@contextmanager
def _processes(device: torch.device) -> Iterator[tuple[torch.device, int, int]]:
    """This process's device and rank, and the number of processes that torchrun started."""
    if not distributed.is_torchelastic_launched():
        yield device, 0, 1
        return
    if device.type == "cuda":
        device = resolve_device(f"cuda:{os.environ['LOCAL_RANK']}")
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device, distributed.get_rank(), distributed.get_world_size()
    finally:
        distributed.destroy_process_group()
