"""What each record reads, by content, so that an edited scan is never taken for the old one."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from pydantic import BaseModel

from facetorch.datasets.record import Record
from facetorch.devices import usable_cores
from facetorch.errors import FacetorchError, ScanError
from facetorch.pipeline.workers import map_in_threads
from facetorch.storage.cache import Store
from facetorch.storage.keys import Stamp, file_key, flatten, key, plain

UNREADABLE = "0" * 32
HASHING_THREADS = 8  # at least, since they may mostly wait for the disk


@dataclass(frozen=True)
class Source:
    record: Record
    stamps: tuple[Stamp, ...]
    key: str  # covers the names and contents of its files, the reader's settings, and the manifest's overrides
    hashed: bool  # every file that exists could be read for the key

    def check(self) -> None:
        """Call after reading: what was read must be what the key stands for."""
        if not self.hashed or _stamps(self.record) != self.stamps:
            raise ScanError(f"{self.record.path}: changed during the run; run again")


def identify(records: Sequence[Record], cache: Store) -> list[Source]:
    stamps = [_stamps(record) for record in records]
    contents = _contents(sorted({stamp for files in stamps for stamp in files}), cache)
    readers = {id(reader): flatten(plain(reader)) for reader in readers_of(records)}
    sources = []
    for record, files in zip(records, stamps, strict=True):
        named = [(os.path.basename(stamp.path), contents[stamp]) for stamp in files]  # noqa: PTH119
        digest = key(named or record.path, readers[id(record.reader)], bool(record.texture), record.nose)
        hashed = all(contents[stamp] != UNREADABLE for stamp in files if stamp.size >= 0)
        sources.append(Source(record, files, digest, hashed))
    return sources


def readers_of(records: Sequence[Record]) -> list[BaseModel]:
    readers = list({id(record.reader): record.reader for record in records}.values())
    for reader in readers:
        if not isinstance(reader, BaseModel):
            raise FacetorchError(f"the reader {type(reader).__name__} must derive from facetorch.settings.Settings")
    return readers  # type: ignore[return-value]


def _stamps(record: Record) -> tuple[Stamp, ...]:
    try:
        files = record.reader.files(record.path, record.texture)
    except (ScanError, OSError):
        files = [Path(record.path)]
    return tuple(map(Stamp.of, files))


def _contents(stamps: list[Stamp], cache: Store) -> dict[Stamp, str]:
    """A hash of each file. The cache remembers them for as long as no file's stamp changes."""
    present = [stamp for stamp in stamps if stamp.size >= 0]
    contents, name = dict.fromkeys(stamps, UNREADABLE), key(present)
    known = cache.get("files", name)
    if known is not None:
        digests = [row.tobytes().hex() for row in known["digests"].numpy()]
    else:
        settled = all(stamp.settled for stamp in present)
        digests = map_in_threads(_content, present, max(HASHING_THREADS, usable_cores()))
        if present and settled and UNREADABLE not in digests:
            rows = torch.frombuffer(bytearray.fromhex("".join(digests)), dtype=torch.uint8).view(len(digests), -1)
            cache.put("files", name, {"digests": rows})
    return contents | dict(zip(present, digests, strict=True))


def _content(stamp: Stamp) -> str:
    path = Path(stamp.path)
    try:
        return file_key(path) if path.is_file() else UNREADABLE  # a pipe or a device would never end
    except OSError:
        return UNREADABLE
