"""Scans made from arrays and from other libraries' objects."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from facetorch.errors import ScanError
from facetorch.io import read_scan
from facetorch.scan import Scan
from tests.io.writers import WRITERS, blob

GRID = blob()


def assert_is_grid(scan, used=slice(None)):
    np.testing.assert_allclose(scan.points, GRID.cloud, atol=1e-4)
    np.testing.assert_allclose(scan.colors[used], GRID.cloud_colors[used] / 255, atol=1e-6)


def test_arrays_lists_grids_and_tensors(device):
    colors = GRID.cloud_colors
    assert_is_grid(Scan.from_arrays(GRID.points, GRID.colors))
    assert_is_grid(Scan.from_arrays(GRID.cloud.tolist(), colors.tolist()))
    assert_is_grid(Scan.from_arrays(GRID.cloud, colors.astype(np.uint16) * 257))
    points = torch.tensor(GRID.cloud, device=device, requires_grad=True)
    assert_is_grid(Scan.from_arrays(points, torch.tensor(colors / 255, device=device)))


def test_a_scan_does_not_change_with_its_source():
    points = GRID.cloud.astype(np.float32)
    scan = Scan.from_arrays(points)
    points += 1
    assert scan.digest == Scan.from_arrays(GRID.cloud).digest != Scan.from_arrays(points).digest


def test_holes_written_as_zeros_go_but_one_point_may_be_the_origin():
    assert len(Scan.from_arrays(np.nan_to_num(GRID.points)).points) == len(GRID.cloud)
    assert len(Scan.from_arrays(GRID.cloud - GRID.cloud[7]).points) == len(GRID.cloud)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([np.ones((3, 9))], r"not \[3, 9\]"),
        ([np.full((4, 3), np.nan)], "no valid point"),
        ([[["a", "b", "c"]]], "real numbers"),
        ([np.eye(3), np.ones((2, 3))], "each of 3 points"),
        ([np.eye(3), None, [[0, 1, 3]]], "not among its 3"),
        ([np.eye(3), None, [[0, 1, 2, 0]]], r"\[T, 3\]"),
        ([np.eye(3), None, None, np.ones((2, 2)), GRID.colors], "uv must"),
        ([np.eye(3), None, None, np.ones((3, 2)), GRID.colors / 255], "uint8"),
    ],
)
def test_bad_arrays(arguments, message):
    with pytest.raises(ScanError, match=message):
        Scan.from_arrays(*arguments)


def test_trimesh_objects():
    import trimesh

    texture = trimesh.visual.TextureVisuals(GRID.uv, image=Image.fromarray(GRID.colors))
    for looks in ({"vertex_colors": GRID.cloud_colors}, {"visual": texture}):
        scan = Scan.from_trimesh(trimesh.Trimesh(GRID.cloud, GRID.triangles, process=False, **looks))
        assert_is_grid(scan)
        np.testing.assert_array_equal(scan.triangles, GRID.triangles)
    assert_is_grid(Scan.from_trimesh(trimesh.PointCloud(GRID.cloud, GRID.cloud_colors)))
    assert Scan.from_trimesh(trimesh.PointCloud(GRID.cloud)).colors is None


def test_objects_shaped_like_open3d_s():
    cloud = SimpleNamespace(points=GRID.cloud, colors=GRID.cloud_colors / 255)
    assert_is_grid(Scan.from_open3d(SimpleNamespace(to_legacy=lambda: cloud)))
    mesh = SimpleNamespace(vertices=GRID.cloud, triangles=GRID.triangles, vertex_colors=[], textures=[])
    assert Scan.from_open3d(mesh).colors is None


def test_open3d_s_own_objects_and_files(tmp_path):
    open3d = pytest.importorskip("open3d", exc_type=ImportError)
    cloud = open3d.io.read_point_cloud(str(WRITERS["ply"](tmp_path, "a", GRID)))
    assert_is_grid(Scan.from_open3d(cloud))
    assert_is_grid(Scan.from_open3d(open3d.t.geometry.PointCloud.from_legacy(cloud)))
    for name, options in (
        ("b.pcd", {"compressed": True}),
        ("c.pcd", {"write_ascii": True}),
        ("d.pts", {}),
        ("e.ply", {}),
    ):
        open3d.io.write_point_cloud(str(tmp_path / name), cloud, **options)
        assert_is_grid(read_scan(tmp_path / name))
    mesh = Scan.from_open3d(open3d.io.read_triangle_mesh(str(WRITERS["glb"](tmp_path, "a", GRID)), True))
    nearest = torch.cdist(mesh.points.double(), torch.tensor(GRID.cloud)).argmin(1)
    np.testing.assert_allclose(mesh.colors, GRID.cloud_colors[nearest] / 255, atol=1e-6)
