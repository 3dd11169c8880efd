"""Reading each format on one thread, at the usual size and at ten times as many points, beside a plain library call.

The files come from the tests' writers, so this runs from a checkout.
"""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
import trimesh
from PIL import Image

from experiments.benchmarks.harness import Row, main, timed
from experiments.benchmarks.inputs import on_grid
from facetorch.datasets.synthetic.scanner import Scanner, Sitting
from facetorch.io import read_scan
from facetorch.mesh import surface_points
from tests.io.writers import SETTINGS, WRITERS, Grid

CPU = torch.device("cpu")
GRIDS = ("abs.gz", "ply", "bnt", "pcd", "pcd-ascii", "pcd-compressed", "xyz", "csv", "npy-points")
IMAGES = ("depth-png", "depth-tiff", "depth-npy", "range")
MESHES = ("ply-mesh", "ply-ascii", "obj", "vrml1", "vrml2", "vrml2-textured", "stl", "off", "glb")
BASELINES: dict[str, tuple[str, Callable[[Path], object]]] = {
    "abs.gz": ("np.loadtxt, no texture", partial(np.loadtxt, skiprows=3)),
    "xyz": ("np.loadtxt", np.loadtxt),
    "csv": ("np.loadtxt", partial(np.loadtxt, skiprows=1, delimiter=",")),
    "pcd-ascii": ("np.loadtxt", partial(np.loadtxt, skiprows=11)),
    **dict.fromkeys(("ply", "ply-mesh", "ply-ascii", "obj"), ("trimesh.load", partial(trimesh.load, process=False))),
}


def range_scan(columns: int) -> Grid:
    """A synthetic bust on a 4:3 grid, with noise and holes, in mm from its nose."""
    scanner, sitting = Scanner(resolution=columns, spikes=0), Sitting("a", 0, "neutral")
    points, colors = on_grid(scanner.read(sitting.name), columns)
    return Grid(points - scanner.placement(sitting)[0], colors)


def write(name: str, folder: Path, grid: Grid) -> Path:
    """Images are the grid's own depth, which spares the writers' slow resampling."""
    if name not in IMAGES:
        return WRITERS[name](folder, "scan", grid)
    depth = np.nan_to_num(1000 - grid.points[..., 2])
    path = folder / {"depth-tiff": "depth.tiff", "depth-npy": "depth.npy"}.get(name, "depth.png")
    if name == "depth-npy":
        np.save(path, depth.astype(np.float32))
    else:
        Image.fromarray(depth.astype(np.uint16)).save(path)
    Image.fromarray(np.asarray(grid.colors)).save(folder / "color.jpg")
    return path


def measure(device: torch.device, quick: bool) -> Iterator[Row]:
    """Rates are in points, so that equal rates at both sizes mean linear time. Reading always uses the CPU."""
    for names, usual_columns in ((*GRIDS, *IMAGES, "rap3df"), 640), (MESHES, 400):
        for times in (1,) if quick else (1, 10):
            grid = range_scan(4 * round(usual_columns * times**0.5 / 4))
            for name in names:
                if name == "rap3df" and times > 1:
                    continue  # it has one size
                with tempfile.TemporaryDirectory() as folder:
                    yield from _rows(name, write(name, Path(folder), grid), with_baseline=times == 1)


def _rows(name: str, path: Path, with_baseline: bool) -> Iterator[Row]:
    settings = SETTINGS.get(name, {"intrinsics": (600, 600, 320, 240)} if name in IMAGES else {})
    read = partial(read_scan, path, None, **settings)
    timing, scan = timed(read, CPU, 5), read()
    label, baseline = BASELINES[name] if with_baseline and name in BASELINES else ("its bytes alone", Path.read_bytes)
    count = len(scan.points)
    rate = count / timed(partial(baseline, path), CPU, 5).seconds
    row = Row(f"Read {name}, {count:,} points", "points", count, timing, label, rate)
    yield replace(row, target="3x", met=row.rate >= 3 * rate) if name == "abs.gz" and with_baseline else row
    if name == "obj":
        timing = timed(partial(surface_points, scan, 200_000), CPU)
        yield Row("Spread 200,000 points over that mesh", "meshes", 1, timing)


if __name__ == "__main__":
    main(measure)
