"""Where jobs run: in this process, in workers on this machine, or on Slurm. `hydra/launcher` chooses and configures.

Hydra's own plugins give up on the first job that dies and know nothing of GPUs, so joblib and submitit are driven here.
A job reports through the files in its folder; a launcher only says when each has ended.
"""

import os
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from time import sleep
from typing import Any

import torch
from omegaconf import DictConfig, OmegaConf

from facetorch.errors import FacetorchError
from facetorch.pipeline.blocks import Shard
from facetorch.pipeline.job import Job

IDLE_S = 30  # a worker whose parent was killed exits after this
POLL_S = 1


@dataclass(frozen=True, eq=False)
class Task:
    """A whole job, or one shard of it."""

    job: Job
    shard: Shard | None = None

    def __call__(self, progress: bool = False) -> bool:
        try:
            self.job.run(progress) if self.shard is None else self.job.run_shard(self.shard, progress)
        except Exception as error:  # the traceback is in its folder
            print(f"facetorch: {self.job.folder.name}: {type(error).__name__}: {error}", file=sys.stderr)
            return False
        return True


Ended = Iterator[tuple[Task, bool]]  # each task as it ends, and whether it succeeded


class Parcel:
    """Tasks on their way to another process, which can only unpack a user's classes once it has this one's path."""

    def __init__(self, tasks: Sequence[Task], env: dict[str, str] | None = None) -> None:
        self.tasks, self.path, self.env = pickle.dumps(tasks), list(sys.path), env or {}

    def __call__(self) -> list[bool]:
        sys.path += [folder for folder in self.path if folder not in sys.path]
        os.environ.update(self.env)
        if threads := self.env.get("OMP_NUM_THREADS") or os.environ.get("SLURM_CPUS_PER_TASK"):
            torch.set_num_threads(int(threads))
        return [task() for task in pickle.loads(self.tasks)]

    def checkpoint(self) -> Any:
        """submitit calls this when the time is up or the job is pre-empted. Running again resumes."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def slots(tasks: int, workers: int | None, gpus: Sequence[str], cores: int) -> list[dict[str, str]]:
    """Each worker's environment: one of `gpus` in turn, and an equal share of the cores. By default a worker a GPU,
    or without any, a worker a core."""
    workers = min(workers or len(gpus) or cores, tasks)
    names = "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"
    threads = dict.fromkeys(names, str(max(cores // workers, 1)))
    return [threads | ({"CUDA_VISIBLE_DEVICES": gpus[i % len(gpus)]} if gpus else {}) for i in range(workers)]


def _gpus(tasks: Sequence[Task]) -> list[str]:
    """Those to spread over: none if no job wants one, or a job names its own."""
    devices = {task.job.execution.device for task in tasks}
    if devices == {"cpu"} or any(":" in device for device in devices):
        return []
    count, visible = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else list(map(str, range(count)))


class Launcher:
    def __init__(self, config: DictConfig) -> None:
        self.kind = str(config._target_).rpartition(".")[2].removesuffix("Launcher").lower()
        if self.kind not in ("basic", "joblib", "local", "slurm"):
            raise FacetorchError(f"{config._target_}: use hydra/launcher=joblib, slurm, slurm_cpu or submitit_local")
        self.options: dict[str, Any] = {
            str(name): OmegaConf.to_container(value, resolve=True)
            if OmegaConf.is_config(value := config[name])
            else value
            for name in config
            if name not in ("_target_", "submitit_folder")
        }

    @property
    def local(self) -> bool:
        return self.kind != "slurm"

    def run(self, tasks: Sequence[Task], pack: int, logs: Path) -> Ended:
        if self.kind == "basic" or not tasks:
            return ((task, task(progress=sys.stderr.isatty())) for task in tasks)
        packs = [tasks[start : start + pack] for start in range(0, len(tasks), pack)]
        if self.kind == "slurm":
            return self._slurm(packs, logs)
        from joblib import cpu_count, effective_n_jobs

        wanted = self.options.get("n_jobs", -1)
        envs = slots(len(packs), None if wanted == -1 else effective_n_jobs(wanted), _gpus(tasks), cpu_count())
        workers = [_Joblib(env) if self.kind == "joblib" else _Local(env, self._executor(logs)) for env in envs]
        return _spread(packs, workers)

    def _executor(self, logs: Path) -> Any:
        import submitit
        from hydra_plugins.hydra_submitit_launcher.config import BaseQueueConf

        logs.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds the pickles that the jobs start from
        options = {
            name if name in BaseQueueConf.__annotations__ else f"{self.kind}_{name}": value
            for name, value in (self.options | {"name": "facetorch"}).items()
        }
        retries = {name: options.pop(name) for name in ["slurm_max_num_timeout"] if name in options}
        try:
            executor = submitit.AutoExecutor(logs, self.kind, **retries)
        except RuntimeError as error:
            raise FacetorchError(f"{error} Is Slurm on this machine? If not, use hydra/launcher=joblib") from error
        executor.update_parameters(**options)
        return executor

    def _slurm(self, packs: list[Sequence[Task]], logs: Path) -> Ended:
        from submitit.core.utils import FailedJobError

        try:
            jobs = self._executor(logs).submit_array([Parcel(pack) for pack in packs])
        except FailedJobError as error:
            raise FacetorchError(f"Slurm refused the jobs: {' '.join(str(error).split())}") from error
        print(
            f"Submitted Slurm job {jobs[0].job_id.partition('_')[0]} of {len(jobs)} parts; logs in {logs}", flush=True
        )
        waiting = dict(zip(jobs, packs, strict=True))
        try:
            while waiting:
                sleep(POLL_S)
                for job in [job for job in waiting if job.done()]:
                    pack = waiting.pop(job)
                    yield from zip(pack, _outcomes(job.result, len(pack)), strict=True)
        except KeyboardInterrupt:
            for job in waiting:
                job.cancel(check=False)
            raise


def _outcomes(result: Callable[[], list[bool]], count: int) -> list[bool]:
    try:
        return result()
    except Exception as error:  # the process was killed, or ran out of time
        print(f"facetorch: a worker died: {str(error).strip().splitlines()[0]}", file=sys.stderr)
        return [False] * count


class _Joblib:
    """One process of joblib's, which keeps its imports between jobs and is replaced if it dies."""

    def __init__(self, env: dict[str, str]) -> None:
        self.env, self.pool = env, None

    def run(self, tasks: Sequence[Task]) -> list[bool]:
        from joblib.externals.loky import ProcessPoolExecutor

        self.pool = pool = self.pool or ProcessPoolExecutor(1, timeout=IDLE_S, env=self.env)
        try:
            return pool.submit(Parcel(tasks, self.env)).result()
        except Exception:
            self.pool = None
            raise

    def stop(self) -> None:
        if self.pool is not None:
            self.pool.shutdown(kill_workers=True)


class _Local:
    """submitit's processes, one at a time."""

    def __init__(self, env: dict[str, str], executor: Any) -> None:
        self.env, self.executor = env, executor
        self.job: Any = None

    def run(self, tasks: Sequence[Task]) -> list[bool]:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(torch.cuda.device_count()))))
        self.job = self.executor.submit(Parcel(tasks, {"CUDA_VISIBLE_DEVICES": visible} | self.env))  # it hides GPUs
        return self.job.result()

    def stop(self) -> None:
        if self.job is not None and not self.job.done():
            with suppress(ProcessLookupError):
                self.job.cancel(check=False)


def _spread(packs: list[Sequence[Task]], workers: Sequence[_Joblib | _Local]) -> Ended:
    idle: SimpleQueue[_Joblib | _Local] = SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def run(pack: Sequence[Task]) -> list[tuple[Task, bool]]:
        worker = idle.get()
        try:
            return list(zip(pack, _outcomes(lambda: worker.run(pack), len(pack)), strict=True))
        finally:
            idle.put(worker)

    threads = ThreadPoolExecutor(len(workers))
    try:
        for future in as_completed([threads.submit(run, pack) for pack in packs]):
            yield from future.result()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        for worker in workers:
            worker.stop()
