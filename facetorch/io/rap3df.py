"""RAP3DF's .data files: a head cropped from a Kinect v2 depth image, with no header."""

import re
from pathlib import Path

import numpy as np

from facetorch.errors import ScanError
from facetorch.io.companions import Companions, find
from facetorch.io.images import grid_scan
from facetorch.rgbd.camera import Camera
from facetorch.scan import Scan

ROWS, COLUMNS = 149, 119
CAMERA = Camera(
    fx=365, fy=365, cx=59, cy=74, size=(COLUMNS, ROWS)
)  # the database stores none; these give life-size heads
_TEXTURES = {r"(.*)k1_box_xyz_depth\.data": r"\1k1_box_xy.bmp", r"depth_(bgRm_.*)\.data": r"depth_rgb_\1.bmp"}


def is_scan(path: Path) -> bool:
    """Infrared images and raw depth have the same suffix and size, so the name decides."""
    return any(re.fullmatch(pattern, path.name, re.I) for pattern in _TEXTURES)


def companions(path: Path) -> Companions:
    texture = f"{path.stem}.bmp"
    for pattern, template in _TEXTURES.items():
        if name := re.fullmatch(pattern, path.name, re.I):
            texture = name.expand(template)
    return Companions((find(path.parent, [texture]),))


def read(path: Path, found: Companions) -> Scan:
    """In mm, with y up and z towards the camera."""
    size = path.stat().st_size
    if size != 2 * ROWS * COLUMNS:
        raise ScanError(f"it is truncated, or not RAP3DF depth: it has {size:,} bytes, not {2 * ROWS * COLUMNS:,}")
    codes = np.frombuffer(path.read_bytes(), "<u2")
    pixels = np.flatnonzero(codes)
    steps = codes[pixels].astype(np.float32)
    depths_mm = np.where(steps < 128, 512 + 4 * steps, 1024 + 8 * (steps - 128))
    points = CAMERA.unproject(pixels, depths_mm) * np.array([1, -1, -1], np.float32)
    return grid_scan(points, found.texture, ROWS, COLUMNS, pixels)
