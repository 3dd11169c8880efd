from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from kornia.feature import convert_sift_descriptor_layout
from scipy.ndimage import gaussian_filter
from scipy.stats import rankdata

from facetorch.errors import FacetorchError
from facetorch.features import keypoints, sift
from facetorch.features.gradients import descriptors, orientations
from facetorch.features.points import on_face, to_pixels
from facetorch.features.scale_space import gaussian_levels, octaves
from facetorch.features.sift import Sift, descriptors_at, find_keypoints, sift_features
from facetorch.features.texture import equalize, equalized
from facetorch.kernels import torch_forms
from tests.features.surfaces import grid_mm, make_faces, people, spots

FACE = make_faces(np.zeros((1, 121, 121)), [spots(0, 121)], radius_mm=48)
EVERY = Sift(count=400, window_sigmas=12)  # cells as wide as OpenCV's


def keypoints_of(image, settings, monkeypatch):
    """Of an image that is not equalised first."""
    monkeypatch.setattr(sift, "equalized", lambda faces: torch.tensor(image).float()[None])
    found = find_keypoints(FACE, settings)
    return found.map(lambda value: value[found.mask])


def test_equalisation_ranks_the_pixels_inside_the_mask(device):
    grey, mask = FACE.colors[:, 0], FACE.mask
    result = equalize(grey.to(device), mask.to(device)).cpu()
    np.testing.assert_allclose(result[mask], (rankdata(grey[mask]) - 0.5) / int(mask.sum()), atol=1e-6)
    assert torch.equal(equalize(grey * mask, mask)[mask], result[mask])
    assert equalize(grey, mask & False).isfinite().all()


def test_grey_is_opencvs_luma():
    colors = torch.randint(256, FACE.colors.shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    grey = torch.tensor(cv2.cvtColor(colors[0].permute(1, 2, 0).numpy(), cv2.COLOR_RGB2GRAY))
    assert (equalized(replace(FACE, colors=colors)) - equalize(grey[None], FACE.mask)).abs().mean() < 1e-4


def test_levels_are_gaussian_blurs(device, form):
    image, layout = equalized(FACE), octaves(121, 121, upsample=False)
    space = gaussian_levels(image.to(device), layout).cpu()
    for octave in layout[:2]:
        step = int(octave.step)
        for level, sigma in zip(octave.of(space)[0], octave.sigmas, strict=True):
            blurred, weight = (
                gaussian_filter(values, np.sqrt(sigma**2 - 0.25), mode="constant")
                for values in (image[0].double().numpy(), np.ones((121, 121)))
            )
            np.testing.assert_allclose(level, (blurred / weight)[::step, ::step], atol=3e-4)


def test_keypoints_orientations_and_descriptors_agree_with_opencv(device, form):
    image = (equalized(FACE)[0] * 255).round().byte().numpy()
    theirs, their_values = cv2.SIFT_create(enable_precise_upscale=True).detectAndCompute(
        image, FACE.mask[0].byte().numpy()
    )
    ours, values = find_keypoints(FACE.to(device), EVERY).to("cpu"), sift_features(FACE.to(device), EVERY).values.cpu()
    count = int(ours.mask.sum())
    assert 0.85 < count / len(theirs) < 1.15

    pixels, sigma, angle = to_pixels(FACE, ours.xy_mm)[0, :count], ours.sigma_mm[0, :count], ours.angle[0, :count]
    table = torch.tensor([(*point.pt, point.size / 2, np.radians(point.angle)) for point in theirs]).float()
    same = (torch.cdist(table[:, :2], pixels) < 0.7) & ((table[:, 2:3] / sigma).log().abs() < 0.15)
    same &= (table[:, 3:] + angle).cos() > np.cos(np.radians(10))
    assert same.any(1).float().mean() > 0.7
    rows, columns = same.nonzero().T
    values = convert_sift_descriptor_layout(values[0], "kornia", "opencv")
    assert torch.cosine_similarity(torch.tensor(their_values)[rows], values[columns]).median() > 0.95


def test_a_blob_is_found_at_its_place_and_scale_unless_it_is_faint(monkeypatch, form):
    x, y = grid_mm(121)
    blob = np.exp(-((x - 10.3) ** 2 + (y + 7.6) ** 2) / (2 * 4.5**2))
    found = keypoints_of(0.5 * blob, Sift(), monkeypatch)
    assert torch.allclose(found.xy_mm[0], torch.tensor([10.3, -7.6]), atol=0.1)
    assert found.sigma_mm[0] == pytest.approx(4.5 / 2 ** (1 / 6), rel=0.05)
    assert len(found) > 1  # round, so it has several orientations
    assert len(keypoints_of(0.08 * blob, Sift(), monkeypatch)) == 0
    assert len(keypoints_of(0.08 * blob, Sift(contrast=0.01), monkeypatch)) > 0


def test_a_ridge_is_rejected_as_an_edge(monkeypatch):
    x, y = grid_mm(121)
    ridge = np.exp(-((x - 0.2) ** 2) / (2 * 2.0**2) - (y - 0.3) ** 2 / (2 * 25.0**2))
    assert (keypoints_of(ridge, Sift(), monkeypatch).xy_mm.norm(dim=1) > 1).all()
    assert (keypoints_of(ridge, Sift(edge_ratio=1e4), monkeypatch).xy_mm.norm(dim=1) < 1).any()


def test_descriptors_survive_a_turn_and_a_change_of_scale_and_light(device):
    moved = cv2.warpAffine(
        spots(0, 121), cv2.getRotationMatrix2D((60, 60), 30, 1.15), (121, 121), flags=cv2.INTER_CUBIC
    )
    other = make_faces(np.zeros((1, 121, 121)), [(255 * (moved / 255) ** 1.5).astype(np.uint8)], radius_mm=55)
    a, b = (sift_features(faces.to(device), EVERY).to("cpu") for faces in (FACE, other))
    distance, nearest = torch.cdist(a.values[0], b.values[0]).min(1)
    close = a.mask[0] & (distance < 0.25)
    before, after = (torch.view_as_complex(find_keypoints(faces, EVERY).xy_mm[0]) for faces in (FACE, other))
    assert close.sum() > 0.5 * a.mask.sum()
    assert ((before * 1.15 * np.exp(1j * np.pi / 6) - after[nearest]).abs()[close] < 1.5).float().mean() > 0.95


def test_keypoints_lie_on_the_face_and_empty_slots_hold_zeros(device, form):
    faces = FACE[[0, 0, 0]].to(device)
    faces.textured[1] = False
    faces.colors[2] = 90
    found, features = find_keypoints(faces, EVERY), sift_features(faces, EVERY)
    assert found.mask.any(1).tolist() == [True, False, False]
    assert torch.equal(found.mask, features.mask)
    assert on_face(faces, found.xy_mm)[found.mask].all()
    assert torch.allclose(features.values.norm(dim=-1), features.mask.float(), atol=1e-5)
    assert len(features.values[features.mask].unique(dim=0)) == features.mask.sum()


def test_a_smaller_count_keeps_the_strongest():
    assert torch.equal(
        sift_features(FACE, Sift(count=30, window_sigmas=12)).values, sift_features(FACE, EVERY).values[:, :30]
    )


@pytest.mark.parametrize("width", [11, 12, 26, 27, 43])
def test_extrema_of_noise_with_ties_are_the_same_in_both_forms(width):
    layout = octaves(40, width, False)
    space = torch.randint(60, (3, layout[-1].stop), generator=torch.Generator().manual_seed(0)).float()
    mask = torch.rand(3, 40, width, generator=torch.Generator().manual_seed(1)) < 0.8
    keys = keypoints.extrema(space, layout, mask, 40, 500)
    with torch_forms():
        assert torch.equal(keys, keypoints.extrema(space, layout, mask, 40, 500))
    assert keys[:, 0].all() and not keys[:, -1].any()


@pytest.mark.parametrize(("height", "width", "upsample"), [(81, 81, True), (60, 75, False), (9, 9, False)])
def test_the_cpu_kernels_equal_their_torch_twins(height, width, upsample):
    @torch_forms()
    def plain(function, *args):
        return function(*args)

    faces, layout = people(2), octaves(height, width, upsample)
    images, mask = equalized(faces)[:, :height, :width], faces.mask[:, :height, :width]
    space = gaussian_levels(images, layout)
    expected = plain(gaussian_levels, images, layout)
    assert torch.allclose(space, expected, rtol=2e-7, atol=0)
    assert (space != expected).sum() <= 0.01 * space.numel()  # plain float32 products change half of them
    keys = keypoints.extrema(space, layout, mask, 0.005, 60)
    assert torch.equal(keys, plain(keypoints.extrema, space, layout, mask, 0.005, 60))
    found = keypoints.first_filled(keypoints.refine(space, layout, keys, 0.04, 10), 60)
    assert found.mask.any() == (height > 9)
    histograms = orientations(space, found)
    assert torch.allclose(histograms, plain(orientations, space, found), atol=3e-5)
    found = keypoints.orient(found, histograms)
    assert torch.allclose(descriptors(space, found, 15), plain(descriptors, space, found, 15), atol=1e-5)


def test_descriptors_at_given_points_are_opencvs_upright_ones(device, form):
    xy_mm = torch.tensor([[0, 0], [12.0, -20], [-25, 9], [59, 59]])
    features = descriptors_at(FACE.to(device), xy_mm, 2.0).to("cpu")
    assert features.mask.tolist() == [[True, True, True, False]]
    points = [cv2.KeyPoint(*pixel, 4.0, 0, 0, 1 << 8) for pixel in to_pixels(FACE, xy_mm[None])[0, :3].tolist()]
    _, theirs = cv2.SIFT_create().compute((equalized(FACE)[0] * 255).byte().numpy(), points)
    ours = convert_sift_descriptor_layout(features.values[0, :3], "kornia", "opencv")
    assert torch.cosine_similarity(ours, torch.tensor(theirs)).min() > 0.93


def test_descriptors_of_another_image_need_no_texture():
    bare, xy_mm = replace(FACE, textured=~FACE.textured), torch.zeros(1, 2)
    assert not descriptors_at(bare, xy_mm, 2.0).mask.any()
    features = descriptors_at(bare, xy_mm, 2.0, images=1 - equalized(FACE))
    assert features.mask.all()
    usual = descriptors_at(FACE, xy_mm, 2.0).values
    assert torch.allclose(features.values, usual.roll(64, -1), atol=1e-4)  # every gradient is reversed
    with pytest.raises(FacetorchError, match="sigma_px"):
        descriptors_at(FACE, xy_mm, 0.4)
