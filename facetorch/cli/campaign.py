"""Running what `facetorch evaluate` was asked for: one job, or a sweep."""

from collections.abc import Sequence
from pathlib import Path

from hydra.core.utils import JobReturn, JobStatus
from omegaconf import OmegaConf

from facetorch.cli import summarize
from facetorch.cli.config import composer, validated
from facetorch.cli.launchers import Launcher
from facetorch.cli.planner import Planned, Planner
from facetorch.cli.schema import NOT_IN_RESULTS
from facetorch.cli.tasks import Task
from facetorch.devices import resolve_device
from facetorch.errors import FacetorchError
from facetorch.evaluation.run import read_metrics
from facetorch.pipeline.blocks import Shard
from facetorch.pipeline.evaluate import run_job
from facetorch.pipeline.experiment import device_name
from facetorch.pipeline.job import file_name
from facetorch.report.tables import Metrics, closing_table
from facetorch.storage import jobs
from facetorch.storage.keys import key, within
from facetorch.sweeps.summary import check_free, measures, text

RUNS = Path("runs")
LOGS = ".submitit"


def show(overrides: Sequence[str], config_dir: Path | None) -> int:
    validated(hydra := composer(config_dir), overrides)
    print(OmegaConf.to_yaml(hydra.compose(overrides)[0]), end="")
    return 0


def single(planner: Planner, overrides: Sequence[str], out: Path | None) -> int:
    validated(planner.hydra, overrides)
    launcher = Launcher(planner.hydra.base(overrides).hydra.launcher)
    config = planner.config(overrides, launcher.local)
    job = planner.plan(config, out or RUNS).job
    if out is None:
        job = job.in_subfolder(f"{planner.data_name}_{config.listed['method']}")
    if job.finished():
        print(f"Already finished in {job.folder}")
    elif launcher.kind == "basic" and config.shards == 1:
        device = resolve_device(config.device)
        print(f"Device: {device} ({device_name(device)}). Matcher: {job.experiment.matcher(device)}.", flush=True)
        run_job(job, progress=True)
    else:
        _execute([Planned(job, config)], launcher, job.folder / LOGS)
        if (state := jobs.state(job.folder)) == "failed":
            raise FacetorchError(f"{jobs.reason(job.folder)} (traceback in {job.folder / jobs.ERROR})")
        if state == "incomplete":
            raise FacetorchError(f"{job.folder}: incomplete; repeat the command to resume it")
    metrics = read_metrics(job.folder)
    seconds = ", ".join(f"{stage} {value:.1f}" for stage, value in metrics["seconds"].items())
    print(f"\n{closing_table(metrics)}\n\n{_hardware(metrics)}. Seconds: {seconds}.\nResults: {job.folder}")
    return 0


def sweep(planner: Planner, overrides: Sequence[str], out: Path | None) -> int:
    hydra = planner.hydra
    fixed = [line for line in overrides if not hydra.parse(line).is_sweep_override()]
    if odd := [line for line in overrides if line not in fixed and hydra.parse(line).is_hydra_override()]:
        raise FacetorchError(f"{odd[0]}: Hydra's own keys cannot be swept")
    base = hydra.base(fixed)
    params = OmegaConf.to_container(base.hydra.sweeper.get("params") or OmegaConf.create())
    assert isinstance(params, dict)
    swept = [str(name).lstrip("+") for name in params]
    swept += [hydra.parse(line).key_or_group for line in overrides if line not in fixed]
    if out is None:  # named without the swept values, so that a grid can grow
        ignored = *NOT_IN_RESULTS, "hydra", "hydra/launcher"
        deciding = sorted(line for line in fixed if not within(hydra.parse(line).key_or_group, ignored))
        label = file_name(f"{planner.data_name}_sweep_{','.join(sorted(swept))}")
        out = (RUNS / f"{label}_{key(str(planner.data), deciding, sorted(swept))[:8]}").absolute()

    check_free(out)
    runner = _Sweep(planner, Launcher(base.hydra.launcher), out, swept)
    if base.hydra.sweeper._target_.endswith(".BasicSweeper"):
        runner.run(hydra.grid(overrides, params))  # type: ignore[arg-type]
    else:
        hydra.optimize(base, overrides, runner, out)
    summarize.summarize(out)
    return int(any(jobs.state(folder) != "ok" for folder in runner.folders))


class _Sweep:
    def __init__(self, planner: Planner, launcher: Launcher, out: Path, swept: Sequence[str]) -> None:
        self.planner, self.launcher, self.out, self.swept = planner, launcher, out, swept
        self.folders: set[Path] = set()

    def run(self, points: Sequence[Sequence[str]]) -> list[Planned]:
        configs = [self.planner.config(point, self.launcher.local) for point in points]
        planned = []
        for config in configs:
            job = self.planner.plan(config, self.out, self.swept).job
            label = ",".join(f"{name}={text(value)}" for name, value in job.swept.items())
            planned.append(Planned(job.in_subfolder(label), config))
        distinct = {item.job.folder: item for item in planned}
        self.folders |= set(distinct)
        unfinished = [item for item in distinct.values() if not item.job.finished()]
        print(f"{len(distinct)} jobs in {self.out}: {len(distinct) - len(unfinished)} already finished", flush=True)
        _execute(unfinished, self.launcher, self.out / LOGS)
        return planned

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> list[JobReturn]:
        """What an optimising sweeper calls. Each job returns its `objective`, or NaN if it failed."""
        planned = self.run(job_overrides)
        return [
            JobReturn(overrides=list(point), status=JobStatus.COMPLETED, _return_value=_objective(item))
            for point, item in zip(job_overrides, planned, strict=True)
        ]


def _objective(planned: Planned) -> float:
    if jobs.state(planned.job.folder) != "ok":
        return float("nan")
    values, name = measures(read_metrics(planned.job.folder)), planned.config.objective
    if (column := name.removeprefix("scores.")) not in values:
        raise FacetorchError(f"objective={name}: this run has no such figure; see the columns of summary.csv")
    return float("nan") if (value := values[column]) is None else value


def _execute(planned: Sequence[Planned], launcher: Launcher, logs: Path) -> None:
    """Shards first, and then whole jobs, which for a sharded one is the merge."""
    for item in planned:
        item.job.claim()
    pack = max((item.config.pack for item in planned), default=1)
    shards = [Task(item.job, Shard(i, n)) for item in planned if (n := item.config.shards) > 1 for i in range(n)]
    broken = set()
    for count, (task, ok) in enumerate(launcher.run(shards, pack, logs), 1):
        print(f"[shard {count}/{len(shards)}] {task.job.folder.name}: {'ok' if ok else 'failed'}", flush=True)
        broken |= set() if ok else {task.job}
    whole = [Task(item.job) for item in planned if item.job not in broken]
    for count, (task, _) in enumerate(launcher.run(whole, pack, logs), 1):
        outcome: str = jobs.state(task.job.folder)
        if outcome == "ok":
            metrics = read_metrics(task.job.folder)
            outcome = f"ok in {metrics['seconds']['total']:.1f} s. {_hardware(metrics)}"
        print(f"[{count}/{len(whole)}] {task.job.folder.name}: {outcome}", flush=True)


def _hardware(metrics: Metrics) -> str:
    return f"Device: {metrics['device']} ({metrics['device_name']}). Matcher: {metrics['matcher']}"
