"""Jobs as a Slurm array, through submitit."""

import subprocess
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from facetorch.cli.tasks import Outcomes, RemoteTasks, Task, outcomes
from facetorch.errors import FacetorchError

POLL_S = 1
QUEUE_POLL_S = 5, 60  # the scheduler is shared: it is asked less often as the wait grows


def run(packs: Sequence[Sequence[Task]], executor: Any) -> Outcomes:
    """Submit, and wait. Ctrl-C cancels the jobs; if this process is killed, they go on."""
    from submitit.core.utils import FailedJobError

    try:
        jobs = executor.submit_array([RemoteTasks(pack) for pack in packs])
    except FailedJobError as error:
        raise FacetorchError(f"Slurm refused the jobs: {' '.join(str(error).split())}") from error
    array = jobs[0].job_id.partition("_")[0]
    print(f"Submitted {len(jobs)} as Slurm job {array}; logs in {executor.folder}", flush=True)
    waiting = dict(zip(jobs, packs, strict=True))
    absent, lost = set[Any](), set[Any]()
    start = asked = time.monotonic()
    try:
        while waiting:
            time.sleep(POLL_S)
            # submitit asks `sacct`, which a cluster without accounting lacks, so a killed job would never end.
            now = time.monotonic()
            if now - asked > min(QUEUE_POLL_S[0] + (now - start) / 10, QUEUE_POLL_S[1]):
                asked, queued = now, _queued(array)
                gone = set() if queued is None else {job for job in waiting if job.job_id not in queued}
                absent, lost = gone, gone & absent  # twice, because a shared file system shows results late
            for job in [job for job in waiting if job in lost or job.paths.result_pickle.exists()]:
                yield from outcomes(waiting.pop(job), partial(_result, job))
    except KeyboardInterrupt:
        subprocess.run(["scancel", array], check=False)
        raise


def _queued(array: str) -> list[str] | None:
    """The array's jobs that are pending or running, or None if the scheduler does not answer."""
    command = ["squeue", "--noheader", "--array", "--format=%i", f"--jobs={array}"]
    answer = subprocess.run(command, capture_output=True, text=True, check=False)
    return answer.stdout.split() if answer.returncode == 0 or "Invalid job id" in answer.stderr else None


def _result(job: Any) -> list[bool]:
    try:
        if not job.paths.result_pickle.exists():
            raise ChildProcessError(f"Slurm job {job.job_id} was cancelled or killed; see {job.paths.stderr}")
        return job.result()
    finally:
        for path in job.paths.submitted_pickle, job.paths.result_pickle:
            path.unlink(missing_ok=True)
