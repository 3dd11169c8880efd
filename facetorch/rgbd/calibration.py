"""Finding cameras in the nested fields that depth cameras and their tools save.

Names are compared without letter case and punctuation, so `intrinsic_matrix` is also `intrinsicMatrix`.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from facetorch.rgbd.camera import Camera, Size
from facetorch.rgbd.lens import Lens

Fields = dict[str, Any]
BAD_FIELDS = (ValueError, TypeError, LookupError, ArithmeticError, RecursionError)  # what these functions may raise

_MATRICES = ("intrinsicmatrix", "cameramatrix", "k", "camk", "intrinsics", "intrinsic", "cameraintrinsics", "mtx")
_FX, _FY = ("fx", "flx", "focallengthx"), ("fy", "fly", "focallengthy")
_CX, _CY = ("ppx", "cx", "principalpointx"), ("ppy", "cy", "principalpointy")
# What stands before `width` and `height`, or names the pair. The size that a matrix refers to outranks the image's.
_REFERENCES = "intrinsicmatrixreferencedimensions", "intrinsicreferencedimension", "referencedimensions", "reference"
_SIZES = (*_REFERENCES, "", "image", "resolution", "imagesize", "imageresolution", "imsize", "size")
_SCALES = ("depthscale", "depthunits", "depthunit", "depthfactor", "depthmapfactor", "depthunitscalefactor")
_MODELS = ("distortionmodel", "cameramodel", "distortion", "model")
_COEFFICIENTS = (
    "coeffs",
    "distortioncoefficients",
    "distortioncoeffs",
    "distcoeffs",
    "distcoefs",
    "distortion",
    "dist",
    "d",
)
_BROWN_ORDER = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6", "s1", "s2", "s3", "s4")
_MODEL_NAMES = {  # the digits are RealSense's numbers for them
    "none": r"(.*distortion)?none|0",
    "inverse brown": r".*inversebrown.*|2",
    "fisheye": r".*(fisheye|equidistant|kannala).*|kb4|5",
    "brown": r".*(brown|plumbbob|rational|radtan|radialtangential|opencv|pinhole).*|[14]|",
}
# Azure Kinect's depth modes: the image's size, the sensor's side in its pixels, and the corner of the crop.
_KINECT_MODES = {
    (640, 576): (1024, 192, 180),
    (320, 288): (512, 96, 90),
    (1024, 1024): (1024, 0, 0),
    (512, 512): (512, 0, 0),
}
_MOST_NESTING = 8


def camera_from(intrinsics: Any, size: Size | None) -> Camera | None:
    """The camera in saved fields, a matrix or [fx, fy, cx, cy]. Of several, that of the depth images of `size`."""
    if not isinstance(intrinsics, Mapping):
        return Camera(*_pinhole(intrinsics))
    ranked: dict[tuple[bool, int], Camera] = {}
    for trail, own, fields in _groups(intrinsics):
        for camera in _cameras_in(own, fields):
            other_size = size is not None and camera.size not in (size, None)
            ranked.setdefault((other_size, _stream_rank(trail)), camera)
    if not ranked:
        return None
    return replace(ranked[min(ranked)], step_mm=depth_step_mm(intrinsics))


def depth_step_mm(saved: Mapping) -> float | None:
    """RealSense gives metres a step (0.001), BOP mm a step (0.1), and Open3D steps a metre (1000). 1 says nothing."""
    for _, own, _ in _groups(saved):
        stated = _first(own, _SCALES)
        if stated is None or (isinstance(stated, str) and stated.isalpha()):
            continue
        scale = float(stated)
        if not 0 < scale < math.inf:
            raise ValueError("the depth scale must be a positive number")
        if scale <= 0.01:
            return 1000 * scale
        if scale >= 50:
            return 1000 / scale
        if scale != 1:
            return scale
    return None


def _groups(saved: Mapping, trail: str = "", outer: Fields | None = None) -> Iterator[tuple[str, Fields, Fields]]:
    """Each group of fields: the names that lead to it, its own fields, and those with the ones round it."""
    own = _named(saved)
    fields = (outer or {}) | own
    yield trail, own, fields
    if trail.count("/") == _MOST_NESTING:
        return
    for stream in "depth", "color", "rgb":  # depth_fx and depth_width form a group too
        prefixed = {name.removeprefix(stream): value for name, value in own.items() if name.startswith(stream)}
        if prefixed:
            yield f"{trail}/{stream}", prefixed, fields | prefixed
    for name, value in own.items():
        for inner in value[:8] if isinstance(value, list) else [value]:
            if isinstance(inner, Mapping):
                yield from _groups(inner, f"{trail}/{name}", fields)


def _stream_rank(trail: str) -> int:
    """A depth camera comes first, and a colour camera last."""
    if "depth" in trail:
        return 0
    return 2 if re.search("colou?r|rgb", trail) else 1


def _cameras_in(own: Fields, fields: Fields) -> list[Camera]:
    """The cameras that one group describes."""
    if "modelparameters" in own:
        return _kinect_cameras(own["modelparameters"], fields)
    fx, matrix = _first(own, _FX), _numbers(own, _MATRICES)
    if fx is not None:
        values = [fx, _first(fields, _FY, fx), _first(fields, _CX), _first(fields, _CY)]
        if None in values:
            raise ValueError("it gives fx, but not cx and cy")
        return [Camera(*_pinhole(values), _size(fields), lens=_lens(fields))]
    return [] if matrix is None else [Camera(*_pinhole(matrix), _size(fields), lens=_lens(fields))]


def _pinhole(numbers: Any) -> tuple[float, float, float, float]:
    """From those four numbers, or from a 3x3 or 4x4 matrix that is listed by rows or by columns."""
    values = np.array(numbers, float).ravel()
    if len(values) in (9, 16):
        matrix = values.reshape(math.isqrt(len(values)), -1)
        matrix = matrix.T if matrix[2, :2].any() else matrix
        values = matrix[[0, 1, 0, 1], [0, 1, 2, 2]]
    if len(values) != 4:
        raise ValueError(f"expected [fx, fy, cx, cy] or a 3x3 matrix, not {len(values)} numbers")
    fx, fy, cx, cy = values.tolist()
    return fx, fy, cx, cy


def _size(fields: Fields) -> Size | None:
    pairs = []
    for name in _SIZES:
        inner = fields.get(name)
        if isinstance(inner, Mapping):
            pairs.append([_named(inner).get("width"), _named(inner).get("height")])
        elif isinstance(inner, list | tuple) and len(inner) == 2:
            pairs.append(list(inner))
        pairs.append([fields.get(f"{name}width"), fields.get(f"{name}height")])
    pairs += [[fields.get("w"), fields.get("h")], [fields.get("resolutionx"), fields.get("resolutiony")]]
    for width, height in pairs:
        if width is not None and height is not None:
            return round(float(width)), round(float(height))
    return None


def _lens(fields: Fields) -> Lens | None:
    for name in _COEFFICIENTS:
        if isinstance(fields.get(name), Mapping):
            fields = fields | _named(fields[name])
    stated = next((fields[name] for name in _MODELS if isinstance(fields.get(name), str | int)), "")
    model = next((name for name, pattern in _MODEL_NAMES.items() if re.fullmatch(pattern, _plain(stated))), None)
    coefficients = np.array(_coefficients(fields, model), float).ravel()
    if not np.isfinite(coefficients).all():
        raise ValueError("the distortion coefficients must be numbers")
    if model != "none" and (model == "fisheye" or coefficients.any()):
        return Lens(model or str(stated)[:40], tuple(coefficients.tolist()))
    if any(name.endswith("lookuptable") and table for name, table in fields.items()):  # as iPhones give it
        return Lens("a lookup table", ())
    return None


def _coefficients(fields: Fields, model: str | None) -> list:
    """In OpenCV's order, from one list, from a radial and a tangential list, or from a field for each."""
    listed = _numbers(fields, (*_COEFFICIENTS, "coefficients"))
    if listed:
        return listed
    radial = _numbers(fields, ("radialdistortion", "radial"))
    if model == "fisheye":
        return radial or [fields.get(name, 0) for name in ("k1", "k2", "k3", "k4")]
    if not radial:
        return [fields.get(name, 0) for name in _BROWN_ORDER]
    tangential = _numbers(fields, ("tangentialdistortion", "tangential")) or [0, 0]
    k2 = radial[1] if len(radial) > 1 else 0
    return [radial[0], k2, *tangential, *radial[2:]]


def _kinect_cameras(parameters: Sequence[float], fields: Fields) -> list[Camera]:
    """Azure Kinect's factory calibration is in shares of the sensor, of which each depth mode shows a part."""
    if "depth" not in _plain(fields.get("purpose", "")):
        return []
    cx, cy, fx, fy, k1, k2, k3, k4, k5, k6, _, _, p2, p1 = map(float, parameters[:14])
    lens = Lens("brown", (k1, k2, p1, p2, k3, k4, k5, k6))
    return [
        Camera(fx * side, fy * side, cx * side - left - 0.5, cy * side - top - 0.5, size, lens=lens)
        for size, (side, left, top) in _KINECT_MODES.items()
    ]


def _numbers(fields: Fields, names: Sequence[str]) -> Any:
    """The first of these fields that is a list. ROS and OpenCV keep a matrix's list under `data`."""
    for name in names:
        value = fields.get(name)
        value = value.get("data") if isinstance(value, Mapping) else value
        if isinstance(value, list | tuple) and value and not isinstance(value[0], Mapping):
            return value
    return None


def _first(fields: Fields, names: Sequence[str], default: Any = None) -> Any:
    return next((fields[name] for name in names if fields.get(name) is not None), default)


def _named(saved: Mapping) -> Fields:
    """With plain names, and with lists in place of arrays and tensors."""
    return {_plain(name): value.tolist() if hasattr(value, "tolist") else value for name, value in saved.items()}


def _plain(name: Any) -> str:
    return re.sub(r"[^a-z0-9]", "", str(name).lower())
