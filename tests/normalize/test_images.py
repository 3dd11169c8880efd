"""The image operations, against SciPy, OpenCV and analytic surfaces."""

import numpy as np
import pytest
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation

from facetorch.normalize import filters, rigid
from facetorch.normalize.otsu import otsu_threshold
from facetorch.normalize.raster import Grid, front_layer
from facetorch.normalize.resample import resample
from facetorch.normalize.sparse import with_triangles
from facetorch.scan import Scan


def hills(x, y):
    return 10 * np.sin(x / 17) * np.cos(y / 23) - (x**2 + y**2) / 300


def cloud(spacing_mm, seed=0):
    steps = np.arange(-70.0, 70, spacing_mm)
    xy = np.stack(np.meshgrid(steps, steps)).reshape(2, -1)
    xy += np.random.default_rng(seed).uniform(-0.3, 0.3, xy.shape) * spacing_mm
    return np.vstack([xy, hills(*xy)])


def resampled(points, device, colors=None):
    """The height's error, without the rim that the sphere crops from a face; the colours; the measured pixels."""
    points = torch.tensor(points, dtype=torch.float32, device=device)[None]
    colors = torch.full_like(points, 100, dtype=torch.uint8) if colors is None else colors.to(device)[None]
    image, measured = resample(points, colors, Grid(121, 1.0), False)
    x, y = np.meshgrid(np.arange(-60, 61), np.arange(60, -61, -1))
    error = image[0, 0].cpu().numpy() - hills(x, y)
    return error[5:-5, 5:-5], image[0, 1:].cpu(), measured[0].cpu().numpy()


def test_filters_equal_scipy(device):
    image = np.random.default_rng(0).normal(size=(2, 13, 18))
    ours = torch.tensor(image, device=device)
    binomial = np.outer([1, 2, 1], [1, 2, 1])[None] / 16
    assert np.array_equal(filters.median(ours).cpu(), ndimage.median_filter(image, (1, 3, 3), mode="nearest"))
    assert np.allclose(filters.blur(ours).cpu(), ndimage.convolve(image, binomial, mode="nearest"))
    assert np.array_equal(filters.close(ours > 1, 1).cpu(), ndimage.grey_closing(image > 1, (1, 3, 3), mode="nearest"))


@pytest.mark.parametrize("size", [8, 9, 100, 161])
def test_fill_keeps_data_and_takes_nothing_from_empty_pixels(size):
    weight = torch.zeros(1, size, size)
    weight[0, 0, -1] = weight[0, -1, 1] = 1
    filled = filters.fill(weight * 7, weight)
    assert torch.allclose(filled, torch.tensor(7.0))


@pytest.mark.parametrize(("spacing_mm", "rms_mm"), [(0.7, 0.06), (1.5, 0.1), (3, 0.3)])
def test_resampling_follows_the_surface(device, spacing_mm, rms_mm):
    error, _, measured = resampled(cloud(spacing_mm), device)
    assert measured.all()
    assert np.sqrt(np.mean(error**2)) < rms_mm


@pytest.mark.parametrize("radius", [60, 61])
def test_the_image_is_centred_for_an_even_or_odd_radius(device, radius):
    points = torch.tensor(cloud(0.7), dtype=torch.float32, device=device)[None]
    image, _ = resample(points, torch.ones_like(points, dtype=torch.uint8), Grid(2 * radius + 1, 1.0), False)
    steps = np.arange(-radius, radius + 1)
    error = image[0, 0].cpu().numpy() - hills(*np.meshgrid(steps, -steps))
    assert error[5:-5, 5:-5].std() < 0.02


def test_spikes_and_hidden_surfaces_leave_no_trace(device):
    points, random = cloud(0.8), np.random.default_rng(1)
    spiked = random.random(points.shape[1]) < 0.005
    points[2, spiked] += random.normal(0, 30, spiked.sum())
    error, _, _ = resampled(np.hstack([points, cloud(1.0) - [[0], [0], [60]]]), device)
    assert np.abs(error).max() < 1


def test_a_hole_is_filled_and_marked(device):
    points = cloud(0.8)
    error, _, measured = resampled(points[:, np.hypot(points[0] - 20, points[1]) > 8], device)
    assert not measured[60, 80] and measured[60, 60] and measured[60, 40]
    assert np.abs(error).max() < 2


def test_pure_black_is_missing_colour(device):
    points = cloud(1.0)
    colors = torch.full((3, points.shape[1]), 200, dtype=torch.uint8)
    colors[:, np.hypot(points[0], points[1]) < 6] = 0
    assert torch.allclose(resampled(points, device, colors)[1], torch.tensor(200.0))


def test_padding_is_not_surface():
    points = torch.tensor(np.hstack([cloud(1.0), np.full((3, 50), np.nan)]), dtype=torch.float32)
    keep = front_layer(points[None], 40)[0][0]
    assert keep[:-50].all() and not keep[-50:].any()


def test_only_a_sparse_cloud_gets_triangles_not_a_dense_one_among_strays():
    strays = np.random.default_rng(3).uniform(-200, 200, (3, 1500))
    for points, sparse in (cloud(5.0), True), (cloud(15.0), True), (np.hstack([cloud(2.0), strays]), False):
        scan = Scan(torch.tensor(points.T, dtype=torch.float32))
        assert (with_triangles(scan, 1.0).triangles is not None) == sparse


def test_otsu_equals_opencv(device):
    cv2 = pytest.importorskip("cv2")
    random = np.random.default_rng(2)
    image = np.r_[0, 255, random.normal(70, 25, 2998), random.normal(170, 20, 1000)].clip(0, 255).astype("u1")
    expected, _ = cv2.threshold(image[None], 0, 255, cv2.THRESH_OTSU)
    height = torch.tensor(np.r_[image, [9999] * 100], dtype=torch.float32, device=device)[None, None]
    assert np.array_equal(image >= otsu_threshold(height, height < 999).item(), image > expected)


def test_turn_equals_scipy():
    vector = np.array([0.3, -0.2, 0.5])
    angle = 2 * np.arctan(np.linalg.norm(vector) / 2)
    expected = Rotation.from_rotvec(vector / np.linalg.norm(vector) * angle).as_matrix()
    assert np.allclose(rigid.turn(torch.tensor(vector)), expected)
