"""The learned channels, and the fusion that weighs scans by their quality."""

from dataclasses import replace
from functools import cache
from statistics import NormalDist

import numpy as np
import pytest
import safetensors.torch
import torch
from scipy.spatial.distance import cdist

import facetorch
from facetorch import FacetorchError, Recognizer
from facetorch.assets import DESCRIPTOR_WEIGHTS, FINDER_WEIGHTS, lattice_prior
from facetorch.datasets import Auto
from facetorch.matching.fusion import t_normalize
from facetorch.methods.learned import LEARNED, LearnedChannel, LearnedTextureChannel
from facetorch.networks.face_maps import face_maps, pixel_places
from facetorch.normalize import Normalize, normalize
from facetorch.storage.cache import Cache

FACES = lattice_prior()
CHANNELS = [LearnedChannel(), LearnedTextureChannel()]
STUDY = Auto(people=21, scans_per_person=2, resolution=130)


@cache
def study():
    faces = normalize([record.read() for record in STUDY.records(None)], Normalize(pose="template"))
    return faces[1::2], faces[::2]


@pytest.mark.parametrize(("size", "pixel_mm"), [(221, 1.0), (161, 1.0), (100, 1.5)])
def test_the_maps_show_the_same_places_whatever_the_grid(size, pixel_mm):
    steps = (torch.arange(size) - size // 2) * pixel_mm
    image = (0.3 * steps + 0.2 * steps[:, None])[None]  # rows run down
    values, seen = face_maps(image, torch.ones_like(image, dtype=torch.bool), pixel_mm)[0]
    x, y = pixel_places("cpu")
    inside = (x.abs() < 70) & (y.abs() < 70)
    torch.testing.assert_close(values[inside], (0.3 * x - 0.2 * y)[inside], rtol=0, atol=0.06)
    assert (seen[inside] > 0.999).all() and not seen[y[:, 0] > size * pixel_mm / 2 + 2].any()


@pytest.mark.parametrize("channel", CHANNELS)
def test_the_distance_is_the_cosines_and_a_sum_over_cells(channel, device):
    features = channel.describe(FACES.to(device), {})
    vectors = features.values.flatten(1).cpu().double()
    distances = channel.compare(features[:5], features).cpu()
    np.testing.assert_allclose(distances, cdist(vectors[:5], vectors, "cosine"), atol=1e-5)
    assert float(channel.cell_scores(features[:1], features[1:2]).sum()) == pytest.approx(
        1 - float(distances[0, 1]), abs=1e-5
    )
    alone = channel.describe(FACES[3:4].to(device), {})
    torch.testing.assert_close(alone.values, features.values[3:4], rtol=0, atol=1e-5)


@pytest.mark.parametrize("channel", CHANNELS)
def test_what_was_not_measured_counts_for_nothing(channel):
    faces = FACES[:4]
    upper = replace(faces, measured=faces.measured & (torch.arange(221) < 105)[:, None])
    hidden = ~upper.measured
    other = replace(upper, depth=faces.depth + 30 * hidden, colors=faces.colors * ~hidden[:, None])
    whole, features = channel.describe(faces, {}), channel.describe(upper, {})
    torch.testing.assert_close(channel.describe(other, {}).values, features.values)
    height = channel.locate(faces).xy_mm[..., 1]
    assert not features.mask[height < -10].any() and not features.values[height < -10].any()
    assert (channel.reliability(features) < channel.reliability(whole)).all()


def test_a_failed_or_untextured_scan_has_no_score():
    faces = replace(FACES[:3], status=torch.tensor([0, 0, 2]), textured=torch.tensor([True, False, False]))
    for channel, scored in zip(CHANNELS, ([True, True, False], [True, False, False]), strict=True):
        features = channel.describe(faces, {})
        assert channel.compare(features, features)[0].isfinite().tolist() == scored


def test_noise_lowers_a_shapes_reliability():
    noise = torch.randn(4, 1, 111, 111, generator=torch.Generator().manual_seed(0))
    noisy = replace(FACES[:4], depth=FACES[:4].depth + torch.nn.functional.interpolate(noise, 221)[:, 0])
    clean, rough = (LEARNED.shape.reliability(LEARNED.shape.describe(faces, {})) for faces in (FACES[:4], noisy))
    assert (rough < 0.85 * clean).all()


def test_the_fusion_is_its_equation_in_python_and_in_an_evaluation():
    recognizer = Recognizer(LEARNED, "cpu").fit(study()[1], range(21))
    probes, gallery = map(recognizer.describe, study())
    total, squares = 0, 0
    for name, channel in LEARNED.channels.items():
        left, right = (side[name].values.flatten(1).double().numpy() for side in (probes, gallery))
        impostors = cdist(right, right, "cosine")[~np.eye(21, dtype=bool)]
        weight = LEARNED.weights[name] * np.outer(channel.reliability(probes[name]), channel.reliability(gallery[name]))
        total += weight * (cdist(left, right, "cosine") - impostors.mean()) / impostors.std()
        squares += weight**2
    z = total / np.sqrt(squares)
    expected = z - np.quantile(z, 0.15, axis=1, keepdims=True) + NormalDist().inv_cdf(0.15)

    distances = recognizer.compare(probes, gallery)
    np.testing.assert_allclose(recognizer.fuse(distances, probes, gallery), expected, atol=1e-3)
    one = [{name: part[2:3] for name, part in side.items()} for side in (probes, gallery)]
    assert float(recognizer.fuse(recognizer.compare(*one), *one)) == pytest.approx(expected[2, 2], abs=1e-3)
    run = facetorch.evaluate(method=LEARNED, dataset=STUDY, device="cpu", cache=Cache(dir=None))
    np.testing.assert_allclose(run.scores.channels["fused"], expected, atol=5e-3)
    assert not run.metrics["row_normalized"]
    with pytest.raises(FacetorchError, match="needs the features too"):
        recognizer.fuse(distances)
    with pytest.raises(FacetorchError, match="not those of these distances"):
        recognizer.fuse(distances, one[0], gallery)


def test_t_norm_removes_a_probes_offset_and_gives_its_own_person_little_say():
    strangers = torch.randn(200, 60, generator=torch.Generator().manual_seed(0))
    shifted = strangers + torch.linspace(-2, 2, 200)[:, None]
    torch.testing.assert_close(t_normalize(shifted, shifted), t_normalize(strangers, strangers))
    enrolled = torch.cat([strangers, torch.full((200, 1), -9.0)], 1)
    assert (t_normalize(strangers, enrolled) - t_normalize(strangers, strangers)).abs().mean() < 0.1


def test_bad_weights_get_one_line(tmp_path):
    (tmp_path / "cut").write_bytes(DESCRIPTOR_WEIGHTS.read_bytes()[:-9])
    tensors = safetensors.torch.load_file(DESCRIPTOR_WEIGHTS)
    safetensors.torch.save_file({name: value * torch.nan for name, value in tensors.items()}, tmp_path / "nan")
    cases = {"nothing": "cannot read", "": "cannot read", "cut": "damaged", "nan": "damaged", FINDER_WEIGHTS: "another"}
    for name, message in cases.items():
        with pytest.raises(FacetorchError, match=rf"\A{tmp_path / name}: .*{message}.*\Z"):
            LearnedChannel(weights=tmp_path / name).describe(FACES[:1], {})
