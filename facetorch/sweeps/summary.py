"""A sweep's summary, made from its jobs' files: a row a job, and the mean and spread over seeds."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, Self

from facetorch.errors import FacetorchError
from facetorch.evaluation.run import read_metrics
from facetorch.report.formats import Cell, Table
from facetorch.report.tables import ROW_NORMALIZED, UNSUPPORTED, Metrics, footnotes, percent, rate_names
from facetorch.storage import jobs
from facetorch.storage.spreadsheet import write_csv

SUMMARIES = ("summary.csv", "summary_mean.csv", "summary.png", "summary.pdf")
SEEDS = ("seed", "dataset.seed", "protocol.seed")
GROUPS = ("method", "normalize", "dataset", "protocol")  # choosing one sets many keys
COST = "seconds.scoring"  # describing and matching, whichever job paid for it: comparable between jobs


def check_free(folder: Path) -> None:
    """A summary only ever replaces the summary of the jobs beside it."""
    taken = [name for name in SUMMARIES if (folder / name).exists()]
    if taken and not any(folder.glob(f"*/{jobs.CLAIM}")):
        raise FacetorchError(f"{folder} holds {taken[0]} from something else; choose another --out")


def measures(metrics: Metrics) -> dict[str, float | None]:
    """A run's figures, by their column in summary.csv: `<channel>.<group>.<rate>` and `seconds.<stage>`."""
    names = rate_names(metrics)
    rates = {f"{prefix}.{name}": entry.get(name) for prefix, entry in _entries(metrics) for name in names}
    seconds = {f"seconds.{stage}": value for stage, value in metrics["seconds"].items()}
    return rates | seconds | {COST: sum(metrics.get("work", {}).get("scoring_seconds", {}).values())}


def _entries(metrics: Metrics) -> list[tuple[str, Metrics]]:
    return [(f"{name}.{group}", entry) for name, groups in metrics["scores"].items() for group, entry in groups.items()]


@dataclass(frozen=True)
class Row:
    name: str
    status: str
    keys: dict[str, Any]  # every setting, and `data` and `code`
    swept: Sequence[str]
    values: dict[str, float | None]
    marks: dict[str, str]  # by column, for the rates that need a footnote
    about: dict[str, Any]

    @classmethod
    def read(cls, folder: Path) -> Self:
        keys, swept = {}, []
        try:
            claim = jobs.read_claim(folder) or {}
            keys, swept = claim["settings"] | {name: claim[name][:8] for name in ("data", "code")}, [*claim["swept"]]
            if (status := jobs.state(folder)) != "ok":
                return cls(
                    folder.name,
                    status,
                    keys,
                    swept,
                    {},
                    {},
                    {"error": jobs.reason(folder)} if status == "failed" else {},
                )
            metrics = read_metrics(folder)
        except FacetorchError as error:
            return cls(folder.name, "failed", keys, swept, {}, {}, {"error": str(error)})
        values = measures(metrics)
        unsupported = [f"{prefix}.{name}" for prefix, entry in _entries(metrics) for name in entry["unsupported"]]
        marks = {name: ROW_NORMALIZED for name in values if name.partition(".")[0] in metrics["row_normalized"]}
        marks |= dict.fromkeys(unsupported, UNSUPPORTED)
        about = {name: metrics.get(name) for name in ("device", "matcher", "synthetic", "protocol_hash")}
        about["failed_scans"] = sum(side["failed"] for side in metrics["failures"].values())
        about |= {"unsupported": " ".join(unsupported), "row_normalized": " ".join(metrics["row_normalized"])}
        return cls(folder.name, "ok", keys, swept, values, marks, about)


@dataclass(frozen=True)
class Point:
    """The jobs that differ only in their seeds."""

    keys: dict[str, Any]
    rows: list[Row]

    def values(self, column: str) -> list[float]:
        return [value for row in self.rows if (value := row.values.get(column)) is not None]

    def mean(self, column: str) -> float | None:
        return fmean(values) if (values := self.values(column)) else None

    def spread(self, column: str) -> float | None:
        """The sample standard deviation."""
        return stdev(values) if len(values := self.values(column)) > 1 else None

    def mark(self, column: str) -> str:
        return min((row.marks[column] for row in self.rows if column in row.marks), default="")


@dataclass(frozen=True)
class Sweep:
    folder: Path
    keys: list[str]  # what the jobs differ in
    rows: list[Row]

    @classmethod
    def read(cls, folder: Path) -> Self:
        claims = sorted(folder.glob(f"*/{jobs.CLAIM}"))
        if not claims:
            raise FacetorchError(f"{folder}: no jobs here; give the --out folder of `facetorch evaluate -m`")
        rows = [Row.read(claim.parent) for claim in claims]
        keys = sorted(_distinguishing(rows), key=SEEDS.__contains__)
        return cls(folder, keys, sorted(rows, key=lambda row: [order(row.keys.get(name)) for name in keys]))

    @property
    def axes(self) -> list[str]:
        return [name for name in self.keys if name not in SEEDS]

    @property
    def points(self) -> list[Point]:
        return [
            Point({name: rows[0].keys.get(name) for name in self.axes}, rows) for rows in _alike(self.rows, self.axes)
        ]

    @property
    def columns(self) -> list[str]:
        names = dict.fromkeys(name for row in self.rows for name in row.values)
        return sorted(names, key=lambda name: name.startswith("seconds."))

    @property
    def synthetic(self) -> bool:
        return any(row.about.get("synthetic") for row in self.rows)

    def shown(self, metric: str | None) -> list[str]:
        """The columns for the closing table and the picture, besides the time."""
        if metric is None:
            return [name for name in self.columns if name.endswith(".all.rank1")]
        if (metric := metric.removeprefix("scores.")) not in self.columns or metric.startswith("seconds."):
            raise FacetorchError(f"--metric {metric}: not a rate in summary.csv, such as shape.all.eer")
        return [metric]

    def save(self, metric: str | None = None) -> list[Path]:
        shown, columns = self.shown(metric), self.columns
        each_csv, mean_csv, *pictures = (self.folder / name for name in SUMMARIES)
        each = (
            {name: row.keys.get(name) for name in self.keys}
            | {"status": row.status}
            | {name: row.values.get(name) for name in columns}
            | {"job": row.name, "error": ""}
            | row.about
            for row in self.rows
        )
        write_csv(each_csv, each)
        write_csv(mean_csv, (_averaged(point, columns) for point in self.points))
        if not shown:
            return [each_csv, mean_csv]
        from facetorch.sweeps.figure import save_figure

        save_figure(self, shown, pictures)
        return [each_csv, mean_csv, *pictures]

    def table(self, metric: str | None = None) -> Table:
        shown, rows = self.shown(metric), []
        for point in self.points:
            counts = Counter(row.status for row in point.rows)
            status = ", ".join(f"{count} {status}" for status, count in counts.items())
            cells = [Cell(text(value)) for value in point.keys.values()] + [Cell(status)]
            rows.append(cells + [_cell(point, name) for name in (*shown, COST)])
        notes = ["Rates in percent, as the mean and standard deviation over seeds. Seconds: describing and matching."]
        notes += ["These faces are synthetic: the rates say nothing about real scans."] * self.synthetic
        for row in self.rows:
            if row.status != "ok":
                notes.append(f"{row.name}: {row.about.get('error') or 'incomplete; repeat the sweep to resume it'}")
        return Table([*self.axes, "Jobs", *shown, "Seconds"], rows, len(self.axes) + 1, footnotes(rows), notes)


def _averaged(point: Point, columns: Sequence[str]) -> dict[str, Any]:
    row = point.keys | {"jobs": len(point.rows), "jobs_ok": sum(row.status == "ok" for row in point.rows)}
    for name in columns:
        row |= {f"{name}.mean": point.mean(name), f"{name}.std": point.spread(name)}
    for label in "unsupported", "row_normalized":
        row[label] = " ".join(dict.fromkeys(word for job in point.rows for word in job.about.get(label, "").split()))
    return row | {"synthetic": any(job.about.get("synthetic") for job in point.rows)}


def _cell(point: Point, column: str) -> Cell:
    show = (lambda seconds: f"{seconds:.1f}") if column == COST else percent
    if (mean := point.mean(column)) is None:
        return Cell("n/a")
    spread = point.spread(column)
    return Cell(show(mean), point.mark(column), "" if spread is None else f"+-{show(spread)}")


def _distinguishing(rows: Sequence[Row]) -> list[str]:
    """The swept keys, and whatever else differs without following from them, so that no mean mixes unlike jobs."""
    keys = list(dict.fromkeys(name for row in rows for name in row.swept))
    known = [row for row in rows if row.keys]
    for name in dict.fromkeys(name for row in known for name in row.keys):
        causes = [key for key in keys if key in GROUPS or (name == "data" and key.startswith("dataset."))]
        if name not in keys and any(len(_alike(group, [name])) > 1 for group in _alike(known, causes)):
            keys.append(name)
    return keys


def _alike(rows: Iterable[Row], keys: Sequence[str]) -> list[list[Row]]:
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(repr([row.keys.get(name) for name in keys]), []).append(row)
    return list(groups.values())


def order(value: Any) -> tuple[float, str]:
    """Numbers by their value, then words."""
    return (value, "") if isinstance(value, int | float) else (float("inf"), text(value))


def text(value: Any) -> str:
    return "" if value is None else f"{value:g}" if isinstance(value, float) else str(value)
