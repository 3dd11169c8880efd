"""No command replaces a file that it did not write, and none reports a run without any score as finished."""

import json
from pathlib import Path

import pytest

from facetorch import FacetorchError
from facetorch.evaluation.run import Run
from facetorch.storage.spreadsheet import read_csv

SCORES = "probe_subject_id,probe_template_id,bio_ref_subject_id,score\na,1,a,9\na,1,b,1\nb,2,a,2\nb,2,b,8\n"


def files(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def as_released(folder):
    for path in Path(folder).glob(".facetorch-*-files"):
        path.unlink()


@pytest.fixture
def score(cli):
    Path("score.csv").write_text(SCORES)
    return "score", "score.csv", "reporting.rounds=0", "--out", "run"


@pytest.mark.parametrize("name", ["table.csv", "scans.csv", "figures/cmc.png"])
def test_score_keeps_a_users_file(cli, score, name):
    Path("run/figures").mkdir(parents=True)
    Path("run", name).write_text(SCORES)
    before = files()
    status, _, error = cli(*score)
    assert status == 1 and f"{name} would be replaced" in error and files() == before


def test_score_repeats_until_a_file_is_edited(cli, score):
    assert cli(*score)[0] == cli(*score)[0] == 0
    as_released("run")
    metrics = json.loads(Path("run/metrics.json").read_text())
    Path("run/metrics.json").write_text(json.dumps(metrics | {"versions": {"facetorch": "0.1.0"}}))
    assert cli(*score)[0] == 0
    Path("run/table.tex").write_text("my caption")
    before = files()
    with pytest.raises(FacetorchError, match=r"table\.tex would be replaced"):
        Run.load("run").save("run")
    assert files() == before


def test_export_keeps_the_scores_that_it_was_given_and_repeats(cli, score):
    cli(*score)
    status, _, error = cli("export", "run", "--format", "bob", "--out", ".")
    assert status == 1 and "score.csv would be replaced" in error and Path("score.csv").read_text() == SCORES
    for form in "bob", "bee", "pyeer":
        export = "export", "run", "--format", form, "--out", "exported"
        assert cli(*export)[0] == cli(*export)[0] == 0
        as_released("exported")
        assert cli(*export)[0] == 0


def test_a_summary_keeps_a_users_file_and_repeats(cli, toy, people, warm, no_report):
    assert cli("evaluate", people, *toy, "--out", "runs/first")[0] == 0
    Path("runs/summary.csv").write_text("mine")
    assert cli("summarize", "runs")[0] == 1 and Path("runs/summary.csv").read_text() == "mine"
    Path("runs/summary.csv").unlink()
    assert cli("summarize", "runs")[0] == 0
    as_released("runs")
    assert cli("summarize", "runs")[0] == 0


@pytest.mark.parametrize("more", [(), ("shards=2",), ("-m", "method.step=4,8")])
def test_a_run_in_which_every_scan_fails_has_failed(cli, toy, data, more):
    for path in data.glob("*.ply"):
        path.write_bytes(b"")
    for _ in range(2):
        status, _, error = cli("evaluate", data, *toy, *more, "--out", "out")
        assert status == 1 and "all 9 scans failed" in error and not list(Path("out").rglob("metrics.json"))
    rows = read_csv(next(Path("out").rglob("scans.csv")))
    assert [row["status"] for row in rows] == ["failed"] * 9 and rows[0]["reason"] in error


def test_a_score_file_without_any_score_fails(cli, score):
    Path("score.csv").write_text(SCORES.partition("\n")[0] + "\na,1,a,nan\na,1,b,nan\n")
    status, _, error = cli(*score)
    assert status == 1 and "all 3 scans failed" in error and len(read_csv(Path("run/scans.csv"))) == 3
