"""The things that are compared: single runs, and the points of sweeps. Each is named, and measured in the same way."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from facetorch.errors import FacetorchError
from facetorch.evaluation.run import Run, read_metrics
from facetorch.metrics.groups import Breakdown, Column, divide, find_column
from facetorch.metrics.rates import Result, measure
from facetorch.metrics.scores import Scores
from facetorch.metrics.seeds import mean_result
from facetorch.metrics.settings import Reporting
from facetorch.report.names import run_names
from facetorch.report.tables import Metrics, main_channel
from facetorch.storage.files import absolute
from facetorch.storage.jobs import CLAIM
from facetorch.storage.keys import key
from facetorch.sweeps.summary import SEEDS, Summary

Given = Run | str | PathLike[str]
ByChannel = dict[str, dict[str, Result]]  # channel -> group


@dataclass(frozen=True)
class Source:
    """A run, or the jobs of a sweep that differ only in their seeds. Scores are loaded when they are needed."""

    runs: Sequence[Run | Path]
    metrics: Sequence[Metrics]
    folder: str = ""  # its name

    @property
    def info(self) -> Metrics:
        """What it can be named by."""
        settings = self.metrics[0].get("settings") or {}
        unseeded = {name: value for name, value in settings.items() if len(self.runs) == 1 or name not in SEEDS}
        return {**self.metrics[0], "settings": unseeded}

    @property
    def channels(self) -> list[str]:
        return [name for name in self.metrics[0]["scores"] if all(name in each["scores"] for each in self.metrics)]

    def load(self) -> Iterator[Run]:
        return (run if isinstance(run, Run) else Run.load(run) for run in self.runs)


@dataclass(frozen=True, eq=False)
class Entrant:
    """A `Source` with its rates."""

    name: str
    source: Source
    trials: frozenset[str]  # equal for entrants that can be paired
    scores: ByChannel
    breakdowns: dict[str, ByChannel]

    @property
    def main(self) -> str:
        """The channel that stands for it."""
        row_normalized = [name for name, groups in self.scores.items() if groups["all"].row_normalized]
        return main_channel(list(self.scores), row_normalized)


def find_sources(given: Sequence[Given]) -> tuple[list[Source], list[str]]:
    """The sources, each once, and a note for each sweep that has jobs without results."""
    sources, notes = [], []
    for item in dict.fromkeys(item if isinstance(item, Run) else absolute(item).resolve() for item in given):
        if isinstance(item, Run):
            sources.append(Source([item], [item.metrics]))
        elif not (item / "metrics.json").exists() and any(item.glob(f"*/{CLAIM}")):
            summary = Summary(item)
            points = summary.finished_points()
            if not points:
                raise FacetorchError(f"{item}: no job of this sweep has finished; `facetorch summarize` says why")
            sources += [Source(jobs, list(map(read_metrics, jobs)), jobs[0].name) for jobs in points]
            if missing := len(summary.jobs) - sum(map(len, points)):
                notes.append(
                    f"Left out: {missing} of the {len(summary.jobs)} jobs of {item.name}, failed or unfinished."
                )
        else:
            sources.append(Source([item], [read_metrics(item)], item.name))
    return sources, notes


def own_names(sources: Sequence[Source]) -> list[str]:
    """What they are called without the user's labels."""
    return run_names([source.info for source in sources], [source.folder for source in sources])


def common_reporting(sources: Sequence[Source]) -> Reporting:
    """Every rate that any run reports. Intervals are the point of a comparison, even of runs saved without them."""
    own = [metrics["reporting"] for source in sources for metrics in source.metrics]
    rates: dict[str, Any] = {
        name: sorted({value for each in own for value in each[name]}) for name in ("ranks", "fars", "fpirs")
    }
    return Reporting(rounds=max(Reporting().rounds, *(each["rounds"] for each in own)), seed=own[0]["seed"], **rates)


def common_breakdown(sources: Mapping[str, Source], wanted: str, bins: float | Sequence[float] | None) -> Breakdown:
    """The groups of one column among the probes of all runs, so that all have the same bins."""
    cells: dict[tuple[str, str], str] = {}  # a probe that several runs share counts once
    for name, source in sources.items():
        for run in source.load():
            try:
                column = find_column(wanted, run.scores, run.probe_rows())
            except FacetorchError as error:
                raise FacetorchError(f"{name}: {error}") from error
            for path, cell in zip(run.scores.probe_paths, column.cells, strict=True):
                place = path, "" if column.estimated else cell
                cells[place] = cells.get(place) or cell
    return divide(Column(column.name, list(cells.values()), column.estimated), bins)


def measure_source(
    name: str, source: Source, channels: Sequence[str], reporting: Reporting, device: torch.device
) -> Entrant:
    """One run's scores are in memory at a time."""
    measured, trials = [], set()
    for run in source.load():
        scores = replace(run.scores, channels={channel: run.scores.channels[channel] for channel in channels})
        measured.append(measure(scores, reporting, device, run.probe_rows()))
        trials.add(_trials_key(scores))

    def mean(seeds: Sequence[ByChannel]) -> ByChannel:
        means: ByChannel = {channel: {} for channel in channels}
        for channel, groups in means.items():
            for group in dict.fromkeys(group for seed in seeds for group in seed[channel]):
                results = [seed[channel][group] for seed in seeds if group in seed[channel]]
                groups[group] = mean_result(results, same_people=len(trials) == 1)
        return means

    breakdowns = {column: mean([each.breakdowns[column] for each in measured]) for column in measured[0].breakdowns}
    return Entrant(name, source, frozenset(trials), mean([each.scores for each in measured]), breakdowns)


def _trials_key(scores: Scores) -> str:
    """Of how many scans each person has on each side, by the number of pairs that a scan takes part in.

    Paths may differ, so that a moved or degraded copy of the data can be paired with the original.
    """
    mask = scores.mask.cpu().numpy()
    probes = zip(map(str, scores.probe_subjects), repeat("probe"), mask.sum(1).tolist())
    gallery = zip(map(str, scores.gallery_subjects), repeat("gallery"), mask.sum(0).tolist())
    counts: Counter[Any] = Counter([*probes, *gallery])
    return key(sorted(counts.items()))
