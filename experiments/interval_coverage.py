"""How often the 95% intervals hold the true rate: `python -m experiments.interval_coverage`.

Distances are Gaussian, with a share of their variance owed to the people involved, so the true rates are known.
"""

import argparse
from dataclasses import dataclass, replace
from math import sqrt

import numpy as np
import torch
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri

from facetorch.comparison import compare
from facetorch.evaluation.run import Run
from facetorch.metrics.intervals import Estimate, interval
from facetorch.metrics.rates import measure
from facetorch.metrics.scores import Scores
from facetorch.metrics.settings import Reporting
from facetorch.metrics.significance import difference
from facetorch.report.formats import Cell, Table, as_markdown
from facetorch.report.tables import label, percent

RATES = ("rank1", "eer", "vr_at_far_0.01", "vr_at_far_0.001")
IMPOSTOR_SHARE = 0.1  # of an impostor distance's variance: for each of the two people, and again for their pairing


@dataclass(frozen=True)
class Population:
    people: int
    probes_each: int
    separation: float  # between the genuine and impostor means, in standard deviations
    personal: float = 0.4  # the share of a genuine distance's variance that is the same for all of a person's probes
    failed: float = 0  # the chance that a gallery scan fails, and with it all of its person's probes

    def __str__(self) -> str:
        return f"{self.people} x {self.probes_each}" + (f", {self.failed:.0%} fail to enrol" if self.failed else "")

    def sample(self, rng: np.random.Generator) -> Scores:
        person = np.arange(self.people).repeat(self.probes_each)
        typical, pairing = rng.normal(size=self.people), rng.normal(size=(self.people, self.people))
        shared = typical[:, None] + typical + (pairing + pairing.T) / sqrt(2)
        distances = sqrt(IMPOSTOR_SHARE) * shared[person]
        distances += sqrt(1 - 3 * IMPOSTOR_SHARE) * rng.normal(size=distances.shape)
        genuine = sqrt(self.personal) * rng.normal(size=self.people)[person]
        genuine += sqrt(1 - self.personal) * rng.normal(size=len(person))
        distances[np.arange(len(person)), person] = genuine - self.separation
        distances[:, rng.random(self.people) < self.failed] = np.nan
        probes, gallery = [str(number) for number in person], [str(number) for number in range(self.people)]
        mask = torch.ones(distances.shape, dtype=torch.bool)
        paths = [f"probe {row}" for row in range(len(person))]
        return Scores({"shape": torch.from_numpy(distances).float()}, mask, probes, gallery, paths, gallery)

    def truth(self) -> dict[str, float]:
        nodes, weights = np.polynomial.hermite_e.hermegauss(120)
        # A mate at distance d leads if every rival, less the probe's own share, lies beyond it. What is left of the
        # rivals is independent, and d less that share is Gaussian.
        lead = sqrt(1 + IMPOSTOR_SHARE) * nodes - self.separation
        kept = 1 - self.failed
        leads = (1 - kept * ndtr(lead / sqrt(1 - IMPOSTOR_SHARE))) ** (self.people - 1)
        crossing = brentq(lambda at: ndtr(at) + kept * ndtr(at + self.separation) - 1, -10, 10)
        verified = {f"vr_at_far_{far}": float(kept * ndtr(ndtri(far) + self.separation)) for far in (0.01, 0.001)}
        return {"rank1": float(kept * leads @ weights / weights.sum()), "eer": float(ndtr(crossing)), **verified}


POPULATIONS = (
    Population(100, 4, 0.5),
    Population(100, 4, 2.5),
    Population(100, 4, 4.0),
    Population(100, 4, 5.0),
    Population(100, 4, 5.5),
    Population(100, 10, 3.0, personal=0.8),
    Population(200, 1, 3.0),
    Population(200, 1, 5.0),
    Population(30, 5, 3.0),
    Population(150, 4, 5.0, failed=0.02),
    Population(466, 2, 5.5),
)


PAIRS = ((Population(100, 4, 2.5), 3.0), (Population(100, 4, 4.0), 4.5), (Population(100, 4, 5.0), 5.5))
CORRELATION = 0.8  # between the distances of two methods that are compared


def _estimates(scores: Scores, rounds: int, seed: int) -> dict[str, Estimate]:
    found = measure(scores, Reporting(rounds=rounds, seed=seed, ranks=(), fars=(0.01,))).scores["shape"]["all"]
    return {name: estimate for name, estimate in found.estimates.items() if estimate}


def _share_held(runs: list[dict[str, tuple[float, float] | None]], truth: dict[str, float]) -> dict[str, float]:
    def holds(bounds: tuple[float, float] | None, rate: float) -> bool:
        return bounds is not None and bounds[0] <= rate <= bounds[1]

    return {name: sum(holds(run[name], truth[name]) for run in runs) / len(runs) for name in RATES}


def coverage(population: Population, runs: int, rounds: int, seed: int = 0) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    found = (_estimates(population.sample(rng), rounds, run) for run in range(runs))
    return _share_held([{name: interval(run[name]) for name in RATES} for run in found], population.truth())


def gain(population: Population, separation: float) -> dict[str, float]:
    before, after = population.truth(), replace(population, separation=separation).truth()
    return {name: after[name] - before[name] for name in RATES}


def paired_coverage(
    population: Population, separation: float, runs: int, rounds: int, seed: int = 0
) -> dict[str, float]:
    """For the gain of a second method with another `separation`, on the same people."""
    rng, found = np.random.default_rng(seed), []
    own = sqrt(1 - CORRELATION**2)
    novelty = replace(population, separation=(separation - CORRELATION * population.separation) / own)
    for run in range(runs):
        first = population.sample(rng)
        distances = CORRELATION * first.channels["shape"] + own * novelty.sample(rng).channels["shape"]
        a, b = (_estimates(scores, rounds, run) for scores in (first, replace(first, channels={"shape": distances})))
        found.append({name: difference(a[name], b[name]).interval for name in RATES})
    return _share_held(found, gain(population, separation))


def false_alarms(population: Population, runs: int, seed: int = 0) -> tuple[float, float]:
    """The shares of comparisons among five equally good methods that have a p under 0.05: as it is, and corrected."""
    rng, alarms, own = np.random.default_rng(seed), [], sqrt(1 - CORRELATION**2)
    novelty = replace(population, separation=population.separation * (1 - CORRELATION) / own)
    for _ in range(runs):
        shared = population.sample(rng)
        distances = (
            CORRELATION * shared.channels["shape"] + own * novelty.sample(rng).channels["shape"] for _ in range(5)
        )
        methods = [Run(replace(shared, channels={"shape": each}), reporting=Reporting(rounds=0)) for each in distances]
        tests = compare(*methods, all_pairs=True, device="cpu").family
        alarms.append((min(test.difference.p or 0 for test in tests), min(test.p_holm or 0 for test in tests)))
    plain, corrected = (np.array(alarms) < 0.05).mean(0)
    return plain, corrected


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=Reporting().rounds)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--false-alarms", action="store_true", help="check the p-values of `compare` instead")
    args = parser.parse_args()
    if args.false_alarms:
        for population, _ in PAIRS[:2]:
            plain, corrected = map(percent, false_alarms(population, args.runs, args.seed))
            print(f"{population}, rank-1 {percent(population.truth()['rank1'])}: {plain}%; by Holm, {corrected}%")
        return
    sizes = args.runs, args.rounds, args.seed
    found = [(str(each), coverage(each, *sizes), each.truth()) for each in POPULATIONS]
    found += [(f"{pair[0]}, paired gain", paired_coverage(*pair, *sizes), gain(*pair)) for pair in PAIRS]
    rows = [
        [Cell(title), *(Cell(percent(covered[name]), aside=f"({percent(truth[name])})") for name in RATES)]
        for title, covered, truth in found
    ]
    note = "Percent of runs whose interval holds the true value, which is in brackets."
    print(as_markdown(Table(["People x probes", *map(label, RATES)], rows, 1, notes=[note])))


if __name__ == "__main__":
    main()
