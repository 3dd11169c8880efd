"""`facetorch summarize`."""

import argparse
from pathlib import Path

from facetorch.cli.arguments import path_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=path_argument, metavar="SWEEP_DIR", help="the --out of a sweep, finished or not")
    text = "the column of summary.csv to draw, such as fused.non-neutral.eer (by default, rank-1 of every channel)"
    parser.add_argument("--metric", help=text)


def run(args: argparse.Namespace) -> int:
    return summarize(args.folder, args.metric)


def summarize(folder: Path, metric: str | None = None) -> int:
    """Write and print the summary. The result is 1 if a job failed."""
    from facetorch.report.formats import as_text
    from facetorch.sweeps.summary import Sweep

    sweep = Sweep.read(folder)
    written = sweep.save(metric)
    print(f"\n{as_text(sweep.table(metric))}\n\nSummary: {', '.join(map(str, written))}")
    return int(any(row.status == "failed" for row in sweep.rows))
