"""A pinhole camera with its lens."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from facetorch.errors import ScanError
from facetorch.rgbd.lens import Lens

Size = tuple[int, int]  # width and height
SAME_SHAPE = 0.008  # between ratios of width to height; 848x480 and 1280x720 differ by 0.006
SAME_FOCAL_LENGTH = 1.03


@dataclass(frozen=True)
class Camera:
    fx: float
    fy: float
    cx: float
    cy: float
    size: Size | None = None  # that it was calibrated at
    step_mm: float | None = None  # what 1 means in its depth images
    lens: Lens | None = None

    def __post_init__(self) -> None:
        if not (min(self.fx, self.fy, *(self.size or ())) > 0 and math.isfinite(self.fx + self.fy + self.cx + self.cy)):
            raise ValueError("focal lengths and the image's size must be positive numbers")

    def for_image(self, size: Size) -> tuple["Camera", list[str]]:
        """This camera in the pixels of an image of `size`, and doubts about it."""
        warnings = []
        if max(self.fx / self.fy, self.fy / self.fx) > SAME_FOCAL_LENGTH:
            warnings.append(f"its camera's fx and fy disagree ({self.fx:g} and {self.fy:g}): check the intrinsics")
        if self.lens and not self.lens.is_known:
            warnings.append(f"its lens distortion is ignored, because the model ({self.lens}) is not supported")
        width, height = self.size or self._implied_size(size)
        if not same_shape((width, height), size):
            raise ScanError(
                f"it is {size[0]}x{size[1]}, but its camera is for {width}x{height}, which has another shape: "
                "set dataset.reader.intrinsics=[fx,fy,cx,cy]"
            )
        if self.size is None and (width, height) != size:
            warnings.append(f"its intrinsics seem to be for an image of {width}x{height}, and were scaled from that")
        across, down = size[0] / width, size[1] / height
        fx, fy = self.fx * across, self.fy * across  # one factor, so that a rounded side does not stretch the face
        return replace(self, fx=fx, fy=fy, cx=self.cx * across, cy=self.cy * down, size=size), warnings

    def _implied_size(self, size: Size) -> Size:
        """`size`, unless the principal point is the middle of a larger image of the same shape."""
        across, down = 2 * self.cx / size[0], 2 * self.cy / size[1]
        if min(across, down) < 1.4 or abs(across / down - 1) > 0.06:
            return size
        ratio = (across + down) / 2
        if abs(round(2 * ratio) / 2 / ratio - 1) < 0.03:  # sizes usually differ by a round factor
            ratio = round(2 * ratio) / 2
        return round(size[0] * ratio), round(size[1] * ratio)

    def unproject(self, pixels: np.ndarray, depths: np.ndarray) -> np.ndarray:
        """Points [N, 3] with x right, y down and z away, from row-major indices [N] into `size` and their depths."""
        points = np.empty((len(pixels), 3), np.float32)
        x, y = _rays(self)
        points[:, 0], points[:, 1], points[:, 2] = x.take(pixels) * depths, y.take(pixels) * depths, depths
        return points


def same_shape(one: Size, other: Size) -> bool:
    """Whether one image can be a resized copy of the other, whose sides were rounded."""
    rounding = 0.5 / min(*one, *other)
    return abs(one[0] * other[1] / (one[1] * other[0]) - 1) <= SAME_SHAPE + rounding


@lru_cache(maxsize=4)
def _rays(camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's x and y [H, W] at a depth of 1."""
    assert camera.size is not None
    columns, rows = (np.arange(side, dtype=np.float32) for side in camera.size)
    x, y = np.meshgrid((columns - camera.cx) / camera.fx, (rows - camera.cy) / camera.fy)
    return camera.lens.undistort(x, y) if camera.lens and camera.lens.is_known else (x, y)
