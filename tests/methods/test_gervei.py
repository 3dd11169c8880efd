from dataclasses import replace

import numpy as np
import pytest
import torch

from facetorch.errors import FacetorchError
from facetorch.face import Status
from facetorch.methods.channel import Training
from facetorch.methods.gervei import TwoDPCA
from tests.features.surfaces import people

GALLERY, PROBES = (replace(faces, depth=faces.depth[:, :, 3:-3]) for faces in (people(8, 33), people(8, 33, noise=1)))
both = pytest.mark.parametrize("bidirectional", [False, True])


def fit(faces, gallery=8):
    return TwoDPCA().fit(Training(faces[:gallery], faces[gallery:], faces.digest[gallery:]))


def literal(images, components, bidirectional):
    """X and Z from equations 3 and 6, in float64."""
    mean = sum(images) / len(images)
    g = sum((a - mean).T @ (a - mean) for a in images) / len(images)
    g_prime = sum((a - mean) @ (a - mean).T for a in images) / len(images)
    x, z = (np.linalg.svd(matrix).U[:, :components] for matrix in (g, g_prime))
    return x, z if bidirectional else np.eye(len(mean))


@both
@pytest.mark.parametrize("components", [1, 8])
def test_distances_and_reconstructions_equal_the_literal_equations(components, bidirectional, device):
    gallery, probes = GALLERY.depth.double().numpy(), PROBES.depth.double().numpy()
    x, z = literal(gallery, components, bidirectional)
    expected = [[np.sqrt(((z.T @ p @ x - z.T @ g @ x) ** 2).sum()) for g in gallery] for p in probes]

    channel, fitted = TwoDPCA(components=components, bidirectional=bidirectional), fit(GALLERY.to(device))
    features = channel.describe(PROBES.to(device), fitted)
    distances = channel.compare(features, channel.describe(GALLERY.to(device), fitted))
    np.testing.assert_allclose(distances.cpu(), expected, rtol=1e-5, atol=1e-4)
    np.testing.assert_allclose(channel.reconstruct(features, fitted).cpu(), z @ z.T @ probes @ x @ x.T, atol=1e-4)


@both
def test_all_components_reconstruct_the_image(bidirectional, device):
    channel, fitted = TwoDPCA(components=33, bidirectional=bidirectional), fit(people(3, 33, device=device))
    faces = people(6, 33, noise=2, device=device)
    assert torch.allclose(channel.reconstruct(channel.describe(faces, fitted), fitted), faces.depth, atol=1e-4)


@both
def test_people_are_recognised_and_a_failed_scan_scores_nan(bidirectional):
    channel, fitted, probes = TwoDPCA(bidirectional=bidirectional), fit(GALLERY), PROBES[list(range(8))]
    probes.status[7] = Status.NO_FACE
    distances = channel.compare(channel.describe(probes, fitted), channel.describe(GALLERY, fitted))
    assert distances[:7].argmin(1).tolist() == list(range(7))
    assert distances.isnan().any(1).tolist() == distances.isnan().all(1).tolist() == [False] * 7 + [True]


def test_a_large_common_offset_costs_no_precision():
    channel, fitted = TwoDPCA(), fit(GALLERY)
    near, far = (channel.describe(replace(GALLERY, depth=GALLERY.depth + offset), fitted) for offset in (0, 1500))
    assert torch.allclose(channel.compare(far, far), channel.compare(near, near), atol=0.01)


def test_training_scans_join_the_gallery_and_parts_add_up():
    whole = fit(GALLERY)
    for name, basis in fit(GALLERY, gallery=3).items():
        assert torch.allclose(basis[:, :10], whole[name][:, :10], atol=1e-9)


def test_one_fit_serves_a_sweep():
    training = Training(GALLERY, GALLERY[:0], GALLERY.digest[:0])
    assert set(TwoDPCA.unused_by_fit) == {"components", "bidirectional"}
    other = TwoDPCA(components=2, bidirectional=True).fit(training)
    assert all(torch.equal(basis, other[name]) for name, basis in TwoDPCA().fit(training).items())


def test_a_larger_image_is_cropped_to_100_pixels_with_the_nose_at_50_50():
    faces = people(3, 121)
    channel, fitted = TwoDPCA(components=100), fit(faces)
    assert torch.allclose(
        channel.reconstruct(channel.describe(faces, fitted), fitted), faces.depth[:, 10:110, 10:110], atol=1e-4
    )
    assert torch.equal(TwoDPCA(crop_pixels=None).images(faces), faces.depth)


def test_what_cannot_work_is_refused():
    with pytest.raises(FacetorchError, match="2 usable scans"):
        fit(GALLERY[:1])
    with pytest.raises(FacetorchError, match=r"components=28.*at most 27"):
        TwoDPCA(components=28).describe(PROBES, fit(GALLERY))
    with pytest.raises(FacetorchError, match="fitted on images of"):
        TwoDPCA().describe(people(1, 33), fit(GALLERY))
