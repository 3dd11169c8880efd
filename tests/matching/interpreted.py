"""Tests of the Triton kernel on a CPU. test_triton.py runs them in a process with TRITON_INTERPRET=1."""

from dataclasses import replace
from inspect import unwrap

import numpy as np
import pytest
import torch

from facetorch import Features, match
from facetorch.kernels import Kernel, once_per_variant
from facetorch.matching import gpu
from facetorch.matching.api import MATCHER
from tests.matching.oracle import greedy_scores
from tests.matching.samples import integers, noise, ragged, smooth

CPU = torch.device("cpu")
SELF_CHECK = unwrap(gpu.self_check)
ALWAYS_SHORT = replace(gpu.COSTS, search=0, project=0, refine=0, visit=1)


def assert_greedy(*arguments):
    with torch.device("meta"):  # a tensor made without a device would land there
        scores = match(*arguments, backend="triton")
    np.testing.assert_allclose(scores, greedy_scores(*arguments), rtol=1e-6)


@pytest.fixture
def launches(monkeypatch):
    """The pairs and the short vectors' length of each launch. One with more than 3 pairs runs out of memory."""
    monkeypatch.setattr(gpu, "self_check", lambda *variant: None)
    kernel, seen = gpu.match_pair, []

    class Cramped:
        def __getitem__(self, grid):
            def launch(*arguments, **sizes):
                if grid[0] > 3:
                    raise torch.OutOfMemoryError
                seen.append((grid[0], sizes["SHORT"]))
                kernel[grid](*arguments, **sizes)

            return launch

    monkeypatch.setattr(gpu, "match_pair", Cramped())
    return seen


@pytest.mark.parametrize(("height", "width", "depth", "best"), [(1, 1, 1, 1), (33, 70, 3, 12), (20, 9, 1100, 30)])
def test_ties_padding_and_offsets(height, width, depth, best):
    a, a_mask = ragged(integers(2, height, depth) + 1e6, 3)
    b, b_mask = ragged(integers(1, width, depth, seed=1) + 1e6, 4)
    assert_greedy(a, b, best, a_mask, b_mask)


def test_features_that_do_not_compress():
    assert_greedy(noise(1, 70, 300), noise(1, 65, 300, seed=1), 20)


def test_rounding_to_float16_hides_no_pick():
    values = noise(2, 24, 8) + 3000 * integers(2, 24, 1, levels=2)
    assert_greedy(values[:1], values[1:], 10)


def test_all_against_all_in_little_memory(launches):
    values = smooth(3, 20, 8)
    assert_greedy(values, values, 5)
    assert [pairs for pairs, _ in launches] == [3, 3]


def test_the_papers_size_on_short_vectors(launches, monkeypatch):
    monkeypatch.setattr("facetorch.matching.bounds.SAMPLES", (256, 256))  # as for many pairs
    a, b = (Features(smooth(1, 300, 900, seed), torch.ones(1, 300, dtype=torch.bool)) for seed in (0, 1))
    sums = gpu.pair_sums(a, b, torch.tensor([[0], [0]]), 100, replace(ALWAYS_SHORT, widths=(64,)))
    assert launches == [(1, 64)]
    np.testing.assert_allclose(sums / 100, greedy_scores(a.values, b.values, 100)[0], rtol=1e-6)


def test_a_pair_that_runs_out_of_patience_is_done_at_full_width(launches, monkeypatch):
    a, b = (Features(noise(1, 40, 256, seed=seed), torch.ones(1, 40, dtype=torch.bool)) for seed in (0, 1))
    monkeypatch.setattr(
        "facetorch.matching.bounds.cheapest_shortener", lambda whole, *_: replace(whole, axes=torch.zeros(256, 32))
    )
    sums = gpu.pair_sums(a, b, torch.tensor([[0], [0]]), 5)
    assert launches == [(1, 32), (1, 256)]
    np.testing.assert_allclose(sums / 5, greedy_scores(a.values, b.values, 5)[0], rtol=1e-6)


@pytest.mark.parametrize(("depth", "widths"), [(7, ()), (90, (32,))])
def test_the_check_runs_the_very_variant_that_the_call_will(monkeypatch, depth, widths):
    kernel, variants = gpu.match_pair, []

    class Watched:
        def __getitem__(self, grid):
            def launch(*arguments, **sizes):
                """Triton compiles for the constants, the arguments' types, and which pointers are aligned."""
                kinds = [(x.dtype, x.data_ptr() % 16) if torch.is_tensor(x) else type(x) for x in arguments]
                variants.append((sizes, kinds))
                kernel[grid](*arguments, **sizes)

            return launch

    monkeypatch.setattr(gpu, "match_pair", Watched())
    monkeypatch.setattr(gpu, "self_check", once_per_variant(SELF_CHECK))
    a, b = (Features(smooth(2, count, depth), torch.ones(2, count, dtype=torch.bool))[1:] for count in (41, 35))
    assert a.values.data_ptr() % 16
    for _ in range(2):
        gpu.pair_sums(a, b, torch.tensor([[0], [0]]), 5, replace(ALWAYS_SHORT, widths=widths))
    assert len(variants) == 3 and variants[0] == variants[1] == variants[2] and variants[0][0]["SHORT"] == 32


def test_the_check_refuses_bounds_that_are_too_high(monkeypatch):
    monkeypatch.setattr(gpu, "SLACK", -3000.0)
    with pytest.raises(AssertionError), torch.device("meta"):
        SELF_CHECK(CPU, 70, 70, 90, 32)


def test_a_kernel_that_is_wrong_for_one_shape_is_caught_and_the_torch_form_gives_the_scores(monkeypatch):
    sizes = gpu.launch_sizes
    monkeypatch.setattr(gpu, "launch_sizes", lambda *shape: sizes(*shape) | {"ROW_LANES": 32})  # misses later rows
    monkeypatch.setattr(gpu, "self_check", once_per_variant(SELF_CHECK))
    monkeypatch.setattr(Kernel, "backend", lambda self, device: "triton")  # as on a GPU
    with pytest.warns(UserWarning, match="failed its check"):
        for count, form in (33, "torch"), (5, "triton"):
            a, b = integers(1, count, 40), integers(1, count, 40, seed=1)
            with MATCHER.recording() as used:
                np.testing.assert_allclose(match(a, b, 4), greedy_scores(a, b, 4), rtol=1e-6)
            assert used == {form}
