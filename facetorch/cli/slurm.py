"""Jobs as a Slurm array, through submitit."""

import math
import os
import re
import shutil
import subprocess
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from facetorch.cli.tasks import Outcomes, SubmititTasks, Task, outcomes
from facetorch.errors import FacetorchError

POLL_S = 1
QUEUE_POLL_S = 5, 60  # the scheduler is shared: it is asked less often as the wait grows
USUAL_ARRAY_LIMIT = 1001
SUBMITTED = "submitted.txt"  # in the logs' folder: a line for each task, with its Slurm job and its folder's name
# Each of our defaults, and the other ways to ask for the same thing, which Slurm does not take together with it.
ALTERNATIVES = {
    "gpus_per_node": ("gres", "gpus", "gpus_per_task"),
    "mem_gb": ("mem", "mem_per_cpu", "mem_per_gpu"),
    "cpus_per_task": ("cpus_per_gpu",),
}
SHELL_OPTIONS = "setup", "teardown"  # these are meant to be lines of the script
CONTROL_CHARACTER = r"[\x00-\x1f\x7f]"


def checked_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """The launcher's settings, without those of our defaults that another setting replaces."""
    more = {name.replace("-", "_"): value for name, value in options["additional_parameters"].items()}
    given = {name: value for name, value in {**options, **more}.items() if value is not None}
    for name, value in given.items():
        if name not in SHELL_OPTIONS and re.search(CONTROL_CHARACTER, f"{name}{value}"):
            raise FacetorchError(f"hydra.launcher: {name!r} holds a line break or another control character")
    if not re.search(r"\bgpu\b", str(given.get("gres"))):
        given.pop("gres", None)
    defaults = yaml.safe_load((files("facetorch.conf") / "hydra/launcher/slurm.yaml").read_bytes())
    result = dict(options)
    for ours, others in ALTERNATIVES.items():
        for other in given.keys() & others:
            if given.get(ours) not in (None, defaults[ours]):
                raise FacetorchError(f"hydra.launcher: Slurm takes {ours} or {other}, not both; set one to null")
            result[ours] = None
    if result["cpus_per_task"]:  # srun 22.05 to 23.02 does not inherit it
        result["srun_args"] = [*(result.get("srun_args") or ()), f"--cpus-per-task={result['cpus_per_task']}"]
    return result


def check_folder(logs: Path) -> None:
    """Its path goes into #SBATCH lines, which no quoting keeps to one line, as a pattern for the names of logs."""
    if found := re.search(rf"{CONTROL_CHARACTER}|[%\\]", str(logs)):
        raise FacetorchError(f"{str(logs.parent)!r}: Slurm cannot take a path with {found[0]!r}; choose another --out")


def pack_size(tasks: int, pack: int) -> int:
    """`pack`, or more if the array would otherwise be past the cluster's limit."""
    config = _ask("scontrol", "show", "config").stdout if shutil.which("scontrol") else ""
    limits = re.findall(r"(?:MaxArraySize\s*=\s*|max_array_tasks=)(\d+)", config)
    limit = max(min(map(int, limits), default=USUAL_ARRAY_LIMIT), 1)
    if tasks <= pack * limit:
        return pack
    pack = math.ceil(tasks / limit)
    print(f"Arrays here hold at most {limit} jobs, so each runs {pack} of the {tasks}, within one timeout_min")
    return pack


def submit(packs: Sequence[Sequence[Task]], executor: Any) -> list[Any]:
    """submitit's job for each pack."""
    from submitit.core.utils import FailedJobError

    try:
        with _outside_any_job():
            jobs = executor.submit_array([SubmititTasks(pack) for pack in packs])
    except FailedJobError as error:
        raise FacetorchError(f"Slurm refused the jobs: {' '.join(str(error).split())}") from error
    with (executor.folder / SUBMITTED).open("ab") as file:
        for job, pack in zip(jobs, packs, strict=True):
            file.writelines(os.fsencode(f"{job.job_id} {task.job.folder.name}\n") for task in pack)
    print(f"Submitted {len(jobs)} as Slurm job {array_of(jobs[0].job_id)}; logs in {executor.folder}", flush=True)
    return jobs


def array_of(job_id: str) -> str:
    return job_id.partition("_")[0]


def still_queued(logs: Path) -> set[str]:
    """The names of the folders whose jobs an earlier command submitted, and that have yet to end."""
    if not (logs / SUBMITTED).exists():
        return set()
    submitted = [os.fsdecode(line).partition(" ") for line in (logs / SUBMITTED).read_bytes().splitlines()]
    arrays = sorted({array_of(job_id) for job_id, _, _ in submitted})
    queued = _queued(arrays, "--states=PENDING,CONFIGURING,RUNNING,SUSPENDED,REQUEUED") or set()
    return {name for job_id, _, name in submitted if job_id in queued}


def run(packs: Sequence[Sequence[Task]], executor: Any) -> Outcomes:
    """Submit, and wait. Ctrl-C cancels the jobs; if this process is killed, they go on."""
    jobs = submit(packs, executor)
    array, waiting = array_of(jobs[0].job_id), dict(zip(jobs, packs, strict=True))
    absent, lost = set[Any](), set[Any]()
    start = asked = time.monotonic()
    try:
        while waiting:
            time.sleep(POLL_S)
            # submitit asks `sacct`, which a cluster without accounting lacks, so a killed job would never end.
            now = time.monotonic()
            if now - asked > min(QUEUE_POLL_S[0] + (now - start) / 10, QUEUE_POLL_S[1]):
                asked, queued = now, _queued([array])
                gone = set() if queued is None else {job for job in waiting if job.job_id not in queued}
                absent, lost = gone, gone & absent  # twice, because a shared file system shows results late
            for job in [job for job in waiting if job in lost or job.paths.result_pickle.exists()]:
                yield from outcomes(waiting.pop(job), partial(_result, job))
    except KeyboardInterrupt:
        _ask("scancel", array)
        raise


def _queued(arrays: Collection[str], *options: str) -> set[str] | None:
    """The jobs of these arrays that are in the queue, or None if the scheduler does not answer."""
    answer = _ask("squeue", "--noheader", "--array", "--format=%i", f"--jobs={','.join(arrays)}", *options)
    return set(answer.stdout.split()) if answer.returncode == 0 or "Invalid job id" in answer.stderr else None


def _ask(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)


@contextmanager
def _outside_any_job() -> Iterator[None]:
    """A command in an interactive job would hand that job's memory and cores on, where they clash with the new ones."""
    names = [name for name in os.environ if re.match("(SLURM|SLURMD|SRUN)_(?!CONF)", name)]
    hidden = {name: os.environ.pop(name) for name in names} if "SLURM_JOB_ID" in names else {}
    try:
        yield
    finally:
        os.environ.update(hidden)


def _result(job: Any) -> list[bool]:
    try:
        if not job.paths.result_pickle.exists():
            raise ChildProcessError(f"Slurm job {job.job_id} was cancelled or killed; see {job.paths.stderr}")
        return job.result()
    finally:
        for path in job.paths.submitted_pickle, job.paths.result_pickle:
            path.unlink(missing_ok=True)
