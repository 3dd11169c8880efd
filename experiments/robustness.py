"""Sweeps that are killed, share a cache, fill a disk or run on Slurm, each checked against an undisturbed one.

python -m experiments.robustness kill shared
python -m experiments.robustness full --small-disk DIR    # an empty file system of 30 MB or more, such as a tmpfs
experiments/slurm.sh python -m experiments.robustness slurm
"""

import argparse
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from facetorch.evaluation.run import read_metrics
from facetorch.storage.cache import Cache

DATA = "dataset.people=8", "dataset.resolution=200", "block_scans=4", "reporting.rounds=20"
SWEEP = *DATA, "-m", "patches.radius_mm=20,30", "seed=0,1"
KILLS = 10


def start(out: Path, cache: Path | None, *words: str) -> subprocess.Popen:
    command = [sys.executable, "-m", "facetorch", "evaluate", "--out", str(out), f"cache.dir={cache or 'null'}", *words]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, start_new_session=True
    )


def finish(process: subprocess.Popen) -> None:
    output = process.communicate()[0]
    assert process.returncode == 0, output


def check(out: Path, reference: Path, cache: Path | None = None) -> int:
    """Every finished job has exactly the reference's scores, and every cache entry is sound. Gives the jobs' number."""
    finished = [path.parent for path in out.glob("*/metrics.json")]
    for job in finished:
        read_metrics(job)
        assert_same(job, reference / job.name)
    store = Cache(dir=cache).open()
    for entry in store.entries():
        assert entry.path.name.startswith(".") or store.get_bytes(entry.stage, entry.path.name), entry.path
    return len(finished)


def assert_same(run: Path, reference: Path) -> None:
    found, expected = np.load(run / "scores.npz"), np.load(reference / "scores.npz")
    for name in expected:
        np.testing.assert_array_equal(found[name], expected[name], err_msg=f"{run}: {name}")
    assert (run / "report.html").read_text().rstrip().endswith("</html>")


def computed(*outs: Path) -> Counter[str]:
    jobs = [path.parent for out in outs for path in out.glob("*/metrics.json")]
    return sum((Counter(read_metrics(job)["work"]["computed"]) for job in jobs), Counter())


def kill(scratch: Path, reference: Path) -> str:
    """Each kill falls after a random number of new files, so that it lands in the work and not in start-up."""
    draw, lines = random.Random(0), []
    for name in "cache", None:
        folder = scratch / f"kill-{name}"
        out, cache, killed = folder / "out", folder / name if name else None, 0

        def files(folder: Path = folder) -> set[tuple[str, str]]:
            return {(parent, file) for parent, _, names in os.walk(folder) for file in names}

        while killed < KILLS:
            before, process, wanted = files(), start(out, cache, *SWEEP), draw.randint(1, 45)
            while process.poll() is None and len(files() - before) < wanted:
                time.sleep(draw.uniform(0, 0.05))
            if process.poll() is not None:  # it finished: start afresh
                assert check(out, reference, cache) == 4
                shutil.rmtree(folder)
                continue
            os.killpg(process.pid, signal.SIGKILL)
            process.communicate()
            killed += 1
            check(out, reference, cache)
            assert all(path.exists() for path in (Path(*f) for f in before if f[1] == "metrics.json"))
        finish(start(out, cache, *SWEEP))
        assert check(out, reference, cache) == 4 and not list(out.glob("*/.resume"))
        lines.append(f"{killed} kills {'with' if cache else 'without'} a cache")
    return ", ".join(lines)


def shared(scratch: Path, reference: Path) -> str:
    outs, cache = [scratch / "first", scratch / "second"], scratch / "shared-cache"
    for process in [start(out, cache, *SWEEP) for out in outs]:
        finish(process)
    assert [check(out, reference, cache) for out in outs] == [4, 4]
    work = computed(*outs)
    assert work["faces"] == 24
    return f"two sweeps at once computed {work['faces']} faces of 24 scans, and {work['scores']} blocks"


def full(disk: Path, reference: Path) -> str:
    """Cache and results share a disk whose room grows between attempts."""
    assert shutil.disk_usage(disk).total < 1e9, "this fills the disk: give --small-disk a file system under 1 GB"
    with tempfile.TemporaryDirectory(dir=disk) as name:
        out, cache, ballast = Path(name, "out"), Path(name, "cache"), Path(name, "ballast")
        size, failures = shutil.disk_usage(disk).free, 0
        with ballast.open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, size)
        for freed in 0, 100e3, 2e6, 4e6, 3e6, 2e6, 1e6, size:
            os.truncate(ballast, size := max(size - int(freed), 0))
            output = (process := start(out, cache, *SWEEP)).communicate()[0]
            assert process.returncode == 0 or ("No space left" in output and "Traceback" not in output), output
            failures += process.returncode != 0
            finished = check(out, reference, cache)
        assert finished == 4 and failures
    return f"{failures} attempts ran out of room, and the last finished"


def slurm(scratch: Path, reference: Path) -> str:
    launcher = "hydra/launcher=slurm_cpu", "hydra.launcher.cpus_per_task=1", "hydra.launcher.mem_per_cpu=2G"
    finish(start(scratch / "slurm", scratch / "slurm-cache", *SWEEP, *launcher))
    assert check(scratch / "slurm", reference) == 4 and computed(scratch / "slurm")["faces"] == 24
    sharded = scratch / "it's #1 (sharded)"
    for _ in range(2):
        finish(start(sharded, None, *DATA, "shards=3", "--no-wait", *launcher))
    while subprocess.check_output(["squeue", "--noheader", "--me"]):
        time.sleep(1)
    assert_same(sharded, next(reference.glob("patches.radius_mm=30,seed=0_*")))
    assert not read_metrics(sharded)["work"]["computed"] and len(list(sharded.glob(".submitit/*.out"))) == 4
    return "a sweep of 4 jobs, packed to fit an array; and a run in 3 shards, submitted twice without waiting"


def main() -> None:
    checks = {check.__name__: check for check in (kill, shared, full, slurm)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checks", nargs="+", choices=checks)
    parser.add_argument("--small-disk", type=Path)
    args = parser.parse_args()
    if "full" in args.checks and not args.small_disk:
        parser.error("`full` needs --small-disk")
    with tempfile.TemporaryDirectory() as folder:
        finish(start(reference := Path(folder, "reference"), None, *SWEEP))
        for name in args.checks:
            outcome = checks[name](args.small_disk if name == "full" else Path(folder), reference)
            print(f"{name}: the same scores; {outcome}", flush=True)


if __name__ == "__main__":
    main()
