"""From a gallery command's `key=value` overrides to settings. What is not typed stays as the gallery stores it."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from facetorch.cli.config import load_config
from facetorch.cli.schema import METHOD_INPUTS
from facetorch.datasets import Dataset
from facetorch.errors import FacetorchError
from facetorch.gallery.folder import Folder
from facetorch.gallery.recipe import ABOUT_FILES, Recipe, build
from facetorch.storage.keys import within

DEFAULT_METHOD = "learned"
METHOD_KEYS = ("method", *METHOD_INPUTS)


def gallery_settings(
    path: Path, lines: Sequence[str], config_dir: Path | None, allowed: Collection[str]
) -> tuple[dict[str, Any], Dataset | None]:
    """Arguments for `Gallery`, and the data set."""
    keys = [re.split("[=@]", line.lstrip("+~"))[0] for line in lines]
    unused = [key for key in keys if not within(key, (*METHOD_KEYS, "normalize", "dataset"))]
    if unused:
        load_config(lines, config_dir)  # a misspelt key gets its own message
        raise FacetorchError(f"{unused[0]}: galleries do not use this setting")
    folder = Folder(path)
    recipe = folder.read(Recipe.of) if folder.exists() else None
    sets_method = recipe is None or any(within(key, METHOD_KEYS) for key in keys)
    first = [f"method={_method_name(recipe)}"] if sets_method else []
    config = load_config([*first, *lines], config_dir)

    settings: dict[str, Any] = {"normalize": config.normalize, "reader": config.dataset.reader}
    if sets_method:
        settings |= {"method": config.method, "method_name": re.sub(r"[^\w-]", "-", config.listed["method"])}
    if recipe is not None:
        stored = build(recipe.normalize, allowed)
        if "normalize" in keys:  # a whole new choice, but how files are read stays
            stored = config.normalize.model_copy(update={name: getattr(stored, name) for name in ABOUT_FILES})
        settings["normalize"] = _updated(stored, config.normalize, keys, "normalize.")
        if "dataset" not in keys:
            stored = build(recipe.reader, allowed)
            settings["reader"] = _updated(stored, config.dataset.reader, keys, "dataset.reader.")
    return settings, config.dataset.model_copy(update={"reader": settings["reader"]})


def _method_name(recipe: Recipe | None) -> str:
    """A gallery that was made in Python has no name for its method, so it is guessed from its primary channel."""
    if recipe is None:
        return DEFAULT_METHOD
    is_lattice = "LatticeChannel" in str(recipe.method.get("shape"))
    return recipe.name or ("lattice" if is_lattice else DEFAULT_METHOD)


def _updated(stored: Any, typed: Any, keys: Sequence[str], prefix: str) -> Any:
    """The `stored` settings, with those fields of `typed` that `keys` name under `prefix`."""
    fields = {key.removeprefix(prefix).partition(".")[0] for key in keys if key.startswith(prefix)}
    return stored.model_copy(update={name: getattr(typed, name) for name in fields})
