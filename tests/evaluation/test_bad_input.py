from dataclasses import replace

import numpy as np
import pytest
import torch

import facetorch
from facetorch.evaluation.bee import read_bee, write_bee
from facetorch.evaluation.protocols import OpenSet, Roles
from facetorch.evaluation.run import Run
from tests import study
from tests.evaluation.cases import scores_of

SCORES = scores_of(np.eye(2), "ab", "ab")


@pytest.mark.parametrize(
    ("slip", "advice"),
    [
        (lambda: replace(SCORES, channels={"shape": np.eye(2)}), "torch.as_tensor"),
        (lambda: replace(SCORES, channels=torch.eye(2)), "a dict of Tensor"),
        (lambda: replace(SCORES, mask=None), "mask must be Tensor"),
        (lambda: replace(SCORES, probe_paths=None), "probe_paths must be a list"),
        (lambda: replace(SCORES, probe_subjects=[1, 2]), "of one type"),
        (lambda: replace(SCORES, probe_subjects=torch.arange(2), gallery_subjects=torch.arange(2)), "of one type"),
        (lambda: replace(SCORES, probe_columns={"age": [20, 30]}), "probe_columns must be"),
        (lambda: replace(SCORES, probe_columns={"age": ["20"]}), "does not fit 2 probes"),
        (lambda: Run(torch.eye(2)), "scores must be Scores"),
        (lambda: Run(SCORES, reporting={"rounds": 0}), "reporting must be Reporting"),
        (lambda: Run(SCORES, scans=["a.ply"]), "scans must be"),
        (lambda: Run(SCORES, device="gpu"), "use auto, cpu"),
        (lambda: Run(SCORES).save(None), "give a path"),
        (lambda: Run.load(Run(SCORES)), "give a path"),
        (lambda: Run.load("nowhere"), "not a finished run"),
        (lambda: facetorch.compare(SCORES), "Run.load"),
        (lambda: Roles().split("study"), "a list of Record"),
        (lambda: Roles().split([]), "no scan to compare"),
        (lambda: OpenSet(stranger_share=2), "stranger_share"),
        (lambda: read_bee(torch.eye(2)), "give a path"),
        (lambda: read_bee("gone.mtx"), "No such file"),
        (lambda: write_bee("a.mtx", np.eye(2)), "torch.as_tensor"),
        (lambda: write_bee("a.mtx", torch.ones(3)), "must be a matrix"),
        (lambda: facetorch.inspect(np.eye(3), "out"), "data must be"),
        (lambda: facetorch.inspect(["a.ply"], "out"), "data must be"),
        (lambda: facetorch.inspect(None, None), "give a path"),
        (lambda: facetorch.inspect(None, "out", raw="all"), "raw must be int"),
        (lambda: facetorch.inspect(None, "out", normalize="template"), "normalize must be Normalize"),
    ],
)
def test_a_slip_gets_advice_and_writes_nothing(slip, advice, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(facetorch.FacetorchError, match=advice):
        slip()
    assert not list(tmp_path.glob("out")) + list(tmp_path.glob("*.mtx"))


def test_numbers_name_people_and_a_generator_gives_records(tmp_path):
    scores = replace(SCORES, channels={"shape": 1 - torch.eye(2)}, probe_subjects=np.arange(2), gallery_subjects=[0, 1])
    Run(scores).save(str(tmp_path / "run"))
    assert Run.load(str(tmp_path / "run")).metrics["scores"]["shape"]["all"]["rank1"] == 1
    assert len(facetorch.inspect(iter(study.records()[:1]), tmp_path / "out", raw=np.int64(0)).scans) == 1
