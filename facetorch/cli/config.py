"""From a command's `key=value` overrides to validated settings."""

import re
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import ValidationError

from facetorch.cli.composer import Composer, settings_class
from facetorch.cli.schema import NOT_IN_RESULTS, Config
from facetorch.errors import FacetorchError
from facetorch.storage.keys import flatten, plain

_LINK = re.compile(r"\$\{[\w.]+\}")


def load_config(overrides: Sequence[str] = (), config_dir: Path | None = None) -> Config:
    """Raises `FacetorchError`, with one line that names the key. A later override wins over an earlier one."""
    hydra = composer(config_dir)
    if swept := [line for line in overrides if hydra.parse(line).is_sweep_override()]:
        raise FacetorchError(f"{swept[0]}: several values make a sweep, which needs `evaluate -m`; a list is [a,b]")
    node, choices = hydra.compose(overrides)
    try:
        resolved = OmegaConf.to_container(node, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise FacetorchError(f"{error.full_key}: {str(error).splitlines()[0]}") from error
    assert isinstance(resolved, dict)
    resolved["method"] = resolved.pop("method")  # last, so that an error names `patches` and not the method's copy
    config = _build(resolved, "")
    if not isinstance(config, Config):
        raise FacetorchError("_target_: the top level's class cannot be changed")

    typed = flatten(OmegaConf.to_container(node))  # type: ignore[arg-type]
    copies = [name for name, value in typed.items() if name.startswith("method.") and _LINK.fullmatch(str(value))]
    hidden = tuple(f"{name}." for name in (*NOT_IN_RESULTS, *copies))
    values = {name: value for name, value in flatten(plain(config)).items() if not f"{name}.".startswith(hidden)}
    config.listed.update(choices | values | {"device": config.device.partition(":")[0]})
    return config


@cache
def composer(config_dir: Path | None = None) -> Composer:
    """`config_dir` holds a user's groups, such as method/mine.yaml. Modules there or in the current folder import."""
    if config_dir is None:
        return Composer()
    if not (config_dir := config_dir.expanduser().absolute()).is_dir():
        raise FacetorchError(f"--config-dir {config_dir}: no such folder")
    sys.path += [str(folder) for folder in (config_dir, Path.cwd()) if str(folder) not in sys.path]
    return Composer(config_dir)


def _build(node: Any, prefix: str) -> Any:
    if not isinstance(node, dict):
        return node
    values = {name: _build(value, f"{prefix}{name}.") for name, value in node.items() if name != "_target_"}
    if "_target_" not in node:
        return values
    try:
        return settings_class(node["_target_"])(**values)
    except ValidationError as error:
        raise FacetorchError(_explain(error, prefix, values)) from error
    except TypeError as error:  # an abstract class
        raise FacetorchError(f"{prefix}_target_: {error}") from error


def _explain(error: ValidationError, prefix: str, values: dict[str, Any]) -> str:
    problems = error.errors()
    first = problems[0]
    if not first["loc"]:
        return first["msg"].removeprefix("Value error, ")
    name = str(first["loc"][0])
    if first["type"] == "extra_forbidden":
        return f"{prefix}{name}: no such setting"
    # A field that takes several types has a message for each.
    messages = dict.fromkeys(problem["msg"] for problem in problems if problem["loc"][:1] == first["loc"][:1])
    text = ", or ".join(re.sub(r"^(Value error, |Input )", "", message) for message in messages)
    return f"{prefix}{name}={values.get(name, '')}: {text}"
