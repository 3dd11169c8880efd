"""Local 3D patches beside the paper's crop, transform and interpolate in NumPy and SciPy."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from scipy.interpolate import griddata
from scipy.spatial import KDTree

from experiments.benchmarks.harness import Row, main, timed
from experiments.benchmarks.sift import synthetic_faces
from facetorch.features.patches import Patches
from facetorch.methods.mian import PatchChannel


def plain_patches(
    depth: np.ndarray, mask: np.ndarray, pixel_mm: float = 1.0, settings: Patches | None = None, seed: int = 0
) -> np.ndarray:
    """One range image [H, W], nose tip in the middle -> [count, samples^2], as in Mian et al., sections 3.2 and 3.3.

    The cloud is thinned to 2 mm, as in the paper, and a k-d tree crops it.
    """
    settings = settings or Patches()
    stride = max(1, round(2 / pixel_mm))
    rows, columns = stride * np.array(np.nonzero(mask[::stride, ::stride]))
    x, y = (columns - mask.shape[1] // 2) * pixel_mm, (mask.shape[0] // 2 - rows) * pixel_mm
    cloud = np.column_stack([x, y, depth[rows, columns]])
    tree = KDTree(cloud)
    steps = np.linspace(-settings.radius_mm, settings.radius_mm, settings.samples)
    grid = tuple(np.meshgrid(steps, -steps))
    patches = []
    for point in np.random.default_rng(seed).permutation(cloud[np.hypot(x, y) > 0])[: settings.count]:
        local = cloud[tree.query_ball_point(point, settings.radius_mm)] - point
        near = local[np.linalg.norm(local, axis=1) < settings.plane_radius_mm]
        if len(near) < 6:
            continue
        z_axis = np.linalg.eigh(np.cov(near.T)).eigenvectors[:, 0]
        z_axis *= np.copysign(1, z_axis[2])
        y_axis = np.cross(z_axis, -point)
        y_axis /= np.linalg.norm(y_axis)
        local = local @ np.column_stack([np.cross(y_axis, z_axis), y_axis, z_axis])
        patches.append(griddata(local[:, :2], local[:, 2], grid, fill_value=0).ravel())
    return np.array(patches, dtype=np.float32).reshape(-1, settings.samples**2)


def measure(device: torch.device, quick: bool) -> Iterator[Row]:
    large = 2048 if device.type == "cuda" else 32 if quick else 256
    cases = [("300 patches", Patches(), large), ("300 patches, one face", Patches(), 1)]
    if not quick:
        cases.append(("1,000 patches, l = 15 mm, 10 x 10", Patches(radius_mm=15, samples=10, count=1000), large))
    sample = synthetic_faces(1, torch.device("cpu"))
    depth, mask = sample.depth[0].numpy(), sample.mask[0].numpy()
    plain = {
        settings: timed(partial(plain_patches, depth, mask, settings=settings), sample.device, 1)
        for settings in {settings for _, settings, _ in cases}
    }
    for name, settings, count in cases:
        faces, channel = synthetic_faces(count, device), PatchChannel(patches=settings)
        timing = timed(partial(channel.describe, faces, {}), device)
        moved = depth.nbytes + channel.describe(faces[:1], {}).nbytes
        yield Row(name, "faces", count, timing, "NumPy and SciPy", 1 / plain[settings].seconds, moved_bytes=moved)


if __name__ == "__main__":
    main(measure)
