"""Slurm, as mock commands that only record what they are given. A test then plays the node, by running a script."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from facetorch.evaluation.run import Run
from facetorch.pipeline import evaluate
from facetorch.storage.jobs import state
from tests.pipeline.toy import Centred, assert_same_scores

COMMANDS = {
    "sbatch": """[ -e refusal ] && cat refusal >&2 && exit 1
        id=$(($(ls | grep -c '^script') + 1)); cp "$1" script$id; env > env$id; echo Submitted batch job $id""",
    "squeue": "cat queue",
    "scontrol": '[ "$1" = requeue ] && echo $2 >> requeued || cat config',
    "srun": 'while [ "${1#/}" = "$1" ] || [ ! -x "$1" ]; do shift; done; cd "$OLDPWD"; exec "$@"',
}


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        for name, text in COMMANDS.items():
            self.write(name, f'#!/bin/sh\ncd "{folder}"\n{text}\n').chmod(0o755)
        self.write("queue", "")
        self.write("config", "MaxArraySize            = 1001\n")

    def write(self, name, text):
        (self.folder / name).write_text(text)
        return self.folder / name

    def options(self, job):
        return dict(re.findall(r"^#SBATCH --([\w-]+)=(.*)", (self.folder / f"script{job}").read_text(), re.MULTILINE))

    def run(self, job, index=None):
        names = {"SLURM_JOB_ID": job, "SLURM_PROCID": 0, "SLURM_NTASKS": 1}
        if index is not None:
            names |= {"SLURM_ARRAY_JOB_ID": job, "SLURM_ARRAY_TASK_ID": index}
        environment = os.environ | {name: str(value) for name, value in names.items()}
        command = ["bash", self.folder / f"script{job}"]
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=False, timeout=300)


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    (tmp_path / "cluster").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path / 'cluster'}:/usr/bin:/bin")
    return Cluster(tmp_path / "cluster")


@pytest.fixture
def submit(cli, toy, people, warm, cluster):
    def run(*words, out="out"):
        return cli("evaluate", people, *toy, "hydra/launcher=slurm", "--no-wait", "--out", out, *words)

    return run


def test_the_defaults_ask_for_one_gpu_a_job(submit, cluster):
    assert submit("-m", "method.step=1,2,3,4,5", "pack=2", "device=cuda", "hydra.launcher.partition=big")[0] == 0
    expected = {"gpus-per-node": "1", "mem": "16GB", "cpus-per-task": "8", "array": "0-2%3", "partition": "big"}
    assert cluster.options(1).items() >= expected.items()
    assert re.search("^srun .*--cpus-per-task=8", (cluster.folder / "script1").read_text(), re.MULTILINE)


@pytest.mark.parametrize(
    ("setting", "given", "dropped"),
    [
        ("hydra.launcher.gres=gpu:v100:1", "gres", ["gpus-per-node"]),
        ("hydra.launcher.gres=scratch:10G", "gres", []),
        ("hydra.launcher.mem_per_cpu=2G", "mem-per-cpu", ["mem"]),
        ("hydra.launcher.mem_per_gpu=20G", "mem-per-gpu", ["mem"]),
        ("+hydra.launcher.additional_parameters.gpus=1", "gpus", ["gpus-per-node"]),
    ],
)
def test_another_way_to_ask_replaces_our_default(submit, cluster, setting, given, dropped):
    assert submit(setting)[0] == 0
    options = cluster.options(1)
    assert given in options and [name for name in ("gpus-per-node", "mem") if name not in options] == dropped


@pytest.mark.parametrize(
    ("words", "out", "message"),
    [
        (["hydra.launcher.mem_gb=64", "hydra.launcher.mem_per_cpu=2G"], "out", "mem_gb or mem_per_cpu, not both"),
        (["hydra.launcher.comment='a\nb'"], "out", "line break"),
        ([], "out\necho", r"cannot take a path with '\n'"),
        (["-m", "seed=0,1"], "out\recho", r"cannot take a path with '\r'"),
        ([], "100%job", "cannot take a path with '%'"),
        (["hydra/launcher=joblib"], "out", "--no-wait leaves the jobs to Slurm"),
    ],
)
def test_what_slurm_would_misread_is_refused_before_anything_is_written(submit, cluster, words, out, message):
    status, _, error = submit(*words, out=out)
    assert status == 1 and message in error and error.count("\n") == 1
    assert not any(Path().iterdir()) and not any(cluster.folder.glob("script*"))


def test_a_missing_or_refusing_slurm_is_one_line(submit, cluster, monkeypatch):
    cluster.write("refusal", "invalid partition")
    assert "Slurm refused the jobs: invalid partition" in submit()[2]
    monkeypatch.setenv("PATH", "/nowhere")
    assert "not on PATH" in submit()[2]


@pytest.mark.parametrize("config", ["MaxArraySize = 3", "MaxArraySize = 99\nSchedulerParameters = a,max_array_tasks=3"])
def test_an_array_past_the_limit_is_packed(submit, cluster, config):
    cluster.write("config", config)
    status, out, _ = submit("-m", "method.step=range(1,8)")
    assert status == 0 and "each runs 3 of the 7" in out and cluster.options(1)["array"] == "0-2%3"
    assert len(set(Path("out/.submitit/submitted.txt").read_text().split()[1::2])) == 7


def test_an_interactive_jobs_limits_are_not_handed_on(submit, cluster, monkeypatch):
    for name in "SLURM_JOB_ID", "SLURM_MEM_PER_CPU", "SLURM_CONF", "SBATCH_ACCOUNT":
        monkeypatch.setenv(name, "1")
    submit()
    handed_on = re.findall("^(?:SLURM|SBATCH)_.*", (cluster.folder / "env1").read_text(), re.MULTILINE)
    assert sorted(handed_on) == ["SBATCH_ACCOUNT=1", "SLURM_CONF=1"] and "SLURM_MEM_PER_CPU" in os.environ


def test_without_waiting_the_merge_follows_its_shards_and_nothing_is_submitted_twice(submit, cluster, people):
    words, out = ("shards=2", "pack=2", "block_scans=2"), "it's $(a) #run"
    status, text, _ = submit(*words, out=out)
    assert status == 0 and "Not waiting" in text and state(Path(out)) == "incomplete"
    assert "dependency" not in cluster.options(1) and cluster.options(2)["dependency"] == "afterany:1"
    cluster.write("queue", "2\n")
    assert "1 still in Slurm's queue" in submit(*words, out=out)[1] and not (cluster.folder / "script3").exists()
    assert [cluster.run(job).returncode for job in (1, 2)] == [0, 0]
    assert_same_scores(Run.load(out), evaluate(people, Centred()), rtol=1e-5, atol=0)
    assert "Already finished" in submit(*words, out=out)[1] and not any(Path(out).rglob("*submitted.pkl"))


def test_without_waiting_a_repeat_says_why_the_job_failed(submit):
    submit()
    Path("out/error.txt").write_text("OSError: no space\n\nTraceback")
    assert "submitted again; it failed with OSError: no space\n" in submit()[1]


def test_a_job_that_is_out_of_time_is_requeued_and_at_last_ends_its_pack_and_stays_resumable(submit, cluster, cli):
    words = "-m", "method.fault=late,none", "pack=2", "hydra.launcher.timeout_min=5", "hydra.launcher.max_num_timeout=1"
    submit(*words)
    Path("time is short").touch()
    first, last = cluster.run(1), cluster.run(1)
    assert (cluster.folder / "requeued").read_text() == "1\n", first.stderr
    assert "out of time" in last.stderr
    folders = list(Path("out").glob("method*"))
    assert [state(folder) for folder in folders] == ["incomplete"] * 2 and not any(Path().rglob(".lease"))
    assert "Submitted 1 as Slurm job 2" in submit(*words)[1]
