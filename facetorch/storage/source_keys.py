"""Hashes of a user's own code: the modules of their classes, and whatever those import that is not installed."""

import ast
import hashlib
import secrets
import sys
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from importlib.util import find_spec, resolve_name
from pathlib import Path

from facetorch import __version__

_STARTED_NS = time.time_ns()


def source_keys(modules: Collection[str]) -> dict[str, str]:
    """A hash of each module, in which comments and layout do not count. Imports inside functions are followed too.

    What a user's code takes from facetorch has no stage version, so the release's number stands for it.
    """
    if not modules:
        return {}
    found = {"facetorch": __version__}
    own_packages = {name.partition(".")[0] for name in modules}
    for name in modules:
        if _source_file(name) is None:  # typed into a notebook or a prompt, so nothing is ever taken to be its result
            found[name] = secrets.token_hex(16)
    waiting = list(modules)
    while waiting:
        name = waiting.pop()
        package = name.partition(".")[0]
        if name in found or package == "facetorch" or package in sys.stdlib_module_names - own_packages:
            continue
        path = _source_file(name)
        if path is None or (package not in own_packages and _is_installed(name, path)):
            continue
        found[name], imports = _as_loaded(name, path)
        waiting += imports
    return found


def _is_installed(name: str, path: Path) -> bool:
    """Whether a module lies where libraries are installed, which `pip install --target` makes of any folder."""
    if {"site-packages", "dist-packages"} & set(path.parts):
        return True
    package = name.partition(".")[0]
    return any(any(folder.glob(f"{package}-*.dist-info")) for folder in path.parents[: name.count(".") + 2])


def _source_file(name: str) -> Path | None:
    """A module's file, found without importing anything. A namespace package has none, though its modules do."""
    package, *parts = name.split(".")
    candidates = [getattr(sys.modules.get(name), "__file__", None)]
    with suppress(ValueError):  # raised for a `__main__` that was not imported
        spec = find_spec(package)
        if spec and not parts:
            candidates.append(spec.origin)
        elif spec:
            for folder in spec.submodule_search_locations or ():
                candidates += [f"{Path(folder, *parts)}.py", Path(folder, *parts, "__init__.py")]
    return next((Path(path) for path in candidates if path and Path(path).is_file()), None)


def _as_loaded(name: str, path: Path) -> tuple[str, list[str]]:
    """The hash and the imports of the code that runs, which editing the file of a loaded module does not change."""
    module = sys.modules.get(name)
    if module is None:
        return _read_module(name, path)
    remembered = vars(module.__spec__ or module)  # a reload makes a new spec
    if "facetorch_source" not in remembered:
        digest, imports = _read_module(name, path)
        if _STARTED_NS < path.stat().st_mtime_ns <= time.time_ns():  # edited before or after it was loaded: who knows
            digest = secrets.token_hex(16)
        remembered["facetorch_source"] = digest, imports
    return remembered["facetorch_source"]


def _read_module(name: str, path: Path) -> tuple[str, list[str]]:
    source, imports = path.read_bytes(), []
    if path.suffix == ".py":
        tree = ast.parse(source)
        package = name if path.stem == "__init__" else name.rpartition(".")[0]
        source, imports = ast.unparse(tree).encode(), list(_imports(tree, package))
    return hashlib.sha256(source).hexdigest()[:32], imports


def _imports(tree: ast.Module, package: str) -> Iterator[str]:
    """Every name that may be a module that this code loads."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield alias.name.partition(".")[0]
                yield alias.name
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield base
            yield from (f"{base}.{alias.name}" for alias in node.names)
