"""Depth frames as arrays: cameras, lenses, blurred holes and unregistered colour."""

import cv2
import numpy as np
import pytest
import torch

from facetorch import Scan
from tests.io.frames import CAMERA, CENTRE, HEIGHT, MATRIX, RADIUS, WIDTH, ball, points_of

DEPTH, COLOR = ball()
KINECT = [4.7, 3.2, 1e-3, -2e-3, 0.17, 5.03, 4.76, 0.88]
PIXELS = np.indices((HEIGHT, WIDTH))[::-1].reshape(2, -1).T.astype(float)


@pytest.mark.parametrize(
    "intrinsics",
    [[150, 151, 79, 61], MATRIX, np.transpose(MATRIX), torch.tensor(MATRIX), CAMERA, {"K": np.array(MATRIX)}],
)
def test_every_form_of_intrinsics(intrinsics):
    scan = Scan.from_depth(DEPTH, intrinsics)
    np.testing.assert_allclose(scan.points, points_of(DEPTH), atol=1e-3)
    assert scan.warnings == ()


def test_tensors_in_metres_with_channels_first():
    metres = torch.tensor(np.where(DEPTH > 0, DEPTH / 1000, np.nan), requires_grad=True)[None]
    scan = Scan.from_depth(metres, CAMERA, torch.tensor(COLOR / 255).permute(2, 0, 1), depth_step_mm=1000)
    np.testing.assert_allclose(scan.points, points_of(DEPTH), atol=1e-3)
    np.testing.assert_allclose(scan.colors * 255, COLOR[DEPTH > 0], atol=1e-3)
    assert metres.isnan().any()


def test_a_camera_for_a_larger_image_is_scaled_with_a_warning_if_its_size_is_guessed():
    scan = Scan.from_depth(DEPTH, [600, 604, 316, 244])
    np.testing.assert_allclose(scan.points, points_of(DEPTH), atol=1e-3)
    assert "640x480" in scan.warnings[0]


def test_focal_lengths_that_disagree():
    assert "fx and fy disagree" in Scan.from_depth(DEPTH, CAMERA | {"fx": 85}).warnings[0]


@pytest.mark.parametrize(
    ("fields", "coefficients"),
    [
        ({"model": "brown_conrady", "coeffs": KINECT}, KINECT),
        ({"distortion_model": "plumb_bob", "D": [-0.2, 0.05, 0.002, 0.001, 0.01]}, [-0.2, 0.05, 0.002, 0.001, 0.01]),
        ({"dist": [[0.1, -0.05, 0, 0.01]]}, [0.1, -0.05, 0, 0.01]),
        ({"distCoeffs": [*KINECT, 0.01, 0.002, -0.01, 0.003, 0, 0]}, [*KINECT, 0.01, 0.002, -0.01, 0.003]),
        ({"distortion": {"k1": 0.1, "k3": 0.02, "p2": 0.01}}, [0.1, 0, 0, 0.01, 0.02]),
        ({"RadialDistortion": [0.1, 0.03, 0.02], "TangentialDistortion": [0, 0.01]}, [0.1, 0.03, 0, 0.01, 0.02]),
        ({"model": "distortion.none", "coeffs": [0.1, 0, 0, 0, 0]}, [0, 0, 0, 0]),
    ],
)
def test_opencv_projects_the_points_back_to_their_pixels(fields, coefficients):
    scan = Scan.from_depth(np.full(DEPTH.shape, 700), CAMERA | fields)
    still, matrix = np.zeros(3), np.array(MATRIX, float)
    seen = cv2.projectPoints(scan.points.double().numpy(), still, still, matrix, np.array(coefficients, float))[0]
    np.testing.assert_allclose(seen.reshape(-1, 2), PIXELS, atol=0.01)
    assert scan.warnings == ()


def test_fisheye_and_inverse_lenses():
    flat, still, matrix = np.full(DEPTH.shape, 1.0), np.zeros(3), np.array(MATRIX, float)
    coefficients = np.array([0.05, -0.01, 0.002, 0.001])
    points = Scan.from_depth(flat, CAMERA | {"model": "equidistant", "D": coefficients}).points.double().numpy()
    seen = cv2.fisheye.projectPoints(points[None], still, still, matrix, coefficients)[0]
    np.testing.assert_allclose(seen.reshape(-1, 2), PIXELS, atol=0.01)

    points = Scan.from_depth(flat, CAMERA | {"model": "Inverse Brown Conrady", "coeffs": coefficients}).points
    expected = cv2.projectPoints(points_of(flat), still, still, np.eye(3), coefficients)[0]
    np.testing.assert_allclose(points[:, :2], expected.reshape(-1, 2), atol=1e-5)


@pytest.mark.parametrize(
    "fields",
    [{"model": "ftheta", "coeffs": [0.9]}, {"D": [0] * 13 + [0.1]}, {"lens_distortion_lookup_table": [0, 0.01]}],
)
def test_other_lenses_are_ignored_with_a_warning(fields):
    scan = Scan.from_depth(DEPTH, CAMERA | fields)
    np.testing.assert_allclose(scan.points, points_of(DEPTH), atol=1e-3)
    assert "distortion is ignored" in scan.warnings[0]


@pytest.mark.parametrize("interpolation", [cv2.INTER_LINEAR, cv2.INTER_CUBIC])
@pytest.mark.parametrize("scale", [1.5, 4])
def test_holes_blurred_by_resizing_leave_no_floating_points(scale, interpolation):
    depth = ball(scale=2)[0]
    depth[100:104, 150:154] = depth[130, 170] = 0
    resized = cv2.resize(depth, (int(WIDTH * scale), int(HEIGHT * scale)), interpolation=interpolation)
    points = Scan.from_depth(resized, CAMERA).points.numpy()
    assert np.abs(np.linalg.norm(points - CENTRE, axis=1) - RADIUS).max() < 8
    assert len(points) > 0.75 * scale**2 * np.count_nonzero(DEPTH)


@pytest.mark.parametrize("wall", [0, 1500])
@pytest.mark.parametrize("view", [{"zoom": 1.45, "shift_mm": 15}, {"zoom": 0.7}, {"shift_mm": 40}])
def test_unregistered_colour_is_left_out(view, wall):
    depth = ball(wall=wall)[0]
    scan = Scan.from_depth(depth, CAMERA, ball(**view, scale=2)[1])
    assert scan.colors is None and scan.warnings[0].startswith("its colour is left out")
    assert len(scan.points) == np.count_nonzero(depth)


def test_unregistered_colour_is_left_out_though_its_own_pattern_has_edges_under_the_outline():
    color = ball(zoom=1.3)[1]
    spots = np.random.default_rng(0).integers(0, 255, (30, 40, 3), np.uint8).repeat(4, 0).repeat(4, 1)
    assert Scan.from_depth(DEPTH, CAMERA, np.where(color == color[0, 0], color, spots)).colors is None


@pytest.mark.parametrize("kind", ["larger", "smaller", "nearly", "faint", "cluttered"])
def test_registered_colour_is_kept(kind):
    clutter = np.random.default_rng(0).integers(0, 255, (12, 16, 3), np.uint8).repeat(10, 0).repeat(10, 1)
    images = {
        "larger": ball(scale=3)[1],
        "smaller": COLOR[::2, ::2],
        "nearly": ball(shift_mm=4)[1],
        "faint": COLOR // 20,
        "cluttered": np.where(DEPTH[..., None] > 0, COLOR, clutter),
    }
    scan = Scan.from_depth(DEPTH, CAMERA, images[kind])
    assert scan.colors is not None and scan.warnings == ()
