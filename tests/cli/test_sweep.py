import math
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import ClassVar

import pytest
from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper

from facetorch.cli import workers
from facetorch.cli.config import load_config
from facetorch.evaluation.run import Run
from facetorch.pipeline import evaluate
from facetorch.storage.spreadsheet import read_csv
from tests.pipeline.toy import Centred, assert_same_scores, computed


@pytest.fixture
def sweep(cli, toy, people, warm, no_report, monkeypatch):
    monkeypatch.setattr("facetorch.sweeps.summary.Summary._has_figures", lambda *arguments: False)

    def run(*words):
        status, out, _ = cli("evaluate", people, "-m", *toy, *words)
        [summary] = Path().rglob("summary.csv")
        return status, out, [row | {"folder": summary.parent / row["job"]} for row in read_csv(summary)]

    return run


def test_a_repeat_does_nothing_and_a_larger_grid_only_the_new_points(sweep, people):
    status, _, rows = sweep("method.step=16,4", "method.power=1,2")
    assert (
        status == 0 and [(row["method.step"], row["status"]) for row in rows] == [("4", "ok")] * 2 + [("16", "ok")] * 2
    )
    assert rows[0]["job"].startswith("method.step=4,method.power=1_")
    run = Run.load(rows[0]["folder"])
    assert_same_scores(run, evaluate(people, Centred(step=4, power=1)))
    assert float(rows[0]["shape.all.eer"]) == run.metrics["scores"]["shape"]["all"]["eer"]

    def stamps():
        return [(row["folder"] / "metrics.json").stat().st_mtime_ns for row in rows]

    before = stamps()
    assert "4 already finished" in sweep("method.step=16,4", "method.power=1,2")[1]
    _, out, grown = sweep("method.power=1,2", "method.step=range(4,17,6)")
    assert "6 jobs" in out and "4 already finished" in out and len(grown) == 6 and stamps() == before


def test_a_failed_job_hides_no_other(sweep, cli):
    status, out, rows = sweep("method.fault=raise,none", "--out", "out")
    assert status == 1 and [row["status"] for row in rows] == ["ok", "failed"]
    assert rows[1]["error"] == "RuntimeError: no features today" and rows[1]["error"] in out
    assert "Traceback" in (rows[1]["folder"] / "error.txt").read_text() and cli("summarize", "out")[0] == 1


def test_jobs_with_other_fixed_settings_stay_apart(sweep):
    sweep("protocol.seed=0,1", "--out", "out")
    _, _, rows = sweep("protocol.seed=0,1", "method.step=4", "--out", "out")
    assert sorted(row["method.step"] for row in rows) == ["4", "4", "8", "8"]
    assert [row["jobs"] for row in read_csv(Path("out/summary_mean.csv"))] == ["2", "2"]


def test_joblib_survives_a_killed_worker_and_merges_shards(sweep, cli, people):
    words = "method.fault=die,none", "shards=2", "block_scans=2", "pack=2", "--out", "out"
    status, _, rows = sweep(*words, "hydra/launcher=joblib", "hydra.launcher.n_jobs=1")
    rows.sort(key=lambda row: row["method.fault"])
    assert status == 1 and [row["status"] for row in rows] == ["incomplete", "ok"]
    run = Run.load(rows[1]["folder"])
    assert computed(run) == {}
    assert_same_scores(run, evaluate(people, Centred()), rtol=1e-5, atol=0)
    assert "incomplete; repeat the sweep" in cli("summarize", "out")[1]


def test_submitit_runs_a_pack_of_jobs_in_one_process(sweep):
    status, _, rows = sweep("method.step=4,8", "pack=2", "hydra/launcher=submitit_local", "--out", "out")
    assert status == 0 and len(rows) == 2 and len(list(Path("out/.submitit").glob("*.out"))) == 1


@pytest.mark.parametrize(
    "packs, wanted, devices, gpus, expected",
    [
        (9, None, {"auto"}, ["4", "7"], [("4", "8"), ("7", "8")]),
        (9, 3, {"cuda"}, ["4", "7"], [("4", "5"), ("7", "5"), ("4", "5")]),
        (9, None, {"cuda:1"}, ["4", "7"], [(None, "16")]),
        (2, None, {"cpu"}, ["4", "7"], [(None, "8")] * 2),
        (99, None, {"auto"}, [], [(None, "1")] * 16),
    ],
)
def test_workers_share_gpus_and_cores(packs, wanted, devices, gpus, expected):
    found = workers.environments(packs, wanted, devices, gpus, cores=16, memory=1 << 40)
    assert [(env.get("CUDA_VISIBLE_DEVICES"), env["OMP_NUM_THREADS"]) for env in found] == expected


def test_there_are_no_more_workers_than_memory_allows():
    found = workers.environments(99, None, {"cpu"}, [], cores=16, memory=9 << 30)
    assert [env["OMP_NUM_THREADS"] for env in found] == ["4"] * 4


@pytest.mark.parametrize(
    "words",
    [
        ["seed=range(0,1000000000000)"],
        ["seed=shuffle(range(0,1000000000000))"],
        ["patches.radius_mm=range(10,40,1e-12)"],
        ["patches.radius_mm=range(10,inf)"],
        ["seed=range(0,9999)", "patches.count=range(1,9999)", "match.best=range(1,9999)"],
        ["seed=range(0,6000)", "one", "other"],
        ["seed=range(0,9000)", "shards=9000"],
    ],
)
def test_a_sweep_past_the_limit_is_refused_before_any_work(cli, words):
    status, _, error = cli("evaluate", "-m", *words)
    assert status == 1 and "at most 10,000 jobs" in error and error.count("\n") == 1 and not any(Path().iterdir())


class Search(Sweeper):
    """A sweeper plugin that tries two points."""

    __module__ = "hydra_plugins.search"
    returned: ClassVar[list[float]] = []

    def setup(self, *, hydra_context, task_function, config):
        self.hydra_context, self.config = hydra_context, config

    def sweep(self, arguments):
        batch = [[*arguments, f"method.fault={fault}"] for fault in ("none", "raise")]
        self.validate_batch_is_legal(batch)
        self.returned[:] = [job.return_value for job in self.launcher.launch(batch, initial_job_idx=0)]


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def test_jobs_return_their_objective_to_a_sweeper(sweep, people, monkeypatch):
    monkeypatch.setitem(sys.modules, Search.__module__, SimpleNamespace(Search=Search))
    Plugins.instance().register(Search)
    write("more/hydra/sweeper/search.yaml", "_target_: hydra_plugins.search.Search")
    words = f"hydra.searchpath=[file://{Path('more').absolute()}]", "hydra/sweeper=search"
    status, _, rows = sweep(*words, "objective=shape.neutral.rank1", "--out", "out ${x}")
    expected = evaluate(people, Centred()).metrics["scores"]["shape"]["neutral"]["rank1"]
    assert status == 1 and len(rows) == 2 and Search.returned[0] == expected and math.isnan(Search.returned[1])


def test_a_config_can_hold_the_grid_and_the_command_line_wins(sweep, toy):
    grid = "# @package _global_\nhydra: {sweeper: {params: {method.step: '4,8', method.power: '1,2'}}}"
    write(Path(toy[1], "experiment/grid.yaml"), grid)
    _, _, rows = sweep("+experiment=grid", "method.power=1")
    assert [(row["method.step"], float(row["method.power"])) for row in rows] == [("4", 1), ("8", 1)]


@pytest.fixture
def launching_methods(toy):
    """Two methods whose files choose a launcher."""
    for step in 4, 8:
        text = "defaults: [override /hydra/launcher@_global_.hydra.launcher: submitit_local]\n"
        write(Path(toy[1], f"method/step{step}.yaml"), f"{text}_target_: tests.pipeline.toy.Centred\nstep: {step}")


def test_a_launcher_that_all_swept_files_choose_takes_effect(sweep, launching_methods):
    status, _, rows = sweep("method=step4,step8", "pack=2", "hydra.launcher.timeout_min=9", "--out", "out")
    assert status == 0 and len(rows) == 2 and len(list(Path("out/.submitit").glob("*.out"))) == 1


@pytest.mark.parametrize("swept", ["method=toy,step4", "method=step4,toy", "protocol=roles,grid"])
def test_swept_files_that_disagree_on_the_launcher_or_sweeper_are_refused(cli, toy, people, launching_methods, swept):
    text = "# @package _global_\ndefaults: [roles@protocol]\nhydra: {sweeper: {params: {seed: '0,1'}}}"
    write(Path(toy[1], "protocol/grid.yaml"), text)
    status, _, error = cli("evaluate", people, "-m", *toy, swept)
    part = "sweeper" if "grid" in swept else "launcher"
    assert status == 1 and f"disagree on hydra.{part}" in error and error.count("\n") == 1 and not any(Path().iterdir())


def test_the_command_lines_launcher_wins_over_swept_files(sweep, launching_methods):
    status, _, rows = sweep("method=toy,step4", "hydra/launcher=basic", "--out", "out")
    assert status == 0 and len(rows) == 2 and not Path("out/.submitit").exists()


def test_any_channel_and_its_weight_can_be_swept(sweep, toy):
    channel = "{_target_: tests.pipeline.toy.Centred}"
    channels = "".join(f"\n{name}: {channel}" for name in ("middle", "fine", "coarse"))
    write(Path(toy[1], "method/three.yaml"), f"_target_: facetorch.methods.method.Method{channels}")
    words = "method.coarse.step=16,32", "method.weights.coarse=0,2", "objective=coarse.all.rank1"
    status, _, rows = sweep("method=three", *words)
    assert load_config(["method=three"], Path(toy[1])).method.primary == "middle"
    assert status == 0 and [float(row["method.weights.coarse"]) for row in rows] == [0, 2, 0, 2]
    fused = [Run.load(row["folder"]).scores.channels["fused"] for row in rows]
    assert fused[0].allclose(fused[2]) and not fused[1].allclose(fused[3])


def test_data_and_degradations_can_be_swept(cli, people, data, toy, warm, no_report):
    assert "add -m" in cli("evaluate", people, data, *toy)[2]
    status, out, _ = cli("evaluate", people, data, *toy, "-m", "degrade.occlude=none,half", "--out", "out")
    rows = read_csv(Path("out/summary.csv"))
    assert status == 0 and "4 jobs" in out and list(rows[0])[:3] == ["DATA", "degrade.occlude", "status"]
    assert [row["DATA"] for row in rows] == ["data", "data", people.name, people.name]
    assert "toy, data, occlusion half" in cli("compare", "out")[1]
