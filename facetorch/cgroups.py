"""The memory and cores that Slurm or a container allows this process. psutil and torch see the whole machine."""

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

ROOT, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# The limit, the usage, and the prefix of the lines of memory.stat that count the whole tree; in cgroup v2 and v1.
MEMORY_FILES = ("memory.max", "memory.current", ""), ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_")
NO_LIMIT = 1 << 60  # v1 writes a huge number where v2 writes "max"


def spare_bytes() -> float:
    """What is left under the tightest limit, or infinity. Cached files count as spare, since they make way."""
    spare = math.inf
    for folder in _groups("memory"):
        for limit_file, usage_file, prefix in MEMORY_FILES:
            with suppress(OSError, ValueError):
                limit = int((folder / limit_file).read_text())
                if limit < NO_LIMIT:
                    stat = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
                    files = sum(int(stat.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))
                    spare = min(spare, max(limit - int((folder / usage_file).read_text()) + files, 0))
    return spare


def allowed_cores() -> int | None:
    """The tightest quota of processor time, in whole cores, or what Slurm granted. None: there is no such limit."""
    limits = list(_core_quotas())
    with suppress(KeyError, ValueError):  # a cluster without cgroups trusts its jobs to keep to this
        limits.append(max(int(os.environ["SLURM_CPUS_PER_TASK"]), 1))
    return min(limits, default=None)


@cache
def _core_quotas() -> list[int]:
    quotas = []
    for folder in _groups("cpu"):
        for files in ("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"):
            with suppress(OSError, ValueError):
                quota, period = map(int, " ".join((folder / name).read_text() for name in files).split())
                if quota > 0:
                    quotas.append(math.ceil(quota / period))
    return quotas


@cache
def _groups(controller: str) -> list[Path]:
    """This process's group and those above it: Slurm limits the job, and runs its tasks further down."""
    folders = []
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount, own = ROOT / controller if controllers else ROOT, Path(group.lstrip("/"))
            folders += [mount / path for path in (own, *own.parents)]
    return folders
