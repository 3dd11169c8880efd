"""`facetorch summarize`."""

from argparse import Namespace
from pathlib import Path

from facetorch.report.formats import as_text
from facetorch.sweeps.summary import Summary


def summarize(args: Namespace) -> int:
    return write_summary(args.folder, args.metric)


def write_summary(folder: Path, metric: str | None = None) -> int:
    """Write and print a sweep's summary. The result is 1 if a job failed."""
    summary = Summary(folder)
    written = summary.save(metric)
    print(f"\n{as_text(summary.table(metric))}\n\nSummary: {', '.join(map(str, written))}")
    return int(any(job.status == "failed" for job in summary.jobs))
