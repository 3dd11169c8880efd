"""Slips in calls from Python get advice."""

import numpy as np
import pytest
import torch

from facetorch import FacetorchError, Scan, explain, read_scan
from facetorch.datasets import Auto, Gavab
from facetorch.io import FileReader, is_scan
from facetorch.mesh import surface_points
from facetorch.normalize import normalize

POINTS, DEPTH, CAMERA = np.eye(3), np.full((20, 30), 200), [50, 50, 15, 10]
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
    "depth for points": (lambda: Scan.from_arrays(DEPTH), "Scan.from_depth"),
    "depth for a scan": (lambda: normalize(DEPTH), "Scan.from_depth"),
    "depth in a list of scans": (lambda: normalize([torch.ones(20, 30)]), "Scan.from_depth"),
    "depth to explain": (lambda: explain(DEPTH, DEPTH), "Scan.from_depth"),
    "a batch of depth": (lambda: Scan.from_depth(np.ones((2, 20, 30)), CAMERA), r"one image \[H, W\]"),
    "8-bit depth": (lambda: Scan.from_depth(DEPTH.astype(np.uint8), CAMERA), "8 bits"),
    "only holes": (lambda: Scan.from_depth(0 * DEPTH, CAMERA), "no valid point"),
    "no intrinsics": (lambda: Scan.from_depth(DEPTH, None), "intrinsics must be"),
    "three intrinsics": (lambda: Scan.from_depth(DEPTH, [1, 2, 3]), "not 3 numbers"),
    "a path for intrinsics": (lambda: Scan.from_depth(DEPTH, "camera.json"), "intrinsics must be"),
    "a dict without a camera": (lambda: Scan.from_depth(DEPTH, {"f": 3}), "intrinsics must be"),
    "a dict without a centre": (lambda: Scan.from_depth(DEPTH, {"fx": 3}), "not cx and cy"),
    "a negative focal length": (lambda: Scan.from_depth(DEPTH, [-1, 1, 0, 0]), "positive"),
    "a step in words": (lambda: Scan.from_depth(DEPTH, CAMERA, depth_step_mm="m"), "depth_step_mm must be"),
    "a list of colours": (lambda: Scan.from_depth(DEPTH, CAMERA, np.ones((600, 3))), "RGB image"),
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
