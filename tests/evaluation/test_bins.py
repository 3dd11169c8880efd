"""Breakdowns by numbers."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from facetorch import FacetorchError
from facetorch.evaluation.run import Run
from facetorch.metrics.bins import bin_edges
from facetorch.metrics.settings import Reporting
from tests.evaluation.cases import gaussian

SCORES = gaussian(people=40, each=2)
YAW = np.random.default_rng(0).normal(0, 20, 80).round(1)
HITS = (SCORES.channels["shape"].argmin(1) == np.arange(80) // 2).numpy()


def breakdown(scans=(), columns=None, **reporting):
    run = Run(replace(SCORES, probe_columns=columns or {}), list(scans), reporting=Reporting(rounds=0, **reporting))
    [groups] = run.metrics["breakdowns"].values()
    return groups["shape"]


def test_the_estimated_yaw_is_binned_and_a_failed_probe_has_none():
    scans = [{"path": path, "yaw_deg": yaw} for path, yaw in zip(SCORES.probe_paths, ["", *YAW[1:]], strict=True)][::-1]
    found = breakdown(scans, by=("yaw",))
    assert "-10 to 10" in found and 3 <= len(found) <= 8 and found["(no face)"]["probes"] == 1
    assert sum(entry["probes"] for entry in found.values()) == 80
    found = breakdown(scans, by=("yaw_deg",) * 2, bins={"yaw_deg": (YAW[1], 100)})
    assert list(found) == [f"under {YAW[1]}", f"{YAW[1]} to 100", "(no face)"]
    assert found[f"{YAW[1]} to 100"]["rank1"] == pytest.approx(HITS[1:][YAW[1:] >= YAW[1]].mean())


def test_a_manifests_column_wins_and_few_values_stay_apart():
    scans = [{"path": path, "yaw_deg": 0} for path in SCORES.probe_paths]
    assert list(breakdown(scans, {"Yaw": ["45", "-45", "0", "5"] * 20}, by=("yaw",))) == ["-45", "0", "5", "45"]
    ages = {"age": ["NA", *map(str, range(1, 80))]}
    assert list(breakdown((), ages, bins={"age": 30})) == ["under 30", "30 to 60", "60 or more", "(blank)"]
    assert len(breakdown((), {"day": [f"2024_{day}" for day in range(20)] * 4}, by=("day",))) == 20
    assert len(breakdown(by=("subject",))) == 40  # their names are numbers here
    with pytest.raises(FacetorchError, match="choose wider"):
        breakdown((), ages, bins={"age": 1e-9})


@given(st.lists(st.floats(-1e6, 1e6).map(lambda value: round(value, 6)), min_size=1, max_size=300))
def test_chosen_bins_are_few_and_the_outer_ones_are_not_empty(values):
    edges = bin_edges("x", np.array(values), None)
    assert len(edges) <= 8 and edges == sorted(set(edges)) and all(min(values) < edge <= max(values) for edge in edges)
