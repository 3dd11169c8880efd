"""`facetorch summarize`."""

from argparse import Namespace
from pathlib import Path

from facetorch.errors import FacetorchError, SettingError
from facetorch.report.formats import as_text, printable
from facetorch.sweeps.plot import Plot
from facetorch.sweeps.summary import Summary


def summarize(args: Namespace) -> int:
    given = {name: getattr(args, name) for name in Plot.model_fields if getattr(args, name) is not None}
    try:
        plot = Plot(**given)
    except SettingError as error:
        raise FacetorchError(f"--{error}") from error
    return write_summary(args.folder, plot, args.out)


def write_summary(folder: Path, plot: Plot | None = None, picture: Path | None = None) -> int:
    """Write a sweep's summary, or only its figure as `picture`, and print its table. 1 means that a job failed."""
    summary = Summary(folder)
    written = [summary.save_figure(picture, plot)] if picture else summary.save(plot)
    print(f"\n{as_text(summary.table(plot))}\n\nSummary: {printable(', '.join(map(str, written)))}")
    return int(any(job.status == "failed" for job in summary.jobs))
