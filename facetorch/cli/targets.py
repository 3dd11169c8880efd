"""Config nodes with a `_target_`, which names a class of settings or a ready-made instance of one."""

import re
from pkgutil import resolve_name
from typing import Any

from facetorch.errors import FacetorchError, SettingError
from facetorch.settings import Settings
from facetorch.storage.keys import plain


def with_defaults(node: Any, defaults: Any = None) -> Any:
    """`node` with the fields that it leaves out, from what its `_target_` names, or else from `defaults`."""
    if not isinstance(node, dict):
        return node
    if "_target_" in node:
        defaults = escape(_defaults(node["_target_"]))
    filled = dict(defaults) if isinstance(defaults, dict) else {}
    for name, value in node.items():
        if name != "_target_":
            filled[name] = with_defaults(value, filled.get(name))
    return filled


def _defaults(target: str) -> dict[str, Any]:
    found = _import(target)
    if isinstance(found, Settings):
        return plain(found)
    defaults = {"_target_": target}
    for name, field in found.model_fields.items():
        defaults[name] = "???" if field.is_required() else plain(field.get_default(call_default_factory=True))
    return defaults


def _import(target: Any) -> Any:
    """The class of settings, or the instance of one, with this dotted name."""
    try:
        found = resolve_name(":".join(str(target).rsplit(".", 1)))
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise FacetorchError(f"_target_ {target}: cannot import it ({error}); is it in --config-dir?") from error
    if not issubclass(found if isinstance(found, type) else type(found), Settings):
        raise FacetorchError(f"_target_ {target}: not a facetorch.Channel or another class of settings")
    return found


def build(node: Any, prefix: str = "") -> Any:
    """Nested values, with an object for each `_target_`. `prefix` is the node's key and a dot, for errors."""
    if not isinstance(node, dict):
        return node
    values = {name: build(value, f"{prefix}{name}.") for name, value in node.items() if name != "_target_"}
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


def escape(value: Any) -> Any:
    """A JSON value with its text safe from OmegaConf's `${...}`."""
    if isinstance(value, dict):
        return {name: escape(item) for name, item in value.items()}
    if isinstance(value, list):
        return [escape(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value
