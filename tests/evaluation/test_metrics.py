from dataclasses import replace
from fractions import Fraction
from math import inf, isnan, nan

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.metrics import det_curve, roc_curve, top_k_accuracy_score

from facetorch.errors import FacetorchError
from facetorch.evaluation.run import Run
from facetorch.matching.fusion import fuse_paper
from facetorch.metrics.settings import Reporting
from facetorch.metrics.worst_errors import worst_errors
from tests.evaluation.cases import gaussian, rates, scores_of


def by_the_book(matrix, probes, gallery, mask, far):
    """The definitions, one pair at a time, in exact fractions."""
    enrolled = {name for name, column in zip(gallery, mask.T, strict=True) if column.any()}
    genuine, impostor, ranks, found, strangers = [], [], [], [], []
    for subject, row, counted in zip(probes, matrix, mask, strict=True):
        pairs = [(name, distance) for name, distance, kept in zip(gallery, row, counted, strict=True) if kept]
        own = [distance for name, distance in pairs if name == subject]
        others = [(name, distance) for name, distance in pairs if name != subject and not isnan(distance)]
        genuine += own
        impostor += [distance for _, distance in others if subject in enrolled]
        if own:
            best = min((distance for distance in own if not isnan(distance)), default=nan)
            ranks.append(inf if isnan(best) else 1 + len({name for name, distance in others if distance <= best}))
            found.append(best if ranks[-1] == 1 else nan)
        elif others:
            strangers.append(min(distance for _, distance in others))

    def errors(wanted, unwanted):
        return [
            (
                Fraction(sum(int(d <= limit) for d in unwanted), len(unwanted)),
                1 - Fraction(sum(int(d <= limit) for d in wanted), len(wanted)),
            )
            for limit in [-inf, *(d for d in wanted + unwanted if not isnan(d))]
            if wanted and unwanted
        ]

    verification, search = errors(genuine, impostor), errors(found, strangers)
    return {
        "probes": len(ranks),
        **{f"rank{k}": sum(rank <= k for rank in ranks) / len(ranks) if ranks else None for k in (1, 2)},
        "eer": min(((abs(a - b), (a + b) / 2) for a, b in verification), default=[None])[-1],
        f"vr_at_far_{far}": max((1 - b for a, b in verification if a <= Fraction(str(far))), default=None),
        f"fnir_at_fpir_{far}": min((b for a, b in search if a <= Fraction(str(far))), default=None),
    }


@st.composite
def messy(draw):
    probes, gallery = draw(st.text("abcd", min_size=1, max_size=7)), draw(st.text("abce", min_size=1, max_size=7))
    shape = len(probes), len(gallery)
    matrix = draw(arrays(float, shape, elements=st.sampled_from([0, 1, 2, 3, 4, 5, nan]), fill=st.nothing()))
    mask = draw(arrays(bool, shape, elements=st.sampled_from([True, True, True, False]), fill=st.nothing()))
    return matrix, probes, gallery, mask


@settings(max_examples=250)
@given(messy(), st.sampled_from([0.1, 0.25, 0.3, 0.5]))
def test_ties_failures_masks_and_strangers_follow_the_definitions(case, far):
    found = rates(scores_of(*case), ranks=(2,), fars=(far,), fpirs=(far,), rounds=8)
    for name, expected in by_the_book(*case, far).items():
        assert found.get(name) == (None if expected is None else pytest.approx(float(expected))), name
    for name, bounds in found["intervals"].items():
        assert bounds is None or 0 <= bounds[0] <= found[name] <= bounds[1] <= 1


@pytest.mark.parametrize("decimals", [1, 6])
def test_agrees_with_scikit_learn(device, decimals):
    scores = gaussian(people=120)
    matrix = scores.channels["shape"].numpy().round(decimals)
    scores = scores_of(matrix, scores.probe_subjects, scores.gallery_subjects)
    same = (np.array(scores.probe_subjects)[:, None] == np.array(scores.gallery_subjects)).ravel()
    run = Run(scores, device=device)
    found = run.metrics["scores"]["shape"]["all"]

    fpr, tpr, _ = roc_curve(same, -matrix.ravel(), drop_intermediate=False)
    for far in 0.01, 0.001, 0.0001:
        assert found[f"vr_at_far_{far}"] == pytest.approx(tpr[fpr <= far].max())
        assert found["operating_points"][f"vr_at_far_{far}"]["fmr"] == pytest.approx(fpr[fpr <= far].max())
    assert found["eer"] == pytest.approx(((fpr + 1 - tpr) / 2)[np.abs(fpr - 1 + tpr).argmin()])
    ours = set(zip(*(rates.round(9) for rates in run.results.scores["shape"]["all"].curves["det"]), strict=True))
    assert ours <= set(zip(fpr.round(9), (1 - tpr).round(9), strict=True))
    assert {rate for _, rate in ours} >= set(det_curve(same, -matrix.ravel())[1].round(9))
    if decimals == 6:  # scikit-learn breaks ties in rank by position
        for k in 1, 5, 10:
            assert found[f"rank{k}"] == pytest.approx(top_k_accuracy_score(scores.probe_subjects, -matrix, k=k))


def test_all_tied_scores_recognise_nobody():
    found = rates(scores_of(np.ones((3, 3)), "abc", "abc"))
    assert (found["rank1"], found["rank5"], found["eer"], found["vr_at_far_0.001"]) == (0, 1, 0.5, 0)


def test_several_scans_of_one_person_rank_as_one():
    assert rates(scores_of([[1, 2, 3, 4, 9, 5]], "a", "bbbaac"), ranks=(2,))["rank2"] == 1


def test_a_failed_scan_is_a_miss_and_no_impostor():
    found = rates(scores_of([[0, 5, nan], [nan, nan, nan], [5, 5, nan]], "abc", "abc"))
    assert found["rank1"] == found["rank10"] == found["vr_at_far_0.001"] == pytest.approx(1 / 3)
    assert (found["genuine_pairs"], found["failed_genuine_pairs"], found["impostor_pairs"]) == (3, 2, 3)


def test_a_gallery_of_one_person_has_ranks_but_no_error_rates():
    found = rates(scores_of([[1], [2]], "aa", "a"), rounds=10)
    assert (found["rank1"], found["eer"], found["vr_at_far_0.001"], found["intervals"]["rank1"]) == (
        1,
        None,
        None,
        None,
    )


def test_infinite_distances_are_scores_not_failures():
    found = rates(scores_of([[-inf, inf], [inf, 0]], "ab", "ab"), rounds=10)
    assert (found["rank1"], found["eer"], found["impostor_pairs"]) == (1, 0, 2)


def test_strangers_change_only_the_open_set_rates():
    scores = gaussian(strangers=10)
    closed = rates(scores_of(scores.channels["shape"][:120], scores.probe_subjects[:120], scores.gallery_subjects))
    found = rates(scores)
    assert all(found[name] == value for name, value in closed.items() if isinstance(value, int | float))
    assert found["strangers"] == 30 and "strangers" not in closed


@pytest.mark.parametrize(("probes", "marked"), [(299, True), (300, False)])
def test_a_rate_needs_three_expected_false_matches(probes, marked):
    found = rates(scores_of(np.ones((probes, 11)), "a" * probes, "abcdefghijk"))
    assert found["unsupported"] == ["vr_at_far_0.001"] * marked + ["vr_at_far_0.0001"]


def test_all_against_all_does_not_count_a_comparison_twice_as_evidence():
    names = [str(at // 2) for at in range(60)]
    scores = scores_of(np.ones((60, 60)), names, names, ~np.eye(60, dtype=bool))
    assert "vr_at_far_0.001" not in rates(scores)["unsupported"]
    assert "vr_at_far_0.001" in rates(replace(scores, gallery_paths=scores.probe_paths))["unsupported"]


def test_groups_follow_the_labels():
    def probes(labels):
        groups = Run(scores_of(np.eye(3), "abc", "abc", expression=labels)).metrics["scores"]["shape"]
        return {name: (entry["probes"], entry["rank1"]) for name, entry in groups.items()}

    assert probes(["", "", ""]) == {"all": (3, 0)}
    assert probes(["Neutral", "smile", ""]) == {"all": (3, 0), "neutral": (1, 0), "non-neutral": (1, 0)}
    assert probes(["neutral"] * 3)["non-neutral"] == (0, None)


def test_a_breakdown_equals_the_rates_of_those_probes_alone():
    scores = gaussian()
    columns = {"Age": [("9", "10", "")[at % 3] for at in range(120)], "id": [*map(str, range(120))], "site": "x" * 120}
    run = Run(replace(scores, probe_columns=columns), reporting=Reporting(rounds=0))
    assert list(run.metrics["breakdowns"]) == ["Age"]
    found = run.metrics["breakdowns"]["Age"]["shape"]
    assert list(found) == ["9", "10", "(blank)"]
    alone = scores_of(scores.channels["shape"][1::3], scores.probe_subjects[1::3], scores.gallery_subjects)
    assert found["10"] == rates(alone)
    run.reporting = Reporting(rounds=0, by=("age", "site"))
    assert list(run.metrics["breakdowns"]) == ["Age", "site"]
    with pytest.raises(FacetorchError, match=r"'sex'.*Age, id, site"):
        _ = Run(run.scores, reporting=Reporting(by=("sex",))).metrics


def test_nothing_depends_on_the_order_of_the_scans(device):
    scores = gaussian(strangers=5, gallery_each=2, failed=0.02)
    rows, columns = (np.random.default_rng(0).permutation(size) for size in scores.mask.shape)
    probes, gallery = np.array(scores.probe_subjects)[rows], np.array(scores.gallery_subjects)[columns]
    shuffled = scores_of(scores.channels["shape"][rows][:, columns], probes, gallery)
    assert rates(shuffled, device=device, rounds=100) == rates(scores, device=device, rounds=100)


def test_no_tensor_is_made_on_the_default_device(device):
    scores = gaussian(strangers=5, gallery_each=2, failed=0.02)
    expected = rates(scores, rounds=20)
    with torch.device("meta"):
        found = rates(scores, device=device, rounds=20)
    for name, bounds in expected["intervals"].items():
        assert found[name] == expected[name]
        assert found["intervals"][name] == pytest.approx(bounds, abs=1e-3)


def test_the_scores_are_left_as_they_were():
    scores = gaussian(failed=0.1)
    before = scores.channels["shape"].clone()
    rates(scores, rounds=5)
    torch.testing.assert_close(scores.channels["shape"], before, equal_nan=True)


def test_worst_errors_name_the_scans():
    scores = scores_of([[1, 4, 5, 9], [2, 9, 3, 8], [6, 4.5, 5, 7], [nan] * 4], "abca", "abcb")
    misses, lookalikes = worst_errors(scores, "shape")
    assert [(each.probe, each.rank, each.mate, each.impostor) for each in misses] == [(1, 3, 3, 0), (2, 2, 2, 1)]
    assert [(each.probe, each.impostor) for each in lookalikes] == [(1, 0), (0, 1), (2, 1)]


@pytest.mark.parametrize(
    ("change", "marked"),
    [
        (lambda d: (d - d.amin(1, True)) / (d.amax(1, True) - d.amin(1, True)), True),
        (lambda d: ((d - d.mean(1, True)) / d.std(1, keepdim=True)).round(decimals=3), True),
        (lambda d: -(-d).softmax(1), True),
        (lambda d: (d + 10) / (d + 10).amax(1, True), True),
        (lambda d: fuse_paper([d, d + d.flip(0)], None, torch.arange(40)), True),  # its parts often disagree
        (lambda d: fuse_paper([d, d + d.flip(0)], None, torch.arange(40)) - 1, True),
        (lambda d: (d - d.min()) / (d.max() - d.min()), False),
        (lambda d: d.sigmoid(), False),
        (lambda d: d, False),
        (lambda d: d.clamp(max=0.5), False),
        (lambda d: d.where(d < 1.5, 1e9), False),
        (lambda d: 1000 + d / 100, False),
    ],
)
def test_the_scores_and_not_the_name_say_whether_a_channel_is_row_normalised(change, marked):
    scores = gaussian()
    channels = dict.fromkeys(["mine", "fused_paper"], change(scores.channels["shape"]))
    run = Run(replace(scores, channels=channels), reporting=Reporting(rounds=0))
    assert run.metrics["row_normalized"] == (list(channels) if marked else [])
