import os
import socket
import stat
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
from safetensors import safe_open

from facetorch.cli.main import main
from facetorch.errors import FacetorchError
from facetorch.networks.finder import Finder
from facetorch.networks.weights import load_weights
from facetorch.training.finder import FinderTask
from facetorch.training.trainer import CHECKPOINT, WEIGHTS, train
from tests.training.toy import Mean

ROOT = Path(__file__).parents[2]


@pytest.fixture
def words(tmp_path):
    """A command that trains the toy into `tmp_path / "out"`."""
    (tmp_path / "train").mkdir()
    for name in "Mean", "Watched":
        (tmp_path / f"train/{name.lower()}.yaml").write_text(f"_target_: tests.training.toy.{name}\n")
    return ["train", "--config-dir", str(tmp_path), "--out", str(tmp_path / "out"), "device=cpu", "train=mean"]


@pytest.fixture(autouse=True)
def _own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def refusal(words, capsys):
    capsys.readouterr()
    assert main(words) == 1
    *progress, line = capsys.readouterr().err.splitlines()
    assert line.startswith("facetorch: error: ") and all(text.startswith("train:") for text in progress if text)
    return line


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_loss_falls_and_the_weights_are_the_trained_ones(tmp_path, device, precision):
    task = Mean(steps=60, checkpoint_steps=7, learning_rate=0.01, precision=precision)
    history = train(task, tmp_path / "out", device)
    assert [figures["step"] for figures in history] == [*range(7, 60, 7), 60]
    assert history[-1]["loss"] < history[0]["loss"] / 3
    with torch.no_grad():
        again = task.measure(load_weights(task.network, tmp_path / "out" / WEIGHTS).eval())
    assert again["loss"] == pytest.approx(history[-1]["loss"], rel=0.02)
    if os.name == "posix":
        assert {stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "out").iterdir()} == {0o600}


def test_a_killed_training_resumes_to_the_same_weights(words, tmp_path, monkeypatch):
    whole = train(Mean(), tmp_path / "whole", "cpu")
    killed = subprocess.run(
        [sys.executable, "-m", "facetorch", *words], cwd=ROOT, env=os.environ | {"TOY_DIES_AT": "13"}
    )
    assert killed.returncode == 9 and not (tmp_path / "out" / WEIGHTS).exists()
    seeds, batches = [], Mean.batches
    monkeypatch.setattr(Mean, "batches", lambda self, seed: seeds.append(seed) or batches(self, seed))
    assert train(Mean(), tmp_path / "out", "cpu") == whole
    assert len(set(seeds) - {1}) == 4  # the rounds of steps 11 to 20
    assert (tmp_path / "out" / WEIGHTS).read_bytes() == (tmp_path / "whole" / WEIGHTS).read_bytes()
    seeds.clear()
    assert train(Mean(), tmp_path / "out", "cpu") == whole and not seeds


def test_the_seed_changes_the_weights_and_workers_do_not(tmp_path):
    weights = []
    for number, changes in enumerate([{}, {"workers": 1}, {"seed": 1}]):
        train(Mean(steps=7, **changes), tmp_path / str(number), "cpu")
        weights.append((tmp_path / str(number) / WEIGHTS).read_bytes())
    assert weights[0] == weights[1] != weights[2]


def test_another_trainings_folder_is_refused_untouched(words, tmp_path, capsys):
    assert main(words) == 0
    assert f"Weights: {tmp_path / 'out' / WEIGHTS}" in capsys.readouterr().out
    before = (tmp_path / "out" / WEIGHTS).read_bytes()
    assert "train.steps=20, not 30" in refusal([*words, "train.steps=30"], capsys)
    assert "another --out" in refusal([*words, "train=finder"], capsys)
    assert main([*words, "train.checkpoint_steps=2", "train.workers=1"]) == 0
    (tmp_path / "out" / CHECKPOINT).unlink()
    assert "would be replaced" in refusal(words, capsys)
    assert (tmp_path / "out" / WEIGHTS).read_bytes() == before


@pytest.mark.parametrize("damage", ["cut", "empty", "weights", "lacks a tensor"])
def test_a_damaged_checkpoint_gets_one_line(words, tmp_path, capsys, damage):
    assert main(words) == 0
    path = tmp_path / "out" / CHECKPOINT
    with safe_open(path, "pt") as file:
        lacking = safetensors.torch.save({"network.3.bias": torch.zeros(1)}, file.metadata())
    contents = {"cut": path.read_bytes()[:-9], "empty": b"", "weights": path.with_name(WEIGHTS).read_bytes()}
    path.write_bytes(contents.get(damage, lacking))
    assert f"{path}: is damaged" in refusal(words, capsys)


def test_missing_damaged_or_other_weights_get_one_line(tmp_path):
    train(Mean(steps=1), tmp_path, "cpu")
    (tmp_path / "cut").write_bytes((tmp_path / WEIGHTS).read_bytes()[:-9])
    for name, message in ("nothing", "cannot read"), ("cut", "is damaged"), (WEIGHTS, "another network"):
        with pytest.raises(FacetorchError, match=rf"\A.*{message}.*\Z"):
            load_weights(Finder, tmp_path / name)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["train.step=3"], "did you mean train.steps?"),
        (["train.steps=many"], "train.steps=many"),
        (["train.steps=3,4"], "no sweeps"),
        (["hydra/launcher=slurm"], "no sweeps or launchers"),
        (["method=mian"], "method"),
        (["train=nothing"], "choose from"),
        (["device=abacus"], "abacus"),
        (["train.learning_rate=1e30"], "diverged"),
        (["train=finder", "train.steps=0"], "train.steps=0"),
        (["train=finder", "scans"], "takes no DATA"),
        (["train=finder", "train.heads="], "train.heads is empty"),
        (["train=finder", "train.heads=my heads,(1)"], "my heads,(1): is not a clone"),
        (["train=finder", "train.heads=nowhere", "train.workers=1"], "nowhere: is not a clone"),
        (["--out", __file__], "this is a file"),
    ],
)
def test_a_slip_gets_one_line(words, capsys, more, message):
    assert message in refusal([*words, *more], capsys)


@pytest.mark.parametrize("arguments", [("finder", "out"), (Mean, "out"), (Mean(), None), (Mean(), "out", 0)])
def test_a_slip_in_python_is_explained(arguments):
    with pytest.raises(FacetorchError):
        train(*arguments)


def test_show_prints_the_settings_and_only_a_training_needs_a_folder(words, tmp_path, capsys):
    assert main(["train", "--show", "train=finder", "train.scenes=7"]) == 0
    assert "  scenes: 7\n" in capsys.readouterr().out
    assert main([*words, "--show", str(tmp_path)]) == 0
    assert f"data: {tmp_path}\n" in capsys.readouterr().out
    assert not (tmp_path / "out").exists()
    assert "--out" in refusal(["train", "train=finder"], capsys)


@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface")
def test_two_processes_learn_from_different_batches_and_keep_equal_weights(words, tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    torchrun = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}".split()
    command = [sys.executable, *torchrun, "-m", "facetorch", *words, "train=watched", str(tmp_path)]
    output = subprocess.check_output(command, cwd=ROOT, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, text=True)
    assert output.count("Weights:") == 1 and (tmp_path / "out" / WEIGHTS).is_file()
    first, second = (torch.load(tmp_path / rank, weights_only=True) for rank in "01")
    assert not torch.equal(first["images"], second["images"])
    assert torch.equal(first["parameters"], second["parameters"])


def test_the_finder_learns_from_simulated_scenes(tmp_path, monkeypatch, device):
    monkeypatch.setattr("facetorch.training.finder.VALIDATION_SCENES", 6)
    task = FinderTask(steps=24, scenes=1, checkpoint_steps=8)
    history = train(task, tmp_path, device)
    assert history[-1]["loss"] < history[0]["loss"]
    load_weights(Finder, tmp_path / WEIGHTS)
