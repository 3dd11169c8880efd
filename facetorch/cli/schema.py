"""Every key that the command line takes."""

import re
from pathlib import Path
from typing import Any, Self

from pydantic import Field, PrivateAttr, model_validator

from facetorch.datasets import Dataset, Record
from facetorch.degrade import Degrade
from facetorch.evaluation.protocols import Protocol
from facetorch.features.patches import Patches
from facetorch.features.sift import Sift
from facetorch.methods.channel import Channel
from facetorch.methods.method import Method
from facetorch.methods.mian import PatchChannel
from facetorch.metrics.settings import Reporting
from facetorch.normalize import Normalize
from facetorch.pipeline.experiment import Experiment
from facetorch.pipeline.runtime import STAGES, Execution
from facetorch.settings import Settings

NOT_IN_RESULTS = ("_target_", "cache", "block_scans", "shards", "pack", "objective")
GROUPS = ("dataset", "protocol", "normalize", "method")  # each has a folder of YAML files
METHOD_INPUTS = ("seed", "patches", "match", "sift")  # a method's YAML file takes what it needs from these


class Match(Settings):
    best: int = Field(default=PatchChannel.model_fields["best"].default, ge=1)  # the paper's m


class Config(Execution):
    """Validated settings. As an `Execution`, it has `device`, `cache` and `start()`."""

    shards: int = Field(default=1, ge=1, le=10_000)  # jobs that share one evaluation's score matrix
    pack: int = Field(default=1, ge=1)  # jobs of a sweep that run one after another in one Slurm job
    objective: str | None = None  # the column of summary.csv that a job returns to a sweeper; None: the primary EER

    seed: int = Field(default=0, ge=0, lt=2**63)
    patches: Patches = Field(default_factory=Patches)
    match: Match = Field(default_factory=Match)
    sift: Sift = Field(default_factory=Sift)

    dataset: Dataset
    protocol: Protocol
    normalize: Normalize
    method: Method | Channel
    degrade: Degrade = Field(default_factory=Degrade)
    reporting: Reporting = Field(default_factory=Reporting)

    _listed: dict[str, Any] = PrivateAttr(default_factory=dict)

    @model_validator(mode="after")
    def _objective_is_measured(self) -> Self:
        channels = "|".join(map(re.escape, Method.of(self.method).outputs))
        rate = rf"(scores\.)?({channels})\.(all|neutral|non-neutral)\.(eer|rank\d+|(vr_at_far|fnir_at_fpir)_[\d.e-]+)"
        seconds = rf"seconds\.({'|'.join(STAGES)}|total|scoring)"
        if self.objective is not None and not re.fullmatch(f"{rate}|{seconds}", self.objective):
            raise ValueError(f"objective={self.objective}: use a column of summary.csv, such as shape.all.rank1")
        return self

    @property
    def listed(self) -> dict[str, Any]:
        """The settings that decide results, by the keys that a user types."""
        return self._listed

    @property
    def execution(self) -> Execution:
        return Execution(**{name: getattr(self, name) for name in Execution.model_fields})

    def experiment(self, records: list[Record], data: Path | None) -> Experiment:
        method, path = Method.of(self.method), str(data or "")
        return Experiment(
            records, method, self.normalize, self.protocol, self.reporting, path, self.listed, degrade=self.degrade
        )
