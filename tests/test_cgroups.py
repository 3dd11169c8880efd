"""Limits as the kernel's cgroup files give them, in the layouts that Slurm and containers make."""

import math

import pytest
import torch

from facetorch import cgroups
from facetorch.devices import batch_size, free_bytes, usable_cores

MB = 1 << 20
SLURM_V2 = {
    "self": "0::/slurm/job_7/step_0/task_0\n",
    "slurm/memory.max": "max",
    "slurm/cpu.max": "max 100000",
    "slurm/job_7/memory.max": 100 * MB,
    "slurm/job_7/memory.current": 90 * MB,
    "slurm/job_7/memory.stat": f"anon {60 * MB}\nactive_file {10 * MB}\ninactive_file {20 * MB}\n",
    "slurm/job_7/cpu.max": "250000 100000",
    "slurm/job_7/step_0/task_0/memory.max": "max",
}
SLURM_V1 = {
    "self": "5:cpu,cpuacct:/slurm/job_7\n4:memory:/slurm/job_7/step_0\n1:name=systemd:/\n",
    "memory/slurm/job_7/memory.limit_in_bytes": 100 * MB,
    "memory/slurm/job_7/memory.usage_in_bytes": 90 * MB,
    "memory/slurm/job_7/memory.stat": f"inactive_file 0\ntotal_inactive_file {30 * MB}\n",
    "memory/slurm/job_7/step_0/memory.limit_in_bytes": 9223372036854771712,
    "cpu/cpu.cfs_quota_us": -1,
    "cpu/cpu.cfs_period_us": 100000,
    "cpu/slurm/job_7/cpu.cfs_quota_us": 300000,
    "cpu/slurm/job_7/cpu.cfs_period_us": 100000,
}
# It sees its own group as the root, under the host's name for it.
CONTAINER = {name.removeprefix("slurm/job_7/"): text for name, text in SLURM_V2.items()} | {"self": "0::/docker/f00"}


@pytest.fixture
def system(tmp_path, monkeypatch):
    def lay_out(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(str(content))
        cgroups._groups.cache_clear()
        cgroups._core_quotas.cache_clear()

    monkeypatch.setattr(cgroups, "ROOT", tmp_path)
    monkeypatch.setattr(cgroups, "MEMBERSHIP", tmp_path / "self")
    monkeypatch.setattr(torch, "get_num_threads", lambda: 128)
    monkeypatch.delenv("SLURM_CPUS_PER_TASK", raising=False)
    yield lay_out
    cgroups._groups.cache_clear()
    cgroups._core_quotas.cache_clear()


@pytest.mark.parametrize("files", [SLURM_V2, SLURM_V1, CONTAINER], ids=["v2", "v1", "container"])
def test_memory_and_cores_follow_the_cgroup(system, files):
    system(files)
    assert (free_bytes(torch.device("cpu")), usable_cores()) == (40 * MB, 3)
    assert batch_size(torch.device("cpu"), MB) == 8


def test_without_cgroups_only_slurms_grant_counts(system, monkeypatch):
    system({})
    assert (cgroups.spare_bytes(), usable_cores()) == (math.inf, 128)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "8")
    assert usable_cores() == 8
