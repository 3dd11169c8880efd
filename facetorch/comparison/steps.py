"""A comparison from end to end: find the runs, name them, measure them alike, and test their differences."""

from collections.abc import Iterable, Sequence
from os import PathLike

import torch

from facetorch.checks import check_among, checked
from facetorch.comparison import pairs
from facetorch.comparison.entrants import (
    Entrant,
    Given,
    Source,
    common_breakdown,
    common_reporting,
    find_sources,
    measure_source,
    own_names,
)
from facetorch.comparison.notes import leaks, remarks
from facetorch.comparison.outcome import Comparison
from facetorch.devices import resolve_device
from facetorch.errors import FacetorchError
from facetorch.metrics.settings import Reporting
from facetorch.report import tables

MOST_RUNS = 100
MOST_PAIRS = 2000


@checked
def compare(
    *runs: Given,
    labels: Sequence[str] | None = None,
    channels: Sequence[str] | None = None,
    metrics: Sequence[str] | None = None,
    groups: Sequence[str] = ("all",),
    baseline: str | None = None,
    all_pairs: bool = False,
    by: Sequence[str] = (),
    bins: float | Sequence[float] | None = None,
    device: str | torch.device = "auto",
    out: str | PathLike[str] | None = None,
) -> Comparison:
    """Runs, or the folders of runs and sweeps, side by side, as `facetorch compare` does it.

    Each is tested against the `baseline` (a run's name or method; by default the first), or with `all_pairs` against
    every other. `metrics` are rates such as `rank1`. `by` names columns to break down by, and `bins` is the width or
    the edges of their bins. With `out`, the tables, figures and report are saved there.
    """
    found, notes = find_sources(runs)
    sources = dict(zip(_names(found, labels), found, strict=True))
    chosen = _chosen_channels(sources, channels)
    if bins is not None and not by:
        raise FacetorchError("bins need a column to break down by, such as --by yaw")
    asked = Reporting(
        bins={} if bins is None else dict.fromkeys(by, tuple(bins) if isinstance(bins, Iterable) else bins)
    )
    columns = {each.name: each for each in (common_breakdown(sources, name, asked.bins.get(name)) for name in by)}
    edges = {column: breakdown.edges for column, breakdown in columns.items() if breakdown.edges is not None}
    settings = common_reporting(found).model_copy(update={"by": tuple(columns), "bins": edges})
    device = resolve_device(device)
    entrants = [measure_source(name, sources[name], kept, settings, device) for name, kept in chosen.items()]

    rates, groups = _chosen_rates(entrants, metrics), _chosen_groups(entrants, groups)
    references = pairs.references(entrants, baseline)
    tested = pairs.every_pair(entrants, references) if all_pairs else [(a, b) for b, a in references.items()]
    if len(tested) > MOST_PAIRS:
        raise FacetorchError(f"{len(tested):,} pairs are more than {MOST_PAIRS:,}; choose fewer runs or --channels")
    tests = pairs.paired_tests(tested, groups, rates)
    every_channel = channels or len(entrants) == 1
    curves = [row for row in pairs.rows_of(entrants) if every_channel or row.channel == row.entrant.main]
    notes += leaks(entrants) + remarks(entrants)
    comparison = Comparison(entrants, rates, groups, curves, references, tests, columns, notes, settings)
    if out is not None:
        comparison.save(out)
    return comparison


def _names(sources: Sequence[Source], labels: Sequence[str] | None) -> list[str]:
    if not 0 < len(sources) <= MOST_RUNS:
        raise FacetorchError(f"give 1 to {MOST_RUNS} runs to compare, not {len(sources):,}")
    names = own_names(sources)
    if labels is None:
        return names
    if len(labels) != len(names) or len(set(filter(None, labels))) < len(names):
        raise FacetorchError(f"give {len(names)} different labels, for these runs in this order: {'; '.join(names)}")
    return list(labels)


def _chosen_channels(sources: dict[str, Source], wanted: Sequence[str] | None) -> dict[str, list[str]]:
    """Of each run. One that has none of those wanted keeps its main one, so that no run drops out."""
    if not wanted:
        return {name: source.channels for name, source in sources.items()}
    known = [channel for source in sources.values() for channel in source.channels]
    check_among(wanted, known, "no run has the channel {!r}")
    chosen = {}
    for name, source in sources.items():
        main = tables.main_channel(source.channels, source.info["row_normalized"])
        chosen[name] = [channel for channel in dict.fromkeys(wanted) if channel in source.channels] or [main]
    return chosen


def _chosen_rates(entrants: Sequence[Entrant], wanted: Sequence[str] | None) -> list[str]:
    known = [rate for row in pairs.rows_of(entrants) for rate in row.groups["all"].estimates]
    check_among(wanted or (), known, "no run has the metric {!r}")
    return list(dict.fromkeys(wanted or (rate for rate in tables.HEADLINE if rate in known)))


def _chosen_groups(entrants: Sequence[Entrant], wanted: Sequence[str]) -> list[str]:
    known = [group for row in pairs.rows_of(entrants) for group in row.groups]
    check_among(wanted, known, "no run has the group {!r}")
    return list(dict.fromkeys(wanted or ["all"]))
