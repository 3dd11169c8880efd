"""Pinhole cameras, and the JSON files in which Open3D and RealSense save them."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from facetorch.errors import ScanError
from facetorch.io.limits import check_limit
from facetorch.io.polygons import stack_columns

_MAX_BYTES = 1 << 20


@dataclass(frozen=True)
class Camera:
    fx: float
    fy: float
    cx: float
    cy: float
    size: tuple[int, int] | None = None  # the width and height that it was calibrated at
    step_mm: float | None = None

    def unproject(self, pixels: np.ndarray, depths: np.ndarray, width: int) -> np.ndarray:
        """Points [N, 3] with x right, y down and z away, from row-major indices [N] and their depths [N]."""
        rows = pixels // width
        x = ((pixels - rows * width).astype(np.float32) - self.cx) / self.fx * depths
        y = (rows.astype(np.float32) - self.cy) / self.fy * depths
        return stack_columns([x, y, depths])


def read_camera(paths: tuple[Path, ...]) -> Camera | None:
    """The camera in the first of these JSON files that describes one."""
    for path in paths:
        check_limit(path.stat().st_size, _MAX_BYTES, f"bytes in {path.name}")
        try:
            if camera := _camera(json.loads(path.read_bytes())):
                return camera
        except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError) as error:
            raise ScanError(f"the intrinsics in {path} cannot be read: {error}") from error
    return None


def _camera(saved: Any) -> Camera | None:
    if not isinstance(saved, dict):
        return None
    outer = {key.lower(): value for key, value in saved.items()}
    inner = next((outer[key] for key in ("depth_intrinsics", "intrinsics", "intrinsic") if key in outer), None)
    fields = outer | {key.lower(): value for key, value in inner.items()} if isinstance(inner, dict) else outer
    if "intrinsic_matrix" in fields:
        matrix = np.array(fields["intrinsic_matrix"], float).reshape(3, 3)
        matrix = matrix.T if matrix[2, :2].any() else matrix  # Open3D lists it column by column
        values = matrix[0, 0], matrix[1, 1], matrix[0, 2], matrix[1, 2]
    elif "fx" in fields:
        centre = ("ppx", "ppy") if "ppx" in fields else ("cx", "cy")
        values = fields["fx"], fields.get("fy", fields["fx"]), fields[centre[0]], fields[centre[1]]
    else:
        return None
    fx, fy, cx, cy = map(float, values)
    scale = float(fields.get("depth_scale", fields.get("depth_units", 1)))
    if not (min(fx, fy, scale) > 0 and math.isfinite(fx + fy + cx + cy + scale)):
        raise ValueError("focal lengths and the depth scale must be positive numbers")
    size = (int(fields["width"]), int(fields["height"])) if "width" in fields and "height" in fields else None
    # RealSense gives metres a step (0.001), and Open3D steps a metre (1000). A scale of 1 says nothing.
    return Camera(fx, fy, cx, cy, size, None if scale == 1 else 1000 * min(scale, 1 / scale))
