"""From a command's `key=value` overrides to validated settings.

Hydra composes the YAML files. Each node with a `_target_` then gains the fields that it leaves out, so that any field
can be overridden. The overrides are applied, and the nodes are built into objects.
"""

import copy
import logging
import re
import sys
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override, OverrideType
from omegaconf import DictConfig, OmegaConf

from facetorch.cli.composition import ConfigFiles, errors_as_one_line
from facetorch.cli.schema import GROUPS, METHOD_INPUTS, NOT_IN_RESULTS, Config, Match
from facetorch.cli.targets import build, escape
from facetorch.errors import FacetorchError
from facetorch.methods.method import Method
from facetorch.storage.files import absolute
from facetorch.storage.keys import flatten, plain, within

LINK = re.compile(r"\$\{([\w.]+)\}")  # a value that is another key's


def load_config(overrides: Sequence[str] = (), config_dir: Path | None = None) -> Config:
    """Raises `FacetorchError`, with one line that names the key. A later override wins over an earlier one."""
    return load(config_files(config_dir), overrides)[0]


def config_files(config_dir: Path | None = None, name: str = "config") -> ConfigFiles:
    """`config_dir` holds a user's groups, such as method/mine.yaml. Modules there or in the current folder import."""
    if config_dir is not None:
        config_dir = absolute(config_dir)
        if not config_dir.is_dir():
            raise FacetorchError(f"--config-dir {config_dir}: no such folder")
        sys.path += [str(folder) for folder in (config_dir, Path.cwd()) if str(folder) not in sys.path]
    return ConfigFiles(config_dir, name)


def load(
    files: ConfigFiles, overrides: Sequence[str], stored: Mapping[str, Any] | None = None
) -> tuple[Config, DictConfig]:
    """The settings, and the tree that they were built from. `stored` is a run's `Config.listed`, to start from."""
    stored = stored or {}
    for line in overrides:
        if files.parse(line).is_sweep_override():
            raise FacetorchError(f"{line}: several values make a sweep, which needs `evaluate -m`; a list is [a,b]")
    composed = files.compose([*(f"{group}={stored[group]}" for group in GROUPS if group in stored), *overrides])
    tree = copy.deepcopy(composed.tree)
    for group in GROUPS:
        if f"{group}._target_" in stored and group not in stored:  # a run from Python lists classes, and no files
            tree[group] = {}
    with errors_as_one_line():
        for name, value in stored.items():
            if name not in GROUPS:
                OmegaConf.update(tree, name, escape(value))
        shared = _links(tree)
        for line in overrides:
            if not files.is_for_hydra(line):
                apply(files.parse(line), tree, shared)
        links = _links(tree)
        named = [files.key(line) for line in overrides]
        if "match.best" not in named:
            _limit_best_matches(tree, warn="match.best" in links.values())
        config = _build_config(tree)

    for name in named:
        if within(name, METHOD_INPUTS) and not within(name, links.values()):
            _warn_once(f"method={composed.choices['method']} does not use {name}")
    hidden = [*NOT_IN_RESULTS, *(name for name in links if within(name, ["method"]))]
    config.listed.update(composed.choices)
    config.listed["normalize"] = composed.choices.get("normalize") or Method.of(config.method).default_normalize.pose
    config.listed.update({name: value for name, value in flatten(plain(config)).items() if not within(name, hidden)})
    config.listed["device"] = config.device.partition(":")[0]
    return config, tree


def _values(tree: DictConfig) -> dict[str, Any]:
    """By dotted key, with `${...}` left as it is."""
    nested: Any = OmegaConf.to_container(tree)
    return flatten(nested)


def _links(tree: DictConfig) -> dict[str, str]:
    """For each key whose value is `${other}`, the other key."""
    matches = {name: LINK.fullmatch(value) for name, value in _values(tree).items() if isinstance(value, str)}
    return {name: match[1] for name, match in matches.items() if match}


def apply(override: Override, tree: DictConfig, links: Mapping[str, str]) -> None:
    """Set one key of `tree`. Without `+`, it must be there already."""
    name = override.get_key_element().lstrip("+~")
    if override.is_delete():
        raise FacetorchError(f"{override.input_line}: a setting cannot be removed; give it a value")
    if name == "_target_" or override.type is OverrideType.CHANGE:
        for link, source in links.items():
            if name.startswith(f"{link}."):
                raise FacetorchError(f"{name}: set {source}{name.removeprefix(link)} instead")
        parent_name, _, field = name.rpartition(".")
        parent = OmegaConf.select(tree, parent_name, throw_on_resolution_failure=False)
        # A node without a `_target_` is a dict, such as method.weights, which takes any name.
        exists = isinstance(parent, DictConfig) and (field in list(parent) or "_target_" not in parent)
        if name == "_target_" or not exists:
            close = get_close_matches(name, [key for key in _values(tree) if not key.endswith("_target_")], 1)
            advice = f"did you mean {close[0]}?" if close else "--show lists the settings"
            raise FacetorchError(f"{name}: no such setting; {advice}")
    OmegaConf.update(tree, name, override.value())


def _limit_best_matches(tree: DictConfig, warn: bool) -> None:
    """The default of `match.best` gives way to a smaller number of patches."""
    count, best = OmegaConf.select(tree, "patches.count"), OmegaConf.select(tree, "match.best")
    if best == Match().best and count in range(1, best):
        tree.match.best = count
        if warn:
            _warn_once(f"with patches.count={count}, match.best falls to {count}: even the worst matches then count")


def _build_config(tree: DictConfig) -> Config:
    values: Any = OmegaConf.to_container(tree, resolve=True, throw_on_missing=True)
    for name in (*METHOD_INPUTS, "method"):  # in this order, an error names `patches` and not the method's copy
        values[name] = build(values[name], f"{name}.")
    if values["normalize"].get("pose", "") is None:
        tree.normalize.pose = values["normalize"]["pose"] = Method.of(values["method"]).default_normalize.pose
    return build(values)


@cache
def _warn_once(text: str) -> None:
    logging.getLogger(__name__).warning(text)
