"""Cache keys: hashes of everything that a result depends on."""

import hashlib
import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from enum import Enum
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel
from torch import Tensor

from facetorch.storage.source_keys import source_versions


def key(*parts: Any) -> str:
    """128 bits of a hash of JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def file_key(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def tensors_key(tensors: Mapping[str, Tensor]) -> str:
    def content(tensor: Tensor) -> str:
        return hashlib.sha256(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data).hexdigest()

    return key({name: (str(tensor.dtype), tensor.shape, content(tensor)) for name, tensor in tensors.items()})


def settings_key(settings: BaseModel, without: Collection[str] = ()) -> str:
    """Covers the values, the code and the files of `settings`, less the fields `without`, such as `sift.best`."""
    values = {name: value for name, value in flatten(plain(settings)).items() if not within(name, without)}
    return key(values, code_key(settings))


def code_key(*settings: BaseModel, modules: Collection[str] = ()) -> str:
    """Covers the source of the classes in `settings` and of `modules`, and the content of files named by `Path`s."""
    values = list(_nested(settings))
    classes = {base for value in values if isinstance(value, BaseModel) for base in type(value).__mro__}
    names = {base.__module__ for base in classes - set(BaseModel.__mro__)} | set(modules)
    files = [file_key(value) for value in values if isinstance(value, Path) and value.is_file()]
    return key(source_versions(names), files)


def _nested(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, BaseModel):
        value = dict(value)
    for item in value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ():
        yield from _nested(item)


def plain(value: Any) -> Any:
    """Settings as JSON values, each class named by `_target_`."""
    if isinstance(value, BaseModel):
        return {"_target_": f"{type(value).__module__}.{type(value).__qualname__}", **plain(dict(value))}
    if isinstance(value, Mapping):
        return {str(name): plain(item) for name, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(plain, value), key=repr)
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Enum):
        return plain(value.value)
    if hasattr(value, "tolist"):  # the text of an array leaves most of it out
        return value.tolist()
    return value if value is None or isinstance(value, int | float | str) else str(value)


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested mappings as one, with dotted keys."""
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        flat |= flatten(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {f"{prefix}{name}": value}
    return flat


def within(name: str, groups: Iterable[str]) -> bool:
    """Whether a dotted key is one of `groups`, or lies under one."""
    return any(f"{name}.".startswith(f"{group}.") for group in groups)
