import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from facetorch import FacetorchError, match
from facetorch.matching import api, backend_name, matched_pairs, rounds
from tests.matching.oracle import greedy_picks, greedy_scores
from tests.matching.samples import integers, noise, ragged, smooth


@pytest.fixture(params=["auto", "torch"])
def score(request, device):
    """`match` on each device, by its kernel and by the twin."""

    def run(*arguments, **options):
        moved = {id(value): value.to(device) for value in arguments if isinstance(value, torch.Tensor)}
        scores = match(*(moved.get(id(value), value) for value in arguments), backend=request.param, **options)
        assert scores.device.type == device.type
        assert scores.dtype == torch.float32
        return scores.cpu().numpy()

    return run


def assert_greedy(score, *arguments, rtol=1e-6, **options):
    np.testing.assert_allclose(score(*arguments, **options), greedy_scores(*arguments, **options), rtol=rtol)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    height=st.integers(1, 70),
    width=st.integers(1, 70),
    depth=st.integers(1, 70),
    best=st.integers(1, 80),
    levels=st.integers(1, 5),
    offset=st.sampled_from([0, 1e6]),
    seed=st.integers(0, 1000),
)
def test_small_integers_with_ties_and_padding(score, height, width, depth, best, levels, offset, seed):
    a, a_mask = ragged(integers(2, height, depth, levels=levels, seed=seed) + offset, seed)
    b, b_mask = ragged(integers(3, width, depth, levels=levels, seed=seed + 1) + offset, seed + 1)
    assert_greedy(score, a, b, best, a_mask, b_mask, penalty=3.0)


def test_a_tie_goes_to_the_lowest_row_then_column(score):
    a, b = torch.tensor([[[0.0], [2]]]), torch.tensor([[[1.0], [-1]]])
    assert score(a, b, 2) == 2  # 0-1, which leaves 2 with -1
    assert score(a.flip(1), b, 2) == 1
    assert score(a, b.flip(1), 2) == 1


@pytest.mark.parametrize(
    ("make", "count", "depth", "best"),
    [
        (smooth, 300, 648, 100),
        (noise, 300, 900, 100),
        (noise, 200, 128, 20),
        (smooth, 450, 32, 150),
        (smooth, 65, 9, 65),
    ],
)
def test_real_sizes(score, make, count, depth, best):
    assert_greedy(score, make(2, count, depth), make(2, count, depth, seed=1), best, rtol=1e-4)


@pytest.mark.parametrize(("scale", "offset"), [(1, 1e5), (1e-9, 0), (1e11, 0)])
def test_any_scale_and_offset(score, scale, offset):
    values = smooth(5, 80, 40) * scale + offset
    assert_greedy(score, values[:2], values[2:], 30)


def test_float64_keeps_its_digits_under_an_offset(score):
    values = noise(4, 40, 8).double() + 1e10
    assert_greedy(score, values[:2], values[2:], 20)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.uint8, torch.int64])
def test_other_types_and_strides(score, dtype):
    values = integers(4, 9, 40, levels=200).to(dtype).mT
    assert_greedy(score, values[:2], values[2:], 20)


def test_outliers(score):
    values = smooth(6, 120, 16)
    values[:, 7] *= 1e4
    assert_greedy(score, values[:3], values[3:], 50)


def test_tight_clusters_far_apart(score):
    values = noise(4, 60, 50) + 1000 * integers(4, 60, 1, levels=2)
    assert_greedy(score, values[:2], values[2:], 30)


def test_a_face_is_at_zero_from_itself(score):
    values = smooth(2, 100, 64) + 1000
    assert score(values, values.clone(), 100).diagonal().tolist() == [0, 0]


def test_all_against_all_in_blocks(score, monkeypatch):
    monkeypatch.setattr(api, "BLOCK", 3)
    values, mask = ragged(integers(8, 30, 4))
    assert_greedy(score, values, values, 12, mask, mask)


def test_one_tensor_with_two_masks_is_not_symmetric(score):
    values = integers(4, 30, 4)
    assert_greedy(score, values, values, 12, ragged(values, 1)[1], ragged(values, 2)[1])


def test_all_against_all_computes_half(monkeypatch):
    counts, real = [], rounds.picks
    monkeypatch.setattr(rounds, "picks", lambda a, b, best: counts.append(len(a)) or real(a, b, best))
    values = noise(10, 5, 3)
    match(values, values, 3, backend="torch")
    assert counts == [55]


def test_missing_picks_cost_the_penalty_and_no_features_is_nan(score):
    a, b = torch.zeros(2, 4, 1), torch.ones(1, 4, 1)
    mask = torch.tensor([[True, False, False, False], [False] * 4])
    np.testing.assert_equal(score(a, b, 4, mask, penalty=5), [[4], [np.nan]])
    assert score(a, b, 8)[0, 0] == (1 + api.PENALTY) / 2


@pytest.mark.parametrize(("probes", "gallery"), [((0, 4), (2, 4)), ((2, 4), (0, 4)), ((2, 0), (3, 4))])
def test_empty_sides(score, probes, gallery):
    np.testing.assert_equal(score(noise(*probes, 3), noise(*gallery, 3), 2), np.full((probes[0], gallery[0]), np.nan))


def test_a_score_does_not_depend_on_the_rest_of_the_call(score):
    a, b = smooth(7, 150, 200), smooth(9, 150, 200, seed=1)
    b[4] = 50 * noise(150, 200) + 300
    whole = score(a, b, 50)
    np.testing.assert_allclose(score(a[2:3], b[5:6], 50), whole[2:3, 5:6], rtol=1e-6)
    np.testing.assert_allclose(score(b.flip(0), a, 50), whole.T[::-1], rtol=1e-6)


def test_the_callers_torch_settings_change_nothing(score, device):
    a, b = smooth(8, 300, 128), smooth(12, 300, 128, seed=1).requires_grad_()
    expected = score(a, b, 100)
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(device.type), torch.device("meta"):  # a tensor made without a device would land on meta
            np.testing.assert_array_equal(score(a, b, 100), expected)
    finally:
        torch.set_float32_matmul_precision(before)


def test_the_twin_shrinks_its_tile_when_memory_runs_out(monkeypatch):
    real = rounds.picks

    def cramped(a, b, best):
        if len(a) > 2:
            raise torch.OutOfMemoryError
        return real(a, b, best)

    monkeypatch.setattr(rounds, "picks", cramped)
    a, b = integers(3, 20, 4), integers(4, 20, 4, seed=1)
    np.testing.assert_allclose(match(a, b, 10, backend="torch"), greedy_scores(a, b, 10), rtol=1e-6)


@pytest.mark.parametrize("best", [1, 15, 99])
def test_matched_pairs_are_greedys(device, best):
    a, b = integers(40, 3), integers(30, 3, seed=1)
    rows, columns, distances = (part.tolist() for part in matched_pairs(a.to(device), b.to(device), best))
    np.testing.assert_allclose(list(zip(rows, columns, distances, strict=True)), greedy_picks(a, b, best), rtol=1e-6)
    assert [len(part) for part in matched_pairs(a[:0], b, best)] == [0, 0, 0]


def spoilt(value):
    values = torch.zeros(2, 5, 3)
    values[1, 4, 2] = value
    return values


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"probes": torch.zeros(5, 3)}, r"probes must be \[faces"),
        ({"probes": np.zeros((2, 5, 3))}, "torch.as_tensor"),
        ({"gallery": torch.zeros(2, 5, 4)}, "differ in feature length"),
        ({"gallery": torch.zeros(1, 20000, 3)}, "the limit is"),
        ({"gallery": spoilt(torch.nan)}, r"gallery\[1, 4\] holds NaN"),
        ({"probes": spoilt(-torch.inf)}, r"probes\[1, 4\]"),
        ({"probes": spoilt(1e30)}, r"probes\[1, 4\]"),
        ({"probe_mask": torch.ones(2, 4, dtype=torch.bool)}, "mask of probes"),
        ({"gallery_mask": torch.ones(2, 5)}, "mask of gallery"),
        ({"best": 0}, "best=0"),
        ({"best": 2.5}, "best must be int"),
        ({"penalty": torch.nan}, "penalty=nan"),
        ({"backend": "fast"}, "backend must be one of"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(FacetorchError, match=message):
        match(**{"probes": spoilt(0), "gallery": spoilt(0), "best": 2} | change)


def test_the_cpu_uses_numba():
    assert backend_name("cpu") == "numba"


def test_importing_loads_no_compiler():
    code = "import sys, facetorch.matching.fusion; assert not {'numba', 'triton'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
