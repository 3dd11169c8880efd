"""Degraded probes in an evaluation."""

import shutil

import pytest
import torch

from facetorch import evaluate, explain_errors, read_scan
from facetorch.degrade import Degrade
from facetorch.evaluation.protocols import AllAgainstAll, Roles
from facetorch.networks.trained_on import TrainedOn
from tests.pipeline.conftest import _first_run, data, people, reference, warm  # noqa: F401
from tests.pipeline.toy import TOY, Heights, assert_same_scores, computed, read_manifest, write_manifest

NOISE = Degrade(noise_mm=3)


def test_only_probes_change_and_the_cache_tells_the_settings_apart(people, reference, warm):  # noqa: F811
    noisy = evaluate(people, TOY, degrade=NOISE)
    assert computed(noisy)["faces"] == 6 and [row["degraded"] for row in noisy.scans] == [False, True, True] * 3
    assert (noisy.scores.channels["shape"] != reference.scores.channels["shape"]).float().mean() > 0.8
    assert computed(evaluate(people, TOY, degrade=Degrade(noise_mm=3, seed=1)))["faces"] == 6
    again = evaluate(people, TOY, degrade=NOISE)
    assert not computed(again)
    assert_same_scores(again, noisy)
    assert_same_scores(evaluate(people, TOY, degrade=Degrade(seed=5)), reference)
    [[explained, *_]] = explain_errors(noisy, people, TOY, degrade=NOISE, count=1)
    assert not any("have changed" in note for note in explained.notes)


def test_a_scan_in_both_roles_is_degraded_only_as_a_probe(people, warm):  # noqa: F811
    run = evaluate(people, TOY, protocol=AllAgainstAll(), degrade=NOISE)
    assert [row["degraded"] for row in run.scans] == [False] * 9 + [True] * 9 and run.info["fitted_on_test_data"]
    assert torch.equal(run.scores.mask.cpu(), ~torch.eye(9, dtype=torch.bool))
    run.scans[9]["status"] = "failed"
    assert [side["failed"] for side in run.metrics["failures"].values()] == [0, 1]


def test_noise_does_not_disguise_a_copy_of_a_gallery_scan_nor_a_broken_file(data, warm):  # noqa: F811
    shutil.copy(data / "00.ply", data / "copy.ply")
    (data / "11.ply").write_text("junk")
    write_manifest(
        data,
        [*read_manifest(data), {"path": "copy.ply", "subject": read_manifest(data)[0]["subject"], "role": "probe"}],
    )
    run = evaluate(data, TOY, degrade=NOISE)
    assert run.scores.mask[-1].tolist() == [False, True, True] and run.metrics["findings"]["copies"] == 1
    assert run.metrics["unread"] == [str(data / "11.ply")]


@pytest.mark.parametrize(("protocol", "rows"), [(Roles(), 3), (AllAgainstAll(), 6)])
def test_noise_does_not_disguise_a_probe_that_the_weights_were_trained_on(people, warm, monkeypatch, protocol, rows):  # noqa: F811
    trained_on = TrainedOn().adding(["another name"], [read_scan(people / "01.ply").digest])
    monkeypatch.setattr(Heights, "trained_on", lambda _: trained_on)
    run = evaluate(people, TOY, protocol=protocol, degrade=NOISE)
    assert run.metrics["findings"]["in_weights"] == rows  # all of that person's
