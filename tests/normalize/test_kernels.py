"""Normalisation's CPU twins against their torch forms, and that neither batches nor threads change a face."""

from dataclasses import replace

import pytest
import torch

from facetorch.datasets import Auto
from facetorch.face import Faces
from facetorch.kernels import torch_forms
from facetorch.networks.finder import cell_means, view_channels
from facetorch.normalize import Normalize, fit, normalize
from facetorch.normalize.cloud import within
from facetorch.normalize.depth_views import depth_views
from facetorch.normalize.hotelling import principal_axes
from facetorch.normalize.raster import Grid
from facetorch.normalize.resample import crop, resample, rough_surface
from facetorch.normalize.rigid import affine, transform, turn
from facetorch.normalize.template import MODES, template
from facetorch.scan import Scan

POSES = ["hotelling", "template", "otsu"]


def random(*shape, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


@pytest.fixture(scope="module")
def clouds():
    """Points and colours [5, 3, N] of a noisy dome with spikes: whole, sparse, in part, far too large, and absent."""
    x, y = (random(2, 30_000) - 0.5) * 240
    z = 8 * torch.sin(x / 15) - x**2 / 150 - y**2 / 400 + random(30_000, seed=1)
    z[::97] += 60 * (random(len(z[::97])) - 0.5)
    points = torch.stack([x, y, z]).repeat(5, 1, 1)
    points[1, :, 5000:] = torch.nan
    points[2, :, (x > 30) | (torch.hypot(x + 20, y - 10) < 12)] = torch.nan
    points[3] *= 1e30
    points[4] = torch.nan
    colors = (255 * random(*points.shape)).to(torch.uint8)
    colors[..., y > 50] = 0
    return points, colors


@pytest.fixture(scope="module")
def scans():
    return [record.read() for record in Auto(people=2, seed=11).records(None)]


@pytest.fixture
def restore_threads():
    before = torch.get_num_threads()
    yield
    torch.set_num_threads(before)


def assert_twin_agrees(work, tolerance):
    with torch_forms():
        expected = work()
    torch.testing.assert_close(work(), expected, rtol=0, atol=tolerance, equal_nan=True)


def test_moving_choosing_and_viewing_points_give_the_same_bits(clouds):
    points, colors = clouds
    poses, rows = affine(turn(random(5, 3).double()), 10 * random(5, 3).double()), torch.tensor([0, 0, 2, 3, 4])
    assert_twin_agrees(lambda: transform(poses, points), 0)
    assert_twin_agrees(lambda: within(points, colors, 20 * random(5, 3), 50 + 50 * random(5)), 0)
    assert_twin_agrees(lambda: depth_views(rows, poses, points, (48, 64), 3.5, (-60.0, 20.0)), 0)


def test_what_the_networks_see(clouds):
    poses = torch.eye(4).expand(5, 4, 4)
    depth = depth_views(torch.arange(5), poses, clouds[0], (64, 64), 3.5, (-220.0, 120.0))
    assert_twin_agrees(lambda: view_channels(depth[:, :48], 8.0), 1e-6)
    assert_twin_agrees(lambda: cell_means(view_channels(depth, 3.5)), 1e-4)


@pytest.mark.parametrize("grid", [Grid(97, 2.0), Grid(40, 3.0)], ids=str)
def test_rough_surface(clouds, grid):
    assert_twin_agrees(lambda: rough_surface(clouds[0], grid), 1e-4)


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("grid", [Grid(161, 1.0), Grid(83, 1.5)], ids=str)
def test_resample_and_crop(clouds, grid, mirror):
    assert_twin_agrees(lambda: resample(*clouds, grid, mirror), 0.005)  # heights are summed in steps of 0.004 mm
    image, measured = resample(*clouds, grid, mirror)
    assert_twin_agrees(lambda: crop(image.clone(), measured.clone(), grid, mirror), 2e-4)


def test_fitting_and_principal_axes(clouds):
    height, seen, _ = rough_surface(clouds[0], fit.GRID)
    surface = torch.stack([height * seen, seen], 1).double()
    start = fit.Fit(turn(random(5, 3).double() / 5), 50 * random(5, 3).double() - 25, random(5, MODES).double())
    model, turn_cost = template("face", 256, surface.device), 10.0
    assert_twin_agrees(lambda: fit.refine(model, start, (10.0, 6.0), turn_cost, 0.002, surface), 1e-9)
    assert_twin_agrees(lambda: principal_axes(height.double(), seen, start.nose, start.rotation, 80), 1e-6)


@pytest.mark.parametrize("pose", POSES)
def test_whole_scans(scans, pose):
    scans, settings = [*scans[:3], Scan(torch.ones(1, 3)), None], Normalize(pose=pose, up="y", front="z")
    fast = normalize(scans, settings)
    with torch_forms():
        slow = normalize(scans, settings)
    assert fast.ok[:3].all() and torch.equal(fast.status, slow.status)
    torch.testing.assert_close(fast.pose, slow.pose, rtol=0, atol=0.01)
    # A point on the edge of a pixel or of an outlier's limit may fall either way.
    assert ((fast.depth - slow.depth).abs() > 0.01).float().mean() < 1e-3
    assert ((fast.colors.int() - slow.colors).abs() > 1).float().mean() < 1e-3
    assert (fast.mask != slow.mask).float().mean() < 1e-4


@pytest.mark.parametrize("pose", POSES)
def test_a_face_has_the_same_bits_in_any_batch_order_and_number_of_threads(scans, pose, restore_threads):
    scans = [*scans, replace(scans[0], points=scans[0].points[::3], colors=None)]
    settings, backwards = Normalize(pose=pose), list(range(len(scans)))[::-1]
    torch.set_num_threads(1)
    expected = normalize(scans, settings)
    others = [normalize(scans[::-1], settings)[backwards], Faces.cat([normalize([scan], settings) for scan in scans])]
    torch.set_num_threads(2)
    others.append(normalize(scans, settings))
    for faces in others:
        for name in "depth", "mask", "measured", "covered", "colors", "pose", "nose", "status":
            torch.testing.assert_close(getattr(faces, name), getattr(expected, name), rtol=0, atol=0, equal_nan=True)
