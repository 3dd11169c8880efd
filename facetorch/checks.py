"""Checking the arguments of public functions against their annotations, so that a slip gets advice."""

import collections.abc
import inspect
import numbers
import os
import types
import typing
from collections.abc import Callable, Collection, Iterable
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

from facetorch.errors import FacetorchError

P = ParamSpec("P")
R = TypeVar("R")

# By the name of the class that was expected.
ADVICE = {
    "Scan": "facetorch.read_scan(path), Scan.from_arrays(points) and Scan.from_depth(depth, intrinsics) make one",
    "Faces": "facetorch.normalize.normalize(scans) makes them",
    "Features": "describe(faces) makes them",
    "Method": "for example facetorch.methods.lattice.LATTICE",
    "Run": "facetorch.evaluate makes one, and Run.load(folder) reads one",
    "PathLike": "give a path; Scan.from_arrays(points) and Scan.from_depth(depth, intrinsics) make scans of arrays",
    "Tensor": "torch.as_tensor converts an array",
    "Training": "facetorch.Recognizer(method).fit(faces, subjects) makes one and fits on it",
}
NUMBERS = {int: numbers.Integral, float: numbers.Real}  # NumPy's count too


def checked(function: Callable[P, R]) -> Callable[P, R]:
    """A decorator: an argument that does not fit its annotation raises `FacetorchError`."""

    @wraps(function)
    def checking(*args: P.args, **kwargs: P.kwargs) -> R:
        signature = _signature(function)
        for name, value in signature.bind(*args, **kwargs).arguments.items():
            parameter = signature.parameters[name]
            for item in value if parameter.kind is parameter.VAR_POSITIONAL else [value]:
                check(f"{function.__qualname__.removesuffix('.__init__')}: {name}", item, parameter.annotation)
        return function(*args, **kwargs)

    return checking


def check(name: str, value: Any, annotation: Any) -> None:
    """Raise `FacetorchError` unless `value` fits `annotation`."""
    if _fits(value, annotation):
        return
    wanted = _describe(annotation)
    found = type(value).__name__
    if isinstance(value, list | tuple) and value:
        found += f" of {', '.join(dict.fromkeys(type(item).__name__ for item in value))}"
    elif isinstance(value, str):
        found = repr(value)
    advice = next((f"; {text}" for kind, text in ADVICE.items() if kind in wanted), "")
    raise FacetorchError(f"{name} must be {wanted}, not {found}{advice}")


def check_among(wanted: Iterable[str], known: Collection[str], complaint: str) -> None:
    """Refuse the first name that is not `known`. It fills the braces in `complaint`."""
    for name in wanted:
        if name not in known:
            raise FacetorchError(f"{complaint.format(name)}; choose from {', '.join(dict.fromkeys(known))}")


@cache
def _signature(function: Callable[..., Any]) -> inspect.Signature:
    return inspect.signature(function, eval_str=True)


def _fits(value: Any, annotation: Any) -> bool:
    kind, parts = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if kind in (typing.Union, types.UnionType):
        return any(_fits(value, part) for part in parts)
    if kind is typing.Literal:
        return isinstance(value, str | int) and value in parts
    if kind in (Any, inspect.Parameter.empty) or not isinstance(kind, type):
        return True
    if kind in (collections.abc.Sequence, collections.abc.Collection):  # arrays and sets serve as well
        is_collection = isinstance(value, collections.abc.Collection) and not isinstance(value, str | os.PathLike)
        return is_collection and getattr(value, "ndim", 1) > 0 and all(_fits(item, parts[0]) for item in value)
    if kind in (collections.abc.Mapping, dict) and isinstance(value, collections.abc.Mapping):
        return all(_fits(item, parts[1]) for item in value.values())
    return isinstance(value, NUMBERS.get(kind, kind))


def _describe(annotation: Any) -> str:
    kind, parts = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if kind in (typing.Union, types.UnionType):
        return " or ".join(_describe(part) for part in parts if part is not type(None))
    if kind is typing.Literal:
        return f"one of {', '.join(map(repr, parts))}"
    if kind in (collections.abc.Sequence, collections.abc.Collection):
        return f"a list of {_describe(parts[0])}"
    if kind in (collections.abc.Mapping, dict):
        return f"a dict of {_describe(parts[1])}"
    return getattr(kind, "__name__", str(kind))
