"""The work that a launcher hands out. A job reports through the files in its folder, so little needs to come back."""

import os
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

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
        sys.path += [folder for folder in self.path if folder not in sys.path]
        os.environ.update(self.env)
        threads = self.env.get("OMP_NUM_THREADS") or os.environ.get("SLURM_CPUS_PER_TASK")
        if threads:
            torch.set_num_threads(int(threads))
        return [task() for task in pickle.loads(self.tasks)]

    def checkpoint(self) -> Any:
        """submitit calls this when the time is up or the job is pre-empted. Running again resumes."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def outcomes(pack: Sequence[Task], result: Callable[[], list[bool]]) -> list[tuple[Task, bool]]:
    """`result` fetches what `RemoteTasks` returned, and raises if its process was killed or ran out of time."""
    try:
        return list(zip(pack, result(), strict=True))
    except Exception as error:
        lines = str(error).strip().splitlines() or [type(error).__name__]
        print(f"facetorch: the worker for {pack[0].job.folder.name} died: {lines[0]}", file=sys.stderr)
        return [(task, False) for task in pack]
