"""Which code a stage runs: its modules, all that they import, and the versions of the libraries among those."""

import ast
import hashlib
import secrets
import sys
import time
from collections.abc import Iterable, Iterator
from functools import cache
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

_STARTED_NS = time.time_ns()
_DISTRIBUTIONS = {"PIL": "pillow", "yaml": "PyYAML", "sklearn": "scikit-learn"}  # spares a slow search


def source_versions(modules: Iterable[str]) -> dict[str, str]:
    """Module -> a hash of its source, and library -> its version. Imports inside functions count too.

    Code is followed into the packages of `modules`, into facetorch, and into whatever is not installed.
    """
    waiting = list(modules)
    own = {"facetorch", *(name.partition(".")[0] for name in waiting)}
    # Code typed into a notebook or a prompt has no file, so nothing is ever taken to be its result.
    found = {name: secrets.token_hex() for name in waiting if _source_file(name) is None}
    seen = set(found)
    while waiting:
        name = waiting.pop()
        top = name.partition(".")[0]
        if name in seen or (top in sys.stdlib_module_names and top not in own):
            continue
        seen.add(name)
        if top not in own and (version := _library_version(top)) is not None:
            found[top] = version
        elif (path := _source_file(name)) is not None:
            stat = path.stat()
            digest, imports = _read_module(name, path, stat.st_ctime_ns, stat.st_size)
            found[name] = digest + _load_mark(name, stat.st_mtime_ns)
            waiting += imports
    return found


def _load_mark(name: str, edited_ns: int) -> str:
    """A file that was edited while this process ran may not hold the code that was loaded. Mark that load as unique."""
    if not _STARTED_NS < edited_ns <= time.time_ns():
        return ""
    module = sys.modules.get(name)
    if module is None:
        return ""
    return vars(module.__spec__ or module).setdefault("_facetorch_load", secrets.token_hex())  # a reload drops it


@cache
def _spec(name: str) -> ModuleSpec | None:
    """Like `find_spec`, but it imports no parent package."""
    parent = name.rpartition(".")[0]
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    if not parent:
        return find_spec(name)
    package = _spec(parent)
    folders = package.submodule_search_locations if package else None
    return PathFinder.find_spec(name, list(folders)) if folders else None


def _source_file(name: str) -> Path | None:
    origin = getattr(sys.modules.get(name), "__file__", None) or getattr(_spec(name), "origin", None)
    return Path(origin) if origin and Path(origin).is_file() else None


@cache
def _library_version(name: str) -> str | None:
    """None for code that is not installed, or is installed as editable."""
    if (spec := _spec(name)) is None:
        return "absent"
    if not {"site-packages", "dist-packages"} & set(Path(spec.origin or "").parts):
        return None
    try:
        return metadata.version(_DISTRIBUTIONS.get(name, name))
    except metadata.PackageNotFoundError:
        return " ".join(map(metadata.version, sorted(metadata.packages_distributions().get(name, ())))) or None


@cache
def _read_module(name: str, path: Path, *_stamp: int) -> tuple[str, tuple[str, ...]]:
    source = path.read_bytes()
    imports = set(_imports(name, path, ast.parse(source))) if path.suffix == ".py" else ()
    return hashlib.sha256(source).hexdigest(), tuple(imports)


def _imports(name: str, path: Path, tree: ast.Module) -> Iterator[str]:
    """What may be a module that this one loads. A module that imports by name may load any of its package."""
    package = name if path.stem == "__init__" else name.rpartition(".")[0]
    for node in _statements(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))
            if package and any(alias.name == "import_module" for alias in node.names):
                for file in path.parent.rglob("*.py"):
                    parts = file.relative_to(path.parent).with_suffix("").parts
                    yield ".".join([package, *parts]).removesuffix(".__init__")


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """`ast.walk` without the expressions, which are most of a tree and hold no import."""
    yield node
    for block in ("body", "orelse", "finalbody", "handlers", "cases"):
        for child in getattr(node, block, ()):
            yield from _statements(child)
