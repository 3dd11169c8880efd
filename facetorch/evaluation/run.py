"""One evaluation: its scores, the rates that follow from them, and its folder."""

import json
from dataclasses import dataclass, field
from math import isfinite
from pathlib import Path
from typing import Any

import numpy as np
import torch

from facetorch.errors import FacetorchError
from facetorch.evaluation.archive import RESERVED, read_scores, write_scores
from facetorch.metrics.rates import MEASURED, ROW_NORMALIZED, Result, Results, measure
from facetorch.metrics.scores import Scores
from facetorch.metrics.settings import Reporting
from facetorch.storage.files import replacing
from facetorch.storage.spreadsheet import read_csv, write_csv

FORMAT = 1  # of a run's folder
SCAN_COLUMNS = ("path", "status", "reason", "nose_x", "nose_y", "nose_z")


@dataclass(eq=False)
class Run:
    """Rates are computed when first asked for, on `device` (by default where the scores' mask is)."""

    scores: Scores
    scans: list[dict[str, Any]] = field(default_factory=list)  # the rows of scans.csv
    seconds: dict[str, float] = field(default_factory=dict)  # by stage
    info: dict[str, Any] = field(default_factory=dict)  # goes to the top level of metrics.json
    reporting: Reporting = field(default_factory=Reporting)
    device: torch.device | str | None = None
    _measured: dict[Reporting, Results] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        _check(self.scores)

    @property
    def results(self) -> Results:
        """The rates with their curves and bootstrap rounds."""
        if self.reporting not in self._measured:
            self._measured = {self.reporting: measure(self.scores, self.reporting, self.device)}
        return self._measured[self.reporting]

    @property
    def metrics(self) -> dict[str, Any]:
        """The content of metrics.json."""
        measured = {
            "format": FORMAT,
            "scores": _summaries(self.results.scores),
            "breakdowns": {column: _summaries(channels) for column, channels in self.results.breakdowns.items()},
            "failures": self._failures(),
            "row_normalized": [name for name in self.scores.channels if name in ROW_NORMALIZED],
            "reporting": self.reporting.model_dump(),
            "seconds": self.seconds,
        }
        return strict_json(measured | {key: value for key, value in self.info.items() if key not in MEASURED})

    def _failures(self) -> dict[str, Any]:
        """Failures to enrol (gallery scans) and to acquire (probes)."""
        failed = {row["path"] for row in self.scans if row.get("status") == "failed"}
        sides = {"enrol": self.scores.gallery_paths, "acquire": self.scores.probe_paths}
        counts = {side: (sum(path in failed for path in paths), len(paths)) for side, paths in sides.items()}
        return {side: {"failed": bad, "scans": total, "rate": bad / total} for side, (bad, total) in counts.items()}

    def save(self, out: Path | str, reporting: Reporting | None = None) -> None:
        """Write the run's folder. metrics.json comes last, so a folder that has one is complete."""
        from facetorch.report.folder import write_report  # loads matplotlib

        self.reporting = reporting or self.reporting
        out, metrics = Path(out), self.metrics
        out.mkdir(parents=True, exist_ok=True)
        (out / "metrics.json").unlink(missing_ok=True)
        write_scores(out / "scores.npz", self.scores)
        write_csv(out / "scans.csv", self.scans, SCAN_COLUMNS)
        write_report(out, self.scores, self.results, self.scans, metrics)
        write_json(out / "metrics.json", metrics)

    @classmethod
    def load(cls, out: Path | str, device: torch.device | str | None = None) -> "Run":
        """A saved run. The cells of `scans` come back as text."""
        out = Path(out)
        metrics = read_metrics(out)
        info = {key: value for key, value in metrics.items() if key not in MEASURED}
        scores, scans = read_scores(out / "scores.npz"), read_csv(out / "scans.csv")
        return cls(scores, scans, metrics["seconds"], info, Reporting(**metrics["reporting"]), device)


def read_metrics(out: Path) -> dict[str, Any]:
    """The metrics.json of a run's folder."""
    path = out / "metrics.json"
    if not path.is_file():
        raise FacetorchError(f"{out}: not a finished run (no metrics.json); give the --out folder of one")
    try:
        metrics = json.loads(path.read_bytes())
    except ValueError as error:
        raise FacetorchError(f"{path}: damaged ({error})") from error
    if isinstance(metrics, dict) and isinstance(metrics.get("format"), int) and metrics["format"] > FORMAT:
        raise FacetorchError(f"{path}: written by a newer facetorch (format {metrics['format']}); upgrade to read it")
    if not isinstance(metrics, dict) or not metrics.keys() >= set(MEASURED):
        raise FacetorchError(f"{path}: not written by facetorch")
    return metrics


def write_json(path: Path, content: Any) -> None:
    with replacing(path) as file:
        file.write(json.dumps(strict_json(content), indent=1, allow_nan=False).encode() + b"\n")


def strict_json(value: Any) -> Any:
    """`value` in JSON's own types. JSON has no NaN or infinity: they become null."""
    if isinstance(value, dict):
        return {str(key): strict_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict_json(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return value if isfinite(value) else None
    return value if value is None or isinstance(value, int) else str(value)


def _summaries(channels: dict[str, dict[str, Result]]) -> dict[str, Any]:
    return {name: {group: result.summary() for group, result in groups.items()} for name, groups in channels.items()}


def _check(scores: Scores) -> None:
    shape = len(scores.probe_subjects), len(scores.gallery_subjects)
    if not (all(shape) and scores.channels):
        raise FacetorchError(f"nothing to evaluate: {shape[0]} probes, {shape[1]} gallery scans")
    if taken := set(RESERVED) & set(scores.channels):
        raise FacetorchError(f"a channel cannot be named {taken.pop()!r}: scores.npz uses that name")
    if scores.mask.dtype != torch.bool:
        raise FacetorchError(f"the mask must be boolean, not {scores.mask.dtype}")
    shapes = {name: tuple(matrix.shape) for name, matrix in {**scores.channels, "mask": scores.mask}.items()}
    shapes["paths"] = len(scores.probe_paths), len(scores.gallery_paths)
    shapes |= {f"column {name}": (len(labels), shape[1]) for name, labels in scores.probe_columns.items()}
    for name, found in shapes.items():
        if found != shape:
            raise FacetorchError(f"{name}: shape {found} does not fit {shape[0]} probes and {shape[1]} gallery scans")
