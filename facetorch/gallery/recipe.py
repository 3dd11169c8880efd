"""A gallery's settings, to JSON and back. Reading them never imports a module just because a file names it."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Self

from pydantic import Field

from facetorch.datasets import Dataset
from facetorch.errors import FacetorchError, SettingError
from facetorch.gallery.database import Database, damaged
from facetorch.io import FileReader
from facetorch.methods.learned import LEARNED
from facetorch.methods.method import Method
from facetorch.normalize import Normalize
from facetorch.settings import Settings
from facetorch.storage.keys import differing, flatten, plain

OWN_MODULES = r"facetorch\.(methods|features|normalize|io|datasets)(\.[a-z]\w*)*"
ABOUT_FILES = ("units", "up", "front", "max_residual_mm")  # fields of `Normalize` that may differ from scan to scan
ADVICE = "leave out the method's and the normalisation's settings to use the stored ones, or enrol into a new gallery"


class Recipe(Settings):
    """Settings as JSON, with each class named by `_target_`."""

    name: str = Field(default="", pattern=r"^[\w-]*$")  # the command line's `method=`, if it made the gallery
    method: dict[str, Any]
    normalize: dict[str, Any]
    reader: dict[str, Any]

    @classmethod
    def of(cls, database: Database) -> Self | None:
        """None until a first scan is stored."""
        stored = database.setting("recipe")
        try:
            return None if stored is None else cls(**stored)
        except (SettingError, TypeError) as error:
            raise damaged(database.path, "its recipe cannot be read") from error


@dataclass(frozen=True)
class Setup:
    """The settings that one command works with."""

    method: Method
    normalize: Normalize
    reader: FileReader

    @classmethod
    def new(cls, method: Method | None, normalize: Normalize | None, reader: FileReader | None) -> Self:
        method = method or LEARNED
        return cls(method, _pinned(normalize or method.default_normalize), reader or FileReader())

    @classmethod
    def stored(
        cls,
        recipe: Recipe,
        method: Method | None = None,
        normalize: Normalize | None = None,
        reader: FileReader | None = None,
        allowed: Collection[str] = (),
    ) -> Self:
        """Those of `recipe`. What is given must agree with it, except in how files are read."""
        if method is None or plain(method) != recipe.method:  # a class that is defined in a function cannot be imported
            theirs = build(recipe.method, {*allowed, *(_modules_of(method) if method else ())})
            method = method or theirs
            old, new = (type(each.channels[each.primary]).__name__ for each in (theirs, method))
            if old != new:
                raise FacetorchError(f"it was made with another method ({old}, not {new}); {ADVICE}")
            _check_agree("method", theirs, method)
        made_with = build(recipe.normalize, allowed)
        normalize = _pinned(normalize or made_with)
        _check_agree("normalize", made_with, normalize)
        return cls(method, normalize, reader or build(recipe.reader, allowed))

    def recipe(self, name: str, dataset: Dataset | None) -> Recipe:
        reader = dataset.reader if dataset else self.reader
        return Recipe(name=name, method=plain(self.method), normalize=plain(self.normalize), reader=plain(reader))


def _pinned(normalize: Normalize) -> Normalize:
    """With the crop spelt out, so that a later release's default cannot change the size of a gallery's faces."""
    return normalize.model_copy(update={"crop_mm": normalize.radius_mm})


def build(node: Any, allowed: Collection[str] = ()) -> Any:
    """The inverse of `plain`. `allowed` names the modules, besides facetorch's own, that the user trusts."""
    if isinstance(node, list):
        return [build(item, allowed) for item in node]
    if not isinstance(node, dict):
        return node
    values = {name: build(value, allowed) for name, value in node.items() if name != "_target_"}
    if "_target_" not in node:
        return values
    kind = _settings_class(str(node["_target_"]), allowed)
    try:
        return kind(**values)
    except SettingError as error:
        raise FacetorchError(f"its setting {node['_target_']}.{error}; is it from a newer release?") from error


def _settings_class(target: str, allowed: Collection[str]) -> type[Settings]:
    module, _, name = target.rpartition(".")
    if module not in allowed and not re.fullmatch(OWN_MODULES, module):
        raise FacetorchError(
            f"its method needs the module {module!r}, which is not facetorch's own; if you trust that code, "
            "name it with --allow-import (in Python, allow_imports)"
        )
    try:
        found = getattr(import_module(module), name)
    except (ImportError, AttributeError) as error:
        raise FacetorchError(f"cannot import {target!r} ({error}); is it from a newer release?") from error
    if not (isinstance(found, type) and issubclass(found, Settings)):
        raise FacetorchError(f"{target!r} is not a class of settings")
    return found


def _modules_of(settings: Settings) -> set[str]:
    """Those that hold its classes."""
    names = flatten(plain(settings)).items()
    return {target.rpartition(".")[0] for key, target in names if key.rpartition(".")[2] == "_target_"}


def _check_agree(group: str, stored: Settings, given: Settings) -> None:
    """Refuse settings with which new faces or features would not be comparable to the stored ones."""
    ours, theirs = (flatten({group: plain(settings)}) for settings in (stored, given))
    free = [f"normalize.{name}" for name in ABOUT_FILES]
    for key in differing(ours, theirs):
        if key not in free and ours.get(key) != theirs.get(key):  # a channel that is None is one that is left out
            raise FacetorchError(f"it was made with {key}={ours.get(key)}, not {theirs.get(key)}; {ADVICE}")
