"""The decorators and aliases that numba kernels share. Importing it loads numba.

Use `kernel` in place of `njit(cache=True)`. numba's own cache raises at import where it has no folder to write in, and
keeps the old code of helpers and constants from other files. Its index, which has no lock, can also mix up the machine
code of two nodes that compile at once.
"""

import hashlib
import logging
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numba import njit
from numba.core import caching

log = logging.getLogger(__name__)

Array = np.ndarray
F = np.float32  # numba widens to float64 whatever meets a plain number
U = np.uint32  # an unsigned index needs no check for counting from the end

OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
NO_WRAPPERS: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}  # which saves compiling them


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit` with `OPTIONS` and these, whose machine code is kept for later processes."""

    def decorate(function: Callable[..., Any]) -> Any:
        compiled: Any = njit(**OPTIONS | options)(function)
        try:
            compiled._cache = _DiskCache(function)
        except RuntimeError:  # none of numba's folders can be written
            _warn_of_no_folder()
        return compiled

    return decorate


exact_jit = kernel()  # rounds as torch does
fast_jit = kernel(fastmath={"contract", "nsz"})  # may fuse a multiply with an add
summing_jit = kernel(fastmath={"contract", "nsz", "reassoc"})  # may also reorder a sum's terms
inline_jit = njit(forceinline=True, **NO_WRAPPERS, **OPTIONS)  # only other kernels can call it
# Kernels that never allocate can do without reference counts, which are atomic and shared between threads.
bare_jit = kernel(_nrt=False)
bare_inline_jit: Any = njit(forceinline=True, _nrt=False, **NO_WRAPPERS, **OPTIONS)  # type: ignore[call-overload]


class _InHome(caching.UserWideCacheLocator):
    def ensure_cache_path(self) -> None:
        if self.get_cache_path().startswith("~"):  # numba would make a folder of that name
            raise FileNotFoundError("no home")
        super().ensure_cache_path()


class _Folders(caching.CompileResultCacheImpl):
    _locator_classes: Any = caching.UserProvidedCacheLocator, caching.InTreeCacheLocator, _InHome


class _DiskCache(caching.FunctionCache):
    """numba's cache, with separate files for each version of the source, signature and processor."""

    _impl_class = _Folders

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._name_start = f"{Path(function.__code__.co_filename).stem}.{function.__name__}-"
        self._source = _source_hash(function.__module__)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        self._choose_files(sig, target_context.codegen())
        with suppress(Exception):  # a damaged file counts as missing
            return super().load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        self._choose_files(sig, data.codegen)
        with suppress(OSError):  # the disk may be full
            for path in Path(self.cache_path).glob(f"{self._name_start}*.nb[ic]"):
                if self._source not in path.name:
                    path.unlink(missing_ok=True)
            self._cache_file.flush()
            super().save_overload(sig, data)

    def _choose_files(self, sig: Any, codegen: Any) -> None:
        """numba holds its compiler's lock round loading and saving."""
        variant = _hash(repr((self._index_key(sig, codegen), sys.version)).encode())
        self._cache_file = caching.IndexDataCacheFile(self.cache_path, f"{self._name_start}{self._source}-{variant}", 0)


@cache
def _source_hash(module: str) -> str:
    """Covers a module and all that it imports from its own package, however indirectly."""
    package = module.partition(".")[0]
    root = Path(sys.modules[package].__path__[0]).parent
    names = [module]
    for name in names:
        names += [found for found in _read_module(root, name)[1] if found not in names]
    return _hash(b"".join(_read_module(root, name)[0] for name in names))


@cache
def _read_module(root: Path, name: str) -> tuple[bytes, list[str]]:
    """A module's source, and the names of the modules that it may import. Both are empty if it is no module."""
    path, package = root.joinpath(*name.split(".")), name.partition(".")[0]
    file = next((file for file in (path.with_suffix(".py"), path / "__init__.py") if file.is_file()), None)
    source = file.read_bytes() if file else b""
    imported = re.findall(rf"^import ({package}[\w.]*)", source.decode(), re.MULTILINE)
    for home, parts in re.findall(rf"^from ({package}[\w.]*) import (\([^)]*\)|.*)", source.decode(), re.MULTILINE):
        imported.append(home)
        if root.joinpath(*home.split(".")).is_dir():
            imported += [f"{home}.{part}" for part in re.findall(r"\w+", parts)]
    return source, list(dict.fromkeys(imported))


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


@cache
def _warn_of_no_folder() -> None:
    log.warning("no folder can keep compiled kernels, so each run compiles them again; set NUMBA_CACHE_DIR to one")
