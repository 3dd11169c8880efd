"""Frozen data that real results depend on, kept apart from the simulation so that editing it cannot change them.

`finder.safetensors` and `descriptor.safetensors` hold the weights of the face finder and of the learned method;
docs/reference/training.md says how they were trained. `strangers.safetensors` holds the constants of the
galleries' thresholds, which `python -m experiments.strangers` measures for those weights.

The other two come from the synthetic heads of facetorch's first release (commit 0fa1897), and show no real person:

- `mean_face.npz`: the mesh of the average head, exactly.
- `lattice_prior.npz`: `Population(people=12, scans_per_person=1, seed=7919)`, normalised with `pose="template"`,
  exactly.

An array of three or more dimensions is stored as integer differences along its last two, which compress far better.
"""

from functools import cache
from importlib.resources import files
from pathlib import Path

import numpy as np
import torch

from facetorch.face import Faces
from facetorch.scan import Scan

FINDER_WEIGHTS = Path(__file__).with_name("finder.safetensors")
DESCRIPTOR_WEIGHTS = Path(__file__).with_name("descriptor.safetensors")
STRANGERS = Path(__file__).with_name("strangers.safetensors")


def mean_face() -> Scan:
    """The average head as a mesh in mm, with the nose tip at the origin. Scans are registered to it."""
    arrays = _load("mean_face")
    points, triangles = arrays["points"].reshape(-1, 3), arrays["triangles"].reshape(-1, 3)
    return Scan(torch.from_numpy(points), triangles=torch.from_numpy(triangles))


@cache
def lattice_prior() -> Faces:
    """Twelve normalised faces that stand for the average person while a gallery is too small to."""
    return Faces.from_images(**{name: torch.from_numpy(array) for name, array in _load("lattice_prior").items()})


def _load(name: str) -> dict[str, np.ndarray]:
    with (files(__name__) / f"{name}.npz").open("rb") as file, np.load(file) as stored:
        return {key: _decoded(array) for key, array in stored.items()}


def _decoded(array: np.ndarray) -> np.ndarray:
    if array.ndim < 3:
        return array
    bits = array.view(f"u{array.itemsize}")
    return bits.cumsum(-1, bits.dtype).cumsum(-2, bits.dtype).view(array.dtype)
