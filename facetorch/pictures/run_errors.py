"""Explaining the comparisons of a finished run, by making them again."""

import math
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path

import numpy as np
import torch

from facetorch.checks import checked
from facetorch.datasets import Dataset
from facetorch.datasets.inputs import Data, records_of
from facetorch.degrade import Degrade, degraded_record
from facetorch.errors import FacetorchError
from facetorch.evaluation.protocols import Protocol, Roles
from facetorch.evaluation.run import Run
from facetorch.methods.channel import Channel
from facetorch.methods.method import Method
from facetorch.methods.recognizer import Recognizer
from facetorch.metrics.worst_errors import Search, worst_errors
from facetorch.normalize import Normalize
from facetorch.pictures.explanation import Explanation, require_faces, take_apart
from facetorch.pipeline import MIAN, Cache, Execution, Runtime, load_faces
from facetorch.pipeline.evaluate import fit_recognizer, load_scans
from facetorch.pipeline.experiment import Experiment
from facetorch.storage.files import absolute

TOLERANCE = 2e-3  # near-ties flip a few of greedy's picks between back ends


@checked
def explain_errors(
    run: Run | str | PathLike[str],
    data: Data = None,
    method: Method | Channel = MIAN,
    *,
    count: int = 5,
    channel: str | None = None,
    normalize: Normalize | None = None,
    dataset: Dataset | None = None,
    protocol: Protocol | None = None,
    degrade: Degrade | None = None,
    device: str | torch.device = "auto",
    cache: Cache | None = None,
) -> list[list[Explanation]]:
    """A run's worst errors: each probe against its own person, and against the nearest other person.

    After `run`, give the arguments that `evaluate` had. A distance that differs from the run's score gets a note.
    """
    run = run if isinstance(run, Run) else Run.load(absolute(run))
    records, _ = records_of(data, dataset)
    method = Method.of(method)
    experiment = Experiment(records, method, normalize or method.default_normalize, protocol or Roles(), run.reporting)
    experiment = replace(experiment, degrade=degrade or Degrade())
    runtime = Execution(device=str(device), cache=cache or Cache()).start()
    return Replay(run, experiment, runtime).errors(count, channel)


class Replay:
    """`experiment` is what made `run`. Only the scans that are shown are read, unless the method learns."""

    def __init__(self, run: Run, experiment: Experiment, runtime: Runtime) -> None:
        self.run, self.scores, self.experiment, self.runtime = run, run.scores, experiment, runtime
        self.records = {record.path: record for record in experiment.records}

    def errors(self, count: int, channel: str | None = None) -> list[list[Explanation]]:
        """Probes that were not ranked first, worst first; then those that are nearest to another person."""
        channels = self.scores.channels
        channel = channel or ("fused" if "fused" in channels else next(iter(channels)))
        if channel not in channels:
            raise FacetorchError(f"--channel {channel}: this run has {', '.join(channels)}")
        if count < 1:
            raise FacetorchError(f"--count {count}: give 1 or more")
        misses, lookalikes = worst_errors(self.scores, channel, count)
        searches = list({each.probe: each for each in misses + lookalikes}.values())[:count]
        if not searches:
            raise FacetorchError("this run compared no two people, so it has no errors to explain")
        return [self._error(each, channel) for each in searches]

    def _error(self, search: Search, channel: str) -> list[Explanation]:
        rival = self.pair(search.probe, search.impostor, f"the nearest by {channel}")
        if search.mate is None:
            return [rival]
        return [self.pair(search.probe, search.mate, f"rank {search.rank} by {channel}"), rival]

    def find(self, name: str, side: str) -> int:
        """The place among the run's `probe` or `gallery` scans of a path, or of the end of one."""
        paths = self.scores.probe_paths if side == "probe" else self.scores.gallery_paths
        wanted = absolute(name)
        found = [at for at, path in enumerate(paths) if f"/{path}".endswith(f"/{name}")]
        found = found or [at for at, path in enumerate(paths) if Path(path).resolve() == wanted.resolve()]
        if len(found) != 1:
            problem = f"fits {len(found)} of the run's" if found else "is not among the run's"
            raise FacetorchError(f"{name}: {problem} {side} scans, such as {paths[found[0] if found else 0]}")
        return found[0]

    def pair(self, row: int, column: int, remark: str = "") -> Explanation:
        """One entry of the score matrices."""
        scores = self.scores
        paths = scores.probe_paths[row], scores.gallery_paths[column]
        for path in paths:
            if path not in self.records:
                raise FacetorchError(f"{path}: was in the run, but is not in its data as that is now")
        normalize = self.experiment.normalize
        probe = degraded_record(self.records[paths[0]], self.experiment.degrade, normalize)
        loaded = load_faces([probe, self.records[paths[1]]], normalize, replace(self.runtime, progress=False))
        require_faces(paths, loaded.rows)
        who, other = scores.probe_subjects[row], scores.gallery_subjects[column]
        title = f"Same person ({who})" if who == other else f"Different people ({who} and {other})"
        found = take_apart(self.recognizer, loaded.faces, paths, loaded.rows, f"{title}, {remark}" if remark else title)

        stored = {name: float(matrix[row, column]) for name, matrix in scores.channels.items()}
        notes = []
        for name, distance in found.distances.items():
            then = stored.get(name, math.nan)
            if not np.isclose(distance, then, TOLERANCE, 1e-6, equal_nan=True):
                notes.append(f"The run's {name} score was {then:.4g}: the scans, settings or code have changed.")
        fused = {name: score for name, score in stored.items() if name not in self.recognizer.channels and not notes}
        return replace(found, distances={**found.distances, **fused}, notes=(*notes, *found.notes))

    @cached_property
    def recognizer(self) -> Recognizer:
        """With what the run's channels learnt."""
        if not self.experiment.method.learns:
            return Recognizer(self.experiment.method, self.runtime.device)
        scans, split = load_scans(self.experiment, self.runtime)
        return fit_recognizer(self.experiment.method, scans, split, self.runtime)
