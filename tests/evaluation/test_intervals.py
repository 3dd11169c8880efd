import numpy as np
import pytest
import torch
from scipy.special import stdtrit
from scipy.stats import binomtest, t
from sklearn.metrics import roc_curve

from experiments.interval_coverage import Population, coverage, paired_coverage
from facetorch.metrics.bootstrap import draw_people
from facetorch.metrics.intervals import Estimate, student_t
from facetorch.metrics.rates import measure
from facetorch.metrics.settings import Reporting
from facetorch.metrics.significance import difference
from tests.evaluation.cases import gaussian, rates, scores_of


@pytest.mark.parametrize(
    "population",
    [Population(60, 4, 2.5), Population(60, 4, 5.0), Population(60, 4, 0.5)],
    ids=["middle", "near one", "near zero"],
)
def test_intervals_cover_the_true_rates(population):
    covered = coverage(population, runs=250, rounds=100)
    assert 0.92 <= np.mean(list(covered.values())) <= 0.98
    assert min(covered.values()) >= 0.9  # one rate's coverage has a standard error of 0.014 here


def test_paired_intervals_cover_the_true_difference():
    covered = paired_coverage(Population(60, 3, 2.5), 3.0, runs=200, rounds=100)
    assert 0.92 <= np.mean(list(covered.values())) <= 0.98


def test_rounds_follow_a_literal_bootstrap_of_the_same_people():
    scores = Population(80, 8, 2.5).sample(np.random.default_rng(0))
    estimates = measure(scores, Reporting(rounds=60)).scores["shape"]["all"].estimates
    probes, gallery = (
        np.unique(names, return_inverse=True)[1] for names in (scores.probe_subjects, scores.gallery_subjects)
    )
    same, literal = probes[:, None] == gallery, []
    for drawn in draw_people(80, 60, 0, torch.device("cpu")).numpy():
        weights = drawn[probes, None] * np.where(same, 1, drawn[gallery])
        fpr, tpr, _ = roc_curve(same.ravel(), -scores.channels["shape"].flatten(), sample_weight=weights.ravel())
        literal.append((np.maximum(fpr, 1 - tpr).min(), tpr[fpr <= 0.01].max()))
    for name, expected in zip(("eer", "vr_at_far_0.01"), np.transpose(literal), strict=True):
        rounds = estimates[name].rounds.numpy()
        assert np.corrcoef(rounds, expected)[0, 1] > 0.95
        assert rounds.std() == pytest.approx(expected.std(), rel=0.1)


def test_repeating_each_persons_scans_does_not_narrow_an_interval():
    once = gaussian(people=60, each=1)
    names = np.repeat(once.probe_subjects, 10)
    repeated = scores_of(once.channels["shape"].repeat_interleave(10, 0), names, once.gallery_subjects)
    widths = [np.ptp(rates(scores, rounds=500)["intervals"]["rank1"]) for scores in (once, repeated)]
    assert widths[1] == pytest.approx(widths[0], rel=0.1)


def test_without_errors_the_interval_is_wilsons_for_the_number_of_people():
    found = rates(gaussian(people=40, separation=20), rounds=50)["intervals"]
    assert found["rank1"] == pytest.approx(list(binomtest(40, 40).proportion_ci(method="wilson")))
    assert found["eer"] == pytest.approx(list(binomtest(0, 40).proportion_ci(method="wilson")))


@pytest.mark.parametrize("people", [2, 3, 10, 100])
def test_few_people_widen_an_interval_by_students_t(people):
    rounds = torch.tensor([-0.01, 0.0, 0.01])
    first, second = Estimate(0.5, people, 10**9, 0 * rounds), Estimate(0.5, people, 10**9, rounds)
    expected = t.interval(0.95, people - 1, scale=0.01 * (people / (people - 1)) ** 0.5)
    assert difference(first, second).interval == pytest.approx(expected)


def test_students_quantile_is_scipys():
    freedoms = [*range(1, 40), 100, 10_000]
    assert [student_t(each) for each in freedoms] == pytest.approx(stdtrit(freedoms, 0.975), abs=1e-5)
