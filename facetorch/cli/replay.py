"""From a finished run's listed settings back to the experiment that made it."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from facetorch.cli.composer import quote
from facetorch.cli.config import build, composer, load_config
from facetorch.cli.schema import Config
from facetorch.errors import FacetorchError
from facetorch.evaluation.run import Run
from facetorch.pictures.run_errors import Replay
from facetorch.storage.keys import within

GROUPS = ("dataset", "protocol", "normalize", "method")
FREE = ("device", "cache", "dataset")  # where the work is done, and how the scans are found


def replay(folder: Path, overrides: Sequence[str], config_dir: Path | None) -> Replay:
    run = Run.load(folder)
    listed = run.info.get("settings") or {}
    if "method._target_" not in listed:
        raise FacetorchError(f"{folder}: its scores come from another tool; name two scans to explain them")
    for line in overrides:
        if not within(composer(config_dir).parse(line).key_or_group, FREE):
            raise FacetorchError(f"{line}: a run is explained with its own settings; name two scans to try others")
    try:
        config = _config(listed, overrides, config_dir)
    except FacetorchError as error:
        advice = "" if config_dir else " (a run of your own method needs its --config-dir)"
        raise FacetorchError(f"{folder}: cannot restore its settings{advice}: {error}") from error
    data = Path(run.info["data"]) if run.info.get("data") else None
    if data is None and not run.info.get("synthetic"):
        raise FacetorchError(f"{folder}: was made from records in Python; use facetorch.explain_errors there")
    return Replay(run, config.experiment(config.dataset.records(data), data), config.start(progress=True))


def _config(listed: Mapping[str, Any], overrides: Sequence[str], config_dir: Path | None) -> Config:
    if "method" not in listed:  # made in Python, which lists classes and not the choices of groups
        config = load_config(overrides, config_dir)
        given = {composer(config_dir).parse(line).key_or_group.partition(".")[0] for line in overrides}
        parts = {name: node for name, node in _nested(listed).items() if name in GROUPS and name not in given}
        return config.model_copy(update=build(parts, ""))
    choices = [f"{group}={listed[group]}" for group in GROUPS]
    defaults = load_config(choices, config_dir).listed
    kept = {name: value for name, value in listed.items() if not within(name, ["device", "reporting"])}
    values = [f"++{name}={_typed(value)}" for name, value in kept.items() if defaults.get(name, ...) != value]
    return load_config([*choices, *values, *overrides], config_dir)


def _typed(value: Any) -> str:
    """A JSON value in the grammar of Hydra's overrides."""
    if isinstance(value, str):
        return quote(value)
    if isinstance(value, dict):
        return "{" + ",".join(f"{name}:{_typed(item)}" for name, item in value.items()) + "}"
    return f"[{','.join(map(_typed, value))}]" if isinstance(value, list) else json.dumps(value)


def _nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for dotted, value in flat.items():
        *parents, name = dotted.split(".")
        node = tree
        for parent in parents:
            node = node.setdefault(parent, {})
        node[name] = value
    return tree
