import csv
import json
from dataclasses import replace
from math import nan

import numpy as np
import pytest
import torch

from facetorch.errors import FacetorchError
from facetorch.evaluation.run import Run
from facetorch.metrics.settings import Reporting
from tests.evaluation.cases import gaussian, scores_of


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    scores = gaussian(people=12, strangers=2, failed=0.05)
    scans = [
        {"path": scores.probe_paths[0], "subject": "=1+1", "status": "failed", "reason": "no face", "nose_x": nan},
        {"path": scores.gallery_paths[0], "subject": "007", "status": "ok", "reason": "", "nose_x": -1.5},
    ]
    run = Run(scores, scans, {"read": np.float32(0.5), "match": nan}, {"device": torch.device("cpu"), "notes": ["Hm."]})
    run.save(out := tmp_path_factory.mktemp("run"), Reporting(rounds=50))
    return run, out


def test_metrics_are_strict_json_with_the_fixed_names(saved):
    run, out = saved
    metrics = json.loads((out / "metrics.json").read_text(), parse_constant=pytest.fail)
    assert metrics == run.metrics
    assert list(metrics["scores"]["shape"]) == ["all", "neutral", "non-neutral"]
    assert metrics["scores"]["shape"]["all"].keys() >= {"probes", "rank1", "eer", "vr_at_far_0.001"}
    assert (metrics["seconds"], metrics["device"]) == ({"read": 0.5, "match": None}, "cpu")
    assert metrics["failures"] == {
        "enrol": {"failed": 0, "scans": 12, "rate": 0},
        "acquire": {"failed": 1, "scans": 42, "rate": 1 / 42},
    }


def test_scores_open_without_pickles(saved):
    run, out = saved
    with np.load(out / "scores.npz", allow_pickle=False) as archive:
        arrays = dict(archive)
    np.testing.assert_array_equal(arrays["shape"], run.scores.channels["shape"])
    assert arrays["mask"].dtype == bool
    for name in "probe_subjects", "gallery_subjects", "probe_paths", "gallery_paths":
        assert arrays[name].tolist() == getattr(run.scores, name)


def test_scans_csv_always_has_the_fixed_columns(saved):
    with (saved[1] / "scans.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert rows[0].keys() >= {"path", "status", "reason", "nose_x", "nose_y", "nose_z"}
    assert [(row["subject"], row["nose_x"]) for row in rows] == [("'=1+1", ""), ("007", "-1.5")]


def test_a_loaded_run_is_the_saved_one(saved):
    run, out = saved
    loaded = Run.load(out)
    assert loaded.metrics == run.metrics
    assert loaded.scans[0]["subject"] == "=1+1"


def test_a_save_that_fails_leaves_no_finished_run(saved, tmp_path):
    (tmp_path / "figures").write_text("a file where a folder must go")
    with pytest.raises(OSError, match="figures"):
        saved[0].save(tmp_path)
    with pytest.raises(FacetorchError, match="not a finished run"):
        Run.load(tmp_path)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("scores.npz", lambda data: data[: len(data) // 2], "damaged"),
        ("metrics.json", lambda data: data[:100], "damaged"),
        ("metrics.json", lambda data: b"[]", "not written by facetorch"),
        ("metrics.json", lambda data: data.replace(b'"format": 1', b'"format": 2'), "newer"),
        ("scans.csv", lambda data: data + b"one cell\n", "damaged"),
    ],
)
def test_a_damaged_run_is_refused_by_name(saved, tmp_path, name, damage, message):
    for each in "metrics.json", "scores.npz", "scans.csv":
        data = (saved[1] / each).read_bytes()
        (tmp_path / each).write_bytes(damage(data) if each == name else data)
    with pytest.raises(FacetorchError, match=f"{name}.*{message}"):
        Run.load(tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"channels": {"mask": torch.ones(2, 2)}}, "cannot be named 'mask'"),
        ({"channels": {"shape": torch.ones(2, 3)}}, "does not fit"),
        ({"channels": {}}, "nothing to evaluate"),
        ({"probe_subjects": []}, "does not fit"),
        ({"mask": torch.ones(2, 2)}, "boolean"),
    ],
)
def test_scores_that_do_not_fit_their_labels_are_refused(change, message):
    with pytest.raises(FacetorchError, match=message):
        Run(replace(scores_of(np.eye(2), "ab", "ab"), **change))
