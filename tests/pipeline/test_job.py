"""Resuming, shards, and whose folder it is."""

import errno
import itertools
import json
import stat
from pathlib import Path

import pytest

from facetorch import FacetorchError
from facetorch.datasets import Auto
from facetorch.evaluation.protocols import AllAgainstAll
from facetorch.evaluation.run import Run
from facetorch.metrics.settings import Reporting
from facetorch.normalize import Normalize
from facetorch.pipeline import Cache, Execution, evaluate
from facetorch.pipeline.evaluate import run_experiment, run_job, run_shard
from facetorch.pipeline.experiment import Experiment
from facetorch.pipeline.job import RESUME, Job
from facetorch.pipeline.shards import Shard
from facetorch.storage import jobs
from tests.pipeline.toy import TOY, Heights, assert_same_scores, computed, read_manifest, write_manifest

pytestmark = pytest.mark.usefixtures("no_report")


def job(people, out, **execution):
    experiment = Experiment(Auto().records(people), TOY, Normalize(), AllAgainstAll(), Reporting(rounds=0))
    return Job.at(out, experiment, Execution(block_scans=3, **execution))


@pytest.fixture(scope="module")
def whole(people):
    plan = job(people, Path(), cache=Cache(dir=None))
    return run_experiment(plan.experiment, plan.execution.start())


@pytest.fixture
def unscored(warm):
    """A cache with the faces, and without a block of scores that could happen to be one of this run's."""
    for entry in warm.entries():
        if entry.stage == "scores":
            entry.path.unlink()
    return warm


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_an_interrupted_run_without_a_cache_resumes_at_its_block(people, tmp_path, whole, monkeypatch):
    plan, calls, compare = job(people, tmp_path / "out", cache=Cache(dir=None)), itertools.count(), Heights.compare

    def interrupted(*arguments):
        if next(calls) == 8:
            raise KeyboardInterrupt
        return compare(*arguments)

    monkeypatch.setattr(Heights, "compare", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run_job(plan)
    assert jobs.state(plan.folder) == "incomplete" and stat.S_IMODE((plan.folder / RESUME).stat().st_mode) == 0o700
    run = run_job(plan)
    assert computed(whole)["scores"] == 12 and computed(run) == {"scores": 4, "features": 3}
    assert_same_scores(run, whole)
    assert run_job(plan) is None and not (plan.folder / RESUME).exists() and not Cache().dir.exists()


@pytest.mark.parametrize("count", [2, 5, 20])
def test_shards_merge_to_the_same_scores_without_the_cache(people, unscored, tmp_path, whole, count, monkeypatch):
    plan = job(people, tmp_path / "out")
    plan.claim()
    pairs, compare = [], Heights.compare

    def counting(channel, probes, gallery):
        pairs[-1] += len(probes) * (len(probes) + 1) // 2 if probes is gallery else len(probes) * len(gallery)
        return compare(channel, probes, gallery)

    monkeypatch.setattr(Heights, "compare", counting)
    for index in [*reversed(range(count)), 0, count - 1]:  # two of them are queued again
        pairs.append(0)
        run_shard(plan, Shard(index, count))
    assert sum(pairs) == 2 * 45 and max(pairs) < 2 * (45 / count + 3) and pairs[-2:] == [0, 0]  # a row has 3 pairs
    for entry in unscored.entries():
        if entry.stage != "faces":
            entry.path.unlink()
    run = run_job(plan)
    assert computed(run) == {}
    assert_same_scores(run, whole)


def test_the_number_of_shards_may_change_between_attempts(people, unscored, tmp_path, whole):
    plan = job(people, tmp_path / "out")
    plan.claim()
    for shard in Shard(1, 7), Shard(4, 7), Shard(0, 4), Shard(2, 4), Shard(3, 4):
        run_shard(plan, shard)
    assert_same_scores(run_job(plan), whole)


def test_a_full_disk_at_any_write_loses_nothing(people, unscored, tmp_path, whole, monkeypatch):
    plan, replace = job(people, tmp_path / "out"), Path.replace
    written = set()

    def filling(partial, path):
        """Each attempt has room for one file more than the last."""
        if path.name not in written and plan.folder in path.parents:
            written.add(path.name)
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(partial, path)

    monkeypatch.setattr(Path, "replace", filling)
    before, run = Heights.comparisons[0], None
    while run is None:
        try:
            run = run_job(plan)
        except OSError as error:
            assert error.errno == errno.ENOSPC and jobs.state(plan.folder) != "ok"
            assert not list(tmp_path.rglob("*.partial"))
    assert len(written) > 15 and Heights.comparisons[0] - before == 12
    assert_same_scores(Run.load(plan.folder), whole)


def test_results_of_other_settings_data_or_code_are_left_alone(data, warm, tmp_path, monkeypatch):
    out = tmp_path / "out"
    first = evaluate(data, Heights(), out=out)
    saved = files(out)
    assert_same_scores(evaluate(data, Heights(), out=out), first)
    with pytest.raises(FacetorchError, match=r"\(method.shape.step=8, not 4; method.shape.power=2, not 1"):
        evaluate(data, Heights(step=4, power=1), out=out)
    with monkeypatch.context() as patch, pytest.raises(FacetorchError, match=r"changed \(stage Normalize\)"):
        patch.setattr(Normalize, "stage_version", Normalize.stage_version + 1)
        evaluate(data, Heights(), out=out)
    rows = read_manifest(data)
    (data / "01.ply").rename(data / "new.ply")
    (data / "02.ply").write_bytes(b"")
    rows[1]["path"], rows[-1]["subject"] = "new.ply", rows[0]["subject"]
    write_manifest(data, rows)
    with pytest.raises(FacetorchError, match="other data") as refusal:
        evaluate(data, Heights(), out=out)
    assert str(refusal.value).replace(f"{data}/", "").partition("(")[2].partition(")")[0].split("; ") == [
        "01.ply was removed",
        "the content of 02.ply changed",
        "the subject of 22.ply changed",
        "new.ply was added",
    ]
    assert files(out) == saved
    (out / jobs.CLAIM).unlink()
    with pytest.raises(FacetorchError, match=r"metrics\.json from something else"):
        evaluate(data, Heights(), out=out)


def test_a_failure_leaves_its_traceback_and_frees_the_folder(people, warm, tmp_path):
    with pytest.raises(RuntimeError):
        evaluate(people, Heights(fault="raise"), out=tmp_path)
    assert (
        jobs.reason(tmp_path) == "RuntimeError: no features today"
        and "in describe" in (tmp_path / jobs.ERROR).read_text()
    )
    evaluate(people, Heights(), out=tmp_path)
    assert jobs.state(tmp_path) == "ok" and not (tmp_path / jobs.ERROR).exists()


def test_damaged_results_are_made_again(people, warm, tmp_path):
    first = evaluate(people, Heights(), out=tmp_path)
    (tmp_path / jobs.RESULT).write_bytes(b"")
    evaluate(people, Heights(), out=tmp_path)
    assert_same_scores(Run.load(tmp_path), first)


def test_a_queued_job_refuses_scans_that_changed_since_it_was_planned(data, warm, tmp_path):
    plan = job(data, tmp_path / "out")
    (data / "00.ply").write_bytes(b"")
    with pytest.raises(FacetorchError, match="changed after this job was planned"):
        run_job(plan)


def test_a_run_of_the_first_release_is_read_and_kept(people, warm, tmp_path):
    evaluate(people, Heights(), out=tmp_path)
    claim = json.loads((tmp_path / jobs.CLAIM).read_text())
    del claim["versions"]
    (tmp_path / jobs.CLAIM).write_text(json.dumps(claim | {"code": "a hash of all the source"}))
    with pytest.raises(FacetorchError, match="an earlier release"):
        evaluate(people, Heights(), out=tmp_path)
    assert jobs.state(tmp_path) == "ok"
