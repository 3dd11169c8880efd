"""Finding the files that belong to a scan: textures, materials and camera settings."""

import os
import time
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PureWindowsPath

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".ppm", ".tif", ".tiff", ".tga", ".webp")


@dataclass(frozen=True)
class Companions:
    """What a format opens beside the scan. Parsers open nothing else, so cache keys miss nothing."""

    textures: tuple[Path | None, ...] = ()  # one for each name in `materials`, or just one
    materials: tuple[str, ...] = ()
    sidecars: tuple[Path, ...] = ()
    missing: tuple[str, ...] = ()  # what the scan names and its folder lacks

    @property
    def texture(self) -> Path | None:
        return next(filter(None, self.textures), None)


def stem_of(path: Path) -> str:
    """The name without its suffix, and without .gz."""
    return Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem


def find(folder: Path, names: Iterable[str]) -> Path | None:
    """The first of `names` that is a file in `folder`, in any letter case."""
    listing = None
    for name in names:
        if listing and _folded(name) not in listing and "/" not in name:  # far quicker than asking the file system
            continue
        if os.path.isfile(f"{folder}/{name}"):  # noqa: PTH113 (Path.is_file raises on names that are too long)
            return folder / name
        listing = _listing(folder) if listing is None else listing
        actual = listing.get(_folded(name))
        if actual and (folder / actual).is_file():
            return folder / actual
    return None


def find_all(folder: Path, names: Iterable[str]) -> list[Path]:
    """Those of `names` that are files in `folder`, in any letter case."""
    listing = _listing(folder)
    return list(filter(None, (find(folder, [name]) for name in names if _folded(name) in listing)))


def image_beside(folder: Path, *stems: str) -> Path | None:
    return find(folder, (stem + suffix for stem in stems for suffix in IMAGE_SUFFIXES))


def find_named(folder: Path, name: str) -> Path | None:
    """A file that a scan names. Of a URL or an absolute path, only the last part counts."""
    written = PureWindowsPath(name.strip().strip('"'))
    if not written.name or "\0" in name:
        return None
    relative = not written.anchor and ":" not in name
    return (relative and find(folder.joinpath(*written.parts[:-1]), [written.name])) or find(folder, [written.name])


def named_textures(scan: Path, names: list[str]) -> Companions:
    """The images that a scan names or, failing all of those, the one that shares its name."""
    found = [find_named(scan.parent, name) for name in names]
    image = image_beside(scan.parent, stem_of(scan)) if not any(found) and len(set(names)) <= 1 else None
    if image:
        return Companions((image,))
    missing = tuple(name for name, path in zip(names, found, strict=True) if path is None)
    return Companions(tuple(found), tuple(names), missing=missing)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _listing(folder: Path) -> dict[str, str]:
    """Listing a folder once for each of its scans would take quadratic time, so settled folders are remembered."""
    try:
        changed_ns = folder.stat().st_mtime_ns
        settled = abs(time.time_ns() - changed_ns) > 2e9  # a later change is sure to get another time
        return (_list if settled else _list.__wrapped__)(str(folder.absolute()), changed_ns)
    except OSError:
        return {}


@lru_cache(maxsize=32)
def _list(folder: str, changed_ns: int) -> dict[str, str]:
    return {_folded(name): name for name in sorted(os.listdir(folder))}  # noqa: PTH208
