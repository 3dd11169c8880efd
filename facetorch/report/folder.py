"""Everything in a run's folder that is there to be read or put in a paper."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from facetorch.metrics.rates import Results
from facetorch.metrics.scores import Scores
from facetorch.report.figures import SYNTHETIC, RenderedFigure, render_breakdowns, render_figures
from facetorch.report.findings import leak_notes
from facetorch.report.formats import Table, as_latex, as_markdown
from facetorch.report.names import method_name
from facetorch.report.page import render
from facetorch.report.tables import Metrics, headline_table, rate_names, spreadsheet_row
from facetorch.storage.files import replacing
from facetorch.storage.spreadsheet import write_csv


def write_report(out: Path, scores: Scores, results: Results, scans: Sequence[dict], metrics: Metrics) -> None:
    """report.html, the table in three formats, and figures/."""
    notes, reporting = [SYNTHETIC] if metrics.get("synthetic") else [], metrics["reporting"]
    notes += leak_notes([metrics.get("findings", {})])
    figures = render_figures(results.scores, notes)
    if reporting["by"] or reporting["bins"]:  # those that were asked for
        figures += render_breakdowns(results.columns, results.breakdowns, "rank1", notes)
    write_files(out, render(scores, scans, metrics, figures), {"table": headline_table(metrics)}, figures)
    write_csv(out / "table.csv", _rows(metrics))


def write_files(out: Path, page: str, tables: Mapping[str, Table], figures: Sequence[RenderedFigure]) -> None:
    """report.html, each table as Markdown and LaTeX, and each figure as PNG and PDF."""
    files = {"report.html": page.encode()}
    for name, table in tables.items():
        files |= {f"{name}.md": as_markdown(table).encode(), f"{name}.tex": as_latex(table).encode()}
    for figure in figures:
        files |= figure.files()
    (out / "figures").mkdir(exist_ok=True)
    for name, content in files.items():
        with replacing(out / name) as file:
            file.write(content)


def _rows(metrics: Metrics) -> Iterator[dict[str, Any]]:
    """Every rate as a fraction, with its interval and marks: the expression groups, then the breakdowns."""
    names, method = rate_names(metrics), method_name(metrics)
    for column, channels in [("", metrics["scores"]), *metrics["breakdowns"].items()]:
        for channel, groups in channels.items():
            for group, entry in groups.items():
                yield {
                    "channel": channel,
                    "by": column,
                    "group": group,
                    **spreadsheet_row(entry, names),
                    "row_normalized": channel in metrics["row_normalized"],
                    "synthetic": bool(metrics.get("synthetic")),
                    "method": method,
                }
