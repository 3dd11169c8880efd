"""A raw scan, as its file holds it."""

import hashlib
import math
import numbers
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from facetorch.errors import ScanError
from facetorch.rgbd.calibration import BAD_FIELDS, camera_from
from facetorch.rgbd.camera import Camera, Size
from facetorch.rgbd.frame import Frame, unproject


@dataclass(frozen=True, eq=False)
class Scan:
    """A cloud or a mesh on the CPU, in the file's own units and axes. Every point is finite."""

    points: Tensor  # [N, 3] float32
    colors: Tensor | None = None  # [N, 3] float32 in 0..1
    triangles: Tensor | None = None  # [T, 3] int64
    uv: Tensor | None = None  # [T, 3, 2] float32: each corner's place in `image`, 0..1 from its top left
    image: Tensor | None = None  # [H, W, 3] uint8
    nose: tuple[float, float, float] | None = None  # overrides the detector
    warnings: tuple[str, ...] = ()  # doubts from reading it, such as "its colour is left out, because ..."
    color_left_out: bool = False  # it came with a colour image that could not be used; `warnings` says why

    def __post_init__(self) -> None:
        optional = self.colors, self.triangles, self.uv, self.image
        if not isinstance(self.points, Tensor) or not all(isinstance(part, Tensor | None) for part in optional):
            raise ScanError("a Scan holds tensors; Scan.from_arrays converts arrays and lists")
        if self.points.ndim != 2 or self.points.shape[1] != 3:
            raise ScanError(f"points must have the shape [N, 3], not {list(self.points.shape)}")

    @cached_property
    def digest(self) -> int:
        """63 bits of a hash of the points. It seeds the scan's random choices and reveals copies."""
        return int.from_bytes(hashlib.sha256(self.points.contiguous().numpy().data).digest()[:8]) >> 1

    @classmethod
    def from_arrays(
        cls, points: Any, colors: Any = None, triangles: Any = None, uv: Any = None, image: Any = None
    ) -> Self:
        """A checked copy of arrays, lists or tensors. Points that are not finite go, with their triangles.

        `points` is [N, 3] or a grid [H, W, 3]. `colors` has the same shape, with or without alpha, in 0..1, 0..255
        or uint16. `uv` is [T, 3, 2] or one pair a point; with `image`, it gives the colours.
        """
        points = _array(points)
        if points.ndim not in (2, 3) or points.shape[-1] != 3:
            raise ScanError(
                f"points must have the shape [N, 3] or [H, W, 3], not {list(points.shape)}; "
                "Scan.from_depth(depth, intrinsics) takes a depth image"
            )
        with np.errstate(over="ignore", invalid="ignore"):
            points = points.reshape(-1, 3).astype(np.float32, order="C")
        if colors is not None:
            colors = _unit_colors(_array(colors), len(points))
        if triangles is not None:
            triangles = _checked_triangles(_array(triangles), len(points))
        if uv is None or image is None:
            uv = image = None
        else:
            image, uv = _checked_image(_array(image)), _array(uv)
            colors, uv = _apply_texture(image, uv, triangles, len(points))

        keep = _measured(points, is_cloud=triangles is None)
        if keep is not None:
            points = points.compress(keep, 0)
            colors = None if colors is None else colors.compress(keep, 0)
            if triangles is not None:
                whole = keep[triangles].all(1)
                triangles = (np.cumsum(keep) - 1)[triangles[whole]]
                uv = None if uv is None else uv[whole]
        if not len(points):
            raise ScanError("it holds no valid point")
        if triangles is None or not len(triangles):
            triangles = uv = image = None
        rest: list[Any] = [None if part is None else torch.from_numpy(part) for part in (colors, triangles, uv, image)]
        return cls(torch.from_numpy(points), *rest)

    @classmethod
    def from_depth(cls, depth: Any, intrinsics: Any, colors: Any = None, depth_step_mm: float | None = None) -> Self:
        """From a depth camera's frame, as arrays or tensors. The points have x right, y down and z away.

        `depth` is [H, W], with 0, NaN or 65535 in its holes. `intrinsics` is [fx, fy, cx, cy], a 3x3 matrix, or a dict
        such as a camera file holds, with its size, lens distortion and depth scale. `colors` is an RGB image of any
        resolution; if it is not registered with the depth, it is left out and `warnings` says so. `depth_step_mm` is
        what 1 means in `depth`, such as 1000 for metres; without it, normalisation finds the units.
        """
        values = _array(depth.filled(0) if isinstance(depth, np.ma.MaskedArray) else depth)
        if values.ndim == 3 and 1 in (values.shape[0], values.shape[2]):
            values = values[0] if values.shape[0] == 1 else values[..., 0]
        if values.ndim != 2 or not values.size:
            raise ScanError(
                f"depth must be one image [H, W], not {list(values.shape)}; Scan.from_arrays takes points [H, W, 3]"
            )
        if depth_step_mm is not None and not (isinstance(depth_step_mm, numbers.Real) and 0 < depth_step_mm < math.inf):
            raise ScanError(f"depth_step_mm must be a positive number, such as 1000 for metres, not {depth_step_mm!r}")
        camera = _camera(intrinsics, (values.shape[1], values.shape[0]))
        frame = unproject(values, camera, None if colors is None else _color_image(_array(colors)), depth_step_mm)
        return cls.from_frame(frame)

    @classmethod
    def from_frame(cls, frame: Frame) -> Self:
        scan = cls.from_arrays(frame.points, frame.colors)
        return replace(scan, warnings=frame.warnings, color_left_out=frame.color_left_out)

    @classmethod
    def from_trimesh(cls, geometry: Any) -> Self:
        """From a `trimesh.Trimesh` or `trimesh.PointCloud`, with its texture or its colours."""
        if not hasattr(geometry, "visual"):
            raise ScanError(f"expected a Trimesh or a PointCloud, not {type(geometry).__name__}; try trimesh.load_mesh")
        visual, faces = geometry.visual, getattr(geometry, "faces", None)
        if visual.kind == "texture":
            image = getattr(visual.material, "baseColorTexture", None) or getattr(visual.material, "image", None)
            if image is not None and visual.uv is not None:
                uv = np.asarray(visual.uv)[:, :2] * (1, -1) + (0, 1)
                return cls.from_arrays(geometry.vertices, None, faces, uv, image.convert("RGB"))
            colors = visual.vertex_attributes.get("color")
        else:
            colors = visual.vertex_colors if visual.kind else None
        return cls.from_arrays(geometry.vertices, _filled(colors), faces)

    @classmethod
    def from_open3d(cls, geometry: Any) -> Self:
        """From an Open3D `PointCloud` or `TriangleMesh`, legacy or tensor-based."""
        if hasattr(geometry, "to_legacy"):
            geometry = geometry.to_legacy()
        if hasattr(geometry, "points") and hasattr(geometry, "colors"):
            return cls.from_arrays(geometry.points, _filled(geometry.colors))
        if not hasattr(geometry, "textures"):
            raise ScanError(f"expected Open3D's PointCloud or TriangleMesh, not {type(geometry).__name__}")
        images = [np.asarray(texture) for texture in geometry.textures if not texture.is_empty()]
        uv = image = None
        if len(images) == 1 and len(geometry.triangle_uvs):
            # Open3D stores textures bottom row first, and measures v from that row.
            uv, image = np.asarray(geometry.triangle_uvs).reshape(-1, 3, 2), images[0]
        return cls.from_arrays(geometry.vertices, _filled(geometry.vertex_colors), geometry.triangles, uv, image)


def finite(values: np.ndarray) -> np.ndarray:
    """With 0 in place of NaN and infinities."""
    is_finite = np.isfinite(values)
    return values if is_finite.all() else np.where(is_finite, values, 0)


def _array(values: Any) -> np.ndarray:
    if isinstance(values, Tensor):
        values = values.detach().cpu()
        values = (values.float() if values.is_floating_point() else values).numpy()
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ScanError("expected an array of numbers, but its rows differ in length") from error
    if array.dtype.kind not in "fiu":
        raise ScanError(f"expected an array of real numbers, not {array.dtype}; facetorch.read_scan reads a file")
    return array


def _camera(intrinsics: Any, size: Size) -> Camera:
    if isinstance(intrinsics, Camera):
        return intrinsics
    advice = "intrinsics must be [fx, fy, cx, cy], a 3x3 matrix, or a dict with fx, fy, cx and cy"
    try:
        camera = camera_from(intrinsics.tolist() if isinstance(intrinsics, Tensor) else intrinsics, size)
    except BAD_FIELDS as error:
        raise ScanError(f"{advice}: {error}") from error
    if camera is None:
        raise ScanError(advice)
    return camera


def _color_image(colors: np.ndarray) -> np.ndarray:
    """[H, W, 3] uint8, from an image in any range that has its channels last or first."""
    if colors.ndim == 3 and colors.shape[2] not in (3, 4) and colors.shape[0] in (3, 4):
        colors = colors.transpose(1, 2, 0)
    if colors.ndim != 3 or colors.shape[2] not in (3, 4) or not colors.size:
        raise ScanError(f"colors must be an RGB image [H, W, 3], not {list(colors.shape)}")
    if colors.dtype == np.uint8:
        return np.ascontiguousarray(colors[..., :3])
    height, width = colors.shape[:2]
    return (_unit_colors(colors, height * width) * 255 + 0.5).astype(np.uint8).reshape(height, width, 3)


def _filled(values: Any) -> Any:
    return values if values is not None and len(values) else None


def _measured(points: np.ndarray, is_cloud: bool) -> np.ndarray | None:
    """Which points to keep, or None for all. Depth cameras write their holes as many points at the origin."""
    keep = None
    if not np.isfinite(points).all():
        keep = np.isfinite(points[:, 0]) & np.isfinite(points[:, 1]) & np.isfinite(points[:, 2])
    if is_cloud and np.count_nonzero(points[:, 2] == 0) > 1:
        holes = (points[:, 0] == 0) & (points[:, 1] == 0) & (points[:, 2] == 0)
        if np.count_nonzero(holes) > 1:
            keep = ~holes if keep is None else keep & ~holes
    return keep


def _unit_colors(colors: np.ndarray, count: int) -> np.ndarray:
    if colors.ndim < 2 or colors.shape[-1] not in (3, 4) or colors.size != count * colors.shape[-1]:
        raise ScanError(f"colors must hold RGB for each of {count} points, but have the shape {list(colors.shape)}")
    colors = colors.reshape(count, colors.shape[-1])[:, :3]
    if colors.dtype == np.uint8:
        return np.divide(colors, np.float32(255), order="C")
    colors = finite(np.ascontiguousarray(colors))
    brightest = colors.max(initial=0)
    white = 65535 if brightest > 256 else 255 if brightest > 2 else 1
    return np.divide(colors.clip(0, white), white, dtype=np.float32, order="C")


def _checked_triangles(triangles: np.ndarray, count: int) -> np.ndarray | None:
    if not triangles.size:
        return None
    if triangles.ndim != 2 or triangles.shape[1] != 3:
        raise ScanError(f"triangles must have the shape [T, 3], not {list(triangles.shape)}")
    if not 0 <= triangles.min() <= triangles.max() < count:
        raise ScanError(f"a face uses a vertex that is not among its {count}")
    return triangles.astype(np.int64, order="C")


def _checked_image(image: np.ndarray) -> np.ndarray:
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] not in (3, 4) or not image.size:
        raise ScanError(f"image must be uint8 [H, W, 3], not {image.dtype} {list(image.shape)}")
    return np.array(image[..., :3], order="C")


def _apply_texture(
    image: np.ndarray, uv: np.ndarray, triangles: np.ndarray | None, count: int
) -> tuple[np.ndarray, np.ndarray | None]:
    """Each point's colour [N, 3], and each corner's place [T, 3, 2]."""
    uv = finite(uv).clip(0, 1).astype(np.float32, order="C", copy=False)
    if uv.shape == (count, 2):
        at_points, at_corners = uv, None if triangles is None else uv.take(triangles, 0)
    elif triangles is not None and uv.shape == (len(triangles), 3, 2):
        corner = np.zeros(count, np.int64)
        corner[triangles.ravel()] = np.arange(triangles.size)
        at_points, at_corners = uv.reshape(-1, 2).take(corner, 0), uv
    else:
        raise ScanError(f"uv must have a pair for each point or triangle corner, not the shape {list(uv.shape)}")
    height, width = image.shape[:2]
    columns = np.minimum((at_points[:, 0] * width).astype(np.int64), width - 1)
    rows = np.minimum((at_points[:, 1] * height).astype(np.int64), height - 1)
    return image.reshape(-1, 3).take(rows * width + columns, 0) / np.float32(255), at_corners
