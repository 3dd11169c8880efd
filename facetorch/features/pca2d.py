"""2DPCA and (2D)^2 PCA of range images (Gervei et al., section III)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from facetorch.devices import batch_size


def principal_axes(images: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """X [W, W] and Z [H, H]: the eigenvectors of equations 3 and 6 as float64 columns, largest eigenvalue first.

    `images` holds one or more stacks [N, H, W], which are read in parts and never joined.
    """
    size = batch_size(images[0].device, 32 * images[0].shape[1:].numel())
    parts = [part for stack in images if len(stack) for part in stack.split(size)]
    count = sum(len(part) for part in parts)
    mean = torch.stack([part.sum(0, dtype=torch.float64) for part in parts]).sum(0) / count
    across, down = mean.new_zeros(mean.shape[1], mean.shape[1]), mean.new_zeros(len(mean), len(mean))
    for part in parts:
        centred = part - mean
        rows, columns = centred.flatten(0, 1), centred.mT.flatten(0, 1)
        across.addmm_(rows.T, rows, alpha=1 / count)
        down.addmm_(columns.T, columns, alpha=1 / count)
    return _eigenvectors(across), _eigenvectors(down)


def _eigenvectors(covariance: Tensor) -> Tensor:
    vectors = torch.linalg.eigh(covariance).eigenvectors.flip(1)
    return (vectors * vectors.gather(0, vectors.abs().argmax(0, keepdim=True)).sign()).contiguous()


def project(images: Tensor, x: Tensor, z: Tensor | None = None) -> Tensor:
    """Equation 4, Y = A X, or with `z` equation 7, C = Z^T A X. [B, H, W] -> [B, H or q, d], float32."""
    features = images.double() @ x
    return (features if z is None else z.T @ features).float()


def reconstruct(features: Tensor, x: Tensor, z: Tensor | None = None) -> Tensor:
    """Equation 5, or with `z` equation 8: the images that `project` kept, [B, H, W], float32."""
    return project(features, x.T, None if z is None else z.T)
