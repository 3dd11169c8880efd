"""Cache keys: hashes of everything that a result depends on."""

import hashlib
import json
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from enum import Enum
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from pydantic import BaseModel
from torch import Tensor

from facetorch.storage.source_keys import source_keys

SETTLED_NS = 2_000_000_000  # file times are coarse: a file changed more recently can change again unnoticed


class Stamp(NamedTuple):
    """What shows that a file has changed, without reading it."""

    path: str
    size: int = -1  # missing
    inode: int = 0
    written_ns: int = 0
    changed_ns: int = 0  # unlike the time of writing, no tool can set it back

    @classmethod
    def of(cls, path: Path) -> Self:
        try:
            stat = path.stat()
        except (OSError, ValueError):
            return cls(str(path))
        return cls(str(path), stat.st_size, stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns)

    @property
    def settled(self) -> bool:
        return time.time_ns() - self.changed_ns > SETTLED_NS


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
    """Covers the values and the `code_versions` of `settings`, less the fields `without`, such as `sift.best`."""
    values = {name: value for name, value in flatten(plain(settings)).items() if not within(name, without)}
    return key(values, code_versions(settings))


def code_versions(*settings: BaseModel) -> dict[str, str]:
    """What decides a result besides the values of `settings`, each under a name that a message can show.

    That is the `stage_version` of each of facetorch's own classes, a hash of each module of the user's own, and the
    content of the files that `Path` fields name.
    """
    versions, modules = {}, set()
    for kind in {type(value) for value in _nested(settings) if isinstance(value, BaseModel)}:
        for base in set(kind.__mro__) - set(BaseModel.__mro__):
            if not base.__module__.startswith("facetorch."):
                modules.add(base.__module__)
            elif "stage_version" in vars(base):
                versions[f"stage {base.__name__}"] = str(vars(base)["stage_version"])
    versions |= {f"module {name}": digest for name, digest in source_keys(modules).items()}
    versions |= {f"file {path}": digest for path, digest in file_keys(*settings).items()}
    return versions


def file_keys(*settings: BaseModel) -> dict[str, str]:
    """A hash of each file that a `Path` field names."""
    keys = {}
    for path in _nested(settings):
        if isinstance(path, Path) and path.is_file():
            stamp = Stamp.of(path)
            keys[str(path)] = _remembered_file_key(stamp) if stamp.settled else file_key(path)
    return keys


@cache
def _remembered_file_key(stamp: Stamp) -> str:
    return file_key(Path(stamp.path))


def _nested(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, BaseModel | Mapping):
        value = list(dict(value).values())
    if isinstance(value, list | tuple):
        for item in value:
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


def differing(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[str]:
    """The keys that only one has, or that they have with other values."""
    return [name for name in {**first, **second} if first.get(name, ...) != second.get(name, ...)]
