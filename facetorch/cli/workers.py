"""Jobs spread over this machine: each worker has a GPU and a share of the cores to itself."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from queue import SimpleQueue
from typing import Any

import torch

from facetorch.cgroups import allowed_cores
from facetorch.cli.tasks import Outcomes, RemoteTasks, SubmititTasks, Task, outcomes
from facetorch.devices import free_bytes

Env = dict[str, str]

IDLE_S = 20  # a worker whose parent was killed exits this long after its last job
WORKER_BYTES = 2 << 30  # of main memory, for a job of a few thousand scans
THREAD_VARIABLES = "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"


class JoblibWorker:
    """One process, which keeps its imports between jobs and is replaced if it dies."""

    def __init__(self, env: Env) -> None:
        self.env = env
        self.pool: Any = None

    def run(self, tasks: Sequence[Task]) -> list[bool]:
        from joblib.externals.loky import ProcessPoolExecutor

        self.pool = self.pool or ProcessPoolExecutor(1, timeout=IDLE_S, env=self.env)
        try:
            return self.pool.submit(RemoteTasks(tasks, self.env)).result()
        except Exception:
            self.pool = None
            raise

    def stop(self) -> None:
        if self.pool is not None:
            self.pool.shutdown(kill_workers=True)


class SubmititWorker:
    """A new process for each pack, started as Slurm would start it."""

    def __init__(self, env: Env, executor: Any) -> None:
        self.env = {"CUDA_VISIBLE_DEVICES": ",".join(visible_gpus())} | env  # submitit would hide the GPUs
        self.executor = executor
        self.job: Any = None

    def run(self, tasks: Sequence[Task]) -> list[bool]:
        self.job = self.executor.submit(SubmititTasks(tasks, self.env))
        return self.job.result()

    def stop(self) -> None:
        if self.job is not None and not self.job.done():
            self.job.cancel(check=False)


def visible_gpus() -> list[str]:
    count, named = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else list(map(str, range(count)))


def environments(
    packs: int, workers: int | None, devices: set[str], gpus: Sequence[str], cores: int, memory: int
) -> list[Env]:
    """One for each worker. By default there is one for each GPU in use, or else for each core that has the `memory`."""
    named = {device for device in devices if ":" in device}
    shared = [] if named or devices == {"cpu"} else gpus
    workers = min(workers or len(named) or len(shared) or min(cores, max(memory // WORKER_BYTES, 1)), packs)
    threads = dict.fromkeys(THREAD_VARIABLES, str(max(cores // workers, 1)))
    return [threads | ({"CUDA_VISIBLE_DEVICES": shared[i % len(shared)]} if shared else {}) for i in range(workers)]


def run(
    packs: Sequence[Sequence[Task]], n_jobs: int, start: Callable[[Env], JoblibWorker | SubmititWorker]
) -> Outcomes:
    from joblib import cpu_count, effective_n_jobs

    wanted = None if n_jobs == -1 else effective_n_jobs(n_jobs)
    devices = {task.job.execution.device for pack in packs for task in pack}
    cores, memory = min(cpu_count(), allowed_cores() or cpu_count()), free_bytes(torch.device("cpu"))
    workers = [start(env) for env in environments(len(packs), wanted, devices, visible_gpus(), cores, memory)]
    idle: SimpleQueue[JoblibWorker | SubmititWorker] = SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def serve(pack: Sequence[Task]) -> list[tuple[Task, bool]]:
        worker = idle.get()
        try:
            return outcomes(pack, lambda: worker.run(pack))
        finally:
            idle.put(worker)

    threads = ThreadPoolExecutor(len(workers))
    try:
        for future in as_completed([threads.submit(serve, pack) for pack in packs]):
            yield from future.result()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        for worker in workers:
            worker.stop()
