"""From a command's `key=value` overrides to validated settings.

Hydra composes the YAML files. Each node with a `_target_` then gains the fields that it leaves out, so that any field
can be overridden. The overrides are applied, and the nodes are built into objects.
"""

import logging
import re
import sys
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from omegaconf import DictConfig, OmegaConf

from facetorch.cli.composition import ConfigFiles, errors_as_one_line, escape
from facetorch.cli.schema import GROUPS, METHOD_INPUTS, NOT_IN_RESULTS, Config, Match
from facetorch.errors import FacetorchError, SettingError
from facetorch.methods.method import Method
from facetorch.settings import Settings
from facetorch.storage.files import absolute
from facetorch.storage.keys import flatten, plain, within

LINK = re.compile(r"\$\{([\w.]+)\}")  # a value that is another key's


def load_config(overrides: Sequence[str] = (), config_dir: Path | None = None) -> Config:
    """Raises `FacetorchError`, with one line that names the key. A later override wins over an earlier one."""
    return load(config_files(config_dir), overrides)[0]


def config_files(config_dir: Path | None = None) -> ConfigFiles:
    """`config_dir` holds a user's groups, such as method/mine.yaml. Modules there or in the current folder import."""
    if config_dir is not None:
        config_dir = absolute(config_dir)
        if not config_dir.is_dir():
            raise FacetorchError(f"--config-dir {config_dir}: no such folder")
        sys.path += [str(folder) for folder in (config_dir, Path.cwd()) if str(folder) not in sys.path]
    return ConfigFiles(config_dir)


def load(
    files: ConfigFiles, overrides: Sequence[str], stored: Mapping[str, Any] | None = None
) -> tuple[Config, DictConfig]:
    """The settings, and the tree that they were built from. `stored` is a run's `Config.listed`, to start from."""
    stored = stored or {}
    for line in overrides:
        if files.parse(line).is_sweep_override():
            raise FacetorchError(f"{line}: several values make a sweep, which needs `evaluate -m`; a list is [a,b]")
    composed = files.compose([*(f"{group}={stored[group]}" for group in GROUPS if group in stored), *overrides])
    choices = {group: name for group, name in composed.hydra.runtime.choices.items() if not group.startswith("hydra/")}
    named = [files.key(line) for line in overrides]
    with errors_as_one_line():
        tree = _tree(composed, stored)
        for line in overrides:
            if not files.is_for_hydra(line):
                _override(tree, files, line)
        count = OmegaConf.select(tree, "patches.count")
        if "match.best" not in named and tree.match == plain(Match()) and count in range(1, Match().best):
            tree.match.best = count
            if "match.best" in _links(tree).values():
                _warn_once(f"with patches.count={count}, match.best falls to {count}: even the worst matches count")
        config = _build_config(tree)

    links = _links(tree)
    for name in named:
        if within(name, METHOD_INPUTS) and not within(name, links.values()):
            _warn_once(f"method={choices['method']} does not use {name}")
    choices["normalize"] = choices.get("normalize") or Method.of(config.method).default_normalize.pose
    hidden = [*NOT_IN_RESULTS, *(name for name in links if within(name, ["method"]))]
    values = {name: value for name, value in flatten(plain(config)).items() if not within(name, hidden)}
    config.listed.update(choices | values | {"device": config.device.partition(":")[0]})
    return config, tree


@cache
def _warn_once(text: str) -> None:
    logging.getLogger(__name__).warning(text)


def _tree(composed: DictConfig, stored: Mapping[str, Any]) -> DictConfig:
    """Every setting, with its value from `stored`, else from the YAML files, else from Python."""
    given: Any = OmegaConf.to_container(composed)
    if given.pop("hydra")["runtime"]["choices"].get("normalize") is None:
        given["normalize"] = {"_target_": "facetorch.normalize.Normalize", "pose": None} | given.get("normalize", {})
    for group in GROUPS:
        if f"{group}._target_" in stored and group not in stored:  # a run from Python names classes, and no files
            given[group] = {}
    tree = OmegaConf.create(_with_defaults(given))
    for name, value in stored.items():
        if name not in GROUPS:
            OmegaConf.update(tree, name, escape(value))
    return tree


def _with_defaults(node: Any) -> Any:
    """`node` with the fields that it leaves out, from the class or the instance that its `_target_` names."""
    if not isinstance(node, dict):
        return node
    filled = {}
    if "_target_" in node:
        target = _import(node["_target_"])
        if isinstance(target, Settings):
            filled = escape(plain(target))
            node = node | {"_target_": filled["_target_"]}
        else:
            for name, field in target.model_fields.items():
                default = "???" if field.is_required() else field.get_default(call_default_factory=True)
                filled[name] = escape(plain(default))
    for name, value in node.items():
        if isinstance(value, dict) and isinstance(filled.get(name), dict) and "_target_" not in value:
            value = OmegaConf.to_container(OmegaConf.merge(filled[name], value))
        filled[name] = _with_defaults(value)
    return filled


def _import(target: Any) -> Any:
    """The class of settings, or the instance of one, with this dotted name."""
    try:
        found = resolve_name(":".join(str(target).rsplit(".", 1)))
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise FacetorchError(f"_target_ {target}: cannot import it ({error}); is it in --config-dir?") from error
    if not issubclass(found if isinstance(found, type) else type(found), Settings):
        raise FacetorchError(f"_target_ {target}: not a facetorch.Channel or another class of settings")
    return found


def _links(tree: DictConfig) -> dict[str, str]:
    """For each key whose value is `${other}`, the other key."""
    values = flatten(OmegaConf.to_container(tree))  # type: ignore[arg-type]
    matches = {name: LINK.fullmatch(str(value)) for name, value in values.items()}
    return {name: match[1] for name, match in matches.items() if match}


def _override(tree: DictConfig, files: ConfigFiles, line: str) -> None:
    override = files.parse(line)
    name = override.get_key_element().lstrip("+~")
    if override.is_delete():
        raise FacetorchError(f"{line}: a setting cannot be removed; give it a value")
    for link, source in _links(tree).items():
        if name.startswith(f"{link}.") and not line.startswith("+"):
            raise FacetorchError(f"{name}: set {source}{name.removeprefix(link)} instead")
    parent_name, _, field = name.rpartition(".")
    parent = OmegaConf.select(tree, parent_name)
    # A node without a `_target_` is a dict, such as method.weights, which takes any name.
    exists = isinstance(parent, DictConfig) and (field in list(parent) or "_target_" not in parent)
    if name == "_target_" or not (exists or line.startswith("+")):
        known = [key for key in flatten(OmegaConf.to_container(tree)) if not key.endswith("_target_")]  # type: ignore[arg-type]
        close = get_close_matches(name, known, 1)
        advice = f"did you mean {close[0]}?" if close else "--show lists the settings"
        raise FacetorchError(f"{name}: no such setting; {advice}")
    OmegaConf.update(tree, name, override.value())


def _build_config(tree: DictConfig) -> Config:
    values: Any = OmegaConf.to_container(tree, resolve=True, throw_on_missing=True)
    for name in (*METHOD_INPUTS, "method"):  # in this order, an error names `patches` and not the method's copy
        values[name] = _build(values[name], f"{name}.")
    if values["normalize"].get("pose", "") is None:
        tree.normalize.pose = values["normalize"]["pose"] = Method.of(values["method"]).default_normalize.pose
    return _build(values, "")


def _build(node: Any, prefix: str) -> Any:
    """Nested values, with an object for each `_target_`. `prefix` is the node's key and a dot, for errors."""
    if not isinstance(node, dict):
        return node
    values = {name: _build(value, f"{prefix}{name}.") for name, value in node.items() if name != "_target_"}
    if "_target_" not in node:
        return values
    try:
        settings = _import(node["_target_"])(**values)
    except SettingError as error:
        raise FacetorchError(f"{prefix}{error}") from error
    except TypeError as error:  # an abstract class
        raise FacetorchError(f"{prefix}_target_: {error}") from error
    for name, value in values.items():
        if isinstance(value, bool) and not isinstance(getattr(settings, name), bool):  # it was taken for 0 or 1
            raise FacetorchError(f"{prefix}{name}={str(value).lower()}: should be a number")
    return settings
