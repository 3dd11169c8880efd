"""A face's range image as normals, and as a mesh."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from facetorch.face import Faces

if TYPE_CHECKING:
    from trimesh import Trimesh


def normals(faces: Faces) -> Tensor:
    """Unit vectors [B, 3, H, W], with +x right, +y up and +z out of the face. They are 0 outside the mask."""
    downwards, rightwards = torch.gradient(faces.depth, spacing=float(faces.pixel_mm[0]), dim=(1, 2))
    z = (1 + downwards**2 + rightwards**2).rsqrt() * faces.mask
    return torch.stack([-rightwards * z, downwards * z, z], 1)


def mesh(face: Faces) -> "Trimesh":
    """One face on the CPU, in mm, with a vertex for each pixel of its mask. The attribute `measured` is 0 or 1."""
    from trimesh import Trimesh

    mask, pixel_mm = face.mask[0].numpy(), float(face.pixel_mm)
    rows, columns = mask.nonzero()
    x, y = (columns - mask.shape[1] // 2) * pixel_mm, (mask.shape[0] // 2 - rows) * pixel_mm
    vertex = np.full(mask.shape, -1)
    vertex[mask] = np.arange(len(rows))
    corners = np.stack([vertex[:-1, :-1], vertex[1:, :-1], vertex[1:, 1:], vertex[:-1, 1:]], -1)  # anticlockwise
    triangles = corners[..., [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
    return Trimesh(
        np.column_stack([x, y, face.depth[0].numpy()[mask]]),
        triangles[(triangles >= 0).all(1)],
        vertex_colors=face.colors[0].numpy()[:, mask].T if face.textured else None,
        vertex_attributes={"measured": face.measured[0].numpy()[mask].astype(np.uint8)},
        process=False,
    )
