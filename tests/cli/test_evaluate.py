import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from facetorch.cli.config import load_config
from facetorch.evaluation.run import Run, read_metrics
from facetorch.pipeline import evaluate
from facetorch.storage.spreadsheet import read_csv
from tests.pipeline.toy import Centred, assert_same_scores, computed

ROOT = Path(__file__).parents[2]


def test_from_files_to_the_table(cli, data, warm, tmp_path):
    data = data.rename(tmp_path / "year=2024, é [a] ${seed}")
    status, out, error = cli("evaluate", data, "--out", "out ${x}", "device=cpu")
    metrics = read_metrics(folder := Path("out ${x}"))
    assert status == 0 and "fused_paper" in out and "%|" not in out + error  # no bars in a pipe
    assert (
        (metrics["device"], metrics["matcher"]) == ("cpu", "numba") and "Device: cpu" in out and "Matcher: numba" in out
    )
    assert metrics["seconds"].keys() >= {"read", "normalize", "describe", "match"}
    assert metrics["scores"]["fused"]["neutral"]["rank1"] == 1 and metrics["settings"]["patches.radius_mm"] == 30
    assert np.load(folder / "scores.npz")["texture"].shape == (6, 3) and (folder / "report.html").is_file()
    assert [Path(row["path"]).parent for row in read_csv(folder / "scans.csv")] == [data] * 9


@pytest.mark.parametrize("command", ["evaluate", "inspect"])
def test_an_empty_out_is_not_the_current_folder(cli, data, capsys, command):
    with pytest.raises(SystemExit):
        cli(command, data, "--out", "")
    assert "is a shell variable unset" in capsys.readouterr().err and not any(Path().iterdir())


def test_out_may_be_under_home_in_python(data, warm, no_report, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    evaluate(data, Centred(), out="~/run")
    assert (tmp_path / "home/run/metrics.json").is_file()


def test_without_out_the_folder_follows_settings_data_and_code(cli, toy, data, warm, no_report, monkeypatch):
    def folders(*words):
        assert cli("evaluate", data, *toy, *words)[0] == 0
        return len(list(Path("runs").glob("data_toy_*")))

    assert [folders(), folders("method.step=8"), folders("method.step=4")] == [1, 1, 2]
    (data / "22.ply").write_bytes(b"")
    assert folders() == 3
    monkeypatch.setattr("facetorch.normalize.Normalize.stage_version", 1000)
    assert [folders(), folders()] == [4, 4]


def test_the_built_in_faces_are_called_synthetic(cli, no_report):
    status, out, _ = cli("evaluate", "method=gervei_2dpca", "dataset.people=2", "dataset.resolution=200")
    assert status == 0 and "synthetic" in out and "Matcher: the method's own" in out


def test_kill_9_then_resume_without_a_cache(cli, toy, people, warm, no_report):
    words = ["evaluate", str(people), *toy, "--out", "out", "cache.dir=null", "block_scans=1"]
    env = os.environ | {"TOY_DIE_AT": "12", "PYTHONPATH": str(ROOT)}
    assert subprocess.run([sys.executable, "-m", "facetorch", *words], env=env).returncode == -signal.SIGKILL
    status, _, error = cli(*words, "method.step=4")
    assert status == 1 and "other settings (method.step=8, not 4)" in error
    assert cli(*words)[0] == 0
    run = Run.load("out")
    assert computed(run)["scores"] == 18 - 11 and computed(run).keys() == {"scores", "features"}
    assert_same_scores(run, evaluate(people, Centred()), rtol=1e-5, atol=0)
    assert "Already finished" in cli(*words)[1]


def test_a_failed_shard_fails_the_run(cli, toy, people, warm):
    status, _, error = cli("evaluate", people, *toy, "shards=2", "method.fault=raise", "--out", "out")
    assert status == 1 and "no features today (traceback in" in error.splitlines()[-1]


def test_cache_shows_and_clears(cli, warm):
    assert "faces             9 entries" in cli("cache")[1]
    assert "0 entries" in cli("cache", "cache.dir=elsewhere")[1] and cli("cache", "empty")[0] == 1
    assert cli("cache", "clear")[0] == 0 and not list(warm.entries())


@pytest.mark.parametrize(
    "text, cause", [("a: [", "mine.yaml"), ("step: 3", "method"), ("_target_: facetorch.Channel", "abstract")]
)
def test_a_bad_yaml_file_gets_one_line(cli, tmp_path, text, cause):
    (tmp_path / "method").mkdir()
    (tmp_path / "method" / "mine.yaml").write_text(text)
    status, _, error = cli("evaluate", "--config-dir", tmp_path, "method=mine")
    assert status == 1 and cause in error and error.count("\n") == 1


def test_a_users_yaml_composes_channels_and_chooses_normalisation(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "method").mkdir()
    (tmp_path / "method" / "both.yaml").write_text(
        "defaults: [override /normalize@_global_.normalize: template]\n"
        "_target_: facetorch.methods.method.Method\n"
        "shape: {_target_: tests.pipeline.toy.Centred, step: '${match.best}'}\n"
        "texture: {_target_: facetorch.methods.mian.SiftChannel, sift: {count: 50}}\n"
    )
    config = load_config(
        ["method=both", "match.best=7", "method.shape.power=1", "method.texture.sift.best=9"], tmp_path
    )
    assert config.method.shape == Centred(step=7, power=1) and config.normalize.pose == "template"
    assert (config.method.texture.sift.count, config.method.texture.sift.best) == (50, 9)


@pytest.mark.parametrize("name, sweep", [("scans.csv", []), ("summary.csv", ["-m", "seed=0,1"])])
def test_a_users_own_file_is_never_replaced(cli, data, name, sweep):
    manifest = (data / "manifest.csv").rename(data / name)
    before = manifest.read_bytes()
    status, _, error = cli("evaluate", manifest, "--out", data, *sweep)
    assert status == 1 and name in error and "from something else" in error and manifest.read_bytes() == before


def test_results_inside_the_data_are_not_taken_for_scans(cli, toy, people, warm):
    for path in people.glob("*.ply"):
        Path(path.stem[0]).mkdir(exist_ok=True)
        shutil.copy(path, path.stem[0])
    assert cli("evaluate", ".", *toy)[0] == 0
    assert "Already finished" in cli("evaluate", ".", *toy)[1]


def test_a_terminal_gets_progress_bars(cli, data, toy, warm, no_report, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    assert "match shape: 100%|" in cli("evaluate", data, *toy)[2]
