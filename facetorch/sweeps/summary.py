"""A sweep's summary, made from its jobs' files: a row a job, and the means over seeds."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import isnan, nan
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from facetorch.checks import check_among, checked
from facetorch.errors import FacetorchError
from facetorch.evaluation.run import read_metrics
from facetorch.metrics.seeds import mean_interval
from facetorch.report.findings import findings_text, most_findings
from facetorch.report.formats import ROW_NORMALIZED, UNSUPPORTED, Cell, Table, setting_text
from facetorch.report.names import data_path, short_paths
from facetorch.report.tables import SYNTHETIC, Metrics, bounds, percent, rate_names
from facetorch.report.words import DATA
from facetorch.storage.files import absolute
from facetorch.storage.jobs import CLAIM, read_claim, reason, state
from facetorch.storage.keys import within
from facetorch.storage.outputs import Outputs
from facetorch.storage.spreadsheet import write_csv
from facetorch.sweeps.plot import Plot

SUMMARIES = ("summary.csv", "summary_mean.csv", "summary.png", "summary.pdf")
SEEDS = ("seed", "dataset.seed", "protocol.seed", "degrade.seed")
GROUPS = (DATA, "method", "normalize", "dataset", "protocol")  # choosing one sets many keys
CAUSES = {"data": ["dataset"], "code": ["degrade"]}  # the settings that change these hashes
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
    intervals: dict[str, Sequence[float] | None] = field(default_factory=dict)  # of the figures that are rates
    parts: dict[str, tuple[str, str, str]] = field(default_factory=dict)  # their channel, group and rate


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
    job.figures, job.settings[DATA] = measures(metrics), data_path(metrics)
    for channel, groups in metrics["scores"].items():
        for group, rates in groups.items():
            for name in rate_names(metrics):
                job.parts[f"{channel}.{group}.{name}"] = channel, group, name
                job.intervals[f"{channel}.{group}.{name}"] = rates["intervals"].get(name)
    unsupported = [f"{prefix}.{name}" for prefix, rates in _rates(metrics) for name in rates["unsupported"]]
    job.about |= {name: metrics.get(name) for name in ("device", "matcher", "synthetic", "protocol_hash")}
    job.about["failed_scans"] = sum(side["failed"] for side in metrics["failures"].values())
    job.about |= metrics.get("findings", {})
    job.about |= {"unsupported": " ".join(unsupported), "row_normalized": " ".join(metrics["row_normalized"])}
    return job


class Summary:
    """The jobs in a sweep's folder. A point is the jobs that differ only in their seeds."""

    @checked
    def __init__(self, folder: str | PathLike[str]) -> None:
        self.folder = folder = absolute(folder)
        self.jobs = [_read_job(claim.parent) for claim in sorted(folder.glob(f"*/{CLAIM}"))]
        if not self.jobs:
            raise FacetorchError(f"{folder}: no jobs here; give the --out folder of `facetorch evaluate -m`")
        self.swept = list(dict.fromkeys(name for job in self.jobs for name in job.swept))
        self._name_data()
        self.keys = sorted(self._distinguishing_keys(), key=lambda name: name in SEEDS)
        self.axes = [name for name in self.keys if name not in SEEDS]
        self.jobs.sort(key=lambda job: [order(job.settings.get(name)) for name in self.keys])
        figures = pd.DataFrame([job.figures for job in self.jobs], dtype=float)
        self.columns = sorted(figures.columns, key=lambda name: name.startswith("seconds."))
        self.parts = {column: parts for job in self.jobs for column, parts in job.parts.items()}
        self.channels = list(dict.fromkeys(channel for channel, _, _ in self.parts.values()))
        self._members: list[list[JobRow]] = []  # of each point
        self.points = self._average(figures)  # the rows of summary_mean.csv
        self.synthetic = any(point["synthetic"] for point in self.points)

    def _name_data(self) -> None:
        """DATA by a short name. A job that has not said which it reads is taken to read that of a job with its hash."""
        paths = {job.settings["data"]: job.settings[DATA] for job in self.jobs if DATA in job.settings}
        names = short_paths(list(paths.values())) if len(set(paths.values())) > 1 or DATA in self.swept else {}
        for job in (job for job in self.jobs if job.settings):
            job.settings.pop(DATA, None)
            if names:
                job.settings = {DATA: names.get(paths.get(job.settings["data"], ""), "")} | job.settings

    def _distinguishing_keys(self) -> list[str]:
        """The swept keys, and whatever else differs without following from them, so that no mean mixes unlike jobs."""
        settings = pd.DataFrame([job.settings for job in self.jobs if job.settings], dtype=object)
        settings = settings.where(settings.notna(), None).map(repr)  # lists cannot be grouped
        keys = list(self.swept)
        for name in settings.columns[settings.nunique() > 1].difference(keys, sort=False):
            causes = [key for key in keys if key in GROUPS or within(key, CAUSES.get(name, ()))]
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
            self._members.append(jobs)
            point = _select(jobs[0].settings, self.axes)
            point |= {"jobs": len(jobs), "jobs_ok": sum(job.status == "ok" for job in jobs)}
            for name in self.columns:
                point |= {f"{name}.mean": means[label][name], f"{name}.std": spreads[label][name]}
                if name in self.parts:
                    low, high = mean_interval(job.intervals.get(name) for job in jobs) or (nan, nan)
                    point |= {f"{name}.low": low, f"{name}.high": high}
            for caveat in "unsupported", "row_normalized":
                words = " ".join(job.about.get(caveat, "") for job in jobs).split()
                point[caveat] = " ".join(dict.fromkeys(words))
            points.append(point | {"synthetic": any(job.about.get("synthetic") for job in jobs)})
        return points

    def finished_points(self) -> list[list[Path]]:
        """The folders of each point's finished jobs."""
        folders = [[self.folder / job.about["job"] for job in jobs if job.status == "ok"] for jobs in self._members]
        return list(filter(None, folders))

    def metrics(self, plot: Plot) -> list[str]:
        return [COST if name == "seconds" else name.removeprefix("scores.") for name in plot.metrics]

    def shown(self, plot: Plot) -> list[str]:
        """The columns for the closing table and the figure."""
        if not self.parts:  # no job has finished
            return []
        _, groups, rates = (list(dict.fromkeys(names)) for names in zip(*self.parts.values(), strict=True))
        check_among(plot.channels, self.channels, "--channels {}: not in this sweep")
        check_among([plot.group], groups, "--group {}: not in this sweep")
        shown = []
        for name in self.metrics(plot):
            if name in (*self.parts, COST):
                shown.append(name)
            else:
                known = [*rates, "seconds", f"or a column such as {self.channels[0]}.all.eer"]
                check_among([name], known, "--metric {}: not in this sweep")
                shown += [f"{channel}.{plot.group}.{name}" for channel in plot.channels or self.channels]
        return [column for column in dict.fromkeys(shown) if column in self.columns]

    @checked
    def figure(self, plot: Plot | None = None) -> Any:
        """A matplotlib `Figure`."""
        from facetorch.sweeps.figure import draw

        if not self._has_figures(plot or Plot()):
            raise FacetorchError(f"{self.folder}: nothing to draw; no finished job has this rate")
        return draw(self, plot or Plot())

    @checked
    def save_figure(self, path: str | PathLike[str], plot: Plot | None = None) -> Path:
        """As a PDF, PNG or SVG file, by its suffix."""
        from facetorch.report.style import encode

        path = absolute(path)
        content = encode(self.figure(plot), path.suffix[1:].lower())
        with Outputs(path.parent, "summary").writing() as new:
            (new / path.name).write_bytes(content)
        return path

    def save(self, plot: Plot | None = None) -> list[Path]:
        from facetorch.report.style import encode

        check_free(self.folder)
        figure = self.figure(plot) if self._has_figures(plot or Plot()) else None
        rows = [
            _select(job.settings, self.keys) | {"status": job.status} | _select(job.figures, self.columns) | job.about
            for job in self.jobs
        ]
        with Outputs(self.folder, "summary").writing(outdated=SUMMARIES) as new:
            each_csv, mean_csv, *pictures = (new / name for name in SUMMARIES)
            write_csv(each_csv, rows)
            write_csv(mean_csv, self.points)
            if figure is not None:
                for path in pictures:
                    path.write_bytes(encode(figure, path.suffix[1:]))
        return [self.folder / name for name in SUMMARIES if (self.folder / name).exists()]

    def _has_figures(self, plot: Plot) -> bool:
        return any(not isnan(point[f"{column}.mean"]) for column in self.shown(plot) for point in self.points)

    def table(self, plot: Plot | None = None) -> Table:
        shown, rows = [column for column in self.shown(plot or Plot()) if column != COST], []
        for point in self.points:
            labels = [Cell(setting_text(point[name])) for name in self.axes]
            finished = Cell(f"{point['jobs_ok']} of {point['jobs']} ok")
            rows.append([*labels, finished, *(_cell(point, name) for name in (*shown, COST))])
        notes = ["Rates in percent with 95% intervals from a bootstrap over people. Seconds: describing and matching."]
        if any(point["jobs_ok"] > 1 for point in self.points):
            notes.append("All are means over seeds; summary_mean.csv has the spread between seeds.")
        if self.synthetic:
            notes.append(SYNTHETIC)
        findings = findings_text(most_findings(job.about for job in self.jobs))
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
    mean, low, high = (point.get(f"{column}.{part}", nan) for part in ("mean", "low", "high"))
    if isnan(mean):
        return Cell("n/a")
    return Cell(show(mean), marks(point, column)[:1], "" if isnan(low) else bounds((low, high)))


def marks(point: Mapping[str, Any], column: str) -> str:
    """The signs of the footnotes that a rate needs."""
    signs = UNSUPPORTED if column in point["unsupported"].split() else ""
    return signs + (ROW_NORMALIZED if column.partition(".")[0] in point["row_normalized"].split() else "")


def order(value: Any) -> tuple[float, str]:
    """Nothing first, then numbers by their value, then words."""
    if value in (None, "none"):
        return -float("inf"), ""
    return (value, "") if isinstance(value, int | float) else (float("inf"), setting_text(value))
