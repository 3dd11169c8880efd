"""The CPU twin of `depth_views`, which gives the same bits."""

import numpy as np
import torch
from torch import Tensor

from facetorch.jit import F, exact_jit

RUN = 1024  # points that are projected at once, in a loop that vectorises, before they are drawn one by one


def depth_views(
    rows: Tensor, poses: Tensor, points: Tensor, shape: tuple[int, int], pixel_mm: float, depth_mm: tuple[float, float]
) -> Tensor:
    arrays = rows.numpy(), poses.float().contiguous().numpy(), points.contiguous().numpy()
    views = _views(*arrays, *shape, F(1 / pixel_mm), F(depth_mm[0]), F(depth_mm[1]))
    return torch.from_numpy(views)[:, :-1].unflatten(1, shape)


@exact_jit
def _views(
    rows: np.ndarray, poses: np.ndarray, points: np.ndarray, height: int, width: int, per_mm: F, low: F, high: F
) -> np.ndarray:
    views = np.full((len(rows), height * width + 1), -np.inf, F)
    pixels, depths = np.empty(RUN, np.int32), np.empty(RUN, F)
    for view in range(len(rows)):
        (xx, xy, xz, xt), (yx, yy, yz, yt), (zx, zy, zz, zt) = poses[view, 0], poses[view, 1], poses[view, 2]
        image, cloud = views[view], points[rows[view]]
        for start in range(0, cloud.shape[1], RUN):
            x, y, z = cloud[0][start : start + RUN], cloud[1][start : start + RUN], cloud[2][start : start + RUN]
            for i in range(len(x)):
                column = np.floor((xx * x[i] + xy * y[i] + xz * z[i] + xt) * per_mm + F(width / 2))
                row = np.floor(F(height / 2) - (yx * x[i] + yy * y[i] + yz * z[i] + yt) * per_mm)
                depth = zx * x[i] + zy * y[i] + zz * z[i] + zt
                inside = (column >= 0) & (column < F(width)) & (row >= 0) & (row < F(height))
                inside &= (depth > low) & (depth < high)
                pixels[i] = np.int32(row * F(width) + column if inside else F(height * width))
                depths[i] = depth
            for i in range(len(x)):
                if pixels[i] < height * width:
                    image[np.uint32(pixels[i])] = max(image[np.uint32(pixels[i])], depths[i])
    return views
