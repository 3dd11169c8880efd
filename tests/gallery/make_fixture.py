"""Write the fixture of the current format: `python -m tests.gallery.make_fixture`. Earlier ones must never change."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from facetorch.datasets import Auto
from facetorch.gallery import Gallery
from facetorch.gallery.database import FORMAT
from facetorch.normalize import Normalize

if __name__ == "__main__":
    folder = Path(__file__).with_name("fixtures") / f"format-{FORMAT}"
    folder.mkdir(parents=True)
    gallery = Gallery(folder / "gallery", normalize=Normalize(pose="template", crop_mm=64), device="cpu")
    first, probe, second, _ = Auto(people=2, scans_per_person=2, seed=1).records(None)
    gallery.enroll(first, "007")
    gallery.enroll(replace(second.read(), colors=None), "Zo\u00eb / no texture")

    scan = probe.read()
    points = scan.points.numpy() - [float(probe.columns[f"nose_true_{axis}"]) for axis in "xyz"]
    rows = np.hstack([points, scan.colors])[np.linalg.norm(points, axis=1) < 75]
    np.save(folder / "007.npy", rows.astype(np.float16))
