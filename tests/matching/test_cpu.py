"""What is particular to the CPU matcher: bounds, threads and fork."""

import heapq
import multiprocessing
import os
from dataclasses import replace

import numba
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from facetorch import FacetorchError, match, simd
from facetorch.matching import bounds, cpu, cpu_costs, cpu_waiting
from facetorch.matching.cpu_short import Projection, Short, shorten
from tests.matching.oracle import greedy_scores
from tests.matching.samples import integers, noise, ragged, smooth


@pytest.fixture
def calls(monkeypatch):
    """The short vectors' length and the number of pairs in each call of the kernel."""
    kernel, seen = cpu.match_pairs, []

    def spy(a, b, projection, pairs, *rest):
        seen.append((projection.width, len(pairs)))
        kernel(a, b, projection, pairs, *rest)

    monkeypatch.setattr(cpu, "match_pairs", spy)
    return seen


@pytest.fixture
def three_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


@given(rank=st.integers(1, 200), width=st.integers(2, 64), scale=st.floats(1, 1e5), seed=st.integers(0, 99))
def test_short_vectors_give_lower_bounds(rank, width, scale, seed):
    values = noise(100, rank, seed=seed) @ noise(rank, 200, seed=seed + 1)
    values[50:] = values[:50] + 1e-4 * noise(50, 200)  # near twins leave rounding nowhere to hide
    axes = torch.nn.functional.pad(bounds.rough_axes(values, width - 1), (0, 1))
    short = bounds.Shortener(values.mean(0), scale, axes)(values).double()
    assert short.norm(dim=1).max() < 1.001 * bounds.RADIUS
    assert (torch.pdist(short) <= scale * torch.pdist(values.double()) + bounds.SLACK).all()


def test_only_features_that_compress_are_shortened(calls):
    match(smooth(6, 300, 648), smooth(6, 300, 648, seed=1))
    assert max(width for width, _ in calls) <= 96
    calls.clear()
    match(noise(6, 300, 648), noise(6, 300, 648, seed=1))
    assert {width for width, _ in calls} == {648}


def test_faces_against_their_own_copies_are_not_taken_for_features_that_compress(calls):
    faces = noise(6, 300, 648)
    match(faces, faces.clone())
    assert {width for width, _ in calls} == {648}


def test_pairs_that_the_axes_do_not_suit_are_done_again_at_full_width(calls):
    a, b = smooth(16, 200, 400), smooth(16, 200, 400, seed=1)
    a[3], b[5] = 3 * noise(200, 400, seed=2), 3 * noise(200, 400, seed=3)
    score = match(a, b, 50)[3, 5]
    assert 1 <= sum(pairs for width, pairs in calls if width == 400) < 40
    np.testing.assert_allclose(score, greedy_scores(a[3:4], b[5:6], 50)[0, 0], rtol=1e-6)


@pytest.mark.parametrize("width", [2, 16, 48])
def test_scores_are_the_same_bits_at_any_width(monkeypatch, calls, width):
    a, a_mask = ragged(smooth(4, 100, 100).round())
    b, b_mask = ragged(smooth(4, 100, 100, seed=1), 1)
    expected = match(a, b, 30, a_mask, b_mask)
    monkeypatch.setattr(cpu, "COSTS", replace(cpu.COSTS, widths=(width,), search=0, project=0, refine=0, visit=1))
    assert torch.equal(match(a, b, 30, a_mask, b_mask), expected)
    assert (calls[0][0], calls[-1][0]) == (100, width)


@given(
    coarse=st.sampled_from([2, 4, 8, 14]), best=st.integers(1, 70), levels=st.integers(2, 9), seed=st.integers(0, 99)
)
def test_coarse_bounds_lose_no_pick(coarse, best, levels, seed):
    """All of a distance lies in the first two elements, so a coarse bound differs from the bound only by rounding."""
    values = torch.nn.functional.pad(integers(6, 70, 2, levels=levels, seed=seed), (0, 30))
    values, mask = ragged(values, seed)
    case = values[:3], values[3:], best, mask[:3], mask[3:]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            bounds, "cheapest_shortener", lambda whole, *_: replace(whole, axes=torch.eye(32, 16), coarse=coarse)
        )
        np.testing.assert_allclose(match(*case), greedy_scores(*case), rtol=1e-6)


def test_the_coarse_width_grows_with_the_axes_that_matter():
    def coarse(strong):
        left, right = noise(2, 200, 64) * torch.where(torch.arange(64) < strong, 1, 0.01)
        last_pick = float(torch.cdist(left, right).amin(1).median())
        return cpu_costs.COSTS.products(left, right, last_pick, [64])[0][1]

    assert coarse(4) == 8 < coarse(20) < coarse(64)


@numba.njit
def _let_wait(keys, pops):
    waiting, out = (
        cpu_waiting.Waiting(np.zeros(len(keys) + simd.WINDOW + 1, np.int64), np.empty(len(keys) + 1, np.int64)),
        [0],
    )
    ends = cpu_waiting.clear(waiting)
    for n in range(len(keys)):
        ends = cpu_waiting.push(waiting, ends, out[-1] + keys[n])
        while pops[n] and cpu_waiting.least(waiting, ends) < cpu_waiting.NO_KEY:
            key, ends = cpu_waiting.pop(waiting, ends)
            out.append(key)
            pops[n] -= 1
    return out[1:]


@given(count=st.integers(1, 3000), popping=st.floats(0, 0.03), seed=st.integers(0, 99))
def test_the_waiting_list_gives_keys_as_a_heap_does(count, popping, seed):
    random = np.random.default_rng(seed)
    keys, pops = random.integers(1, 10**12, count), (random.random(count) < popping) * random.integers(1, 99, count)
    pops[-1] = count
    heap, expected = [], [0]
    for key, times in zip(keys.tolist(), pops, strict=True):
        heapq.heappush(heap, expected[-1] + key)
        expected += [heapq.heappop(heap) for _ in range(min(times, len(heap)))]
    assert _let_wait(keys, pops) == expected[1:]


@pytest.mark.parametrize("few", [1, 3])
def test_a_few_probes_against_many_faces_score_as_in_a_batch(few):
    values, mask = ragged(smooth(60, 300, 150))
    whole = match(values[:12], values[12:], 60, mask[:12], mask[12:])
    np.testing.assert_array_equal(match(values[:few], values[12:], 60, mask[:few], mask[12:]), whole[:few])
    np.testing.assert_array_equal(match(values[12:], values[:few], 60, mask[12:], mask[:few]), whole[:few].T)
    np.testing.assert_allclose(whole[:1, :4], greedy_scores(values[:1], values[12:16], 60, mask[:1], mask[12:16]), 1e-6)


@pytest.mark.parametrize("value", [torch.nan, -torch.inf, 2e15])
@pytest.mark.parametrize("place", [(0, 0, 0), (39, 299, 149), (17, 5, 70)])
@pytest.mark.parametrize("probes", [1, 12])
def test_the_kernel_finds_a_bad_value(value, place, probes):
    probe, gallery = smooth(probes, 300, 150), smooth(40, 300, 150, seed=1)
    gallery[place] = value
    for mask in None, torch.zeros(probes, 300, dtype=torch.bool):
        with pytest.raises(FacetorchError, match=rf"gallery\[{place[0]}, {place[1]}\] holds"):
            match(probe, gallery, probe_mask=mask)


@given(
    height=st.integers(1, 90),
    width=st.integers(1, 90),
    best=st.integers(1, 90),
    stretch=st.sampled_from([1, 10, 200]),
    shift=st.sampled_from([0, 1, 10]),
    seed=st.integers(0, 99),
)
def test_the_band_loses_no_pick(height, width, best, stretch, shift, seed):
    """The first element decides the band. Here it spreads far, ties often, and differs from face to face."""
    a, b = integers(3, height, 4, levels=6, seed=seed), integers(3, width, 4, levels=6, seed=seed + 1)
    b[1, :, 0] += shift
    a[..., 0] *= stretch
    b[..., 0] *= stretch
    np.testing.assert_allclose(match(a, b, best), greedy_scores(a, b, best), rtol=1e-6)


@given(
    rank=st.integers(1, 200), width=st.sampled_from([0, 2, 16, 33]), scale=st.floats(1, 1e5), seed=st.integers(0, 99)
)
def test_the_kernel_shortens_as_torch_does(rank, width, scale, seed):
    values, mask = ragged(noise(1, 50, rank, seed=seed) @ noise(rank, 201, seed=seed + 1), seed)
    axes = torch.nn.functional.pad(torch.linalg.qr(noise(201, width - 1)).Q, (0, 1)) if width else None
    shortener = bounds.Shortener(noise(201), scale, axes)
    short = Short.empty(1, 50, shortener)
    shorten(values[0].numpy(), mask[0].numpy(), Projection.of(shortener, 50), short, 0)
    slots = short.slots[0, : short.counts[0]]
    vectors = short.words[0].transpose(0, 2, 1).reshape(-1, short.words.shape[2]).copy().view(np.int16)
    assert sorted(slots) == mask[0].nonzero()[:, 0].tolist() and (np.diff(vectors[: len(slots), 0]) >= 0).all()
    np.testing.assert_allclose(vectors[: len(slots), : shortener.width], shortener(values[0, slots]), atol=0.6)


def test_threads_give_the_same_bits(three_threads):
    a, b = smooth(12, 100, 32), smooth(9, 100, 32, seed=1)
    threaded = match(a, b, 40)
    torch.set_num_threads(1)
    assert torch.equal(match(a, b, 40), threaded)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_match(three_threads):
    a, b = integers(6, 20, 4), integers(6, 20, 4, seed=1)
    expected = match(a, b, 10)

    def child():
        torch.set_num_threads(1)  # as torch itself needs after a fork
        os._exit(0 if torch.equal(match(a, b, 10), expected) else 1)

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0


def test_scores_are_greedys_on_whole_and_on_shortened_features():
    for values in integers(6, 77, 5), smooth(6, 300, 201):
        values, mask = ragged(values)
        case = values[:3], values[3:], 60, mask[:3], mask[3:]
        np.testing.assert_allclose(match(*case), greedy_scores(*case), rtol=1e-6)
