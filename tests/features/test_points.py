from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from facetorch.features.points import on_face, random_points, to_mm, to_pixels
from tests.features.surfaces import make_faces

FACES = make_faces(np.zeros((4, 41, 41)), pixel_mm=4.0)


def places(points, face=0):
    return [tuple(xy) for xy in points.xy_mm[face][points.mask[face]].tolist()]


def test_y_points_up_and_the_nose_is_the_origin():
    xy_mm = torch.tensor([[[0.0, 0.0], [8.0, 12.0]]])
    pixels = to_pixels(FACES, xy_mm)
    assert pixels[3].tolist() == [[20, 20], [22, 17]]
    assert torch.equal(to_mm(FACES, pixels)[:1], xy_mm)


def test_points_past_the_mask_or_the_image_are_off_the_face():
    xy_mm = torch.tensor([[[0.0, 70.0], [70.0, 70.0], [164.0, 0.0], [0.0, -500.0]]])
    assert on_face(FACES, xy_mm)[0].tolist() == [True, False, False, False]


def test_points_are_distinct_on_the_face_and_clear_of_the_nose(device):
    faces = FACES.to(device)
    points = random_points(faces, 900, 0, clearance_mm=10)
    assert len(set(places(points))) == 900
    assert on_face(faces, points.xy_mm).all()
    assert points.xy_mm.norm(dim=-1).min() >= 10
    assert torch.equal(points.xy_mm.cpu(), random_points(FACES, 900, 0, clearance_mm=10).xy_mm)


@pytest.mark.parametrize("seed", [1, -1, 2**70])
def test_the_seed_and_the_digest_alone_pick_the_points(seed):
    points = random_points(FACES, 50, seed)
    assert places(points, 2) == places(random_points(FACES[[2]], 50, seed))
    assert places(points)[:20] == places(random_points(FACES, 20, seed))
    assert len(set(places(points)) & set(places(points, 1))) < 12
    assert len(set(places(points)) & set(places(random_points(FACES, 50, 0)))) < 12


@given(st.integers(0, 40), st.integers(0, 40), st.integers(0, 99))
def test_one_pixel_of_mask_moves_at_most_one_point(row, column, seed):
    mask = FACES.mask.clone()
    mask[:, row, column] ^= True
    before, after = (set(places(random_points(faces, 500, seed))) for faces in (FACES, replace(FACES, mask=mask)))
    assert len(before - after) <= 1


def test_points_are_uniform():
    faces = replace(FACES[[0] * 400], digest=torch.arange(400))
    _, counts = random_points(faces, 100, 0).xy_mm.flatten(0, 1).unique(dim=0, return_counts=True)
    assert len(counts) == FACES.mask[0].sum()
    assert chisquare(counts).pvalue > 0.001


def test_a_small_mask_gives_all_its_pixels_and_empty_slots():
    points = random_points(FACES, 2000, 0)
    assert points.mask.shape == (4, 2000)
    assert torch.equal(points.mask.sum(1), FACES.mask.sum((1, 2)))
