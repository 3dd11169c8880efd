"""report.html: one file that needs no network and runs no script. It shows no face."""

from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from facetorch.metrics.mistakes import Mistake
from facetorch.metrics.rates import MEASURED, Results
from facetorch.metrics.scores import Scores
from facetorch.report import tables
from facetorch.report.formats import Cell, Table, printable
from facetorch.report.tables import Metrics

if TYPE_CHECKING:
    from facetorch.report.figures import Picture

FAILURES_SHOWN = 200
SHOWN_ELSEWHERE = ("settings", "versions", "notes", "unread")


@cache
def templates() -> Environment:
    """The package's page templates. Every value is escaped."""
    return Environment(
        loader=PackageLoader("facetorch.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )


def render(
    scores: Scores, results: Results, scans: list[dict[str, Any]], metrics: Metrics, pictures: Sequence["Picture"]
) -> str:
    failed = [row for row in scans if row.get("status") == "failed"]
    raw = [name for name in scores.channels if name not in metrics["row_normalized"]] or [*scores.channels]
    channel = "fused" if "fused" in raw else raw[0]
    mistakes = results.mistakes[channel]
    about = {key: value for key, value in metrics.items() if key not in SHOWN_ELSEWHERE + MEASURED}
    every_rate = tables.rate_names(metrics)
    return (
        templates()
        .get_template("report.html")
        .render(
            data=str(metrics.get("data") or ""),
            sizes=_sizes(scores),
            remarks=tables.remarks(metrics),
            caption=tables.caption(metrics),
            headline=tables.rates_table(metrics),
            others=tables.rates_table(metrics, names=[name for name in every_rate if name not in tables.HEADLINE]),
            thresholds=tables.thresholds_table(metrics),
            pictures=[(picture, b64encode(picture.png).decode()) for picture in pictures],
            breakdowns={column: tables.rates_table(metrics, column) for column in metrics["breakdowns"]},
            failure_rates=_failure_rates(metrics),
            failed=_failed_scans(failed),
            channel=channel,
            misses=_mistakes(mistakes.misses, scores),
            lookalikes=_mistakes(mistakes.lookalikes, scores),
            timings=_timings(metrics["seconds"]),
            facts={
                "Run": dict(_flatten(about)),
                "Versions": dict(_flatten(metrics.get("versions") or {})),
                "Settings": dict(_flatten((metrics.get("settings") or {}) | {"reporting": metrics["reporting"]})),
            },
        )
    )


def _sizes(scores: Scores) -> str:
    probes, gallery = scores.probe_subjects, scores.gallery_subjects
    return (
        f"{len(probes):,} probes of {len(set(probes)):,} people against "
        f"{len(gallery):,} gallery scans of {len(set(gallery)):,} people"
    )


def _failure_rates(metrics: Metrics) -> Table:
    names = {"enrol": "To enrol (gallery scans)", "acquire": "To acquire (probes)"}
    rows = [
        [Cell(names[side]), Cell(f"{entry['failed']:,} of {entry['scans']:,}"), Cell(tables.percent(entry["rate"]))]
        for side, entry in metrics["failures"].items()
    ]
    return Table(["Failure", "Scans", "Percent"], rows, 1)


def _failed_scans(failed: Sequence[Mapping[str, Any]]) -> Table:
    keys = "path", "subject", "role", "reason"
    rows = [[Cell(str(row.get(key) or "")) for key in keys] for row in failed[:FAILURES_SHOWN]]
    notes = [f"{len(failed) - len(rows):,} more are in scans.csv."] if len(failed) > len(rows) else []
    return Table(["Scan", "Person", "Role", "Reason"], rows, len(keys), notes=notes)


def _mistakes(mistakes: Sequence[Mistake], scores: Scores) -> Table:
    rows = [
        [
            Cell(scores.probe_subjects[each.probe], aside=scores.probe_paths[each.probe]),
            Cell(scores.gallery_subjects[each.rival], aside=scores.gallery_paths[each.rival]),
            Cell(f"{each.rival_distance:.4g}"),
            Cell("n/a" if each.mate_distance is None else f"{each.mate_distance:.4g}"),
            Cell(str(each.rank or "n/a")),
        ]
        for each in mistakes
    ]
    return Table(["Probe", "Nearest other person", "Their distance", "Own distance", "Own rank"], rows, 2)


def _timings(seconds: Mapping[str, float | None]) -> Table:
    rows = [[Cell(stage), Cell(f"{spent:,.2f}")] for stage, spent in seconds.items() if spent is not None]
    return Table(["Stage", "Seconds"], rows, 1)


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Nested values under the dotted keys that set them."""
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            text = f"{value:g}" if isinstance(value, float) else str(value)
            yield f"{prefix}{key}", "null" if value is None else text
