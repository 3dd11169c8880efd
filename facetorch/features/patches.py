"""The local 3D feature of Mian et al., section 3: a small range image above the tangent plane at a point."""

from functools import cache
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import pad

from facetorch.checks import checked
from facetorch.errors import FacetorchError
from facetorch.face import Faces, Features
from facetorch.features.batches import by_parts
from facetorch.features.frames import NEIGHBOURS_ACROSS, bases, lift, normals
from facetorch.features.heights import EXACT_LOOKUPS, heights
from facetorch.features.points import Points, as_points, random_points, to_pixels
from facetorch.features.sift import Keypoints, Sift, find_keypoints
from facetorch.settings import Settings

NOSE_CLEARANCE_MM = 4.0  # nearer than this, the direction to the nose tip is mostly the error in finding it


class Patches(Settings):
    radius_mm: float = Field(default=30.0, ge=1, le=200)  # the paper's l
    samples: int = Field(default=30, ge=3, le=128)  # along each side of the grid, which spans -l to l
    count: int = Field(default=300, ge=1, le=10_000)
    frame: Literal["nose", "sift", "upright"] = "nose"  # what x points along: section 3.2, 3.1, or the face's +x
    normal_radius_mm: float | None = Field(default=None, ge=1, le=200)  # see `plane_radius_mm`
    exact: bool = True  # follow the normal to the surface; False looks up once, under each node
    sphere: bool = True  # crop to the sphere of radius l; False keeps the whole square

    @property
    def plane_radius_mm(self) -> float:
        """The neighbourhood that the tangent plane is fitted to. Unless set, it follows l."""
        return self.normal_radius_mm or 0.75 * self.radius_mm


def patch_points(faces: Faces, settings: Patches, seed: int = 0, sift: Sift | None = None) -> Points:
    """Where the patches lie: at random, or with `frame=sift` at the strongest keypoints, once for each orientation."""
    if settings.frame == "sift":
        return find_keypoints(faces, (sift or Sift()).model_copy(update={"count": settings.count}))

    def draw(rows: slice) -> Points:
        return random_points(faces[rows], settings.count, seed, NOSE_CLEARANCE_MM)

    return by_parts(draw, faces, 32 * faces.depth.shape[1:].numel())


@checked
def patches_at(faces: Faces, points: Points | Tensor, settings: Patches) -> Features:
    """Heights in mm, [B, K, D], at the D nodes that `to_square` puts back on their grid.

    `points` may be a tensor of (x, y) in mm, [K, 2] or [B, K, 2]. Those off the face are then masked, though their
    patches are still cut, from the extended surface.
    """
    points = as_points(faces, points)
    nodes, _ = _nodes(settings.radius_mm, settings.samples, settings.sphere, faces.device)

    def cut(rows: slice) -> Features:
        part = faces[rows]
        frame = patch_frames(part, points[rows], settings)
        flat = frame[..., :3, :2] / part.pixel_mm[:, None, None, None]
        flat[..., 1].neg_()  # rows run along -y
        flat = torch.cat([flat, to_pixels(part, frame[..., 3, :2])[:, :, None]], 2)
        axes = torch.cat([flat, frame[..., 2:]], -1)
        return Features(heights(part.depth, axes, nodes, EXACT_LOOKUPS if settings.exact else 1), points.mask[rows])

    floats = (1 if faces.device.type == "cpu" else 20) * nodes.shape[1] + 12 * NEIGHBOURS_ACROSS**2
    return by_parts(cut, faces, 4 * (points.mask.shape[1] * floats + 8 * faces.depth.shape[1:].numel()))


@checked
def patch_frames(faces: Faces, points: Points | Tensor, settings: Patches) -> Tensor:
    """[B, K, 4, 3]: each patch's x, y and z axes, the rows of equation 2's B, and then its centre in mm."""
    points = as_points(faces, points)
    centre = lift(faces, points.xy_mm)
    if settings.frame == "nose":
        towards = -centre
    elif settings.frame == "upright":
        towards = None
    elif isinstance(points, Keypoints):
        towards = pad(torch.stack([points.angle.cos(), points.angle.sin()], -1), (0, 1))
    else:
        raise FacetorchError("frame=sift needs Keypoints, which have orientations; `locate` gives them")
    return torch.cat([bases(normals(faces, centre, settings.plane_radius_mm), towards), centre[:, :, None]], 2)


@checked
def to_square(values: Tensor, settings: Patches, outside: float = 0.0) -> Tensor:
    """[..., D] -> [..., samples, samples], as a picture: columns run along the patch's +x and rows along its -y."""
    _, live = _nodes(settings.radius_mm, settings.samples, settings.sphere, values.device)
    if values.shape[-1:] != live.shape:
        raise FacetorchError(f"these settings cut patches [..., {len(live)}], not {list(values.shape)}")
    square = values.new_full((*values.shape[:-1], settings.samples**2), outside)
    return square.index_copy_(-1, live, values).unflatten(-1, (settings.samples, settings.samples))


@cache
def _nodes(radius_mm: float, samples: int, sphere: bool, device: torch.device) -> tuple[Tensor, Tensor]:
    """The live nodes' x, y and largest height, [3, D], and their places in the flattened square, [D]."""
    last = samples - 1
    steps = torch.arange(-last, last + 1, 2, device="cpu")  # whole numbers, so that the sphere's edge is exact
    u, v = steps.repeat(samples), -steps.repeat_interleave(samples)
    room = last**2 - u * u - v * v if sphere else torch.full_like(u, (4 * last) ** 2)
    live = (room > 0).nonzero()[:, 0]
    nodes = torch.stack([u[live], v[live], room[live].double().sqrt()]) * (radius_mm / last)
    return nodes.float().to(device), live.to(device)
