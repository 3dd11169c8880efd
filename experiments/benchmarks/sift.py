"""SIFT beside OpenCV's, on the same equalised faces."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np
import torch

from experiments.benchmarks.harness import Row, main, timed
from facetorch.datasets.synthetic.population import Population
from facetorch.face import Faces
from facetorch.features.scale_space import octaves
from facetorch.methods.mian import SiftChannel
from facetorch.normalize import normalize

DISTINCT = 8


def synthetic_faces(count: int, device: torch.device) -> Faces:
    """Normalised built-in faces. A few people are repeated, because making them is slower than describing them."""
    return _distinct_faces().to(device)[[index % DISTINCT for index in range(count)]]


@cache
def _distinct_faces() -> Faces:
    records = Population(people=DISTINCT, scans_per_person=1).synthetic_records()
    return normalize([record.read() for record in records])


def plain_sift(colors: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """One RGB image [H, W, 3], uint8 -> OpenCV's descriptors [N, 128] at unit length, equalised inside `mask`."""
    import cv2

    grey = cv2.cvtColor(np.ascontiguousarray(colors), cv2.COLOR_RGB2GRAY)
    counts = np.bincount(grey[mask], minlength=256)
    curve = np.round(255 * counts.cumsum() / max(counts.sum(), 1)).astype(np.uint8)
    _, values = cv2.SIFT.create().detectAndCompute(cv2.LUT(grey, curve), mask.astype(np.uint8))
    return np.zeros((0, 128), np.float32) if values is None else values / np.linalg.norm(values, axis=1, keepdims=True)


def _opencv_rate() -> float:
    """Faces a second on as many threads as torch has; 0 where OpenCV is not installed."""
    try:
        import cv2
    except ImportError:
        return 0
    cv2.setNumThreads(torch.get_num_threads())
    faces = _distinct_faces()
    images = list(zip(faces.colors.permute(0, 2, 3, 1).contiguous().numpy(), faces.mask.numpy(), strict=True))
    return DISTINCT / timed(lambda: [plain_sift(*image) for image in images], faces.device).seconds


def measure(device: torch.device, quick: bool) -> Iterator[Row]:
    channel, rate = SiftChannel(), _opencv_rate()
    for name, count in ("SIFT", 2048 if device.type == "cuda" else 32 if quick else 256), ("SIFT, one face", 1):
        faces = synthetic_faces(count, device)
        timing = timed(partial(channel.describe, faces, {}), device)
        scale_space_bytes = 4 * octaves(faces.depth.shape[1], faces.depth.shape[2], channel.sift.upsample)[-1].stop
        yield Row(name, "faces", count, timing, "OpenCV" if rate else "", rate, moved_bytes=2 * scale_space_bytes)


if __name__ == "__main__":
    main(measure)
