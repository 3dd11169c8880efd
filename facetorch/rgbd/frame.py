"""One frame of a depth camera as coloured points."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from facetorch.errors import ScanError
from facetorch.rgbd.blur import is_blurred, without_blur
from facetorch.rgbd.camera import Camera, Size, same_shape
from facetorch.rgbd.registration import is_registered

FARTHEST = 1e8  # renderers give the background a depth beyond this
MOST_METRES = 20  # typical depths under this are in metres
COLOR_LEFT_OUT = "its colour is left out"


class Frame(NamedTuple):
    points: np.ndarray  # [N, 3]
    colors: np.ndarray | None  # [N, 3] uint8
    warnings: tuple[str, ...]
    color_left_out: bool


def unproject(values: np.ndarray, camera: Camera, image: np.ndarray | None, step_mm: float | None) -> Frame:
    """`values` is depth [H, W], and `image` is colour [h, w, 3] uint8. The points are in mm if a step is known."""
    if step_mm is None:
        check_bits(values)
    size = values.shape[1], values.shape[0]
    camera, warnings = camera.for_image(size)
    with np.errstate(all="ignore"):
        depth = values.astype(np.float32, order="C")
        largest = 65504 if values.dtype == np.float16 else 65535  # of 16 bits, which marks a hole
        depth[(depth == largest) | (depth > FARTHEST) | ~(depth > 0)] = 0
    if is_blurred(depth):
        depth = without_blur(depth, camera.fx)
    pixels = np.flatnonzero(depth > 0)
    depths = depth.take(pixels)
    if step_mm is None and camera.step_mm:  # the camera's step is that of its integers, and exports are often in metres
        step_mm = 1000 if _in_metres(depths) else camera.step_mm

    has_image = image is not None
    if image is not None:
        image, problems = resized(image, size)
        warnings += problems
    if image is not None and not is_registered(depth, image):
        image = None
        reason = "it is not registered with the depth: align the two when you capture them"
        warnings.append(f"{COLOR_LEFT_OUT}, because {reason}")
    colors = None if image is None else image.reshape(-1, 3).take(pixels, 0)
    points = camera.unproject(pixels, depths * (step_mm or 1))
    return Frame(points, colors, tuple(warnings), color_left_out=has_image and colors is None)


def check_bits(values: np.ndarray) -> None:
    if values.itemsize == 1:
        raise ScanError(
            "it has only 8 bits of depth, too few for a face, so it is likely a preview: save the depth with 16 bits, "
            "or set dataset.reader.depth_step_mm if its values are true distances"
        )


def resized(image: np.ndarray, size: Size) -> tuple[np.ndarray | None, list[str]]:
    """A colour image at the depth's `size`; or None and a warning, if its shape shows that it is not registered."""
    height, width = image.shape[:2]
    if (width, height) == size:
        return image, []
    if not same_shape((width, height), size):
        reason = f"it is {width}x{height}, and so not registered with the {size[0]}x{size[1]} depth"
        return None, [f"{COLOR_LEFT_OUT}, because {reason}"]
    return np.asarray(Image.fromarray(image).resize(size, Image.Resampling.BILINEAR)), []


def _in_metres(depths: np.ndarray) -> bool:
    return len(depths) > 0 and bool(np.median(depths[:: len(depths) // 1000 + 1]) < MOST_METRES)
