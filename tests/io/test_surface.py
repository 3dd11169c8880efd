"""Points spread over meshes."""

import numpy as np
import pytest
import torch
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from facetorch.mesh import surface_points
from facetorch.scan import Scan
from tests.io.writers import Grid, blob


def plane(rows, columns):
    """A 100 x 100 square."""
    x, y = np.meshgrid(np.linspace(0, 100, columns), np.linspace(100, 0, rows))
    return Grid(np.dstack([x, y, 0 * x]))


@pytest.mark.parametrize("shape", [(2, 2), (9, 9), (2, 400), (300, 300)], ids=["two", "coarse", "needles", "fine"])
@pytest.mark.parametrize("angles", [(0, 0, 0), (20, 40, 10), (80, 5, 30)])
def test_points_lie_on_the_surface_without_gaps_or_clumps(shape, angles):
    grid, turn = plane(*shape), Rotation.from_euler("xyz", angles, degrees=True)
    points, colors = surface_points(Scan.from_arrays(turn.apply(grid.cloud) + 1000, None, grid.triangles), 10_000)
    flat = turn.inv().apply(points.numpy() - 1000)
    assert colors is None and len(points) == pytest.approx(10_000, rel=0.02)
    assert np.abs(flat[:, 2]).max() < 1e-3 and flat[:, :2].min() > -1e-3 and flat[:, :2].max() < 100.001
    tree = cKDTree(flat[:, :2])
    assert tree.query(np.random.default_rng(0).uniform(2, 98, (20_000, 2)))[0].max() < 0.8
    assert tree.query(flat[:, :2], 2)[0][:, 1].min() > 0.7


def test_the_unit_does_not_matter():
    grid = blob()
    small, large = (
        surface_points(Scan.from_arrays(grid.cloud * s, None, grid.triangles), 5000)[0] for s in (2**-10, 1)
    )
    assert torch.equal(small * 2**10, large)


def test_a_wall_does_not_starve_the_head():
    head, wall = blob(), plane(4, 4).moved(30 * np.eye(3), [-1500, -1500, -500])
    triangles = np.vstack([head.triangles, wall.triangles + len(head.cloud)])
    points, _ = surface_points(Scan.from_arrays(np.vstack([head.cloud, wall.cloud]), None, triangles), 20_000)
    assert 16_000 < (points[:, 2] > -400).sum() < len(points) < 21_000


def test_colours_come_from_the_texture_or_the_vertices():
    grid = plane(2, 2)
    x, y = np.meshgrid(np.arange(256), np.arange(256))
    image = np.dstack([x, y, 0 * x + 255]).astype(np.uint8)
    uv = grid.cloud[:, :2] / [100, -100] + [0, 1]
    for scan in (
        Scan.from_arrays(grid.cloud, None, grid.triangles, uv, image),
        Scan.from_arrays(grid.cloud, np.column_stack([uv, np.ones(4)]), grid.triangles),
    ):
        points, colors = surface_points(scan, 1000)
        np.testing.assert_allclose(colors, points.numpy() / [100, -100, 1] + [0, 1, 1], atol=0.003)


@pytest.mark.parametrize("triangles", [None, [[0, 1, 1]]])
def test_a_scan_without_area_comes_back_as_it_is(triangles):
    scan = Scan.from_arrays(np.eye(3), np.eye(3), triangles)
    points, colors = surface_points(scan, 100)
    assert points is scan.points and colors is scan.colors
