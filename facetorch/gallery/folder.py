"""A gallery's files. New content goes into new files, and replacing `index.json` is the only step that commits."""

import json
import logging
import os
import re
import secrets
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from isal import isal_zlib

from facetorch.errors import FacetorchError
from facetorch.gallery.schema import FILE_NAME, FORMAT, File, Index, checksum
from facetorch.storage.files import replacing

log = logging.getLogger(__name__)

INDEX, DATA, LOCK = "index.json", "data", ".lock"
_PARTIAL = r"\.[0-9a-f]{16}\.partial"


class DamagedGallery(FacetorchError):
    """A file is missing, or is not what was written."""


class Folder:
    def __init__(self, path: Path) -> None:
        self.path, self.data = path, path / DATA

    def damaged(self, what: str, advice: str = "restore it from a backup") -> DamagedGallery:
        return DamagedGallery(f"{self.path}: this gallery is damaged: {what}; {advice}")

    def index_text(self) -> bytes | None:
        """None where there is no gallery yet, and room for one."""
        with suppress(FileNotFoundError, NotADirectoryError):
            return (self.path / INDEX).read_bytes()
        if self.path.exists() and not self.path.is_dir():
            raise FacetorchError(f"{self.path}: is a file, and a gallery is a folder; GALLERY comes first")
        found = [path.name for path in self.path.glob("*") if not path.name.startswith(".")]
        if INDEX in found:  # made just now
            return self.index_text()
        if any(re.fullmatch(FILE_NAME, path.name) for path in self.data.glob("*")):
            raise self.damaged(f"{INDEX} is missing")
        if found:
            raise FacetorchError(
                f"{self.path}: is not a gallery, and holds other files; a new one needs its own folder"
            )
        return None

    def parse(self, text: bytes) -> Index:
        try:
            content = json.loads(text)
            version = content["facetorch_gallery"]
            if version > FORMAT:
                raise FacetorchError(
                    f"{self.path}: this gallery has format {version}, and this release reads up to {FORMAT}; "
                    "upgrade facetorch"
                )
            if version != FORMAT or content["crc32"] != checksum(content["index"]):
                raise self.damaged(f"{INDEX} does not match its checksum")
            return Index.model_validate(content["index"])
        except FacetorchError:
            raise
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise self.damaged(f"{INDEX} is not a gallery's index") from error

    def commit(self, index: Index) -> bytes:
        content = index.model_dump(mode="json")
        text = json.dumps({"facetorch_gallery": FORMAT, "crc32": checksum(content), "index": content}).encode()
        _flush(self.data)
        with replacing(self.path / INDEX, private=True, durable=True) as file:
            file.write(text)
        _flush(self.path)
        return text

    def read(self, file: File, advice: str = "restore it from a backup") -> bytes:
        try:
            content = (self.data / file.name).read_bytes()
        except FileNotFoundError:
            raise self.damaged(f"{DATA}/{file.name} is missing", advice) from None
        if (len(content), isal_zlib.crc32(content)) != (file.size, file.crc32):
            raise self.damaged(f"{DATA}/{file.name} does not match its checksum", advice)
        return content

    def seems_whole(self, file: File) -> bool:
        """A check that reads nothing."""
        try:
            return os.path.getsize(f"{self.data}/{file.name}") == file.size  # noqa: PTH202 (twice as fast)
        except OSError:
            return False

    def write(self, suffix: str, content: bytes) -> File:
        file = File(name=f"{secrets.token_hex(8)}.{suffix}", size=len(content), crc32=isal_zlib.crc32(content))
        self._store(file.name, content)
        return file

    def _store(self, name: str, content: bytes) -> None:
        self.data.mkdir(mode=0o700, exist_ok=True)
        with replacing(self.data / name, private=True, durable=True) as file:
            file.write(content)

    def sweep(self, keep: Collection[str]) -> None:
        """Delete the gallery's own files, other than `keep`. Only the holder of the lock may."""
        for folder, ours in (self.data, re.compile(f"{FILE_NAME}|{_PARTIAL}")), (self.path, re.compile(_PARTIAL)):
            for name in os.listdir(folder) if folder.is_dir() else ():  # noqa: PTH208 (names are enough)
                if name not in keep and ours.fullmatch(name):
                    (folder / name).unlink(missing_ok=True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """One writer at a time. The system frees the lock of a process that dies."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self.path.stat().st_mode & 0o077:
            self.path.chmod(0o700)
        lock = FileLock(self.path / LOCK, mode=0o600)
        try:
            held = lock.acquire(1)
        except Timeout:
            log.warning("%s: waiting for another process that is changing this gallery", self.path)
            held = lock.acquire()
        with held:
            yield


class Overlay(Folder):
    """A folder whose new files stay in memory, for a reader that must work with newer code than wrote the gallery."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._held: dict[str, bytes] = {}

    def read(self, file: File, advice: str = "restore it from a backup") -> bytes:
        return self._held.pop(file.name, None) or super().read(file, advice)  # its reader keeps it from here on

    def _store(self, name: str, content: bytes) -> None:
        self._held[name] = content


def _flush(folder: Path) -> None:
    """Make the names in a folder survive a power cut, where the system can."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
