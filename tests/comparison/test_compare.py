import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats

from facetorch import FacetorchError, compare
from facetorch.cli.main import main
from facetorch.evaluation.run import Run
from facetorch.metrics.settings import Reporting
from facetorch.metrics.significance import holm
from facetorch.report.findings import LABELS
from facetorch.report.formats import as_text
from facetorch.storage.spreadsheet import read_csv
from tests.evaluation.cases import gaussian, scores_of, with_row_normalized
from tests.pipeline.conftest import no_report  # noqa: F401

BASE, BETTER = gaussian(people=80, separation=2.0), gaussian(people=80, separation=2.2)  # the same noise


def run_of(scores, method="mine", data="/home/me/faces", scans=(), **settings):
    info = {"data": data, "settings": {"method": method, **settings}}
    return Run(scores, list(scans), info=info, reporting=Reporting(rounds=0))


def differences_in(comparison, rate="rank1"):
    return [each for each in comparison.as_json()["differences"] if (each["group"], each["rate"]) == ("all", rate)]


def test_pairing_finds_a_gain_that_separate_intervals_hide(device):
    comparison = compare(run_of(BASE, "a"), run_of(BETTER, "b"), device=device)
    first, second = (run["scores"]["shape"]["all"] for run in comparison.as_json()["runs"].values())
    assert first["intervals"]["rank1"][1] > second["intervals"]["rank1"][0]
    [found] = differences_in(comparison)
    assert found["difference"] == pytest.approx(second["rank1"] - first["rank1"])
    assert 0 < found["interval"][0] < found["difference"] < found["interval"][1] and found["p_holm"] < 0.05


def test_p_is_that_of_a_paired_t_test_on_each_persons_hits():
    other = gaussian(people=80, separation=2.2, seed=1)
    hits = [(each.channels["shape"].argmin(1).view(80, 3) == torch.arange(80)[:, None]) for each in (BASE, other)]
    expected = stats.ttest_rel(*(each.double().mean(1) for each in hits)).pvalue
    assert differences_in(compare(Run(BASE), Run(other)))[0]["p"] == pytest.approx(expected, rel=0.3)


def test_holms_correction_by_a_worked_example():
    assert holm([0.01, 0.04, 0.03, 0.005, 0.6]) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.6]) and holm([]) == []


def test_the_correction_covers_exactly_the_tests_that_are_shown():
    runs = [run_of(gaussian(separation=2 + at / 2, seed=at), name) for at, name in enumerate("abcd")]
    for settings, count in ({}, 9), ({"all_pairs": True}, 18), ({"metrics": ["eer"], "groups": ["all", "neutral"]}, 6):
        comparison = compare(*runs, baseline="c", **settings)
        family = [each for each in comparison.as_json()["differences"] if each["p_holm"] is not None]
        least = min(family, key=lambda each: each["p"])
        assert len(family) == count and least["p_holm"] == pytest.approx(count * least["p"])
        table = comparison.table()
        assert f"against c; corrected by Holm's method for {count} comparisons" in as_text(table)
        assert {row[0].text for row in table.rows if not row[-1].text} == {"c"}
        assert {row[0].text for row in table.rows if row[-2].best} <= {"c", "d"}
    assert [row[2].best for row in compare(*runs).table().rows] == [False, False, False, True]


def test_a_run_does_not_differ_from_itself_in_another_order():
    backwards = scores_of(BASE.channels["shape"].flip(0, 1), BASE.probe_subjects[::-1], BASE.gallery_subjects[::-1])
    for found in compare(Run(BASE), Run(backwards)).as_json()["differences"]:
        assert found["difference"] == 0 and found["p"] == 1
        assert -0.01 < found["interval"][0] < 0 < found["interval"][1] < 0.01


@pytest.mark.parametrize(
    "other",
    [gaussian(people=79), gaussian(people=80, each=2), replace(BASE, mask=torch.tensor(~np.eye(240, 80, dtype=bool)))],
    ids=["people", "probes", "mask"],
)
def test_runs_on_other_trials_share_the_table_but_are_not_paired(other):
    runs = [run_of(BASE, "a"), run_of(other, "a", "/x/other"), run_of(BETTER, "b"), run_of(other, "b", "/x/other")]
    comparison = compare(*runs, baseline="b")
    pairs = [(each["run_a"], each["run_b"]) for each in differences_in(comparison)]
    assert pairs == [("b, faces", "a, faces"), ("b, other", "a, other")]
    assert "only those that do are tested" in as_text(comparison.table())


def test_each_channel_is_tested_against_its_like_or_else_the_main_one():
    def channels(*names):
        return replace(BASE, channels=dict.fromkeys(names, BASE.channels["shape"]))

    comparison = compare(run_of(channels("shape", "fused"), "a"), run_of(channels("shape", "texture", "fused"), "b"))
    pairs = [(each["channel_a"], each["channel_b"]) for each in differences_in(comparison)]
    assert pairs == [("shape", "shape"), ("fused", "texture"), ("fused", "fused")]
    assert [row.label for row in comparison.curves] == ["a, fused", "b, fused"]


@pytest.mark.parametrize("finding", ["trained_on_test_people", "in_weights", "name_in_weights"])
def test_training_on_tested_people_is_told_below_every_table_and_figure(finding, tmp_path, monkeypatch):
    figures = []
    monkeypatch.setattr("facetorch.report.figures.encode", lambda figure, _: figures.append(figure) or b"")
    runs = run_of(gaussian(8), "plain"), run_of(gaussian(8), "tuned")
    runs[1].info["findings"] = {finding: 12, "doubtful": 3}
    comparison = compare(*runs, by=["expression"], out=tmp_path if finding == "in_weights" else None)
    note = f"tuned: {LABELS[finding]}: 12."
    assert comparison.as_json()["notes"] == [note]
    for table in comparison.table(), comparison.differences(), comparison.breakdown("expression"):
        assert note in table.notes
    said = [note in " ".join(figure.texts[0].get_text().split()) for figure in set(figures)]
    assert said == [True] * (4 if finding == "in_weights" else 0)


def test_a_sweeps_seeds_are_one_row_and_do_not_narrow_its_interval(tmp_path, no_report):  # noqa: F811
    for radius, seed in [(20, 0), (20, 1), (30, 0), (30, 1), (40, 0)]:
        settings = {"patches.radius_mm": radius, "seed": seed}
        folder = tmp_path / f"{radius}_{seed}_0123abcd"
        folder.mkdir()
        claim = {"format": 1, "swept": settings, "settings": settings, "data": "d", "code": "c"}
        (folder / "job.json").write_text(json.dumps(claim))
        if radius < 40:
            run_of(gaussian(separation=radius / 10, seed=seed), **settings).save(folder)
    content = compare(tmp_path).as_json()
    assert list(content["runs"]) == ["mine, patch radius 20 mm", "mine, patch radius 30 mm"]
    alone = [Run(gaussian(separation=2, seed=seed)).metrics["scores"]["shape"]["all"] for seed in (0, 1)]
    mean = content["runs"]["mine, patch radius 20 mm"]["scores"]["shape"]["all"]
    assert mean["rank1"] == pytest.approx(np.mean([each["rank1"] for each in alone]))
    assert mean["intervals"]["eer"] == pytest.approx(np.mean([each["intervals"]["eer"] for each in alone], 0))
    assert "Left out: 1 of the 5 jobs" in content["notes"][0]
    ranks, rates = compare(tmp_path).rows[0].groups["all"].curves["cmc"]
    assert rates[ranks == 5] == pytest.approx(np.mean([each["rank5"] for each in alone]))


def test_the_command_writes_a_folder_and_keeps_the_users_files(tmp_path, capsys, monkeypatch, no_report):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    for name, scores, stretch in ("a", BASE, 1), ("b", BETTER, 3):
        scans = [{"path": path, "yaw_deg": stretch * (at % 21 - 10)} for at, path in enumerate(scores.probe_paths)]
        run_of(scores, scans=scans).save(name)
    command = ["compare", "a", "b", "--labels", "<b>Ours & co", "=Theirs", "--out", "paper"]
    assert main([*command, "--by", "yaw", "--bins", "-5", "5"]) == 0
    assert {path.stem for path in Path("paper/figures").glob("*.pdf")} == {"cmc", "roc", "det", "by_yaw"}
    page, latex = Path("paper/report.html").read_text(), Path("paper/table.tex").read_text()
    assert (
        "&lt;b&gt;Ours &amp; co" in page
        and r"Ours \& co" in latex
        and "'=Theirs" in Path("paper/table.csv").read_text()
    )
    printed = capsys.readouterr()
    assert "/home/me" not in page + latex and str(tmp_path) not in page + latex + printed.out
    assert '"<b>Ours & co" is mine (a)\n"=Theirs" is mine (b)' in printed.err
    middle = [int(row["probes"]) for row in read_csv(Path("paper/table.csv")) if row["group"] == "-5 to 5"]
    assert middle == [sum(-5 <= stretch * (at % 21 - 10) < 5 for at in range(240)) for stretch in (1, 3)]

    Path("paper/by_hand.tex").write_text("mine")
    assert main(command) == 0
    assert [path.name for path in Path("paper").rglob("by_*")] == ["by_hand.tex"]
    Path("paper/table.tex").write_text("edited")
    assert main(command) == 1 and Path("paper/table.tex").read_text() == "edited"


def test_the_command_compares_the_channels_of_one_run_and_marks_them(tmp_path, capsys, no_report):  # noqa: F811
    Run(with_row_normalized(BASE, BETTER), info={"synthetic": True}).save(tmp_path, Reporting(rounds=0))
    command = ["compare", str(tmp_path), str(tmp_path), "--channels", "shape", "fused_paper"]
    assert main(command) == 0
    text = capsys.readouterr().out
    assert re.search(r"fused_paper\+ .*, shape +\+\d.*\] +<?0\.0\d+ +-\d", text) and "synthetic" in text
    assert main([*command, "--json"]) == 0
    found = {
        each["rate"]: each for each in json.loads(capsys.readouterr().out)["differences"] if each["group"] == "all"
    }
    assert found["eer"]["interval"][1] < 0 and found["vr_at_far_0.0001"]["unsupported"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"channels": ["texture"]}, "choose from shape"),
        ({"metrics": ["accuracy"]}, "choose from rank1"),
        ({"groups": ["sad"]}, "choose from all, neutral"),
        ({"labels": ["x", "x"]}, "2 different labels, for these runs in this order: a; b"),
        ({"labels": "xy"}, "a list of str"),
        ({"baseline": "c"}, "choose from a; b"),
        ({"by": ["yaw"]}, "a: no column 'yaw'"),
        ({"bins": 5}, "need a column"),
        ({"by": ["expression"], "bins": 5}, "cannot have bins"),
        ({"by": ["expression"], "bins": [2, 1]}, "rising edges"),
    ],
)
def test_a_slip_is_named(settings, message):
    with pytest.raises(FacetorchError, match=message):
        compare(run_of(gaussian(4), "a"), run_of(gaussian(4), "b"), **settings)
