"""A comparison's folder: its tables, its figures and its page."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from facetorch.comparison.notes import leaks
from facetorch.comparison.outcome import Comparison
from facetorch.comparison.pairs import Row
from facetorch.errors import FacetorchError
from facetorch.evaluation.run import write_json
from facetorch.report.figures import SYNTHETIC, RenderedFigure, file_names, render_breakdowns, render_figures
from facetorch.report.folder import write_files
from facetorch.report.formats import printable
from facetorch.report.page import templates
from facetorch.report.tables import spreadsheet_row
from facetorch.storage.outputs import Outputs
from facetorch.storage.spreadsheet import write_csv

CURVES = ("cmc", "roc", "det", "open_set")


def write_comparison(comparison: Comparison, out: Path) -> None:
    if out.is_file():
        raise FacetorchError(f"{out}: this is a file; give a folder")
    tables = {"table": comparison.table()}
    if comparison.family:
        tables["differences"] = comparison.differences()
    breakdowns = {column: comparison.breakdown(column) for column in comparison.columns}
    figures = _figures(comparison)
    page = templates().get_template("compare.html")
    text = page.render(data=comparison.data, tables=tables, breakdowns=breakdowns, figures=figures)
    tables |= {name: breakdowns[column] for column, name in file_names(breakdowns).items()}
    patterns = "differences.*", "by_*", "figures/*"
    earlier = [path.relative_to(out).as_posix() for pattern in patterns for path in out.glob(pattern)]
    with Outputs(out, "compare").writing(outdated=earlier) as new:
        write_files(new, text, tables, figures)
        write_csv(new / "table.csv", _rows(comparison))
        write_json(new / "comparison.json", comparison.as_json())


def _figures(comparison: Comparison) -> list[RenderedFigure]:
    labels, shared = _labels(comparison.curves)
    notes = [f"All curves: {printable(shared)}."] if shared else []
    notes += [SYNTHETIC] if comparison.synthetic else []
    notes += map(printable, leaks(comparison.entrants))
    curves = dict(zip(labels, comparison.curves, strict=True))
    figures = []
    for group in comparison.groups:
        results = {label: {"all": row.groups[group]} for label, row in curves.items() if group in row.groups}
        if group == "all":
            figures += render_figures(results, notes, CURVES)
        else:
            drawn = render_figures(results, [f"{group.capitalize()} probes.", *notes], CURVES)
            figures += [figure._replace(name=f"{figure.name}_{group}") for figure in drawn]
    by_column = {
        column: {label: comparison.results_by(column, row) for label, row in curves.items()}
        for column in comparison.columns
    }
    return figures + render_breakdowns(comparison.columns, by_column, comparison.rates[0], notes)


def _labels(rows: Sequence[Row]) -> tuple[list[str], str]:
    """A different label for each row, and what is taken out of them because all say it."""
    parts = [row.label.split(", ") for row in rows]
    shared = [part for part in parts[0] if all(part in others for others in parts)]
    if any(set(each) <= set(shared) for each in parts):
        shared = []
    labels = [", ".join(part for part in each if part not in shared) for each in parts]
    distinct = [label if labels.count(label) == 1 else f"{label} ({at})" for at, label in enumerate(labels, 1)]
    return distinct, ", ".join(shared)


def _rows(comparison: Comparison) -> Iterator[dict[str, Any]]:
    """Every rate as a fraction: the expression groups, then the breakdowns."""
    names = list(dict.fromkeys(rate for row in comparison.rows for rate in row.groups["all"].estimates))
    for column in "", *comparison.columns:
        for row in comparison.rows:
            for group, result in (comparison.results_by(column, row) if column else row.groups).items():
                yield {
                    "run": row.entrant.name,
                    "channel": row.channel,
                    "by": column,
                    "group": group,
                    **spreadsheet_row(result.summary(), names),
                    "row_normalized": result.row_normalized,
                    "synthetic": bool(row.entrant.source.info.get("synthetic")),
                }
