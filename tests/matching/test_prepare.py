"""A prepared gallery changes the speed of `match`, and no score."""

import pickle
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch

from facetorch import FacetorchError, Recognizer, match
from facetorch.face import Features
from facetorch.matching import api, cpu, prepare_gallery
from facetorch.matching.prepared import is_prepared
from facetorch.methods.mian import MIAN
from tests.matching.oracle import greedy_scores
from tests.matching.samples import integers, noise, ragged, smooth


@pytest.mark.parametrize("probes", [1, 3, 30])
@pytest.mark.parametrize("faces", [1, 20])
@pytest.mark.parametrize("make", [smooth, integers])
def test_scores_are_the_same(device, make, faces, probes):
    values, mask = (part.to(device) for part in ragged(make(faces + probes, 120, 150)))
    gallery = prepare_gallery(Features(values, mask)[:faces], 40)
    scores = match(values[faces:], gallery, 50, mask[faces:]).cpu()
    expected = match(values[faces:], values[:faces], 50, mask[faces:], mask[:faces]).cpu()
    np.testing.assert_allclose(scores, expected, rtol=0 if device.type == "cpu" else 1e-4)


def test_only_the_probe_is_shortened_again(monkeypatch):
    gallery, shortened, streamed = prepare_gallery(smooth(40, 300, 150)), [], []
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
    np.testing.assert_array_equal(match(probe, prepare_gallery(gallery), 50), match(probe, gallery, 50))
    np.testing.assert_allclose(match(probe, prepare_gallery(gallery), 50), greedy_scores(probe, gallery, 50), rtol=1e-4)


@pytest.mark.parametrize("backend", ["auto", "torch"])
@pytest.mark.parametrize("dtypes", [(torch.float64, torch.float32), (torch.float64,) * 2, (torch.int64, torch.int16)])
def test_other_types_and_back_ends(dtypes, backend):
    offset = 1e12 if dtypes[1] == torch.float64 else 0
    probes, gallery = ((integers(10, 30, 8, seed=n).double() + offset).to(dtype) for n, dtype in enumerate(dtypes))
    expected = greedy_scores(probes - offset, gallery - offset, 20)
    np.testing.assert_allclose(match(probes, prepare_gallery(gallery), 20, backend=backend), expected, rtol=1e-6)


def test_it_is_a_copy_and_what_is_made_from_it_scores_right():
    probe, values, mask = smooth(1, 60, 80, seed=1), *ragged(smooth(12, 60, 80))
    gallery, expected = prepare_gallery(Features(values, mask)), match(probe, values, 20, None, mask)
    values.zero_(), mask.fill_(True)
    for made in gallery, gallery[:], pickle.loads(pickle.dumps(gallery)), gallery.cat([gallery[:5], gallery[5:]]):
        np.testing.assert_array_equal(match(probe, made, 20), expected)
    np.testing.assert_array_equal(match(probe, gallery[[7, 2]], 20), expected[:, [7, 2]])
    np.testing.assert_array_equal(
        match(2 * probe, replace(gallery, values=2 * gallery.values), 20, penalty=400), 2 * expected
    )


@pytest.mark.parametrize("mode", [nullcontext, torch.inference_mode])
@pytest.mark.parametrize("change", ["values", "mask", "rows", "memory"])
def test_a_gallery_that_is_changed_scores_as_it_now_is(change, mode):
    probe = smooth(1, 300, 150, seed=1)
    with mode():
        gallery = prepare_gallery(smooth(40, 300, 150))
        if change == "values":
            gallery.values[3] = probe[0]
        elif change == "mask":
            gallery.mask[3] = False
        elif change == "rows":
            gallery[:2] = gallery[[1, 0]]
        else:  # as sending it to another process does
            gallery.values.share_memory_()
        np.testing.assert_array_equal(match(probe, gallery), match(probe, gallery.map(torch.clone)))


def test_an_odd_probe_does_not_shorten_the_whole_gallery_at_once(monkeypatch):
    probes, gallery = smooth(12, 200, 400, seed=1), prepare_gallery(smooth(30, 200, 400), 50)
    probes[3] = 30 * noise(200, 400)
    expected, sizes, empty = match(probes, gallery.values, 50), [], cpu.Short.empty
    monkeypatch.setattr(cpu.Short, "empty", lambda *given: sizes.append((given[0], given[2].width)) or empty(*given))
    np.testing.assert_array_equal(match(probes, gallery, 50), expected)
    assert {faces for faces, width in sizes if width == 400} == {1, 12}


def test_a_recognizer_prepares_each_of_mians_channels():
    recognizer = Recognizer(MIAN, "cpu")
    probes, gallery = ({name: Features(*ragged(smooth(n, 120, 128, n))) for name in MIAN.channels} for n in (1, 12))
    prepared = recognizer.prepare_gallery(gallery)
    assert all(is_prepared(part.to("cpu")) for part in prepared.values())
    torch.testing.assert_close(
        recognizer.compare(probes, prepared), recognizer.compare(probes, gallery), rtol=0, atol=0, equal_nan=True
    )


@pytest.mark.parametrize("faces", [0, 3])
def test_a_gallery_without_features(faces):
    scores = match(
        noise(2, 5, 4), prepare_gallery(Features(noise(faces, 5, 4), torch.zeros(faces, 5, dtype=torch.bool)))
    )
    assert scores.shape == (2, faces) and scores.isnan().all()


def test_bad_input_is_named():
    values = smooth(12, 20, 8)
    gallery = prepare_gallery(values)
    values[3, 4, 5] = torch.nan
    with pytest.raises(FacetorchError, match=r"gallery\[3, 4\] holds"):
        prepare_gallery(values)
    with pytest.raises(FacetorchError, match=r"probes\[0, 4\] holds"):
        match(values[3:4], gallery)
    with pytest.raises(FacetorchError, match="differ in feature length"):
        match(noise(1, 20, 9), gallery)
    with pytest.raises(FacetorchError, match="its own mask"):
        match(values[:1], gallery, gallery_mask=gallery.mask)
