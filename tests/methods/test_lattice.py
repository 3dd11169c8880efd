from dataclasses import replace

import numpy as np
import pytest
import torch

from facetorch.datasets import Auto
from facetorch.face import Features
from facetorch.features.lattice import BANDS
from facetorch.features.whitening import point_covariances, whitening
from facetorch.methods.channel import Training
from facetorch.methods.lattice import LATTICE, LatticeChannel
from facetorch.normalize import Normalize, normalize

PEOPLE = 12


@pytest.fixture(scope="module")
def faces():
    """Each person's gallery scan, neutral probe and probe with an expression, in turn."""
    records = Auto(people=PEOPLE, seed=21).records(None)
    return normalize([record.read() for record in records], Normalize(pose="template"))


def fit(channel, gallery, train=None, people=()):
    train = gallery[:0] if train is None else train
    return channel.fit(Training(gallery, train, torch.tensor(people, dtype=torch.int64, device=gallery.device)))


@pytest.mark.parametrize("name", ["shape", "texture"])
def test_people_are_recognised_in_any_batch(device, faces, name):
    channel, faces = LATTICE.channels[name], faces.to(device)
    fitted = fit(channel, faces[::3])
    features = channel.describe(faces, fitted)
    distances = channel.compare(features, features[::3]).cpu()
    right = distances.argmin(1) == torch.arange(PEOPLE).repeat_interleave(3)
    assert right[1::3].all() and right[2::3].sum() >= PEOPLE - 1
    alone = channel.compare(channel.describe(faces[4:5], fitted), features[::3])
    assert torch.allclose(alone.cpu(), distances[4:5], rtol=1e-4)


@pytest.mark.parametrize("name", ["shape", "texture"])
def test_a_gallery_of_one_tells_its_person_from_strangers(faces, name):
    channel = LATTICE.channels[name]
    features = channel.describe(faces[[0, *range(1, len(faces), 3)]], fit(channel, faces[:1]))
    genuine, *strangers = channel.compare(features[1:], features[:1])[:, 0]
    assert genuine < min(strangers)


@pytest.mark.parametrize("power", [1, 2.5, 3, 16])
def test_compare_equals_its_definition(device, power):
    channel, random = LatticeChannel(power=power), np.random.default_rng(0)
    a, b = (random.integers(-45, 46, (count, 3 * 5, 20)) for count in (70, 90))
    weight = np.repeat([BANDS[band].weight for band in channel.bands], 5)
    cosines = np.einsum("pkd,gkd->pgk", a, b).clip(0) / 127**2  # the vectors' lengths carry the weights
    expected = 1 - ((cosines**power).sum(-1) / (weight / weight.max()).sum()) ** (1 / power)
    a, b = (Features(torch.tensor(x, dtype=torch.int8), torch.tensor(x.any(2))).to(device) for x in (a, b))
    assert np.allclose(channel.compare(a, b).cpu(), expected, atol=1e-5)
    assert np.allclose(channel.compare(b, a).cpu(), expected.T, atol=1e-5)


def test_failed_and_untextured_faces_score_nan(faces):
    some = type(faces).cat([normalize([None], Normalize(pose="template")), faces[:2]])
    some = replace(some, textured=torch.tensor([False, False, True]))
    for channel, expected in (LATTICE.shape, [True, False, False]), (LATTICE.texture, [True, True, False]):
        features = channel.describe(some, fit(channel, some[1:2]))
        assert channel.compare(features, features[2:]).isnan()[:, 0].tolist() == expected


def test_training_scans_teach_what_varies_within_a_person(faces):
    """Every probe of the training and the test people has the same ripple, which only training can discount."""
    ripple = torch.sin(torch.arange(faces.depth.shape[1]) / 2.5)[:, None] * 0.7
    rippled = replace(faces, depth=faces.depth + ripple * (torch.arange(len(faces)) % 3 == 1)[:, None, None])
    test, train = rippled[[0, 1, 3, 4, 6, 7]], rippled[9:]
    channel = LatticeChannel(bands=("fine",))

    def genuine(people):
        features = channel.describe(test, fit(channel, test[::2], train, people))
        return channel.compare(features[1::2], features[::2]).diagonal().mean()

    assert genuine([row // 3 for row in range(len(train))]) < genuine(list(range(len(train)))) - 0.02


def test_whitening_makes_each_points_nuisance_round():
    random = torch.Generator().manual_seed(0)
    differences = (torch.randn(4, 500, 6, generator=random) @ torch.randn(4, 6, 6, generator=random)).transpose(0, 1)
    matrices = whitening(point_covariances(differences + torch.randn(500, 4, 6, generator=random)), local=1)
    assert torch.linalg.cond(point_covariances(differences)).min() > 20
    nuisance = point_covariances(differences) + torch.eye(6)
    assert torch.linalg.cond(matrices.mT @ nuisance @ matrices).max() < 1.6
