"""From a gallery command's `key=value` overrides to settings. What is not typed stays as the gallery stores it."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, TypeVar

from facetorch.cli.config import load_config
from facetorch.cli.galleries import DEFAULT_METHOD
from facetorch.cli.schema import OFFERED
from facetorch.datasets import Dataset
from facetorch.errors import FacetorchError
from facetorch.gallery.folder import Folder
from facetorch.gallery.history import History
from facetorch.gallery.recipe import ABOUT_FILES, build
from facetorch.settings import Settings
from facetorch.storage.keys import within

S = TypeVar("S", bound=Settings)

METHOD_KEYS = ("method", *OFFERED)


def composed(
    path: Path, lines: Sequence[str], config_dir: Path | None, allowed: Collection[str]
) -> tuple[dict[str, Any], Dataset | None]:
    """Arguments for `Gallery`, and the data set."""
    keys = [re.split("[=@]", line.lstrip("+~"))[0] for line in lines]
    if odd := [key for key in keys if not within(key, (*METHOD_KEYS, "normalize", "dataset"))]:
        load_config(lines, config_dir)  # a misspelt key gets its own message
        raise FacetorchError(f"{odd[0]}: galleries do not use this setting")
    contents = History(Folder(path)).latest()
    recipe = contents.index.recipe if contents else None
    sets_method = recipe is None or any(within(key, METHOD_KEYS) for key in keys)
    first = [f"method={(recipe and recipe.name) or DEFAULT_METHOD}"] if sets_method else []
    config = load_config([*first, *lines], config_dir)

    settings: dict[str, Any] = {"normalize": config.normalize, "reader": config.dataset.reader}
    if sets_method:
        settings |= {"method": config.method, "method_name": re.sub(r"[^\w-]", "-", config.listed["method"])}
    if recipe is not None:
        whole = set(type(config.normalize).model_fields) - set(ABOUT_FILES) if "normalize" in keys else set()
        fields = whole | _fields(keys, "normalize.")
        settings["normalize"] = _overlaid(build(recipe.normalize, allowed), config.normalize, fields)
        if "dataset" not in keys:
            fields = _fields(keys, "dataset.reader.")
            settings["reader"] = _overlaid(build(recipe.reader, allowed), config.dataset.reader, fields)
    return settings, config.dataset.model_copy(update={"reader": settings["reader"]})


def _fields(keys: Sequence[str], prefix: str) -> set[str]:
    return {key.removeprefix(prefix).partition(".")[0] for key in keys if key.startswith(prefix)}


def _overlaid(stored: S, typed: S, fields: Collection[str]) -> S:
    return stored.model_copy(update={name: getattr(typed, name) for name in fields})
