"""Depth images, orthographic range images, and NumPy files of either or of points."""

from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import PositiveFloat

from facetorch.errors import ScanError
from facetorch.io import depth_table
from facetorch.io.camera_files import camera_files, read_camera
from facetorch.io.companions import Companions
from facetorch.io.depth_images import has_16_bit_channels, read_exr, read_image, read_raw
from facetorch.io.frame_names import color_image, named_depth, named_other_stream, named_range
from facetorch.io.images import grid_scan, opened, read_texture
from facetorch.io.limits import MAX_BYTES, MAX_POINTS, check_limit
from facetorch.io.polygons import stack_columns
from facetorch.io.xyz import LEAST_ROWS, MOST_COLUMNS, scan_from_rows
from facetorch.rgbd.camera import Camera, Size
from facetorch.rgbd.frame import check_bits
from facetorch.scan import Scan
from facetorch.settings import Settings

_RAW_SUFFIXES = (".raw", ".bin")


class DepthSettings(Settings):
    intrinsics: tuple[PositiveFloat, PositiveFloat, float, float] | None = None  # fx, fy, cx, cy in pixels
    depth_step_mm: PositiveFloat | None = None  # what 1 means in the image; 1000 for metres
    pixel_mm: PositiveFloat | None = None  # makes images orthographic, with pixels this far apart
    nearer: Literal["higher", "lower"] = "higher"  # which values of an orthographic image are nearer the viewer


def is_scan(path: Path) -> bool:
    suffix = path.suffix.lower()
    if named_other_stream(path):
        return False
    if suffix == ".npy":
        array = _mapped(path)
        kind = _array_kind(array)
        if kind == "points":
            return max(array.shape) >= LEAST_ROWS and array.dtype.kind == "f"  # integers would be a mesh's triangles
        return kind is not None and (array.itemsize > 1 or named_depth(path))
    if suffix == ".exr":
        return True
    if suffix == ".bin":
        return named_depth(path)
    if suffix in (".raw", *depth_table.SUFFIXES):  # a wide table may also hold scores
        return named_depth(path) or bool(camera_files(path))
    with opened(path) as image:
        if not has_16_bit_channels(image):
            return image.mode.startswith(("I", "F")) or named_range(path)  # Texas 3DFRD's range images have 8 bits
    return read_image(path).size > 0  # which raises for a colour picture


def companions(path: Path) -> Companions:
    if path.suffix.lower() == ".npy" and _array_kind(_mapped(path)) == "points":
        return Companions()
    return Companions((color_image(path),), sidecars=camera_files(path))


def read(path: Path, found: Companions, settings: DepthSettings) -> Scan:
    values = _read_values(path, found, settings)
    kind = _array_kind(values) if path.suffix.lower() == ".npy" else "depth"
    if kind == "points":
        return scan_from_rows(values if values.shape[1] <= MOST_COLUMNS else values.T)
    rows, columns = values.shape[:2]
    if kind == "grid":
        return grid_scan(values, found.texture, rows, columns, np.arange(rows * columns))
    values = values.reshape(rows, columns)
    settings = _with_stated_scale(path, settings)
    if settings.pixel_mm:
        return _range_scan(values, found.texture, settings.pixel_mm, settings)
    if settings.depth_step_mm is None:
        check_bits(values)  # before the camera is missed, since none would help
    camera = _camera_for(path, found, settings, (columns, rows))
    colors = read_texture(found.texture) if found.texture else None
    return Scan.from_depth(values, camera, colors, settings.depth_step_mm)


def _read_values(path: Path, found: Companions, settings: DepthSettings) -> np.ndarray:
    suffix = path.suffix.lower()
    if suffix == ".npy":
        return _read_array(path)
    if suffix in _RAW_SUFFIXES:
        camera = read_camera(path, found.sidecars, None, _given_camera(settings))
        return read_raw(path, camera.size if camera else None)
    if suffix in depth_table.SUFFIXES:
        return depth_table.read_table(path)
    return read_exr(path) if suffix == ".exr" else read_image(path)


def _with_stated_scale(path: Path, settings: DepthSettings) -> DepthSettings:
    """A range image from `facetorch normalize` states its scale in its PNG's text fields. Settings still win."""
    if path.suffix.lower() != ".png" or settings.intrinsics:
        return settings
    with opened(path) as image:
        if "pixel_mm" not in image.info:
            return settings
        scale = {name: getattr(settings, name) or image.info.get(name) for name in ("pixel_mm", "depth_step_mm")}
        return DepthSettings(**scale, nearer=settings.nearer)


def _range_scan(values: np.ndarray, texture: Path | None, pixel_mm: float, settings: DepthSettings) -> Scan:
    """From an orthographic image."""
    if settings.depth_step_mm is None:
        raise ScanError("a range image needs its depth scale: set dataset.reader.depth_step_mm")
    rows, columns = values.shape
    holes = (values == 0) | (values == 65535 if values.dtype.kind in "iu" else ~np.isfinite(values))
    pixels = np.flatnonzero(~holes)
    row, column = np.divmod(pixels, columns)
    step_mm = settings.depth_step_mm if settings.nearer == "higher" else -settings.depth_step_mm
    z = values.take(pixels).astype(np.float32) * step_mm
    return grid_scan(stack_columns([column * pixel_mm, (rows - 1 - row) * pixel_mm, z]), texture, rows, columns, pixels)


def _given_camera(settings: DepthSettings) -> Camera | None:
    return Camera(*settings.intrinsics) if settings.intrinsics else None


def _camera_for(path: Path, found: Companions, settings: DepthSettings, size: Size) -> Camera:
    camera = read_camera(path, found.sidecars, size, _given_camera(settings))
    if camera is None:
        raise ScanError(
            "a depth image needs its camera: put intrinsics.json beside it, or set "
            "dataset.reader.intrinsics=[fx,fy,cx,cy] (dataset.reader.pixel_mm for an orthographic range image)"
        )
    return camera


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
