"""Batched 4 x 4 transforms."""

import torch
from torch import Tensor

from facetorch.kernels import twins


def affine(linear: Tensor, shift: Tensor) -> Tensor:
    """[..., 3, 3] and [..., 3] -> [..., 4, 4]."""
    matrix = linear.new_zeros(*linear.shape[:-2], 4, 4)
    matrix[..., :3, :3], matrix[..., :3, 3], matrix[..., 3, 3] = linear, shift, 1
    return matrix


def inverse(pose: Tensor) -> Tensor:
    """Of a rotation, a uniform scale and a shift."""
    linear = pose[..., :3, :3]
    back = linear.mT / linear[..., :1, :].square().sum(-1, keepdim=True)
    return affine(back, -(back * pose[..., None, :3, 3]).sum(-1))


def turn(vector: Tensor) -> Tensor:
    """Cayley's rotation [..., 3, 3] about `vector` [..., 3], by its length in radians when that is small."""
    eye = torch.eye(3, dtype=vector.dtype, device=vector.device)
    half = vector / 2
    skew = torch.linalg.cross(eye.expand(*half.shape, 3), half[..., None, :])
    square = half.square().sum(-1)[..., None, None]
    return ((1 - square) * eye + 2 * (half[..., None] * half[..., None, :] + skew)) / (1 + square)


@twins(numba="facetorch.normalize.cloud_cpu")
def transform(pose: Tensor, points: Tensor) -> Tensor:
    """[B, 4, 4] and [B, 3, N] -> [B, 3, N]. No matrix product: its rounding would vary with the padding."""
    pose = pose[:, :3].to(points.dtype)
    moved = pose[..., 0:1] * points[:, 0:1]
    moved += pose[..., 1:2] * points[:, 1:2]
    moved += pose[..., 2:3] * points[:, 2:3]
    return moved.add_(pose[..., 3:])


def rounded(pose: Tensor) -> Tensor:
    """Drop a rigid pose's last digits (under 0.01 mm on a face), which vary with the batch and the device."""
    return affine((pose[..., :3, :3] * 2**14).round() / 2**14, (pose[..., :3, 3] * 2**7).round() / 2**7)


def shifted(pose: Tensor, shift: Tensor) -> Tensor:
    """`pose` [..., 4, 4], followed by a move by `shift` [..., 3]."""
    return affine(pose[..., :3, :3], pose[..., :3, 3] + shift)


def centred(pose: Tensor, point: Tensor) -> Tensor:
    """`pose` [B, 4, 4] with the shift that takes `point` [B, 3] to the origin."""
    return affine(pose[:, :3, :3], -(pose[:, :3, :3] * point[:, None]).sum(2))


def turn_cosine(rotation: Tensor) -> Tensor:
    """The cosine [B] of the angle by which `rotation` [B, 3, 3] turns."""
    return (rotation.diagonal(dim1=1, dim2=2).sum(1) - 1) / 2


def angles_deg(pose: Tensor) -> Tensor:
    """Yaw, pitch and roll [B, 3]: the right-handed turns about y, then x, then z that make up `pose` [B, 4, 4]."""
    yaw = torch.atan2(-pose[:, 2, 0], pose[:, 2, 2])
    pitch = torch.atan2(pose[:, 2, 1], pose[:, :2, 1].norm(dim=1))
    roll = torch.atan2(-pose[:, 0, 1], pose[:, 1, 1])
    return torch.stack([yaw, pitch, roll], 1).rad2deg()
