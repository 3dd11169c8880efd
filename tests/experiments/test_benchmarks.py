"""The benchmarks measure and judge rightly, and their baselines do the whole job. No test here depends on speed."""

import configparser
import os
import pkgutil
import re
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from experiments import benchmarks
from experiments.benchmarks import __main__ as everything
from experiments.benchmarks import gpu, harness, inputs, paper, plain_normalize
from experiments.benchmarks.harness import Row, Timing
from experiments.benchmarks.matching import plain_score
from experiments.benchmarks.methods import METHODS, load_method
from experiments.benchmarks.scaling import growth
from facetorch.cli.config import load_config
from facetorch.datasets import Auto
from facetorch.methods.method import Method
from facetorch.normalize import normalize

ROOT, CPU = Path(__file__).parents[2], torch.device("cpu")


def test_every_benchmark_is_a_part():
    names = [module.name for module in pkgutil.iter_modules(benchmarks.__path__)]
    parts = {name for name in names if hasattr(import_module(f"experiments.benchmarks.{name}"), "measure")}
    assert parts == set(everything.PARTS)


def test_a_part_can_be_picked(capfd, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert everything.main(["--quick", "datasets", "--device", "cpu"]) == 0
    assert re.findall("^## (.*)", capfd.readouterr().out, re.MULTILINE) == ["datasets", "Parts"]


@pytest.mark.parametrize(("statuses", "expected"), [((0, 0), 0), ((harness.MISSED, 0), harness.MISSED), ((-9, 3), 1)])
def test_a_failed_part_hides_no_other(monkeypatch, statuses, expected):
    left = list(statuses)
    monkeypatch.setattr(subprocess, "run", lambda command: subprocess.CompletedProcess(command, left.pop(0)))
    assert (everything.main(["sift", "patches"]), left) == (expected, [])


def test_rows_give_rates_ratios_and_verdicts(capsys):
    row = Row("work", "pairs", 5000, Timing(2.0, 3_000_000), "plain", 50, target="100x", met=False)
    assert not harness.show([row], CPU)
    assert "| work | 2 s | 2,500 pairs/s | 50/s, plain | 50x | 3 MB |  | 100x: MISSED |" in capsys.readouterr().out


def test_a_command_that_fails_is_not_timed():
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        harness.timed_python("-c", "1 / 0")


@pytest.mark.parametrize(("seconds", "gigabytes", "met"), [(11, 10, True), (100, 1, False), (10, 100, False)])
def test_growth_faster_than_the_job_is_caught(seconds, gigabytes, met):
    assert growth("", "", 1, Timing(1, 10**9), Timing(seconds, gigabytes * 10**9)).met is met


@pytest.mark.parametrize("name", METHODS)
def test_methods_without_hydra_are_the_command_lines(name):
    if name == "icp":
        pytest.importorskip("open3d", exc_type=ImportError)
    config = load_config([f"method={name}"])
    assert load_method(name) == (Method.of(config.method), config.normalize)
    assert set(METHODS) == {path.stem for path in ROOT.glob("conf/method/*.yaml")}


@pytest.mark.parametrize("resample", [plain_normalize.interpolated, plain_normalize.binned])
def test_the_plain_normalisation_finds_the_nose_and_the_pose(resample):
    for record in Auto(people=2, resolution=640).records(None)[2::3]:
        scan = record.read()
        plain, ours = plain_normalize.plain_normalize(*inputs.on_grid(scan, 640), resample), normalize([scan])
        assert np.linalg.norm(plain.nose - [float(record.columns[f"nose_true_{axis}"]) for axis in "xyz"]) < 6
        assert np.trace(ours.pose[0, :3, :3].numpy() @ plain.axes) > 1 + 2 * np.cos(np.radians(5))
        assert plain.mask[40:120, 50:110].all()
        assert np.median(abs(plain.depth - ours.depth[0].numpy())[plain.mask]) < 3


def test_frgc_files_hold_the_scans_and_the_plain_pipeline_recognises_them(tmp_path):
    records = Auto(people=2, scans_per_person=2).records(None)[:3]
    files = Auto().records(inputs.write_frgc(tmp_path, records))
    torch.testing.assert_close(files[0].read().points, records[0].read().points)
    torch.testing.assert_close(files[0].read().colors, records[0].read().colors, rtol=0, atol=1 / 255)
    for enrolled, probe, stranger in zip(*(paper.plain_features(Path(file.path)) for file in files), strict=True):
        assert plain_score(probe, enrolled, 20) < plain_score(probe, stranger, 20)


def test_scores_agree_only_if_their_failures_do():
    scores = torch.tensor([1.0, 2.0, torch.nan])
    assert gpu.agreement(scores, scores) == (1, 0)
    assert gpu.agreement(scores * torch.tensor([1, 1.5, 1]), scores) == (0.5, 0.5)
    assert gpu.agreement(scores, scores.nan_to_num(3))[1] > 1
    assert gpu.agreement(scores[2:], scores[2:])[0] == 0


@pytest.mark.parametrize(
    ("bodies", "status"),
    [
        (["pass"], 0),
        (["pass", "import no_such_module"], gpu.PARTLY),
        (["import pytest; pytest.skip()"], gpu.NOT_RUN),
        (["import no_such_module", "pass", "assert False"], 1),
    ],
)
def test_a_test_that_cannot_run_has_not_passed(tmp_path, bodies, status):
    path, tally = tmp_path / f"test_tally_{status}.py", gpu.Tally()
    path.write_text("".join(f"def test_{number}(): {body}\n" for number, body in enumerate(bodies)))
    pytest.main([str(path), "--import-mode=importlib", "-p", "no:cacheprovider", "-p", "no:hypothesispytest"], [tally])
    assert tally.status == status


def test_the_gpu_command_stops_a_part_that_is_out_of_time():
    assert gpu.outcome(gpu.stages, CPU, True, time.monotonic()) == "FAILED: out of time"
    assert sum(gpu.LIMITS_S.values()) < 10 * 60


@pytest.mark.parametrize(("part", "rows"), [("stages", 5), ("gallery", 2)])
def test_the_gpu_command_needs_few_libraries_and_claims_nothing_without_a_gpu(tmp_path, part, rows):
    for name in "hydra", "omegaconf", "open3d", "cv2", "sklearn", "trimesh", "pandas":
        (tmp_path / f"{name}.py").write_text(f"raise ModuleNotFoundError('no {name}')")
    command = [sys.executable, "-m", "experiments.benchmarks.gpu", "--device", "cpu", "--only", part]
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | {"PYTHONPATH": str(tmp_path)}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("on an H100 |") == rows
    assert done.stdout.endswith(f"- {part}: NOT RUN on a GPU. Rehearsal: passed\n")


def test_the_conda_environment_has_every_requirement_and_open3d():
    *conda, pip = yaml.safe_load((ROOT / "environment.yml").read_text())["dependencies"]
    renamed = {"pytorch": "torch", "python-isal": "isal", "matplotlib-base": "matplotlib"}
    listed = {re.sub(r"^[\w-]+", lambda name: renamed.get(name[0], name[0]), line) for line in conda + pip["pip"]}
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    assert {*setup["options"]["install_requires"].split(), *setup["options.extras_require"]["open3d"].split()} <= listed
