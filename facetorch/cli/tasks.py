"""The work that a launcher hands out. A job reports through the files in its folder, so little needs to come back."""

import os
import pickle
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import torch

from facetorch.cgroups import allowed_cores
from facetorch.pipeline.evaluate import run_job, run_shard
from facetorch.pipeline.job import Job
from facetorch.pipeline.shards import Shard


@dataclass(frozen=True, eq=False)
class Task:
    """A whole job, or one shard of it."""

    job: Job
    shard: Shard | None = None

    def __call__(self, progress: bool = False) -> bool:
        try:
            if self.shard is None:
                run_job(self.job, progress)
            else:
                run_shard(self.job, self.shard, progress)
        except Exception as error:  # the traceback is in its folder
            print(f"facetorch: {self.job.folder.name}: {type(error).__name__}: {error}", file=sys.stderr)
            return False
        return True


Outcomes = Iterator[tuple[Task, bool]]  # each task as it ends, and whether it succeeded


class RemoteTasks:
    """Tasks to run one after another in another process, which needs this one's path to unpickle a user's classes."""

    def __init__(self, tasks: Sequence[Task], env: dict[str, str] | None = None) -> None:
        self.tasks, self.path, self.env = pickle.dumps(tasks), list(sys.path), env or {}

    def __call__(self) -> list[bool]:
        return list(self._results())

    def _results(self) -> Iterator[bool]:
        sys.path += [folder for folder in self.path if folder not in sys.path]
        os.environ.update(self.env)
        if threads := self.env.get("OMP_NUM_THREADS") or allowed_cores():
            torch.set_num_threads(int(threads))
        yield from (task() for task in pickle.loads(self.tasks))


class OutOfTime(BaseException):
    """Not an `Exception`, which would be taken for the failure of a job, or even of the scan that was being read."""


class SubmititTasks(RemoteTasks):
    """Those that submitit starts. When their time is up for good, the rest of them stay incomplete, to be resumed."""

    def __call__(self) -> list[bool]:
        from submitit import JobEnvironment
        from submitit.core.utils import UncompletedJobError

        job = JobEnvironment()
        requeue: Any = signal.getsignal(job._usr_sig())

        def requeue_or_stop(*arguments: Any) -> None:
            try:
                requeue(*arguments)
            except UncompletedJobError:
                raise OutOfTime from None

        results = []
        try:
            signal.signal(job._usr_sig(), requeue_or_stop)
            for result in self._results():
                results.append(result)
        except OutOfTime:
            print("facetorch: out of time; repeat the command to resume, or raise timeout_min", file=sys.stderr)
        signal.signal(job._usr_sig(), signal.SIG_IGN)
        job.paths.submitted_pickle.unlink(missing_ok=True)  # nobody may be waiting, to clear up
        return results

    def checkpoint(self) -> Any:
        """submitit calls this when the time is up or the job is pre-empted. Running again resumes."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def outcomes(pack: Sequence[Task], result: Callable[[], list[bool]]) -> list[tuple[Task, bool]]:
    """`result` fetches what `RemoteTasks` returned, and raises if its process was killed."""
    try:
        results = result()
    except Exception as error:
        lines = str(error).strip().splitlines() or [type(error).__name__]
        print(f"facetorch: the worker for {pack[0].job.folder.name} died: {lines[0]}", file=sys.stderr)
        return [(task, False) for task in pack]
    if len(results) < len(pack):
        name = pack[len(results)].job.folder.name
        print(f"facetorch: {name} ran out of time; repeat the command to resume it", file=sys.stderr)
    return list(zip_longest(pack, results, fillvalue=False))  # type: ignore[arg-type]
