"""Decoding textures and depth images."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from facetorch.errors import ScanError
from facetorch.io.limits import MAX_PIXELS, check_limit
from facetorch.rgbd.frame import Frame, resized
from facetorch.scan import Scan, finite

_DECODERS = ("PNG", "JPEG", "BMP", "PPM", "TIFF", "TGA", "WEBP")  # none of these starts another program


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    """An image whose header has been read, but not its pixels."""
    try:
        with Image.open(path, formats=_DECODERS) as image:
            check_limit(image.width * image.height, MAX_PIXELS, "pixels")
            yield image
    except UnidentifiedImageError as error:
        raise ScanError(f"{path.name} is not an image") from error
    except Exception as error:  # Pillow's decoders raise many kinds
        raise ScanError(f"the image {path.name} cannot be read: {error}") from error


def read_texture(path: Path) -> np.ndarray:
    """[H, W, 3] uint8."""
    with opened(path) as image:
        if image.mode.startswith("I"):
            return np.repeat((np.asarray(image) >> 8).astype(np.uint8)[..., None], 3, 2)
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def grid_scan(points: np.ndarray, texture: Path | None, rows: int, columns: int, pixels: np.ndarray) -> Scan:
    """`points` at some `pixels` (row-major indices) of a grid, coloured by an image that is registered with it."""
    if texture is None:
        return Scan.from_arrays(points)
    image, warnings = resized(read_texture(texture), (columns, rows))
    colors = None if image is None else image.reshape(-1, 3).take(pixels, 0)
    return Scan.from_frame(Frame(points, colors, tuple(warnings), color_left_out=image is None))


def texture_map(
    paths: Sequence[Path | None], uv: np.ndarray, numbers: np.ndarray | None = None
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """`Scan.uv` and `Scan.image`, from coordinates [T, 3, 2] measured from the bottom left, as mesh formats do.

    `numbers` [T] says which of `paths` each triangle uses, or -1 for none. Several images are stacked into one.
    """
    distinct = list(dict.fromkeys(filter(None, paths)))
    if not distinct or not len(uv) or (numbers is not None and numbers.max() < 0):
        return None, None
    uv = finite(uv.astype(np.float32))
    if uv.min() < 0 or uv.max() > 1:  # textures repeat
        uv = (uv - np.floor(uv.mean(1, keepdims=True))).clip(0, 1)
    uv[..., 1] = 1 - uv[..., 1]
    if numbers is None or (len(distinct) == 1 and all(paths) and numbers.min() >= 0):
        return uv, read_texture(distinct[0])

    sizes = []
    for path in distinct:
        with opened(path) as image:
            sizes.append(image.size)
    widths, heights = np.array([*sizes, (1, 1)]).T  # the last is one grey pixel, for triangles without a texture
    tops = np.cumsum(heights) - heights
    check_limit(int(heights.sum() * widths.max()), MAX_PIXELS, "pixels in its textures")
    atlas = np.full((heights.sum(), widths.max(), 3), 128, np.uint8)
    for path, top, height, width in zip(distinct, tops, heights, widths, strict=False):
        atlas[top : top + height, :width] = read_texture(path)
    tile_of = {path: index for index, path in enumerate(distinct)}
    tile = np.array([tile_of[path] if path else -1 for path in [*paths, None]])[numbers][:, None]  # [T, 1]
    uv[..., 0] = np.clip(uv[..., 0] * widths[tile], 0.5, widths[tile] - 0.5) / atlas.shape[1]
    uv[..., 1] = (np.clip(uv[..., 1] * heights[tile], 0.5, heights[tile] - 0.5) + tops[tile]) / atlas.shape[0]
    return uv, atlas
