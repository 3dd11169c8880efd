"""The stage cache: tensors under keys, in a folder that only its owner can read and that any number of jobs share.

An entry is one file, `<stage>/<two digits>/<key>`: safetensors or plain arrays, and then a checksum. It appears whole
or not at all, and one that is damaged counts as missing. Locks only keep jobs from doing the same work twice.
"""

import logging
import os
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from math import inf
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
from isal import isal_zlib
from pydantic import Field, field_validator
from torch import Tensor

from facetorch.settings import Settings
from facetorch.storage.files import absolute, replacing
from facetorch.storage.locks import Lock

log = logging.getLogger(__name__)

Tensors = dict[str, Tensor]

SUBFOLDER = "stages"  # everything is in here, so that clearing the cache cannot touch a user's files
PATIENCE_S = 900  # how long to wait for a job that may be suspended, before doing its work too
ABANDONED_S = 3600  # a half-written file this old belongs to a job that was killed
SLACK = 0.05  # the share of its bound that a job writes between two checks of the size, and that a trim frees
LEDGER = ".written"  # a line for each write, with its bytes: far cheaper to add up than the entries are to list
LEDGER_LINES = 200_000


def _default_dir() -> Path | None:
    with suppress(RuntimeError):  # a user without a home, as in some containers
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "facetorch"
    return None


class Cache(Settings):
    dir: Path | None = Field(default_factory=_default_dir, validate_default=True)  # None: no cache
    max_gb: float = Field(default=20.0, gt=0)  # beyond this, the entries that were used longest ago go

    @field_validator("dir")
    @classmethod
    def _absolute_folder(cls, folder: Path | None) -> Path | None:
        if folder is not None and os.path.isfile(absolute(folder)):  # noqa: PTH113 (it never raises)
            raise ValueError("this is a file, not a folder")
        return folder and absolute(folder)

    def open(self) -> "Store":
        return Store(self.dir and self.dir / SUBFOLDER, self.max_gb * 1e9, optional=True)


class CacheEntry(NamedTuple):
    used: float  # when it was last read or written
    size: int
    stage: str
    path: Path


class Store:
    """A folder of entries; with no folder, it keeps nothing. An `optional` one that cannot be written only warns."""

    def __init__(self, folder: Path | None = None, max_bytes: float = inf, optional: bool = False) -> None:
        self.folder, self.max_bytes, self.optional = folder, max_bytes, optional
        self._writable = folder is not None
        self._written = 0  # bytes, since the last trim

    def _path(self, stage: str, key: str) -> str:
        """Text, because a `Path` takes several times as long to make as the system takes to look it up."""
        return f"{self.folder}/{stage}/{key[:2]}/{key}"

    def has(self, stage: str, key: str) -> bool:
        return self.folder is not None and os.access(self._path(stage, key), os.R_OK)

    def get(self, stage: str, key: str) -> Tensors | None:
        """On the CPU, or None for an entry that is missing or damaged."""
        body = self.get_bytes(stage, key)
        return None if body is None else safetensors.torch.load(body)

    def put(self, stage: str, key: str, tensors: Mapping[str, Tensor]) -> None:
        if self._writable:
            on_cpu = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
            self.put_bytes(stage, key, safetensors.torch.save(on_cpu))

    def get_bytes(self, stage: str, key: str) -> bytes | None:
        if self.folder is None:
            return None
        path = self._path(stage, key)
        try:
            with open(path, "rb") as file:  # noqa: PTH123
                body, checksum = file.read(max(os.fstat(file.fileno()).st_size - 4, 0)), file.read()
        except OSError:
            return None
        if checksum != _checksum(key, body):
            return None
        with suppress(OSError):
            os.utime(path)
        return body

    def put_bytes(self, stage: str, key: str, *parts: bytes | memoryview) -> None:
        size = sum(map(len, parts))
        if not self._writable or size > self.max_bytes:
            return
        try:
            path = _with_folders(Path(self._path(stage, key)))
            self._record(size + 4, os.O_APPEND)
            with replacing(path, private=True) as file:
                file.writelines((*parts, _checksum(key, *parts)))
        except OSError as error:
            if not self.optional:
                raise
            if not isinstance(error, FileNotFoundError):  # the cache was being cleared
                self._writable = False
                log.warning("cannot write to the cache in %s (%s); going on without", self.folder, error.strerror)
            return
        self._written += size
        if self._written > SLACK * self.max_bytes:
            self.trim()

    def lock(self, stage: str, key: str, wait: bool = True) -> ExitStack | None:
        """Claim the work on `key` until the result is closed. None: another job has it, and `wait` is off."""
        held = ExitStack()
        if self.folder is not None and self._writable:
            with suppress(OSError):  # a file system that is read-only or full
                lock = Lock(_with_folders(self.folder / ".locks" / f"{stage}-{key}"))
                if lock.acquire(PATIENCE_S if wait else 0):
                    held.callback(lock.release)
                elif not wait:
                    return None
        return held

    def entries(self) -> Iterator[CacheEntry]:
        for path in self.folder.glob("*/??/*") if self.folder else ():
            with suppress(FileNotFoundError):
                stat = path.stat()
                yield CacheEntry(stat.st_mtime, stat.st_size, path.parts[-3], path)

    def trim(self) -> None:
        """If this store has written and may be past its bound, remove the entries that were used longest ago."""
        if not self._written or self.folder is None or self.max_bytes == inf:
            return
        self._written = 0
        with suppress(OSError, ValueError):  # without a sound ledger, count
            sizes = (self.folder / LEDGER).read_bytes().split()
            if sum(map(int, sizes)) <= self.max_bytes and len(sizes) < LEDGER_LINES:
                return
        total = kept = 0
        for entry in sorted(self.entries(), reverse=True):
            total += entry.size
            if entry.path.name.startswith("."):  # half written
                remove = time.time() - entry.used > ABANDONED_S
            else:
                remove = total > (1 - SLACK) * self.max_bytes
            if remove:
                entry.path.unlink(missing_ok=True)
            else:
                kept += entry.size
        with suppress(OSError):
            self._record(kept, os.O_TRUNC)

    def _record(self, size: int, how: int) -> None:
        if self.folder is not None and self.max_bytes < inf:
            with os.fdopen(os.open(self.folder / LEDGER, os.O_WRONLY | os.O_CREAT | how, 0o600), "wb", 0) as ledger:
                ledger.write(b"%d\n" % size)

    def clear(self) -> None:
        if self.folder is not None:
            shutil.rmtree(self.folder, ignore_errors=True)  # running jobs may be writing


def _checksum(key: str, *parts: bytes | memoryview) -> bytes:
    checksum = isal_zlib.crc32(key.encode())
    for part in parts:
        checksum = isal_zlib.crc32(part, checksum)
    return checksum.to_bytes(4)


def _with_folders(path: Path) -> Path:
    """`path`, after making the folders above it for their owner only."""
    if not path.parent.is_dir():
        _with_folders(path.parent).mkdir(mode=0o700, exist_ok=True)
    return path
