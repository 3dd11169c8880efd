"""Jobs as a Slurm array, through submitit."""

import shutil
import subprocess
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from facetorch.cli.tasks import Ended, Pack, Parcel, outcomes
from facetorch.errors import FacetorchError

POLL_S = 1
QUEUE_POLL_S = 5, 60  # the scheduler is shared: it is asked less often as the wait grows


def require() -> None:
    if not all(map(shutil.which, ("sbatch", "srun", "squeue"))):
        raise FacetorchError("Slurm's commands are not on PATH; for this machine alone, use hydra/launcher=joblib")


def run(packs: Sequence[Pack], executor: Any) -> Ended:
    """Submit, and wait. Ctrl-C cancels the jobs; if this process is killed, they go on."""
    from submitit.core.utils import FailedJobError

    try:
        jobs = executor.submit_array([Parcel(pack) for pack in packs])
    except FailedJobError as error:
        raise FacetorchError(f"Slurm refused the jobs: {' '.join(str(error).split())}") from error
    array = jobs[0].job_id.partition("_")[0]
    print(f"Submitted {len(jobs)} as Slurm job {array}; logs in {executor.folder}", flush=True)
    waiting, absent, lost = dict(zip(jobs, packs, strict=True)), set[Any](), set[Any]()
    start = asked = time.monotonic()
    try:
        while waiting:
            time.sleep(POLL_S)
            # submitit asks `sacct`, which a cluster without accounting lacks, so a killed job would never end.
            if (now := time.monotonic()) - asked > min(QUEUE_POLL_S[0] + (now - start) / 10, QUEUE_POLL_S[1]):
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
