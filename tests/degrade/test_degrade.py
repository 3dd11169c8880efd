"""Degrading one scan, judged in the frame of the mean face, whose geometry is known."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from facetorch import FacetorchError, Scan
from facetorch.assets import mean_face
from facetorch.degrade import Degrade, degrade
from facetorch.mesh import surface_points

TURN = Rotation.from_euler("yx", [25, 90], degrees=True).as_matrix()
MOUTH, LEFT_EYE, FOREHEAD = (0, -35), (-32, 35), (0, 75)


@cache
def cloud():
    """White, in mm, with its nose tip at the origin."""
    points, _ = surface_points(mean_face(), 40_000)
    return Scan(points, torch.ones_like(points))


def elsewhere(scan):
    """In metres, lying on its back, turned, and far from the origin."""
    return replace(scan, points=torch.tensor(scan.points.numpy() @ TURN.T / 1000 + (0.3, -1, 2), dtype=torch.float32))


def back(scan):
    return (scan.points.numpy() - (0.3, -1, 2)) * 1000 @ TURN


def front_near(points, place):
    """The index of the foremost point within 3 mm of (x, y)."""
    near = np.flatnonzero(np.linalg.norm(points[:, :2] - place, axis=1) < 3)
    return near[points[near, 2].argmax()]


@pytest.mark.parametrize("scan", [cloud(), mean_face()], ids=["cloud", "mesh"])
def test_noise_is_in_millimetres_along_the_line_of_sight_whatever_the_units_and_pose(scan):
    noisy = degrade(elsewhere(scan), Degrade(noise_mm=1.5))
    moves = back(noisy) - scan.points.numpy()
    assert moves[:, 2].std() == pytest.approx(1.5, rel=0.04) and abs(moves[:, 2].mean()) < 0.1
    assert moves[:, :2].std() < 0.1 and noisy.triangles is scan.triangles


@pytest.mark.parametrize("scan", [cloud(), mean_face()], ids=["cloud", "mesh"])
def test_spacing_keeps_one_point_of_the_surface_in_each_cell(scan):
    points = back(degrade(elsewhere(scan), Degrade(spacing_mm=5)))
    middle = (np.abs(points[:, :2]) < 40).all(1) & (points[:, 2] > -70)
    assert middle.sum() == pytest.approx((80 / 5) ** 2, rel=0.13)
    assert KDTree(cloud().points).query(points[middle])[0].max() < 2


def test_spacing_finer_than_the_scans_changes_nothing_and_spikes_get_no_commoner():
    points = cloud().points.clone()
    assert len(degrade(cloud(), Degrade(spacing_mm=1e-9)).points) > 0.99 * len(points)
    points[::100, 2] += 200
    assert (degrade(Scan(points), Degrade(spacing_mm=6)).points[:, 2] > 100).float().mean() < 0.01


@pytest.mark.parametrize(("occlude", "hidden", "bare"), [("mask", MOUTH, LEFT_EYE), ("sunglasses", LEFT_EYE, MOUTH)])
def test_an_occluder_hides_the_shape_and_colour_of_its_own_part(occlude, hidden, bare):
    covered, before = degrade(elsewhere(cloud()), Degrade(occlude=occlude)), cloud().points.numpy()
    rise = back(covered)[:, 2] - before[:, 2]
    under = front_near(before, hidden)
    assert rise[under] > 2 and covered.colors[under].min() < 0.7
    for place in bare, FOREHEAD:
        assert abs(rise[front_near(before, place)]) < 0.01 and covered.colors[front_near(before, place)].min() == 1


def test_half_is_the_left_or_the_right():
    sides = set()
    for seed in range(4):
        x = back(degrade(elsewhere(mean_face()), Degrade(occlude="half", seed=seed)))[:, 0]
        assert x.min() > -8 or x.max() < 8
        sides.add(bool(x.mean() > 0))
    assert sides == {False, True}


def test_the_content_and_the_seed_decide_and_a_hand_stays_put_under_noise():
    def hand(scan=None, **settings):
        return degrade(scan or cloud(), Degrade(occlude="hand", **settings))

    assert torch.equal(hand().points, hand(Scan(cloud().points.clone())).points)
    masks = [each.colors[:, 2] < 1 for each in (hand(), hand(noise_mm=1), hand(seed=1))]
    assert masks[0].sum() > 500 and (masks[0] != masks[1]).sum() < 50 < 500 < (masks[0] != masks[2]).sum()
    assert cloud().colors.min() == 1  # the original is left alone


def test_a_given_nose_is_kept_while_it_is_on_the_surface():
    given = replace(cloud(), nose=(0.0, 0.0, 0.0))
    assert degrade(given, Degrade(noise_mm=1)).nose == given.nose
    hands = [degrade(given, Degrade(occlude="hand", seed=seed)) for seed in range(6)]
    assert [each.nose is None for each in hands] == [bool(each.points.norm(dim=1).min() > 5) for each in hands]


def test_what_cannot_be_degraded_is_refused():
    wall = Scan(torch.cartesian_prod(torch.arange(200.0), torch.arange(200.0), torch.zeros(1)))
    assert degrade(wall, Degrade(spacing_mm=None, occlude=None)) is wall
    with pytest.raises(FacetorchError, match="cannot be degraded: no face"):
        degrade(wall, Degrade(noise_mm=1))
    with pytest.raises(FacetorchError, match="occlude=hat: should be 'none', 'mask'"):
        Degrade(occlude="hat")
