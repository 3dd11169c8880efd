"""2DPCA and (2D)^2 PCA of range images (Gervei et al., section III)."""

from collections.abc import Iterable

import torch
from torch import Tensor

from facetorch.features.whitening import eigenvectors


def principal_axes(batches: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
    """X [W, W] and Z [H, H]: the eigenvectors of equations 3 and 6 as float64 columns, largest eigenvalue first.

    `batches` of images [N, H, W] are read once, and never joined.
    """
    count = 0
    total = across = down = torch.tensor(0.0, dtype=torch.float64, device="cpu")
    for batch in batches:
        images = batch.double()
        rows, columns = images.flatten(0, 1), images.mT.flatten(0, 1)
        count += len(images)
        total = total + images.sum(0)
        across = across + rows.T @ rows
        down = down + columns.T @ columns
    mean = total / count
    across, down = across / count - mean.T @ mean, down / count - mean @ mean.T
    return eigenvectors(across).contiguous(), eigenvectors(down).contiguous()


def project(images: Tensor, x: Tensor, z: Tensor | None = None) -> Tensor:
    """Equation 4, Y = A X, or with `z` equation 7, C = Z^T A X. [B, H, W] -> [B, H or q, d], float32."""
    features = images.double() @ x
    return (features if z is None else z.T @ features).float()


def reconstruct(features: Tensor, x: Tensor, z: Tensor | None = None) -> Tensor:
    """Equation 5, or with `z` equation 8: the images that `project` kept, [B, H, W], float32."""
    return project(features, x.T, None if z is None else z.T)
