"""report.html: one file that needs no network and runs no script. It shows no face."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from facetorch.metrics.rates import MEASURED
from facetorch.metrics.scores import Scores
from facetorch.metrics.worst_errors import worst_errors
from facetorch.report import tables
from facetorch.report.findings import scan_note
from facetorch.report.formats import printable, setting_text
from facetorch.report.names import title
from facetorch.report.tables import Metrics
from facetorch.storage.keys import flatten

SHOWN_ELSEWHERE = (*MEASURED, "settings", "versions", "notes", "unread", "findings", "skipped")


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


def render(scores: Scores, scans: Sequence[Mapping[str, Any]], metrics: Metrics, figures: Sequence[Any]) -> str:
    """The page, with the `figures` of `figures.render_figures`."""
    channel = tables.main_channel(list(scores.channels), metrics["row_normalized"])
    misses, lookalikes = worst_errors(scores, channel)
    facts = {
        "Run": {key: value for key, value in metrics.items() if key not in SHOWN_ELSEWHERE},
        "Versions": metrics.get("versions") or {},
        "Settings": (metrics.get("settings") or {}) | {"reporting": metrics["reporting"]},
    }
    template = templates().get_template("report.html")
    return template.render(
        data=title(metrics),
        tables=tables,
        metrics=metrics,
        scores=scores,
        figures=figures,
        failed=[row for row in scans if row.get("status") == "failed"],
        noted=[(row, scan_note(row)) for row in scans if row.get("status") != "failed" and scan_note(row)],
        channel=channel,
        misses=misses,
        lookalikes=lookalikes,
        facts={heading: _as_text(values) for heading, values in facts.items()},
    )


def _as_text(values: Mapping[str, Any]) -> dict[str, str]:
    """Nested values under the dotted keys that set them."""
    return {key: "null" if value is None else setting_text(value) for key, value in flatten(values).items()}
