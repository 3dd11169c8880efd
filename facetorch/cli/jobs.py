"""Making jobs from settings, and running them. Whatever can be refused is refused before any job starts."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from facetorch.cli import slurm
from facetorch.cli.launchers import Launcher
from facetorch.cli.schema import Config
from facetorch.cli.tasks import Task
from facetorch.datasets import Record
from facetorch.evaluation.run import read_metrics
from facetorch.pipeline.job import Job, data_key
from facetorch.pipeline.shards import Shard
from facetorch.report.formats import printable
from facetorch.report.names import data_name
from facetorch.report.tables import Metrics
from facetorch.storage.jobs import reason, state
from facetorch.storage.keys import key, plain


class Data:
    """A command's DATA, or with None the synthetic faces. It is listed and hashed once, however many jobs use it."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._records: dict[str, list[Record]] = {}
        self._skipped: dict[str, list[Path]] = {}
        self._hashes: dict[str, str] = {}
        self._checked: set[str] = set()

    @property
    def name(self) -> str:
        if self.path is None:
            return "synthetic"
        return data_name(self.path.resolve())

    def job(self, config: Config, folder: Path) -> Job:
        dataset = key(plain(config.dataset))
        if dataset not in self._records:
            self._records[dataset] = config.dataset.records(self.path)
            self._skipped[dataset] = config.dataset.skipped(self.path, self._records[dataset]) if self.path else []
        experiment = replace(config.experiment(self._records[dataset], self.path), skipped=self._skipped[dataset])
        use = key(dataset, plain([config.protocol, config.reporting]))
        if use not in self._checked:
            experiment.check()
            self._checked.add(use)
        if dataset not in self._hashes:
            self._hashes[dataset] = data_key(experiment, config)
        return Job.at(folder, experiment, config.execution, self._hashes[dataset])


def run_jobs(jobs: Mapping[Job, Config], launcher: Launcher, out: Path) -> None:
    """Shards first, and then whole jobs, which for a sharded one is the merge. Logs go under `out`."""
    logs = out / ".submitit"
    if launcher.kind == "slurm":
        slurm.check_folder(logs)
        queued = slurm.still_queued(logs) & {job.folder.name for job in jobs}
        if queued:
            print(f"{len(queued)} still in Slurm's queue, and not submitted again", flush=True)
        jobs = {job: config for job, config in jobs.items() if job.folder.name not in queued}
    shards = []
    for job, config in jobs.items():
        if not launcher.wait and state(job.folder) == "failed":  # nobody saw it fail, and `claim` removes the error
            print(printable(f"{job.folder.name} is submitted again; it failed with {reason(job.folder)}"), flush=True)
        job.claim()
        if config.shards > 1:
            shards += [Task(job, Shard(index, config.shards)) for index in range(config.shards)]
    pack = max((config.pack for config in jobs.values()), default=1)
    if not launcher.wait:
        launcher.submit([shards, [Task(job) for job in jobs]], pack, logs)
        return
    failed = set()
    for count, (task, ok) in enumerate(launcher.run(shards, pack, logs), 1):
        print(f"[shard {count}/{len(shards)}] {task.job.folder.name}: {'ok' if ok else 'failed'}", flush=True)
        if not ok:
            failed.add(task.job)
    whole = [Task(job) for job in jobs if job not in failed]
    for count, (task, _) in enumerate(launcher.run(whole, pack, logs), 1):
        outcome: str = state(task.job.folder)
        if outcome == "ok":
            metrics = read_metrics(task.job.folder)
            outcome = f"ok in {metrics['seconds']['total']:.1f} s. {hardware(metrics)}"
        print(f"[{count}/{len(whole)}] {task.job.folder.name}: {outcome}", flush=True)


def hardware(metrics: Metrics) -> str:
    return f"Device: {metrics['device']} ({metrics['device_name']}). Matcher: {metrics['matcher']}"
