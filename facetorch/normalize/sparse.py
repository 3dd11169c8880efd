"""Giving a surface to clouds whose points are too far apart to cover an image, such as a coarse mesh's vertices."""

from dataclasses import replace

import numpy as np
import torch

from facetorch.scan import Scan

MOST_POINTS = 50_000  # a head with more is not sparse
VOXEL_MM = 6.0
LONELY = 0.47  # a cloud is sparse when this share of its voxels hold one point
LONELY_WITHOUT_STRAYS = 0.38  # less half the share of voxels twice as large, where only stray points are still alone
NEIGHBOURS = 9
LONGEST_EDGE_MM = 20.0


def with_triangles(scan: Scan, unit_mm: float) -> Scan:
    """A sparse cloud with overlapping triangles between near neighbours. Any other scan comes back as it is."""
    if scan.triangles is not None or not NEIGHBOURS < len(scan.points) < MOST_POINTS:
        return scan
    points = np.multiply(scan.points.numpy(), unit_mm, dtype=float)
    lonely = _lonely_share(points, VOXEL_MM)
    if lonely < LONELY or lonely - _lonely_share(points, 2 * VOXEL_MM) / 2 < LONELY_WITHOUT_STRAYS:
        return scan
    from scipy.spatial import KDTree

    lengths, near = (part[:, 1:] for part in KDTree(points).query(points, NEIGHBOURS + 1))
    edges = (points[near] - points[:, None]) / lengths[..., None].clip(1e-6)
    cosine, short = edges @ edges.mT, lengths < LONGEST_EDGE_MM
    corner, a, b = np.nonzero(np.triu((cosine < 0.87) & (cosine > -0.3) & short[:, None] & short[..., None], 1))
    triangles = np.stack([corner, near[corner, a], near[corner, b]], 1)
    return replace(scan, triangles=torch.from_numpy(triangles)) if len(triangles) else scan


def _lonely_share(points: np.ndarray, voxel_mm: float) -> float:
    """Of the voxels that hold points: those with only one."""
    voxels = np.sort(np.floor(points * (1 / voxel_mm)) @ [1.0, 2.0**16, 2.0**32])
    differs = np.concatenate([[True], voxels[1:] != voxels[:-1], [True]])
    return np.count_nonzero(differs[:-1] & differs[1:]) / np.count_nonzero(differs[1:])
