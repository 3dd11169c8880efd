from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.interpolate import griddata
from scipy.spatial.transform import Rotation

from facetorch.features.heights import heights
from facetorch.features.patches import Patches, patch_frames, patch_points, patches_at, to_square
from facetorch.features.points import Points
from facetorch.features.sift import Keypoints, Sift, find_keypoints
from facetorch.kernels import torch_forms
from tests.features.surfaces import bumps, grid_mm, make_faces, people, turned

XY_MM = np.array([[12.0, 5], [-20.5, 18.25], [25, -22], [-8, -30], [3, 28], [-30, -4]])
CENTRES = np.column_stack([XY_MM, bumps(*XY_MM.T)])
BUMPS = make_faces([bumps(*grid_mm())])


def grid(settings):
    steps = np.linspace(-settings.radius_mm, settings.radius_mm, settings.samples)
    return np.meshgrid(steps, -steps)


def literal_patch(centre, settings):
    """Sections 3.2 and 3.3 in float64, on a cloud of the true surface. NaN outside the cropped points."""
    x, y = (values.ravel() for values in grid_mm(101, 1.4))
    cloud = np.column_stack([x, y, bumps(x, y)]) - centre
    distance = np.linalg.norm(cloud, axis=1)
    area = np.hypot(1, 1e4 * np.hypot(bumps(x + 1e-4, y) - bumps(x, y), bumps(x, y + 1e-4) - bumps(x, y)))
    weights = area * np.maximum(settings.plane_radius_mm**2 - distance**2, 0)
    z_axis = np.linalg.eigh(np.cov(cloud.T, aweights=weights)).eigenvectors[:, 0]
    z_axis *= np.sign(z_axis[2])
    y_axis = np.cross(z_axis, -centre)
    y_axis /= np.linalg.norm(y_axis)
    local = cloud[distance < settings.radius_mm] @ np.stack([np.cross(y_axis, z_axis), y_axis, z_axis]).T
    return griddata(local[:, :2], local[:, 2], tuple(grid(settings)))


def squares(faces, xy_mm, settings):
    values = patches_at(faces, torch.tensor(xy_mm), settings).values
    return to_square(values, settings, outside=np.nan)[0].cpu().numpy()


def worst_rms(difference):
    assert np.isfinite(difference).mean() > 0.5
    return np.sqrt(np.nanmean(difference**2, (1, 2))).max()


@pytest.mark.parametrize("settings", [Patches(), Patches(radius_mm=15, samples=21, normal_radius_mm=6)])
def test_patches_equal_the_literal_crop_transform_and_interpolation(settings, device, form):
    expected = np.stack([literal_patch(centre, settings) for centre in CENTRES])
    assert worst_rms(squares(BUMPS.to(device), XY_MM, settings) - expected) < 0.03


@pytest.mark.parametrize("axis", [(1, 0, 0), (0, 1, 0), (0, 0, 1), (-0.6, 0.64, 0.48)])
def test_patches_survive_a_turn_of_30_degrees(axis, device, form):
    rotation = Rotation.from_rotvec(30 * np.array(axis), degrees=True).as_matrix()
    faces = make_faces([turned(bumps, rotation)], device=device)

    def change(settings):
        return worst_rms(squares(faces, (CENTRES @ rotation.T)[:, :2], settings) - squares(BUMPS, XY_MM, settings))

    assert change(Patches()) < 0.05
    assert change(Patches(exact=False)) > 0.2 or axis == (0, 0, 1)


def test_heights_on_a_ball_are_clamped_to_the_sphere(form):
    x, y = grid_mm()
    ball = make_faces([np.sqrt(np.maximum(60**2 - x * x - y * y, 0)) - 60])
    u, v = grid(Patches())
    with np.errstate(invalid="ignore"):
        sag, limit = 60 - np.sqrt(60**2 - u * u - v * v), np.sqrt(30**2 - u * u - v * v)
    assert (sag > limit).any()
    np.testing.assert_allclose(squares(ball, [[8.0, -6.0]], Patches())[0], -np.minimum(sag, limit), atol=0.07)
    np.testing.assert_allclose(squares(ball, [[3.0, -4.0]], Patches(sphere=False))[0], -sag, atol=0.07)


def test_heights_find_a_wall_that_the_normal_grazes(form):
    """Beside a cliff, repeating one lookup would jump back and forth across it."""
    x, _ = grid_mm()

    def cliff(x):
        return -0.7 * x + 10 * np.tanh(-(x + 20) / 3)

    settings, faces = Patches(frame="upright", normal_radius_mm=5), make_faces([cliff(x)])
    point = Points(torch.tensor([[[0.0, 0.0]]]), torch.tensor([[True]]))
    x_axis, _, normal, centre = patch_frames(faces, point, settings)[0, 0].numpy()
    u, v = grid(settings)
    height = squares(faces, [[0.0, 0.0]], settings)[0]
    hit = centre + u[..., None] * x_axis + height[..., None] * normal
    inside = u * u + v * v + height**2 < 29.9**2
    assert height[inside].max() > 4
    assert np.abs(hit[..., 2] - cliff(hit[..., 0]))[inside].max() < 0.2


def test_one_lookup_measures_the_point_under_each_node(form):
    settings = Patches(radius_mm=20, samples=14, frame="upright", exact=False, sphere=False)
    points = Points(torch.tensor(XY_MM).float()[None], torch.ones(1, 6, dtype=torch.bool))
    u, v = (values[..., None] for values in grid(settings))
    for frame, square in zip(
        patch_frames(BUMPS, points, settings)[0].numpy(), squares(BUMPS, XY_MM, settings), strict=True
    ):
        x_axis, y_axis, normal, centre = frame
        node = centre + u * x_axis + v * y_axis
        np.testing.assert_allclose(square, (bumps(node[..., 0], node[..., 1]) - node[..., 2]) * normal[2], atol=0.02)
        assert y_axis[0] == 0 < x_axis[0]


def test_faces_in_float64_give_the_same_patches():
    points = torch.tensor(XY_MM)
    found = patches_at(replace(BUMPS, depth=BUMPS.depth.double()), points, Patches()).values
    np.testing.assert_allclose(found, patches_at(BUMPS, points, Patches()).values, atol=1e-3)


def test_the_default_patch_keeps_648_samples():
    features = patches_at(BUMPS, patch_points(BUMPS, Patches()), Patches())
    assert features.values.shape == (1, 300, 648)
    square = to_square(features.values, Patches())
    assert torch.allclose(
        torch.cdist(*[square.flatten(2).double()] * 2), torch.cdist(*[features.values.double()] * 2), atol=1e-4
    )


@pytest.mark.parametrize("frame", ["nose", "sift", "upright"])
def test_frames_are_right_handed_even_at_the_nose_tip_and_on_cliffs(frame, device):
    rough = np.random.default_rng(0).normal(0, 200, (161, 161))
    faces = make_faces([bumps(*grid_mm()), np.zeros((161, 161)), rough], device=device)
    xy_mm = torch.tensor([[0, 0], *XY_MM.tolist(), [500, 500]], device=device).expand(3, -1, -1)
    angle = torch.ones(3, 8, device=device)
    basis = patch_frames(faces, Keypoints(xy_mm, angle > 0, angle, angle), Patches(frame=frame))[:, :, :3].cpu()
    assert torch.allclose(basis @ basis.mT, torch.eye(3), atol=1e-4)
    assert (basis.det() > 0).all()
    assert (basis[..., 2, 2] > 0).all()


def test_sift_frames_follow_the_texture_when_the_face_turns(device):
    faces, settings = people(1, device=device), Patches(frame="sift", count=40)
    quarter = replace(faces, depth=faces.depth.rot90(1, (1, 2)), colors=faces.colors.rot90(1, (2, 3)))
    points = patch_points(faces, settings)
    assert torch.equal(points.xy_mm, find_keypoints(faces, Sift()).xy_mm[:, :40])
    assert len(points.xy_mm[0].unique(dim=0)) < 40  # some places have several orientations, and so several patches
    before, after = (patches_at(side, patch_points(side, settings), settings).values[0] for side in (faces, quarter))
    assert torch.cdist(before, after).amin(1).quantile(0.9) < 1 < torch.pdist(before).quantile(0.01)


def test_given_points_off_the_face_are_masked():
    features = patches_at(BUMPS, torch.tensor([[10.0, 0], [79, 79], [1e6, 0]]), Patches())
    assert features.mask.tolist() == [[True, False, False]]
    assert features.values.isfinite().all()


@pytest.mark.parametrize("settings", [Patches(), Patches(samples=7, radius_mm=45, sphere=False), Patches(exact=False)])
def test_the_cpu_kernel_equals_its_torch_twin(settings):
    faces = people(2)
    faces.depth[1] *= 3  # steep enough to need the safeguards
    points = patch_points(faces, settings)
    fast = patches_at(faces, points, settings).values
    with torch_forms():
        difference = (patches_at(faces, points, settings).values - fast).abs()
    assert (difference < 0.01).float().mean() > 0.999
    assert difference.mean() < 1e-3


def test_a_height_that_is_not_a_number_stays_so_and_spoils_no_other_patch(form):
    depth, nodes = torch.zeros(1, 20, 20), torch.tensor([[-1.0, 0, 1], [0, 0, 0], [5, 5, 5]])
    axes = torch.cat([torch.eye(3), torch.tensor([[10, 10, -2]])]).repeat(1, 2, 1, 1)
    axes[0, 0, 3] = torch.nan
    found = heights(depth, axes, nodes, 8)[0]
    assert found[0].isnan().all() and found[1].tolist() == [2, 2, 2]
