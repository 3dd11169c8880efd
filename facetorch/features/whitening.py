"""Learning, for each lattice point, which differences tell people apart and which are nuisance."""

import torch
from torch import Tensor

RIDGE = 1e-4  # of the mean variance


def principal_axes(residuals: Tensor, count: int) -> Tensor:
    """The `count` main axes [D, count] of vectors [..., D]."""
    flat = residuals.flatten(0, -2)
    return eigenvectors((flat.T @ flat).double().cpu())[:, :count].to(residuals)


def eigenvectors(covariance: Tensor) -> Tensor:
    """As columns, largest eigenvalue first, each with its largest entry positive."""
    vectors = torch.linalg.eigh(covariance).eigenvectors.flip(1)
    return vectors * vectors.gather(0, vectors.abs().argmax(0, keepdim=True)).sign()


def point_covariances(differences: Tensor) -> Tensor:
    """[N, K, D] -> [K, D, D] float64, on the CPU, where the few small decompositions are quickest."""
    by_point = differences.transpose(0, 1)
    return (by_point.mT @ by_point).double().cpu() / max(len(differences), 1)


def whitening(nuisance: Tensor, local: float) -> Tensor:
    """A matrix for each point, [K, D, D], after which its `nuisance` covariance [K, D, D] is about round.

    A point's own covariance is an estimate from few faces, so only the share `local` of it is trusted; the rest is the
    average over all points.
    """
    shared = _inverse_root(nuisance.mean(0))
    own = unit_trace(shared @ nuisance @ shared)
    eye = torch.eye(nuisance.shape[-1], dtype=nuisance.dtype, device=nuisance.device)
    return shared @ _inverse_root(local * own + (1 - local) * eye / len(eye))


def unit_trace(covariance: Tensor) -> Tensor:
    return covariance / covariance.diagonal(0, -2, -1).sum(-1)[..., None, None].clamp(min=1e-20)


def _inverse_root(covariance: Tensor) -> Tensor:
    variances, axes = torch.linalg.eigh(unit_trace(covariance))
    return axes * (variances.clamp(min=0) + RIDGE / variances.shape[-1]).rsqrt()[..., None, :] @ axes.mT
