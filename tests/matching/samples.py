"""Seeded features of the kinds that reach the matcher."""

import torch


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def smooth(faces, count, depth, seed=0):
    """Features that compress as patches do: a few strong axes, and a little of everything."""
    spectrum = 100 / torch.arange(1, depth + 1) ** 1.2
    return (noise(faces, count, depth, seed=seed) * spectrum) @ torch.linalg.qr(noise(depth, depth, seed=99)).Q


def integers(*shape, levels=3, seed=0):
    return torch.randint(levels, shape, generator=torch.Generator().manual_seed(seed)).float()


def ragged(values, seed=0):
    """`values` with a different share of each face's slots masked out and spoilt, and the mask."""
    generator = torch.Generator().manual_seed(seed)
    mask = torch.rand(values.shape[:2], generator=generator) < torch.rand(len(values), 1, generator=generator) + 0.1
    junk = torch.tensor([torch.nan, torch.inf, -1e38, 0])[torch.arange(mask.shape[1]) % 4]
    return values.where(mask[..., None], junk[:, None]), mask
