"""A sweep's summary, made from its jobs' files: a row a job, and the mean and spread over seeds."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import isnan, nan
from pathlib import Path
from typing import Any

import pandas as pd

from facetorch.errors import FacetorchError
from facetorch.evaluation.run import read_metrics
from facetorch.report.findings import LABELS, findings_text
from facetorch.report.formats import ROW_NORMALIZED, UNSUPPORTED, Cell, Table, setting_text
from facetorch.report.tables import SYNTHETIC, Metrics, percent, rate_names
from facetorch.storage.jobs import CLAIM, read_claim, reason, state
from facetorch.storage.outputs import Outputs
from facetorch.storage.spreadsheet import write_csv

SUMMARIES = ("summary.csv", "summary_mean.csv", "summary.png", "summary.pdf")
SEEDS = ("seed", "dataset.seed", "protocol.seed", "degrade.seed")
DATA = "DATA"  # the key of a sweep over several sets of scans
GROUPS = (DATA, "method", "normalize", "dataset", "protocol")  # choosing one sets many keys
COST = "seconds.scoring"  # describing and matching, whichever job paid for it: comparable between jobs


def check_free(folder: Path) -> None:
    """Raise if a summary would replace anything but an earlier summary."""
    outputs, means = Outputs(folder, "summary"), folder / "summary_mean.csv"
    if means.is_file() and b"jobs,jobs_ok," in means.read_bytes():
        outputs.adopt(SUMMARIES)
    outputs.check(SUMMARIES)


def measures(metrics: Metrics) -> dict[str, float]:
    """A run's figures, by their column in summary.csv: `<channel>.<group>.<rate>` and `seconds.<stage>`."""
    names = rate_names(metrics)
    figures: dict[str, float] = {}
    for prefix, rates in _rates(metrics):
        figures |= {f"{prefix}.{name}": nan if rates.get(name) is None else rates[name] for name in names}
    figures |= {f"seconds.{stage}": value for stage, value in metrics["seconds"].items()}
    return figures | {COST: sum(metrics.get("work", {}).get("scoring_seconds", {}).values())}


def _rates(metrics: Metrics) -> list[tuple[str, Metrics]]:
    return [(f"{name}.{group}", rates) for name, groups in metrics["scores"].items() for group, rates in groups.items()]


@dataclass
class JobRow:
    """What one job's folder says."""

    about: dict[str, Any]  # the last columns of summary.csv
    status: str = "failed"
    settings: dict[str, Any] = field(default_factory=dict)  # with hashes of the `data` and the `code`
    swept: Sequence[str] = ()
    figures: dict[str, float] = field(default_factory=dict)


def _read_job(folder: Path) -> JobRow:
    job = JobRow({"job": folder.name, "error": ""})
    try:
        claim = read_claim(folder) or {}
        job.settings = claim["settings"] | claim["swept"] | {name: claim[name][:8] for name in ("data", "code")}
        job.swept = list(claim["swept"])
        job.status = state(folder)
        if job.status == "failed":
            job.about["error"] = reason(folder)
        if job.status != "ok":
            return job
        metrics = read_metrics(folder)
    except FacetorchError as error:
        job.status, job.about["error"] = "failed", str(error)
        return job
    job.figures = measures(metrics)
    unsupported = [f"{prefix}.{name}" for prefix, rates in _rates(metrics) for name in rates["unsupported"]]
    job.about |= {name: metrics.get(name) for name in ("device", "matcher", "synthetic", "protocol_hash")}
    job.about["failed_scans"] = sum(side["failed"] for side in metrics["failures"].values())
    job.about |= metrics.get("findings", {})
    job.about |= {"unsupported": " ".join(unsupported), "row_normalized": " ".join(metrics["row_normalized"])}
    return job


class Summary:
    """The jobs in a sweep's folder. A point is the jobs that differ only in their seeds."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.jobs = [_read_job(claim.parent) for claim in sorted(folder.glob(f"*/{CLAIM}"))]
        if not self.jobs:
            raise FacetorchError(f"{folder}: no jobs here; give the --out folder of `facetorch evaluate -m`")
        self.swept = list(dict.fromkeys(name for job in self.jobs for name in job.swept))
        self.keys = sorted(self._distinguishing_keys(), key=lambda name: name in SEEDS)
        self.axes = [name for name in self.keys if name not in SEEDS]
        self.jobs.sort(key=lambda job: [order(job.settings.get(name)) for name in self.keys])
        figures = pd.DataFrame([job.figures for job in self.jobs], dtype=float)
        self.columns = sorted(figures.columns, key=lambda name: name.startswith("seconds."))
        self.points = self._average(figures)  # the rows of summary_mean.csv
        self.synthetic = any(point["synthetic"] for point in self.points)

    def _distinguishing_keys(self) -> list[str]:
        """The swept keys, and whatever else differs without following from them, so that no mean mixes unlike jobs."""
        settings = pd.DataFrame([job.settings for job in self.jobs if job.settings], dtype=object)
        settings = settings.where(settings.notna(), None).map(repr)  # lists cannot be grouped
        keys = list(self.swept)
        for name in settings.columns[settings.nunique() > 1].difference(keys, sort=False):
            causes = [key for key in keys if key in GROUPS or (name == "data" and key.startswith("dataset."))]
            if not causes or settings.groupby(causes)[name].nunique().max() > 1:
                keys.append(name)
        return keys

    def _average(self, figures: pd.DataFrame) -> list[dict[str, Any]]:
        labels = pd.Series([repr(_select(job.settings, self.axes)) for job in self.jobs])
        grouped = figures.groupby(labels, sort=False)
        means, spreads = grouped.mean().to_dict("index"), grouped.std().to_dict("index")
        points = []
        for label, members in labels.groupby(labels, sort=False):
            jobs = [self.jobs[index] for index in members.index]
            point = _select(jobs[0].settings, self.axes)
            point |= {"jobs": len(jobs), "jobs_ok": sum(job.status == "ok" for job in jobs)}
            for name in self.columns:
                point |= {f"{name}.mean": means[label][name], f"{name}.std": spreads[label][name]}
            for caveat in "unsupported", "row_normalized":
                words = " ".join(job.about.get(caveat, "") for job in jobs).split()
                point[caveat] = " ".join(dict.fromkeys(words))
            points.append(point | {"synthetic": any(job.about.get("synthetic") for job in jobs)})
        return points

    def shown(self, metric: str | None) -> list[str]:
        """The columns for the closing table and the picture, besides the time."""
        if metric is None:
            return [name for name in self.columns if name.endswith(".all.rank1")]
        metric = metric.removeprefix("scores.")
        if metric not in self.columns or metric.startswith("seconds."):
            raise FacetorchError(f"--metric {metric}: not a rate in summary.csv, such as shape.all.eer")
        return [metric]

    def save(self, metric: str | None = None) -> list[Path]:
        shown = self.shown(metric)
        check_free(self.folder)
        rows = [
            _select(job.settings, self.keys) | {"status": job.status} | _select(job.figures, self.columns) | job.about
            for job in self.jobs
        ]
        with Outputs(self.folder, "summary").writing(outdated=SUMMARIES) as new:
            each_csv, mean_csv, *pictures = (new / name for name in SUMMARIES)
            write_csv(each_csv, rows)
            write_csv(mean_csv, self.points)
            if shown:
                from facetorch.sweeps.figure import save_figure

                save_figure(self, shown, pictures)
        return [self.folder / name for name in SUMMARIES if (self.folder / name).exists()]

    def table(self, metric: str | None = None) -> Table:
        shown, rows = self.shown(metric), []
        for point in self.points:
            labels = [Cell(setting_text(point[name])) for name in self.axes]
            finished = Cell(f"{point['jobs_ok']} of {point['jobs']} ok")
            rows.append([*labels, finished, *(_cell(point, name) for name in (*shown, COST))])
        notes = ["Rates in percent, as the mean and standard deviation over seeds. Seconds: describing and matching."]
        if self.synthetic:
            notes.append(SYNTHETIC)
        findings = findings_text({name: max(job.about.get(name, 0) for job in self.jobs) for name in LABELS})
        if findings:
            notes.append(f"{findings} These are the most in any job; summary.csv has each job's.")
        for job in self.jobs:
            if job.status != "ok":
                notes.append(f"{job.about['job']}: {job.status}; {job.about['error'] or 'repeat the sweep to resume'}")
        return Table([*self.axes, "Jobs", *shown, "Seconds"], rows, len(self.axes) + 1, notes)


def _select(values: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: values.get(name) for name in names}


def _cell(point: Mapping[str, Any], column: str) -> Cell:
    show = "{:.1f}".format if column == COST else percent
    mean, spread = point.get(f"{column}.mean", nan), point.get(f"{column}.std", nan)
    if isnan(mean):
        return Cell("n/a")
    return Cell(show(mean), mark(point, column), "" if isnan(spread) else f"+-{show(spread)}")


def mark(point: Mapping[str, Any], column: str) -> str:
    """The sign of the footnote that a rate needs, if any."""
    if column in point["unsupported"].split():
        return UNSUPPORTED
    return ROW_NORMALIZED if column.partition(".")[0] in point["row_normalized"].split() else ""


def order(value: Any) -> tuple[float, str]:
    """Numbers by their value, then words."""
    return (value, "") if isinstance(value, int | float) else (float("inf"), setting_text(value))
