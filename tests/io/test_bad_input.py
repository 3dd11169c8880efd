"""Slips in calls from Python get advice."""

import numpy as np
import pytest
import torch

from facetorch import FacetorchError, Scan, read_scan
from facetorch.datasets import Auto, Gavab
from facetorch.io import FileReader, is_scan
from facetorch.mesh import surface_points

POINTS = np.eye(3)
MESH = Scan.from_arrays(POINTS, triangles=[[0, 1, 2]])
SLIPS = {
    "an array for a path": (lambda: read_scan(POINTS), "Scan.from_arrays"),
    "several paths": (lambda: read_scan(["a.ply", "b.ply"]), "not list of str"),
    "an array for a texture": (lambda: read_scan("a.ply", POINTS), "texture must be"),
    "a misspelt setting": (lambda: read_scan("a.png", intrinsic=(1, 1, 0, 0)), "intrinsic"),
    "a setting out of range": (lambda: read_scan("a.png", pixel_mm=-1), "pixel_mm"),
    "no path": (lambda: is_scan(None), "path must be"),
    "a scan for its path": (lambda: FileReader().files(MESH), "not Scan"),
    "an array in the constructor": (lambda: Scan(POINTS), "Scan.from_arrays"),
    "pairs in the constructor": (lambda: Scan(torch.ones(5, 2)), r"\[N, 3\]"),
    "a path for points": (lambda: Scan.from_arrays("a.ply"), "read_scan"),
    "ragged points": (lambda: Scan.from_arrays([[1, 2, 3], [1, 2]]), "differ in length"),
    "an array for trimesh's object": (lambda: Scan.from_trimesh(POINTS), "expected a Trimesh"),
    "an array for Open3D's object": (lambda: Scan.from_open3d(POINTS), "expected Open3D"),
    "an array for a mesh": (lambda: surface_points(POINTS, 10), "must be Scan"),
    "no points": (lambda: surface_points(MESH, 0), "at least 1"),
    "several folders": (lambda: Auto().records(["a", "b"]), "data must be"),
    "a number for a folder": (lambda: Gavab().records(3), "data must be"),
}


@pytest.mark.parametrize("name", SLIPS)
def test_a_slip_gets_advice(name):
    call, advice = SLIPS[name]
    with pytest.raises(FacetorchError, match=advice):
        call()
