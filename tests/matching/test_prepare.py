"""A prepared gallery changes the speed of `match`, and no score."""

import pickle

import numpy as np
import pytest
import torch

from facetorch import FacetorchError, match
from facetorch.face import Features
from facetorch.matching import api, cpu, prepare
from tests.matching.oracle import greedy_scores
from tests.matching.samples import integers, noise, ragged, smooth


@pytest.mark.parametrize("probes", [1, 3, 30])
@pytest.mark.parametrize("faces", [1, 20])
@pytest.mark.parametrize("make", [smooth, integers])
def test_scores_are_the_same(device, make, faces, probes):
    values, mask = (part.to(device) for part in ragged(make(faces + probes, 120, 150)))
    gallery = prepare(values[:faces], mask[:faces], 40)
    scores = match(values[faces:], gallery, 50, mask[faces:]).cpu()
    expected = match(values[faces:], values[:faces], 50, mask[faces:], mask[:faces]).cpu()
    np.testing.assert_allclose(scores, expected, rtol=0 if device.type == "cpu" else 1e-4)


def test_only_the_probe_is_shortened_again(monkeypatch):
    gallery, shortened, streamed = prepare(smooth(40, 300, 150)), [], []
    shorten, match_pairs = cpu.shorten, cpu.match_pairs
    monkeypatch.setattr(api, "BLOCK", 16)
    monkeypatch.setattr(cpu, "shorten", lambda *given: shortened.append(shorten(*given)))
    monkeypatch.setattr(
        cpu, "match_pairs", lambda a, b, *rest: streamed.append(match_pairs(a, b, *rest) or len(b.short.counts) < 40)
    )
    match(smooth(1, 300, 150, seed=1), gallery.to("cpu"))
    assert len(shortened) == 1 and streamed and not any(streamed)


@pytest.mark.parametrize("probe", [3 * noise(1, 200, 400), smooth(1, 200, 400, seed=1) + 1e4, torch.zeros(1, 200, 400)])
def test_probes_unlike_the_gallery(probe):
    gallery = smooth(12, 200, 400)
    np.testing.assert_array_equal(match(probe, prepare(gallery), 50), match(probe, gallery, 50))
    np.testing.assert_allclose(match(probe, prepare(gallery), 50), greedy_scores(probe, gallery, 50), rtol=1e-4)


@pytest.mark.parametrize("backend", ["auto", "torch"])
@pytest.mark.parametrize("dtypes", [(torch.float64, torch.float32), (torch.float64,) * 2, (torch.int64, torch.int16)])
def test_other_types_and_back_ends(dtypes, backend):
    offset = 1e12 if dtypes[1] == torch.float64 else 0
    probes, gallery = ((integers(10, 30, 8, seed=n).double() + offset).to(dtype) for n, dtype in enumerate(dtypes))
    expected = greedy_scores(probes - offset, gallery - offset, 20)
    np.testing.assert_allclose(match(probes, prepare(gallery), 20, backend=backend), expected, rtol=1e-6)


def test_it_is_a_copy_that_cannot_go_stale():
    probe, values, mask = smooth(1, 60, 80, seed=1), *ragged(smooth(12, 60, 80))
    gallery, expected = prepare(values, mask), match(probe, values, 20, None, mask)
    values.zero_(), mask.fill_(True)
    for made in gallery, gallery[:], pickle.loads(pickle.dumps(gallery)), Features.cat([gallery[:5], gallery[5:]]):
        np.testing.assert_array_equal(match(probe, made, 20), expected)
    np.testing.assert_array_equal(match(probe, gallery[[7, 2]], 20), expected[:, [7, 2]])
    with pytest.raises(FacetorchError, match="cannot be changed"):
        gallery[:1] = gallery[1:2]


@pytest.mark.parametrize("faces", [0, 3])
def test_a_gallery_without_features(faces):
    scores = match(noise(2, 5, 4), prepare(noise(faces, 5, 4), torch.zeros(faces, 5, dtype=torch.bool)))
    assert scores.shape == (2, faces) and scores.isnan().all()


def test_bad_input_is_named():
    values = smooth(12, 20, 8)
    gallery = prepare(values)
    values[3, 4, 5] = torch.nan
    with pytest.raises(FacetorchError, match=r"gallery\[3, 4\] holds"):
        prepare(values)
    with pytest.raises(FacetorchError, match=r"probes\[0, 4\] holds"):
        match(values[3:4], gallery)
    with pytest.raises(FacetorchError, match="differ in feature length"):
        match(noise(1, 20, 9), gallery)
    with pytest.raises(FacetorchError, match="its own mask"):
        match(values[:1], gallery, gallery_mask=gallery.mask)
