"""One evaluation, from records to a run: split, normalise, fit, score, fuse."""

import platform
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from typing import Any

import torch
from torch import Tensor

from facetorch import __version__
from facetorch.datasets import synthetic
from facetorch.datasets.record import Record
from facetorch.errors import FacetorchError
from facetorch.evaluation.protocols import Protocol
from facetorch.evaluation.run import Run
from facetorch.evaluation.scores import labelled_scores
from facetorch.evaluation.split import Split
from facetorch.face import Status, numbered
from facetorch.matching import backend_name
from facetorch.matching.fusion import fuse_fixed, fuse_paper, impostor_statistics
from facetorch.methods.method import Method
from facetorch.metrics.groups import breakdown_groups
from facetorch.metrics.settings import Reporting
from facetorch.normalize import Normalize
from facetorch.pipeline.blocks import COHORT_SCANS, Scorer, Shard
from facetorch.pipeline.faces import Loaded, load_faces
from facetorch.pipeline.features import Describer, fit, learns, usable
from facetorch.pipeline.work import Work
from facetorch.storage.source_keys import source_versions

CPU = torch.device("cpu")


@dataclass(frozen=True, eq=False)
class Experiment:
    """Everything that decides a run's results."""

    records: Sequence[Record]
    method: Method
    normalize: Normalize
    protocol: Protocol
    reporting: Reporting
    data: str = ""  # where the records came from
    settings: Mapping[str, Any] = field(default_factory=dict)  # the above by dotted key, as results list them

    def check(self) -> None:
        """Raise now for what would otherwise fail after the work."""
        breakdown_groups(labelled_scores({}, self.records, self.protocol.split(self.records)), self.reporting.by)

    def matcher(self, device: torch.device) -> str:
        """The back end of `facetorch.match` on `device`, unless the method does not use it."""
        code = source_versions(type(channel).__module__ for channel in self.method.channels.values())
        return backend_name(device) if backend_name.__module__ in code else "the method's own"

    def run(self, work: Work) -> Run:
        start = time.perf_counter()
        stages = Stages(self, work)
        stages.score(Shard())
        scores = labelled_scores(stages.channels(), stages.records, stages.split)
        seconds = work.seconds | {"total": time.perf_counter() - start}
        return Run(scores, stages.scans(), dict(seconds), stages.info(), self.reporting, work.device)

    def run_shard(self, work: Work, shard: Shard) -> None:
        """Leave a share of the score blocks in the journal, where `run` finds them."""
        Stages(self, work).score(shard)


class Stages:
    """An experiment under way. Making one loads its faces; `scorers` fits its channels."""

    def __init__(self, experiment: Experiment, work: Work) -> None:
        self.experiment, self.work = experiment, work
        self.notes: list[str] = []  # what a reader of the results must know
        split = experiment.protocol.split(experiment.records)
        self.protocol_hash = split.hash(experiment.records)

        # Only the scans that the protocol and the method use are read.
        train = split.train if any(map(learns, experiment.method.channels.values())) else []
        place = {index: at for at, index in enumerate(sorted({*split.probes, *split.gallery, *train}))}
        self.records = [experiment.records[index] for index in place]
        self.subjects = [record.subject for record in self.records]
        self.loaded: Loaded = load_faces(self.records, experiment.normalize, work)
        faces = self.loaded.faces
        statuses, digests = faces.status.tolist(), faces.digest.tolist()
        known = [None if status == Status.UNREAD else digest for status, digest in zip(statuses, digests, strict=True)]
        probes, gallery, train = ([place[index] for index in side] for side in (split.probes, split.gallery, train))
        self.split = Split(probes, gallery, train, split.mask).without_copies(self.records, known)
        for name, side in ("gallery scans", self.split.gallery), ("probes", self.split.probes):
            if not faces.ok[side].any():
                reason = self.loaded.rows[side[0]]["reason"]
                self.notes.append(f"All {len(side)} {name} failed, so every probe is a miss. The first: {reason}")
        self.cohort = usable(self.loaded, self.split.gallery)[:COHORT_SCANS]

    @cached_property
    def scorers(self) -> dict[str, Scorer]:
        split, scorers = self.split, {}
        textured = bool(self.loaded.faces.textured[split.probes + split.gallery].any())
        for name, channel in self.experiment.method.channels.items():
            if channel.needs_texture and not textured:
                if name == "shape":
                    raise FacetorchError(f"{type(channel).__name__} needs texture, and no scan has any")
                continue
            fitted = (
                fit(channel, self.loaded, split.gallery, split.train, self.subjects, self.work) if self.cohort else {}
            )
            scorers[name] = Scorer(name, Describer(channel, fitted, self.loaded, self.work))
        return scorers

    @property
    def fusions(self) -> tuple[str, ...]:
        return self.experiment.method.fusions if len(self.scorers) > 1 else ()

    def score(self, shard: Shard) -> None:
        for scorer in self.scorers.values():
            scorer.plan(self.split.probes, self.split.gallery)
            if "fused" in self.fusions:
                scorer.plan(self.cohort, self.cohort)
            scorer.compute(shard)
        self.work.cache.trim()

    def channels(self) -> dict[str, Tensor]:
        """Fusion comes after the blocks are merged, because the paper's form needs whole rows."""
        split, people = self.split, numbered(self.subjects)
        channels = {name: scorer.matrix(split.probes, split.gallery) for name, scorer in self.scorers.items()}
        raw = list(channels.values())
        if "fused" in self.fusions:
            who, digests = people[self.cohort], self.loaded.faces.digest[self.cohort]
            impostors = (who[:, None] != who) & (digests[:, None] != digests)
            cohorts = [scorer.matrix(self.cohort, self.cohort) for scorer in self.scorers.values()]
            channels["fused"] = fuse_fixed(raw, [impostor_statistics(cohort, impostors) for cohort in cohorts])
            if not impostors.any():
                self.notes.append("The gallery has one person with a face, so no impostor pairs: `fused` is `shape`.")
        if "fused_paper" in self.fusions:
            channels["fused_paper"] = fuse_paper(raw, split.mask, people[split.gallery])
        return channels

    def scans(self) -> list[dict[str, Any]]:
        return [row | {"subject": subject} for row, subject in zip(self.loaded.rows, self.subjects, strict=True)]

    def info(self) -> dict[str, Any]:
        experiment, work, split = self.experiment, self.work, self.split
        fits = "fused" in self.fusions or any(learns(scorer.channel) for scorer in self.scorers.values())
        on_test = fits and not set(split.probes).isdisjoint(split.gallery)
        notes = ["The probes are also the gallery, so what is fitted on the gallery is fitted on its test data."]
        unread = (self.loaded.faces.status == Status.UNREAD).nonzero()[:, 0].tolist()
        return {
            "data": experiment.data,
            "synthetic": any(type(r.reader).__module__.startswith(synthetic.__name__) for r in self.records),
            "device": str(work.device),
            "device_name": device_name(work.device),
            "matcher": experiment.matcher(work.device),
            "protocol_hash": self.protocol_hash,
            "fitted_on_test_data": on_test,
            "notes": self.notes + notes * on_test,
            "unread": [self.records[index].path for index in unread],
            "work": {
                "computed": dict(work.computed),
                "reused": dict(+work.reused),
                "scoring_seconds": {name: scorer.seconds for name, scorer in self.scorers.items()},
            },
            "settings": dict(experiment.settings),
            "versions": {"facetorch": __version__, "python": platform.python_version()}
            | {name: version(name) for name in ("torch", "numpy", "numba")},
        }


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{platform.machine()}, {(threads := torch.get_num_threads())} thread{'s' * (threads > 1)}"
