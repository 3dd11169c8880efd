"""Everything in a run's folder that is there to be read or put in a paper."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from facetorch.metrics.rates import Results
from facetorch.metrics.scores import Scores
from facetorch.report.figures import render_figures
from facetorch.report.formats import as_latex, as_markdown
from facetorch.report.page import render
from facetorch.report.tables import Metrics, headline_table, rate_names
from facetorch.storage.files import replacing
from facetorch.storage.spreadsheet import write_csv


def write_report(out: Path, scores: Scores, results: Results, scans: Sequence[dict], metrics: Metrics) -> None:
    """report.html, the table in three formats, and figures/."""
    figures, table = render_figures(results.scores, bool(metrics.get("synthetic"))), headline_table(metrics)
    (out / "figures").mkdir(exist_ok=True)
    files = {
        "report.html": render(scores, scans, metrics, figures).encode(),
        "table.md": as_markdown(table).encode(),
        "table.tex": as_latex(table).encode(),
    }
    for figure in figures:
        files[f"figures/{figure.name}.png"] = figure.png
        files[f"figures/{figure.name}.pdf"] = figure.pdf
    for name, content in files.items():
        with replacing(out / name) as file:
            file.write(content)
    write_csv(out / "table.csv", _rows(metrics))


def _rows(metrics: Metrics) -> Iterator[dict[str, Any]]:
    """Every rate as a fraction, with its interval and marks: the expression groups, then the breakdowns."""
    names = rate_names(metrics)
    for column, channels in [("", metrics["scores"]), *metrics["breakdowns"].items()]:
        for channel, groups in channels.items():
            for group, entry in groups.items():
                row = {"channel": channel, "by": column, "group": group}
                row |= {count: entry[count] for count in ("probes", "people", "genuine_pairs", "impostor_pairs")}
                for name in names:
                    low, high = entry["intervals"][name] or (None, None)
                    row |= {name: entry[name], f"{name}_low": low, f"{name}_high": high}
                yield row | {
                    "unsupported": " ".join(entry["unsupported"]),
                    "row_normalized": channel in metrics["row_normalized"],
                    "synthetic": bool(metrics.get("synthetic")),
                }
