"""Choosing a parser by a file's name and, for tables, by their shape."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from itertools import chain
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

import numpy as np
from isal import isal_zlib

from facetorch.checks import checked
from facetorch.errors import ScanError
from facetorch.io import depth, depth_table
from facetorch.io.companions import Companions, stem_of
from facetorch.io.frame_names import named_depth
from facetorch.io.xyz import LEAST_ROWS
from facetorch.scan import Scan

# The modules of this package that parse files, each imported when first needed. Each has `read(path, companions)`;
# `companions(path)` if it opens other files; and `is_scan(path)` if its suffixes have other uses.
_SUFFIXES = {
    "ply": (".ply", ".ply.gz"),
    "frgc": (".abs", ".abs.gz"),
    "obj": (".obj", ".obj.gz"),
    "vrml": (".wrl", ".wrl.gz", ".wrz", ".vrml"),
    "meshes": (".stl", ".glb", ".gltf", ".dae", ".zae", ".3mf", ".3dxml"),
    "bosphorus": (".bnt",),
    "off": (".off",),
    "pcd": (".pcd",),
    "rap3df": (".data",),
    "depth": (".png", ".tif", ".tiff", ".pgm", ".pfm", ".exr", ".raw", ".bin", ".npy"),
    "xyz": (".xyz", ".xyz.gz", ".xyzn", ".xyzrgb", ".pts", ".csv", ".tsv", ".txt", ".asc"),
}
SCAN_SUFFIXES = tuple(chain.from_iterable(_SUFFIXES.values()))
_LANDMARKS = re.compile(r"(?<!with.)(landmarks?|keypoints?|(?<![a-z])lmks?)[\W\d_]*(3d)?$", re.I)
_MOST_LANDMARK_BYTES = 1 << 15
AnyPath = str | os.PathLike[str]


class FileReader(depth.DepthSettings):
    """Reads any supported file, in its own units and axes. Only depth and range images use the settings."""

    stage_version: ClassVar[int] = 2  # of every format

    @checked
    def read(self, path: AnyPath, texture: AnyPath | None = "") -> Scan:
        file, image = Path(path), Path(texture) if texture else None
        with _naming(file), np.errstate(all="ignore"):
            module, found = _locate(file, image)
            if image and not image.is_file():
                raise ScanError(f"its texture {image} is missing")
            scan = depth.read(file, found, self) if module is depth else module.read(file, found)
            if image and scan.colors is None and not scan.color_left_out:
                raise ScanError(f"it has no texture coordinates with which to apply {image}")
        if found.missing:
            logging.getLogger(__name__).warning("%s names %s, which is missing", file, ", ".join(found.missing))
        return replace(scan, colors=None) if found.texture is None and _has_one_color(scan) else scan

    @checked
    def files(self, path: AnyPath, texture: AnyPath | None = "") -> list[Path]:
        file, image = Path(path), Path(texture) if texture else None
        try:
            with _naming(file):
                found = _locate(file, image)[1]
        except ScanError:  # `read` stops at the same place, and says why
            found = Companions((image,))
        return list(dict.fromkeys([file, *found.sidecars, *filter(None, found.textures)]))


@checked
def read_scan(path: AnyPath, texture: AnyPath | None = None, **settings: Any) -> Scan:
    """Read one file. `texture` overrides the image found beside it; `settings` are those of `FileReader`."""
    return FileReader(**settings).read(path, texture)


@checked
def is_scan(path: AnyPath, landmarks: bool = False) -> bool:
    """Whether a file in a folder is a scan, and not a texture, a sidecar, a table or a stray file.

    A damaged scan counts, so that it is reported instead of overlooked. With `landmarks`, so does a cloud that by its
    name or its few points seems to be those.
    """
    file = Path(path)
    if file.name.startswith((".", "~$")) or file.is_dir() or (not landmarks and _LANDMARKS.search(stem_of(file))):
        return False
    try:
        with _naming(file):
            module = _format_of(file)
            if module is None or (hasattr(module, "is_scan") and not module.is_scan(file)):
                return False
    except ScanError:
        return named_depth(file) or file.suffix.lower() == ".npy"
    return module is depth or landmarks or not _is_few_points(file)


def _is_few_points(path: Path) -> bool:
    """Whether it is a sound file of too few points for a surface, as landmarks are."""
    try:
        if path.stat().st_size > _MOST_LANDMARK_BYTES:
            return False
        with _naming(path), np.errstate(all="ignore"):
            module, found = _locate(path, None)
            scan = module.read(path, found)
    except (ScanError, OSError):
        return False
    return scan.triangles is None and len(scan.points) < LEAST_ROWS


def _has_one_color(scan: Scan) -> bool:
    """Exporters give an untextured scan one colour all over, which would match every other such scan."""
    if scan.colors is None or scan.image is not None:
        return False
    colors = scan.colors.numpy()
    return all((some == colors[0]).all() for some in (colors[:: len(colors) // 64 + 1], colors))


def _format_of(path: Path) -> ModuleType | None:
    if path.suffix.lower() in depth_table.SUFFIXES and depth_table.holds_image(path):
        return depth
    lower = path.name.lower()
    for name, suffixes in _SUFFIXES.items():
        if lower.endswith(suffixes):
            return import_module(f"facetorch.io.{name}")
    return None


def _locate(path: Path, texture: Path | None) -> tuple[ModuleType, Companions]:
    if not path.is_file():
        raise ScanError("it is not a file" if path.exists() else "no such file")
    module = _format_of(path)
    if module is None:
        known = " ".join(suffix for suffix in SCAN_SUFFIXES if not suffix.endswith(".gz"))
        raise ScanError(f"its suffix is not one of {known}")
    if not path.stat().st_size:
        raise ScanError("it is empty")
    found = module.companions(path) if hasattr(module, "companions") else Companions()
    return module, replace(found, textures=(texture,), materials=(), missing=()) if texture else found


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Parsers give the cause; this adds the file."""
    try:
        yield
    except EOFError as error:
        raise ScanError(f"{path}: it is truncated: {error}") from error
    except (ScanError, OSError, isal_zlib.error) as error:  # type: ignore[misc]
        raise ScanError(f"{path}: {error}") from error
