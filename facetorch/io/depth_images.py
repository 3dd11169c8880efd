"""Decoding the values of depth images exactly: PNG, TIFF, PGM, PFM, OpenEXR and raw dumps."""

import math
from pathlib import Path

import numpy as np
from PIL import Image

from facetorch.errors import ScanError
from facetorch.io.images import opened
from facetorch.io.limits import MAX_BYTES, MAX_POINTS, check_limit, read_bytes
from facetorch.rgbd.camera import Size


def read_image(path: Path) -> np.ndarray:
    """[H, W], in the file's own type."""
    with opened(path) as image:
        check_limit(image.width * image.height, MAX_POINTS, "points")
        two_bytes = has_16_bit_channels(image)
        if image.format == "PPM" and image.mode == "I":
            _keep_pgm_values(image)
        values = np.asarray(image.convert("RGB") if image.mode == "P" else image)
    if two_bytes:
        values = values.astype(np.uint16) << 8 | _low_bytes(path)
    if values.ndim == 2:
        return values
    return _one_channel(list(values.transpose(2, 0, 1)[: 3 if values.shape[2] > 2 else 1]))


def has_16_bit_channels(image: Image.Image) -> bool:
    """Whether it is a PNG with three or four channels, of which Pillow gives only the high bytes."""
    return image.format == "PNG" and image.tile[0][3] in ("RGB;16B", "RGBA;16B")  # type: ignore[attr-defined]


def _low_bytes(path: Path) -> np.ndarray:
    """Decoding in the other byte order gives the bytes that Pillow would drop."""
    with opened(path) as image:
        image.tile = [image.tile[0]._replace(args=f"{image.mode};16L")]  # type: ignore[attr-defined]
        return np.asarray(image)


def _keep_pgm_values(image: Image.Image) -> None:
    """Pillow would stretch the values of a PGM file so that its stated maximum, such as 4095, becomes 65535."""
    tile = image.tile[0]  # type: ignore[attr-defined]
    if tile.codec_name == "ppm":
        tile = tile._replace(codec_name="raw", args="I;16B")
    elif tile.codec_name == "ppm_plain":
        tile = tile._replace(args=(tile.args[0], 65535))
    image.tile = [tile]  # type: ignore[attr-defined]


def read_exr(path: Path) -> np.ndarray:
    """[H, W]: the channel named Z or depth, in any layer, or else the one that the others repeat or leave empty."""
    import OpenEXR

    try:
        values = 0
        for part in OpenEXR.File(str(path), header_only=True).parts:
            low, high = part.header["dataWindow"]
            pixels = math.prod(int(last) - int(first) + 1 for first, last in zip(low, high, strict=True))
            check_limit(pixels, MAX_POINTS, "points")
            values += pixels * len(part.header["channels"])
        check_limit(4 * values, MAX_BYTES, "bytes when unpacked")
        parts = OpenEXR.File(str(path), separate_channels=True).parts
        channels = {name.lower(): channel.pixels for part in parts for name, channel in part.channels.items()}
    except (RuntimeError, ValueError, LookupError) as error:
        raise ScanError(f"it is truncated, or not an OpenEXR image: {error}") from error
    if not channels or any(plane.ndim != 2 or plane.dtype.kind not in "fu" for plane in channels.values()):
        raise ScanError("it is truncated, or not a flat OpenEXR image")
    if len(channels) > 1:
        channels = {name: plane for name, plane in channels.items() if name.split(".")[-1] != "a"} or channels
    for word in "depth", "z":
        if named := [plane for name, plane in channels.items() if word in name.split(".")]:
            return named[0]
    return _one_channel(list(channels.values()))


def _one_channel(channels: list[np.ndarray]) -> np.ndarray:
    filled = [channel for channel in channels if (channel > 0).any()] or channels
    if not all(np.array_equal(channel, filled[0], equal_nan=True) for channel in filled[1:]):
        bits = 8 * filled[0].itemsize
        raise ScanError(
            f"it is a colour picture with {bits} bits a channel, not a depth image: save depth as one 16-bit channel"
        )
    return filled[0]


def read_raw(path: Path, size: Size | None) -> np.ndarray:
    """[H, W] of little-endian uint16 or float32 with no header, in the shape of its camera's `size`."""
    if size is None:
        raise ScanError("raw depth needs its width and height: keep its _metadata.csv or an intrinsics.json beside it")
    data = read_bytes(path)
    for dtype in np.dtype("<u2"), np.dtype("<f4"):
        scale = math.sqrt(len(data) / dtype.itemsize / math.prod(size))
        width, height = round(size[0] * scale), round(size[1] * scale)
        if width * height * dtype.itemsize == len(data) and width * size[1] == height * size[0]:
            check_limit(width * height, MAX_POINTS, "points")
            return np.frombuffer(data, dtype).reshape(height, width)
    raise ScanError(f"it is truncated, or not 16-bit or float depth of {size[0]}x{size[1]}: it has {len(data):,} bytes")
