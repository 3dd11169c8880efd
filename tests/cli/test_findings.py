"""Doubtful fits, further faces, colour that was left out and skipped files reach the output of every command."""

import json
from dataclasses import replace
from html import unescape
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import facetorch
from facetorch.datasets import Auto
from facetorch.evaluation.run import Run, read_metrics
from facetorch.io import FileReader
from facetorch.pictures.shading import COVERED
from facetorch.storage.spreadsheet import read_csv, write_csv
from tests import study
from tests.pipeline.toy import TOY

DOUBTFUL, SEVERAL = "Doubtful fits: 1.", "Scans with several faces (the nearest was used): 1."
COLOR, SKIPPED = "Scans whose colour was left out: 1.", "Files that were skipped as not scans: 1."
COUNTS = {"doubtful": 1, "several_faces": 1, "color_left_out": 1, "other_warnings": 0, "skipped_files": 1}
UNREGISTERED = "no colour here, since it is not registered to the d\N{LATIN SMALL LETTER E WITH ACUTE}pth"


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    """Ann's second scan is too small, Bob's has somebody behind him, and Cat's is overexposed."""
    folder = study.write_study(tmp_path_factory.mktemp("findings"))
    _, ann, _, bob, other, cat = study.scans()
    study.write_cloud(folder / "ann/2.ply", ann.points * 0.8, ann.colors)
    behind = other.points + torch.tensor([450, 0, -400])
    study.write_cloud(folder / "bob/2.ply", torch.cat([bob.points, behind]), torch.cat([bob.colors, other.colors]))
    study.write_cloud(folder / "cat/2.ply", cat.points, (20 * cat.colors).clamp(max=1))
    (folder / "cat/3.fbx").write_text("a format that cannot be read")
    return folder


def says_all(text):
    return all(sentence in " ".join(text.split()) for sentence in (DOUBTFUL, SEVERAL, COLOR))


def test_an_evaluation_counts_marks_and_lists_them(cli, scans, toy):
    status, out, _ = cli("evaluate", scans, "--out", "run", *toy)
    assert status == 0 and says_all(out) and SKIPPED in " ".join(out.split())
    assert read_metrics(Path("run"))["findings"] == COUNTS == Run.load("run").metrics["findings"]
    rows = read_csv(Path("run/scans.csv"))
    assert [row["doubtful"] for row in rows] == ["False", "True", *4 * ["False"]]
    assert [row["faces"] for row in rows] == list("111211")
    assert [bool(row["warning"]) for row in rows] == [False, True, False, False, False, True]
    assert float(rows[0]["yaw_deg"]) == pytest.approx(float(study.records()[0].columns["yaw"]), abs=5)
    page = unescape(Path("run/report.html").read_text("utf-8"))
    assert says_all(page)
    assert all(text in page for text in (rows[1]["warning"], "it holds 2 faces", rows[5]["warning"], "3.fbx"))
    assert facetorch.evaluate(scans, TOY).metrics["findings"] == COUNTS

    status, out, err = cli("explain", "run", "--count", 3, *toy[:2])
    assert status == 0 and says_all(out) and rows[1]["warning"] in err


def test_a_sweep_counts_them(cli, scans, toy, no_report):
    status, out, _ = cli("evaluate", scans, "--out", "sweep", "-m", "normalize=hotelling,template", *toy)
    assert status == 0 and says_all(out)
    assert [{name: int(row[name]) for name in COUNTS} for row in read_csv(Path("sweep/summary.csv"))] == 2 * [COUNTS]


def test_a_run_from_before_the_findings_is_reported_without_them(cli, scans, toy):
    assert cli("evaluate", scans, "--out", "sweep/old", *toy)[0] == 0
    old = Path("sweep/old")
    metrics = {name: value for name, value in read_metrics(old).items() if name not in ("findings", "skipped")}
    (old / "metrics.json").write_text(json.dumps(metrics))
    columns = "path", "status", "reason", "nose_x", "nose_y", "nose_z", "residual_mm", "units", "axes", "subject"
    write_csv(old / "scans.csv", [{name: row[name] for name in columns} for row in read_csv(old / "scans.csv")])
    for words in ["summarize", "sweep"], ["compare", old, old], ["export", old], ["score", old]:
        status, out, _ = cli(*words)
        assert status == 0 and "Doubtful" not in out


def test_inspect_counts_them_and_puts_the_doubtful_first(cli, scans):
    status, out, _ = cli("inspect", scans, "--out", "look", "--raw", 0)
    page = unescape(Path("look/index.html").read_text("utf-8"))
    for text in out, page:
        assert f"Failed: 0. Doubtful: 1. {SEVERAL} {COLOR} {SKIPPED}" in text
    rows = read_csv(Path("look/scans.csv"))
    assert (status, rows[1]["number"]) == (0, "1") and rows[1]["warning"] in page and "3.fbx" in page
    assert facetorch.inspect(scans, "again", raw=0).findings == COUNTS


def test_inspect_paints_what_is_covered(tmp_path):
    shares = []
    for record in Auto(people=1, scans_per_person=2, wearing=["mask"]).records(None):
        sheet = np.asarray(Image.open(facetorch.inspect([record], tmp_path, raw=0).sheets[0]))[:120, :120] + 1.0
        shares.append((np.abs(sheet / sheet[..., :1] - np.divide(COVERED, COVERED[0])) < 0.03).all(2).mean())
    assert shares[0] < 0.03 and shares[1] > 0.1


def test_gallery_commands_count_and_name_them(cli, scans, toy, caplog):
    status, out, err = cli("enroll", "staff", scans, *toy[:3])
    assert status == 1 and "Enrolled 4 of 6" in out and "give --accept size" in err and "give --accept several" in err
    status, out, err = cli("enroll", "staff", scans, *toy[:3], "--accept", "size", "--accept", "several")
    assert status == 0 and says_all(out) and err.count("warning: ") == 3 and SKIPPED in caplog.text
    allowed, probes = ["--allow-import", "tests.pipeline.toy"], sorted(scans.glob("*/2.ply"))
    status, out, err = cli("identify", "staff", *probes, *allowed)
    assert status == 0 and says_all(out) and f"warning: {probes[0]}: doubtful fit: the face is 0." in err
    _, out, err = cli("verify", "staff", "bob", probes[1], *allowed)
    assert SEVERAL in out and DOUBTFUL not in out and "it holds 2 faces" in err

    for command in "identify", "enroll":
        subject = ["--subject", "ann"] if command == "enroll" else []
        results = json.loads(cli(command, "staff", *probes, "--json", *allowed, *subject)[1])
        assert [(each["doubtful"], each["faces"]) for each in results] == [(True, 1), (False, 2), (False, 1)]
        assert "colour is left out" in results[2]["warning"]
    assert json.loads(cli("verify", "staff", "ann", probes[0], "--json", *allowed)[1])["doubtful"] is True


def test_a_warning_about_something_else_is_counted_too(tmp_path, monkeypatch):
    folder, read = study.write_study(tmp_path / "study"), FileReader.read
    monkeypatch.setattr(FileReader, "read", lambda *arguments: replace(read(*arguments), warnings=("it is odd",)))
    assert facetorch.inspect(folder, tmp_path / "look", raw=0).summary().endswith("Scans with other warnings: 6.")


def test_a_readers_warning_is_kept_in_the_cache_and_with_a_scan_in_memory(tmp_path, monkeypatch):
    folder, read = study.write_study(tmp_path / "study", textured=False), FileReader.read
    left_out = {"warnings": (UNREGISTERED,), "color_left_out": True}
    with monkeypatch.context() as patch:
        patch.setattr(FileReader, "read", lambda *arguments: replace(read(*arguments), **left_out))
        runs = [facetorch.evaluate(folder, TOY)]
    runs.append(facetorch.evaluate(folder, TOY))
    assert runs[1].info["work"]["reused"]["faces"] == 6
    for run in runs:
        assert {row["warning"] for row in run.scans} == {UNREGISTERED}
        assert run.metrics["findings"]["color_left_out"] == 6

    scan, gallery = replace(study.scans()[0], **left_out), facetorch.Gallery(tmp_path / "staff", TOY)
    assert [each.warning for each in gallery.enroll([scan, study.scans()[2]], ["ann", "bob"])] == [UNREGISTERED, ""]
    assert gallery.verify("ann", scan).warning == UNREGISTERED
    assert f"probe: {UNREGISTERED}." in facetorch.explain(scan, study.scans()[1], TOY).notes
