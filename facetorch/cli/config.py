"""From a command's `key=value` overrides to validated settings."""

import logging
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from facetorch.cli.composer import LINK, Composer, settings_class
from facetorch.cli.schema import NOT_IN_RESULTS, OFFERED, Config, Match
from facetorch.errors import FacetorchError, SettingError
from facetorch.storage.files import absolute
from facetorch.storage.keys import flatten, plain, within


def load_config(overrides: Sequence[str] = (), config_dir: Path | None = None) -> Config:
    """Raises `FacetorchError`, with one line that names the key. A later override wins over an earlier one."""
    return validated(composer(config_dir), overrides)


def validated(hydra: Composer, overrides: Sequence[str]) -> Config:
    """`load_config` for the jobs of a sweep, which share a composer."""
    if swept := [line for line in overrides if hydra.parse(line).is_sweep_override()]:
        raise FacetorchError(f"{swept[0]}: several values make a sweep, which needs `evaluate -m`; a list is [a,b]")
    node, choices = hydra.compose(overrides)
    named = [hydra.parse(line).key_or_group for line in overrides]
    try:
        count, best = OmegaConf.select(node, "patches.count"), OmegaConf.select(node, "match.best")
        if "match.best" not in named and isinstance(count, int) and best == Match().best and 0 < count < best:
            node.match.best = count  # the default gives way
        resolved = OmegaConf.to_container(node, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise FacetorchError(f"{error.full_key}: {str(error).splitlines()[0]}") from error
    assert isinstance(resolved, dict)
    resolved["method"] = resolved.pop("method")  # last, so that an error names `patches` and not the method's copy
    config = build(resolved, "")

    typed = flatten(OmegaConf.to_container(node))  # type: ignore[arg-type]
    links = {name: link[1] for name, value in typed.items() if (link := LINK.fullmatch(str(value)))}
    hidden = [*NOT_IN_RESULTS, *(name for name in links if within(name, ["method"]))]
    values = {name: value for name, value in flatten(plain(config)).items() if not within(name, hidden)}
    config.listed.update(choices | values | {"device": config.device.partition(":")[0]})
    if "match.best" in links.values() and isinstance(best, int) and config.match.best < best:
        _warn_once(f"with patches.count={count}, match.best falls to {count}: even the worst matches then count")
    for name in named:
        if within(name, OFFERED) and not within(name, links.values()):
            _warn_once(f"method={choices['method']} does not use {name}")
    return config


@cache
def _warn_once(text: str) -> None:
    logging.getLogger(__name__).warning(text)


def composer(config_dir: Path | None = None) -> Composer:
    """`config_dir` holds a user's groups, such as method/mine.yaml. Modules there or in the current folder import."""
    if config_dir is None:
        return Composer()
    if not (config_dir := absolute(config_dir)).is_dir():
        raise FacetorchError(f"--config-dir {config_dir}: no such folder")
    sys.path += [str(folder) for folder in (config_dir, Path.cwd()) if str(folder) not in sys.path]
    return Composer(config_dir)


def build(node: Any, prefix: str = "") -> Any:
    """Nested values, with an object for each `_target_`. `prefix` is the node's key and a dot, for errors."""
    if not isinstance(node, dict):
        return node
    values = {name: build(value, f"{prefix}{name}.") for name, value in node.items() if name != "_target_"}
    if "_target_" not in node:
        return values
    try:
        settings = settings_class(node["_target_"])(**values)
    except SettingError as error:
        raise FacetorchError(f"{prefix}{error}") from error
    except TypeError as error:  # an abstract class
        raise FacetorchError(f"{prefix}_target_: {error}") from error
    for name, value in values.items():
        if isinstance(value, bool) and not isinstance(getattr(settings, name), bool):  # it was taken for 0 or 1
            raise FacetorchError(f"{prefix}{name}={str(value).lower()}: should be a number")
    return settings
