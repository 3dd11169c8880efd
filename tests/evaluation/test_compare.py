import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from facetorch.cli.main import main
from facetorch.errors import FacetorchError
from facetorch.evaluation.compare import compare
from facetorch.evaluation.run import Run
from facetorch.metrics.settings import Reporting
from tests.evaluation.cases import gaussian, scores_of, with_row_normalized

BASE, BETTER = gaussian(people=80, separation=2.0), gaussian(people=80, separation=2.2)  # the same noise


def entry(comparison, rate="rank1"):
    return next(each for each in comparison["differences"] if (each["group"], each["rate"]) == ("all", rate))


def test_pairing_finds_a_gain_that_separate_intervals_hide(device):
    a, b = Run(BASE, device=device), Run(BETTER, device=device)
    first, second = (run.metrics["scores"]["shape"]["all"] for run in (a, b))
    assert first["intervals"]["rank1"][1] > second["intervals"]["rank1"][0]
    found = entry(compare(a, b))
    assert found["difference"] == pytest.approx(second["rank1"] - first["rank1"])
    assert 0 < found["interval"][0] < found["difference"] < found["interval"][1]


def test_a_run_does_not_differ_from_itself_in_another_order():
    backwards = scores_of(BASE.channels["shape"].flip(0, 1), BASE.probe_subjects[::-1], BASE.gallery_subjects[::-1])
    for found in compare(Run(BASE), Run(backwards))["differences"]:
        assert found["difference"] == 0
        assert -0.01 < found["interval"][0] < 0 < found["interval"][1] < 0.01


@pytest.mark.parametrize(
    "other",
    [gaussian(people=79), gaussian(people=80, each=2), replace(BASE, mask=torch.tensor(~np.eye(240, 80, dtype=bool)))],
    ids=["people", "probes", "mask"],
)
def test_runs_on_other_trials_are_refused(other):
    with pytest.raises(FacetorchError, match="not on the same trials"):
        compare(Run(BASE), Run(other))


def test_the_command_compares_channels_and_marks_them(tmp_path, capsys):
    Run(with_row_normalized(BASE, BETTER), info={"synthetic": True}).save(tmp_path, Reporting(rounds=0))
    command = ["compare", str(tmp_path), str(tmp_path), "--channels", "shape", "fused_paper"]
    assert main(command) == 0
    text = capsys.readouterr().out
    rows = [line.split() for line in text.splitlines() if line.startswith("shape / fused_paper+  all")]
    assert [(row[4], row[-1]) for row in rows[:2]] == [("Rank-1", "B"), ("EER", "B")]  # one rose, and the other fell
    assert "synthetic" in text
    assert main([*command, "--json"]) == 0
    comparison = json.loads(capsys.readouterr().out)
    assert entry(comparison, "eer")["interval"][1] < 0 and entry(comparison, "vr_at_far_0.0001")["unsupported"]
    assert main([*command[:-1], "texture"]) == 1
    assert "B has shape, fused_paper" in capsys.readouterr().err
