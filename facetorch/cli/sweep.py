"""`facetorch evaluate -m`: a job for each point of a grid, or of a search."""

import copy
import shlex
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.types import HydraContext
from omegaconf import OmegaConf

from facetorch.cli.arguments import RUNS
from facetorch.cli.composition import ConfigFiles, check_size
from facetorch.cli.config import load
from facetorch.cli.jobs import Data, run_jobs
from facetorch.cli.launchers import Launcher
from facetorch.cli.schema import NOT_IN_RESULTS, Config
from facetorch.cli.summarize import write_summary
from facetorch.cli.targets import escape
from facetorch.errors import FacetorchError
from facetorch.evaluation.run import read_metrics
from facetorch.pipeline.job import Job, file_name
from facetorch.report.formats import setting_text
from facetorch.report.words import DATA
from facetorch.storage.jobs import state
from facetorch.storage.keys import key, within
from facetorch.sweeps.summary import check_free, measures


class Sweep:
    """Jobs that differ in some settings, each in a subfolder of `out`. They share one launcher and one sweeper."""

    def __init__(
        self, files: ConfigFiles, data: Sequence[Data], overrides: Sequence[str], out: Path | None, wait: bool
    ) -> None:
        self.files, self.data, self.overrides = files, data, overrides
        varied = [line for line in overrides if files.parse(line).is_sweep_override()]
        fixed = [line for line in overrides if line not in varied]
        for line in varied:
            if files.parse(line).is_hydra_override():
                raise FacetorchError(f"{line}: Hydra's own keys cannot be swept")
        self.first = files.compose(files.grid(list(filter(files.is_for_hydra, overrides)))[0]).config
        self.launcher = Launcher(self.first.hydra.launcher, wait)
        params: Any = OmegaConf.to_container(self.first.hydra.sweeper.get("params") or OmegaConf.create())
        self.params = [f"{name}={value}" for name, value in params.items()]
        self.swept = [files.key(line) for line in self.params + varied]
        if out is None:  # named without the swept values, so that a grid can grow
            ignored = *NOT_IN_RESULTS, "hydra", "hydra/launcher"
            deciding = sorted(line for line in fixed if not within(files.key(line), ignored))
            label = file_name(f"{'+'.join(each.name for each in data)}_sweep_{','.join(sorted(self.swept))}")
            out = (
                RUNS / f"{label}_{key(*(str(each.path) for each in data), deciding, sorted(self.swept))[:8]}"
            ).absolute()
        self.out = out
        self.folders: set[Path] = set()

    def run(self) -> int:
        """Run the jobs and summarise them. The result is 1 unless all are finished, or left in the queue."""
        check_free(self.out)
        if self.first.hydra.sweeper["_target_"].endswith(".BasicSweeper"):
            self._run_points(self.files.grid([*self.params, *self.overrides], len(self.data)))
        else:
            self._search()
        if not self.launcher.wait and any(state(folder) != "ok" for folder in self.folders):
            print(f"Not waiting. To see how far the jobs are: facetorch summarize {shlex.quote(str(self.out))}")
            return 0
        write_summary(self.out)
        return int(any(state(folder) != "ok" for folder in self.folders))

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> list[JobReturn]:
        """What a sweeper plugin calls. Each job returns its `objective`, or NaN if it failed."""
        hydras = [line for line in self.overrides if self.files.parse(line).is_hydra_override()]
        jobs = self._run_points([[*hydras, *point] for point in job_overrides])
        results = []
        for point, (job, config) in zip(job_overrides, jobs.items(), strict=True):
            result = JobReturn(overrides=list(point), status=JobStatus.COMPLETED)
            result.return_value = _objective(job, config.objective or f"{job.experiment.method.primary}.all.eer")
            results.append(result)
        return results

    def _search(self) -> None:
        """Let a sweeper plugin, such as Optuna's, choose the jobs."""
        if len(self.data) > 1:
            raise FacetorchError(f"{self.data[1].path}: a search takes one DATA; only a grid can sweep several")
        if not self.launcher.wait:
            raise FacetorchError("--no-wait: a search needs each result to choose the next; run it within a Slurm job")
        check_size(self.first.hydra.sweeper.get("n_trials", 0), "hydra.sweeper.n_trials")
        self.out.mkdir(parents=True, exist_ok=True)
        config = copy.deepcopy(self.first)
        config.hydra.sweep.dir = escape(str(self.out))
        context = HydraContext(config_loader=self.files.loader, callbacks=None)  # type: ignore[arg-type]
        plugin = Plugins.instance().instantiate_sweeper(hydra_context=context, task_function=print, config=config)
        sweeper: Any = getattr(plugin, "sweeper", plugin)  # most plugins wrap the sweeper that does the work
        sweeper.launcher = self
        sweeper.validate_batch_is_legal = lambda batch: None  # Hydra knows only the keys that YAML files hold
        plugin.sweep([line for line in self.overrides if not self.files.parse(line).is_hydra_override()])

    def _run_points(self, points: Sequence[Sequence[str]]) -> dict[Job, Config]:
        configs, shards = [], 0
        for point in points:
            configs.append(self._config(point))
            shards += configs[-1].shards
            check_size((shards + len(points) - len(configs)) * len(self.data), f"shards={configs[-1].shards}")
        jobs = {}
        for data, config in product(self.data, configs):
            swept = {name: config.listed[name] for name in self.swept if name in config.listed}
            label = ",".join(f"{name}={setting_text(value)}" for name, value in swept.items())
            if len(self.data) > 1:
                swept, label = {DATA: str(data.path)} | swept, f"{data.name},{label}".rstrip(",")
            job = replace(data.job(config, self.out), swept=swept).in_subfolder(label)
            jobs[job] = config
        distinct = {job.folder: job for job in jobs}
        self.folders.update(distinct)
        unfinished = {job: jobs[job] for job in distinct.values() if not job.finished()}
        print(f"{len(distinct)} jobs in {self.out}: {len(distinct) - len(unfinished)} already finished", flush=True)
        run_jobs(unfinished, self.launcher, self.out)
        return jobs

    def _config(self, point: Sequence[str]) -> Config:
        config, _ = load(self.files, point)
        self.launcher.check_device(config.device)
        own = self.files.compose(point).config.hydra
        for part in "launcher", "sweeper":
            if OmegaConf.to_container(own[part]) != OmegaConf.to_container(self.first.hydra[part]):
                job = " ".join(line for line in point if self.files.key(line) in self.swept)
                raise FacetorchError(
                    f"{job}: the swept YAML files disagree on hydra.{part}, and a sweep has one {part}; "
                    "set it on the command line, or sweep them separately"
                )
        return config


def _objective(job: Job, name: str) -> float:
    if state(job.folder) != "ok":
        return float("nan")
    values, column = measures(read_metrics(job.folder)), name.removeprefix("scores.")
    if column not in values:
        raise FacetorchError(f"objective={name}: this run has no such figure; see the columns of summary.csv")
    return values[column]
