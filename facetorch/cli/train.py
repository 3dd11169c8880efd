"""`facetorch train`."""

import os
from argparse import Namespace
from typing import Any

from omegaconf import DictConfig, OmegaConf
from pydantic import Field

from facetorch.cli.composition import errors_as_one_line
from facetorch.cli.config import apply, config_files
from facetorch.cli.targets import build, escape
from facetorch.datasets.dataset import Dataset
from facetorch.errors import FacetorchError
from facetorch.report.formats import printable
from facetorch.settings import Settings
from facetorch.storage.cache import Cache
from facetorch.storage.keys import within
from facetorch.training import trainer
from facetorch.training.task import Task


class TrainConfig(Settings):
    """Every key that `facetorch train` takes."""

    train: Task
    dataset: Dataset  # how DATA is laid out
    device: str = "auto"
    cache: Cache = Field(default_factory=Cache)


def train(args: Namespace) -> int:
    tree = _tree(args)
    with errors_as_one_line():
        values: Any = OmegaConf.to_container(tree, resolve=True, throw_on_missing=True)
    config: TrainConfig = build(values)
    if args.show:
        print(OmegaConf.to_yaml(tree), end="")
        return 0
    if args.out is None:
        raise FacetorchError("give --out DIR, the folder for the weights and the checkpoint")
    history = trainer.train(config.train, args.out, config.device, progress=True, cache=config.cache)
    if os.environ.get("RANK", "0") == "0":  # torchrun's other processes have nothing to add
        print(config.train.summary(history))
        print(printable(f"Weights: {args.out / trainer.WEIGHTS}"))
    return 0


def _tree(args: Namespace) -> DictConfig:
    """Every setting, after the overrides. DATA becomes `train.data`, for a task that has that field."""
    files = config_files(args.config_dir, "training")
    for line in args.overrides:
        if files.parse(line).is_sweep_override() or files.parse(line).is_hydra_override():
            raise FacetorchError(f"{line}: a training has no sweeps or launchers; torchrun starts it on several GPUs")
    composed = files.compose(["train=fine_tuning", *args.overrides] if args.paths else args.overrides)
    tree = composed.tree.copy()
    with errors_as_one_line():
        for line in args.overrides:
            if not files.is_for_hydra(line):
                apply(files.parse(line), tree, {})
    about_data = [line for line in args.overrides if within(files.key(line), ["dataset"])]
    if about_data and not args.paths and "data" not in list(tree.train):
        raise FacetorchError(f"{about_data[0]}: give DATA to fine-tune on; without it, only simulated people are used")
    if args.paths:
        if "data" not in list(tree.train):
            raise FacetorchError(f"{args.paths[0]}: train={composed.choices['train']} takes no DATA; see --help")
        tree.train.data = escape(str(args.paths[0]))
    return tree
