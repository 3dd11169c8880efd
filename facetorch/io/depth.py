"""Depth images, orthographic range images, and NumPy files of either or of points."""

import re
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import PositiveFloat

from facetorch.errors import ScanError
from facetorch.io.camera import Camera, read_camera
from facetorch.io.companions import Companions, find, image_beside
from facetorch.io.images import grid_colors, opened
from facetorch.io.limits import MAX_BYTES, MAX_POINTS, check_limit
from facetorch.io.polygons import stack_columns
from facetorch.io.xyz import LEAST_ROWS, MOST_COLUMNS, scan_from_rows
from facetorch.scan import Scan
from facetorch.settings import Settings

_DEPTH_WORD = re.compile("depth|range", re.I)
_COLOR_WORDS = ("color", "colour", "rgb", "portrait", "texture")
_NOT_DEPTH = re.compile(
    r"(?<![a-z])(ir|infrared|confidence|mask|landmarks?|colou?r|rgb|portrait|texture)[\W\d_]*$", re.I
)
_CAMERA_FILES = ("intrinsics.json", "intrinsic.json", "camera_intrinsic.json", "camera_intrinsics.json", "camera.json")


class DepthSettings(Settings):
    intrinsics: tuple[PositiveFloat, PositiveFloat, float, float] | None = None  # fx, fy, cx, cy in pixels
    depth_step_mm: PositiveFloat | None = None  # what 1 means in the image; 1000 for metres
    pixel_mm: PositiveFloat | None = None  # makes images orthographic, with pixels this far apart
    nearer: Literal["higher", "lower"] = "higher"  # which values of an orthographic image are nearer the viewer


def is_scan(path: Path) -> bool:
    named_depth = bool(_DEPTH_WORD.search(path.stem))
    if _NOT_DEPTH.search(path.stem) and not named_depth:
        return False
    if path.suffix.lower() == ".npy":
        array = _mapped(path)
        kind = _array_kind(array)
        if kind == "points":
            return max(array.shape) >= LEAST_ROWS and array.dtype.kind == "f"  # integers would be a mesh's triangles
        return kind is not None and (array.itemsize > 1 or named_depth)
    with opened(path) as image:
        return image.mode.startswith(("I", "F")) or named_range(path)  # Texas 3DFRD's range images have 8 bits


def named_range(path: Path) -> bool:
    """As `a_range.png` and `aRange.png` are, and `orange.png` is not."""
    return bool(re.search(r"(?:(?<![A-Za-z])(?i:range)|Range)$", path.stem))


def companions(path: Path) -> Companions:
    """Colour is `a_color.png` for `a_depth.png`, `color/a.jpg` for `depth/a.png`, or `a.jpg` or `a_color.jpg`."""
    if path.suffix.lower() == ".npy" and _array_kind(_mapped(path)) == "points":
        return Companions()
    folder, stem = path.absolute().parent, path.stem
    swapped = [_DEPTH_WORD.sub(word, stem) for word in _COLOR_WORDS] if _DEPTH_WORD.search(stem) else []
    bare = re.sub(r"[-_. ]?(depth|range)$", "", stem, flags=re.I)
    texture = image_beside(folder, *swapped, *(f"{stem}_{word}" for word in _COLOR_WORDS))
    if texture is None and _DEPTH_WORD.fullmatch(folder.name):
        beside = (image_beside(folder.with_name(word), stem, *swapped) for word in (*_COLOR_WORDS, "image"))
        texture = next(filter(None, beside), None)
    if texture is None:
        names = [name + suffix for name in (stem, bare) for suffix in (".jpg", ".jpeg", ".bmp", ".ppm", ".png")]
        images = (find(folder, [name]) for name in names if name.casefold() != path.name.casefold())
        texture = next((image for image in images if image and not _holds_depth(image)), None)
    cameras = [find(folder, [f"{stem}.json", f"{bare}.json"])]
    cameras += [find(parent, _CAMERA_FILES) for parent in [folder, *folder.parents][:3]]
    return Companions((texture,), sidecars=tuple(filter(None, cameras)))


def _holds_depth(path: Path) -> bool:
    """A PNG of the same name as a depth array may be the same depth, or a grey preview of it."""
    if path.suffix.lower() != ".png":
        return False
    with opened(path) as image:
        return image.mode not in ("RGB", "RGBA")


def read(path: Path, found: Companions, settings: DepthSettings) -> Scan:
    values = _read_array(path) if path.suffix.lower() == ".npy" else _read_image(path)
    kind = _array_kind(values) if path.suffix.lower() == ".npy" else "depth"
    if kind == "points":
        return scan_from_rows(values if values.shape[1] <= MOST_COLUMNS else values.T)
    rows, columns = values.shape[:2]
    if kind == "grid":
        return Scan.from_arrays(values, grid_colors(found.texture, rows, columns, np.arange(rows * columns)))

    values = values.reshape(-1)
    holes = (values == 0) | (values == 65535 if values.dtype.kind in "iu" else ~np.isfinite(values))
    pixels = np.flatnonzero(~holes if settings.pixel_mm else ~holes & (values > 0))
    depths = values.take(pixels).astype(np.float32)
    if settings.pixel_mm:
        if settings.depth_step_mm is None:
            raise ScanError("a range image needs its depth scale: set dataset.reader.depth_step_mm")
        row, column = np.divmod(pixels, columns)
        z = depths * (settings.depth_step_mm if settings.nearer == "higher" else -settings.depth_step_mm)
        points = stack_columns([column * settings.pixel_mm, (rows - 1 - row) * settings.pixel_mm, z])
    else:
        camera = _camera_for(found, settings, rows, columns)
        points = camera.unproject(pixels, depths * (settings.depth_step_mm or camera.step_mm or 1), columns)
    return Scan.from_arrays(points, grid_colors(found.texture, rows, columns, pixels))


def _camera_for(found: Companions, settings: DepthSettings, rows: int, columns: int) -> Camera:
    camera = Camera(*settings.intrinsics) if settings.intrinsics else read_camera(found.sidecars)
    if camera is None:
        raise ScanError(
            "a depth image needs its camera: put intrinsics.json beside it, or set "
            "dataset.reader.intrinsics=[fx,fy,cx,cy] (dataset.reader.pixel_mm for an orthographic range image)"
        )
    if camera.size not in (None, (columns, rows)):
        raise ScanError(
            f"it is {columns}x{rows}, but its camera file is for {'x'.join(map(str, camera.size or ()))}: "
            "set dataset.reader.intrinsics=[fx,fy,cx,cy]"
        )
    return camera


def _read_image(path: Path) -> np.ndarray:
    with opened(path) as image:
        check_limit(image.width * image.height, MAX_POINTS, "points")
        values = np.asarray(image.convert("RGB") if image.mode == "P" else image)
    if values.ndim == 3:
        if values.shape[2] > 2 and (values[..., 1:3] != values[..., :1]).any():
            raise ScanError("it is a colour picture, not a depth image: save depth as one 16-bit channel")
        values = values[..., 0]
    return values


def _array_kind(array: np.ndarray) -> Literal["points", "depth", "grid"] | None:
    shape, dtype = array.shape, array.dtype
    if dtype.kind not in "fiu" or min(shape, default=0) < 1:
        return None
    if len(shape) == 2 and 3 <= min(shape) <= MOST_COLUMNS:
        return "points"
    if shape[2:] in ((), (1,)) and len(shape) > 1 and min(shape[:2]) > MOST_COLUMNS:
        return "depth"
    return "grid" if shape[2:] == (3,) and dtype.kind == "f" else None


def _mapped(path: Path) -> np.ndarray:
    """A NumPy file whose header has been read and checked against its size. No pickle is loaded."""
    try:
        return np.asarray(np.lib.format.open_memmap(path, "r"))
    except Exception as error:  # the header is a Python literal, whose parser raises many kinds
        raise ScanError(f"it is truncated, or not a NumPy array of numbers: {error}") from error


def _read_array(path: Path) -> np.ndarray:
    array = _mapped(path)
    kind, shape = _array_kind(array), list(array.shape)
    if kind is None:
        raise ScanError(f"it holds {array.dtype} {shape}, not depth [H, W] or points [N, 3], [N, 6] or [H, W, 3]")
    check_limit(max(shape) if kind == "points" else shape[0] * shape[1], MAX_POINTS, "points")
    check_limit(array.nbytes, MAX_BYTES, "bytes")
    return array
