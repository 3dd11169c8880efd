"""The renderer, the sensors and the scenes, against geometry that is worked out here."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.random import default_rng
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from facetorch.assets import mean_face
from facetorch.simulation import scenes
from facetorch.simulation.heads import BuiltInHeads
from facetorch.simulation.meshes import ellipsoid, sheet
from facetorch.simulation.render import Camera, Light, render
from facetorch.simulation.sensors import Sensor
from facetorch.simulation.simulator import Simulator

CAMERA = Camera(200, 160, 500.0, (90.25, 85.25))
ROW, COLUMN = np.mgrid[:160, :200]
RAYS = np.stack([(COLUMN - 90.25) / 500, (85.25 - ROW) / 500, -np.ones(ROW.shape)], -1)
PERFECT = Sensor(spacing_mm=2, noise_mm=0, spikes=0, holes=0, grazing=-1)


def plane(distance, half_side=2000, slope=0.0):
    steps = np.linspace(-half_side, half_side, 5)
    return sheet(steps, steps[:, None], slope * steps - distance)


def measured(meshes, **faults):
    """The distances as an image, with NaN where the sensor has none."""
    pixels, distances = replace(PERFECT, **faults).measure(render(meshes, CAMERA, None), CAMERA, default_rng(0))
    image = np.full(ROW.shape, np.nan)
    image.flat[pixels] = distances
    return image


def test_a_tilted_plane_is_where_each_ray_meets_it():
    picture = render([plane(1000, slope=0.3)], CAMERA, None)
    np.testing.assert_allclose(picture.distance, 1000 / (1 + 0.3 * RAYS[..., 0]), atol=0.01)
    points = CAMERA.points(np.arange(ROW.size), picture.distance.ravel())
    np.testing.assert_allclose(points, (RAYS * picture.distance[..., None]).reshape(-1, 3), atol=0.01)


def test_a_ball_has_the_outline_the_depth_and_the_slant_of_a_sphere():
    centre, radius = np.array([40, -30, -900]), 80
    picture = render([ellipsoid(centre, radius, rows=61)], CAMERA, None)
    lengths = np.linalg.norm(RAYS, axis=2)
    along = RAYS @ centre / lengths
    miss = np.sqrt(centre @ centre - along**2)
    assert np.isfinite(picture.distance[miss < radius - 0.5]).all() and np.isinf(picture.distance[miss > radius]).all()
    inner = miss < 0.9 * radius
    half_chord = np.sqrt(radius**2 - miss[inner] ** 2)
    np.testing.assert_allclose(picture.distance[inner], (along[inner] - half_chord) / lengths[inner], atol=0.2)
    np.testing.assert_allclose(picture.facing[inner], half_chord / radius, atol=0.02)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
def test_the_nearest_surface_wins_in_any_order_and_nothing_behind_the_camera_shows(order):
    meshes = replace(plane(500, 30), color=(1, 0, 0), skin=1), replace(plane(1000), color=(0, 1, 0)), plane(-200)
    picture = render([meshes[at] for at in order], CAMERA, Light((0, 0, 0.25), ambient=0.5))
    near = (np.abs(RAYS[..., :2]) * 500 < 30).all(2)
    np.testing.assert_allclose(picture.distance, np.where(near, 500, 1000), atol=0.01)
    np.testing.assert_allclose(picture.skin, near, atol=1e-5)
    np.testing.assert_allclose(picture.color, 0.75 * np.stack([near, ~near, 0 * near]), atol=1e-5)


def test_a_framing_camera_centres_its_window():
    camera = Camera.framing(np.array([300, -100, -800]), 202, 102, 2)
    corners = camera.points(np.array([0, camera.width * camera.height - 1]), np.array([800.0, 800.0]))
    np.testing.assert_allclose(corners, [[200, -50, -800], [400, -150, -800]], atol=0.01)


def test_noise_is_independent_and_ripples_are_shared_by_neighbours():
    for faults, least, most in ({"noise_mm": 2}, -0.03, 0.03), ({"ripple_mm": 2, "ripple_px": 5}, 0.9, 1):
        errors = measured([plane(1000)], **faults) - 1000
        assert errors.std() == pytest.approx(2, rel=0.06) and abs(errors.mean()) < 0.2
        assert least < np.corrcoef(errors[:, 1:].ravel(), errors[:, :-1].ravel())[0, 1] < most
    assert measured([replace(plane(1000), hair=1)], hair_noise_mm=5).std() == pytest.approx(5, rel=0.03)
    assert measured([plane(1000)], hair_noise_mm=5).std() < 0.01


def test_steps_spikes_holes_and_grazing_have_their_sizes():
    slope = [plane(1000, slope=0.3)]
    stepped = measured(slope, step_mm=4)
    assert (stepped % 4 == 0).all() and np.abs(stepped - measured(slope)).max() == pytest.approx(2, abs=0.1)
    assert (measured(slope, spikes=0.05) != measured(slope)).mean() == pytest.approx(0.05, rel=0.1)
    assert np.isnan(measured(slope, holes=0.2)).mean() == pytest.approx(0.2, rel=0.15)
    ball = [ellipsoid((0, 0, -1000), 100, rows=61)]
    kept = np.isfinite(measured(ball, grazing=0.6)).sum() / np.isfinite(measured(ball)).sum()
    assert kept == pytest.approx(1 - 0.6**2, abs=0.02)


@pytest.mark.parametrize("baseline_mm", [40, -40])
def test_a_shadow_lies_on_one_side_and_is_as_wide_as_the_disparity(baseline_mm):
    row = measured([plane(500, 30), plane(1000)], baseline_mm=baseline_mm)[85]
    near, shadow = np.flatnonzero(row < 600), np.flatnonzero(np.isnan(row))
    assert len(near) == 60
    assert len(shadow) == pytest.approx(40 * 500 * (1 / 500 - 1 / 1000), abs=1)
    assert shadow[0] == near[-1] + 1 if baseline_mm > 0 else shadow[-1] == near[0] - 1


def test_blur_has_its_width_and_only_flying_pixels_float_between_surfaces():
    rise = np.diff(measured([plane(1000, 60), plane(1008)], blur_px=1.5)[85, 100:140])
    assert np.sqrt(np.cov(np.arange(39), aweights=rise.clip(0), ddof=0)) == pytest.approx(1.5, rel=0.05)
    for flying in 0, 1:
        distances = measured([plane(500, 30), plane(1000)], blur_px=1, flying=flying)
        assert (np.abs(distances - 750) < 200).any() == flying


def scan(angles_deg=(0, 0, 0), wearing=(), seed=0):
    """A perfect scan of one person, and its points in the axes of the mean head."""
    head = BuiltInHeads().head(default_rng(seed), default_rng(1), "neutral", colored=False)
    person = scenes.person(head, np.array([20, -10, -2000]), angles_deg, default_rng(seed), wearing)
    camera = Camera.framing(np.array([20, -10, -2000]), 360, 440, 2)
    found = scenes.capture([person], [], camera, PERFECT, default_rng(0))
    return found, on_head(found)


def on_head(found):
    return (found.points - found.poses[0][:3, 3]) @ np.linalg.inv(found.poses[0][:3, :3]).T


@pytest.mark.parametrize("angles_deg", [(0, 0, 0), (85, 0, 0), (-40, 25, 15)])
def test_the_true_pose_is_the_one_that_was_asked_for(angles_deg):
    found, places = scan(angles_deg)
    [pose] = found.poses
    turn = Rotation.from_matrix(pose[:3, :3] / np.cbrt(np.linalg.det(pose)))
    assert np.degrees((turn.inv() * Rotation.from_euler("yxz", angles_deg, degrees=True)).magnitude()) < 5
    np.testing.assert_allclose(pose[:3, 3], (20, -10, -2000), atol=0.01)
    assert np.linalg.norm(places, axis=1).min() < 3
    assert KDTree(mean_face().points).query(places[np.linalg.norm(places, axis=1) < 70])[0].mean() < 4


MOUTH, NOSE, EYES, BROW, CROWN, CHIN = (0, -38), (0, -3), (32, 35), (0, 58), (0, 100), (0, -62)


@pytest.mark.parametrize(
    ("worn", "hidden", "bare"),
    [
        ("mask", [MOUTH, NOSE, CHIN], [EYES, BROW]),
        ("sunglasses", [EYES], [MOUTH, NOSE]),
        ("glasses", [(0, 41)], [EYES, MOUTH, NOSE]),
        ("hat", [CROWN], [EYES, MOUTH, NOSE]),
        ("beard", [CHIN], [EYES, NOSE, BROW]),
    ],
)
def test_each_thing_covers_its_own_part_of_the_face(worn, hidden, bare):
    for seed in range(4):
        (plain, _), (dressed, places) = scan(seed=seed), scan(wearing=[worn], seed=seed)
        added = KDTree(plain.points).query(dressed.points)[0] > 0.5
        for x, y in hidden:
            assert added[np.hypot(np.abs(places[:, 0]) - x, places[:, 1] - y) < 7].mean() > 0.1, (seed, x, y)
        for x, y in bare:
            assert not added[np.hypot(np.abs(places[:, 0]) - x, places[:, 1] - y) < 4].any(), (seed, x, y)
        assert worn == "beard" or not dressed.skin[added].any()


@pytest.mark.parametrize(("worn", "height_mm"), [("long_hair", -20), ("big_hair", 90)])
def test_hair_surrounds_the_back_of_the_head_and_leaves_the_nose(worn, height_mm):
    for seed in range(4):
        (plain, _), (dressed, places) = scan((80, 0, 0), seed=seed), scan((80, 0, 0), [worn], seed)
        added = KDTree(plain.points).query(dressed.points)[0] > 0.5
        assert added[(places[:, 2] < -135) & (np.abs(places[:, 1] - height_mm) < 15)].mean() > 0.2
        assert not added[np.linalg.norm(places, axis=1) < 15].any() and not dressed.skin[added].any()


def test_a_hand_hides_part_of_the_face():
    for seed in range(4):
        counts = []
        for found, places in scan(seed=seed), scan(wearing=["hand"], seed=seed):
            counts.append(found.skin[np.linalg.norm(places, axis=1) < 90].sum())
        assert 0.05 < counts[1] / counts[0] < 0.95


def test_a_scene_depends_only_on_its_seed():
    first, again = Simulator().captures([0, 1, 2]), Simulator().captures([2, 0])
    assert np.array_equal(first[2].points, again[0].points) and np.array_equal(first[0].points, again[1].points)
    assert len({found.points.tobytes() for found in first}) == 3


def test_scenes_hold_the_people_that_their_truth_lists():
    assert not any(found.poses for found in Simulator(faceless=1).captures(range(6)))
    template, gaps = KDTree(mean_face().points), []
    for found in Simulator(faceless=0, bystanders=1, rooms=1).captures(range(10)):
        assert len(found.poses) == 2 and np.isfinite(found.points).all()
        places = on_head(found)[found.skin]
        gaps.append(np.median(template.query(places[np.linalg.norm(places, axis=1) < 80])[0]))
    assert max(gaps) < 6
