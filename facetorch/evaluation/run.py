"""One evaluation: its scores, the rates that follow from them, and its folder."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np
import torch

from facetorch.checks import check, checked
from facetorch.devices import resolve_device
from facetorch.errors import FacetorchError
from facetorch.evaluation.archive import read_scores, write_scores
from facetorch.metrics.rates import MEASURED, Results, measure, summaries
from facetorch.metrics.scores import RESERVED, Scores
from facetorch.metrics.settings import Reporting
from facetorch.storage.files import replacing
from facetorch.storage.outputs import Outputs
from facetorch.storage.spreadsheet import read_csv, write_csv

FORMAT = 1  # of a run's folder
SCAN_COLUMNS = ("path", "status", "reason", "nose_x", "nose_y", "nose_z")
FIGURES = ("cmc", "roc", "det", "distributions", "open_set")
FILES = ["metrics.json", "scores.npz", "scans.csv", "report.html", "table.csv", "table.md", "table.tex"]
FILES += [f"figures/{name}.{suffix}" for name in FIGURES for suffix in ("png", "pdf")]


@dataclass(eq=False)
class Run:
    """Rates are computed when first asked for, on `device` (by default where the scores' mask is)."""

    scores: Scores
    scans: Sequence[dict[str, Any]] = field(default_factory=list)  # the rows of scans.csv
    seconds: dict[str, Any] = field(default_factory=dict)  # by stage; None if unknown
    info: dict[str, Any] = field(default_factory=dict)  # goes to the top level of metrics.json
    reporting: Reporting = field(default_factory=Reporting)
    device: torch.device | str | None = None
    _measured: dict[Reporting, Results] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        for name in "scores", "scans", "seconds", "info", "reporting", "device":
            check(f"Run: {name}", getattr(self, name), Run.__annotations__[name])
        if self.device is not None:
            self.device = resolve_device(str(self.device))
        if not (self.scores.mask.numel() and self.scores.channels):
            raise FacetorchError("nothing to evaluate: a run needs a channel, a probe and a gallery scan")
        for name in self.scores.channels:
            if name in RESERVED:
                raise FacetorchError(f"a channel cannot be named {name!r}: scores.npz uses that name")

    @property
    def results(self) -> Results:
        """The rates with their curves and bootstrap rounds."""
        if self.reporting not in self._measured:
            self._measured = {self.reporting: measure(self.scores, self.reporting, self.device, self.probe_rows())}
        return self._measured[self.reporting]

    @property
    def metrics(self) -> dict[str, Any]:
        """The content of metrics.json."""
        measured = {
            "format": FORMAT,
            "scores": summaries(self.results.scores),
            "breakdowns": {column: summaries(channels) for column, channels in self.results.breakdowns.items()},
            "failures": self._failures(),
            "row_normalized": [name for name, groups in self.results.scores.items() if groups["all"].row_normalized],
            "reporting": self.reporting.model_dump(),
            "seconds": self.seconds,
        }
        return strict_json(measured | {key: value for key, value in self.info.items() if key not in MEASURED})

    def probe_rows(self) -> list[dict[str, Any]]:
        """Each probe's row of `scans`, or an empty one. Of two rows for one path, the later is the degraded probe's."""
        rows = {row["path"]: row for row in self.scans}
        return [rows.get(path, {}) for path in self.scores.probe_paths]

    def _gallery_rows(self) -> list[dict[str, Any]]:
        rows = {row["path"]: row for row in reversed(self.scans)}
        return [rows.get(path, {}) for path in self.scores.gallery_paths]

    def _failures(self) -> dict[str, Any]:
        """Failures to enrol (gallery scans) and to acquire (probes)."""
        failures = {}
        for side, rows in ("enrol", self._gallery_rows()), ("acquire", self.probe_rows()):
            count = sum(row.get("status") == "failed" for row in rows)
            failures[side] = {"failed": count, "scans": len(rows), "rate": count / len(rows)}
        return failures

    @checked
    def save(self, out: str | PathLike[str], reporting: Reporting | None = None) -> None:
        """Write the run's folder, unless that would replace a file that is not a run's own.

        metrics.json comes last, so a folder that has one is complete.
        """
        from facetorch.report.folder import write_report  # loads matplotlib

        self.reporting = reporting or self.reporting
        out, metrics = Path(out), self.metrics
        with suppress(FacetorchError):
            read_metrics(out)  # only a finished run's files are known to be ours
            Outputs(out, "run").adopt(FILES)
        breakdowns = [f"figures/{path.name}" for path in out.glob("figures/by_*")]
        with Outputs(out, "run").writing(outdated=FILES + breakdowns, last="metrics.json") as new:
            write_scores(new / "scores.npz", self.scores)
            write_csv(new / "scans.csv", self.scans, SCAN_COLUMNS)
            write_report(new, self.scores, self.results, self.scans, metrics)
            write_json(new / "metrics.json", metrics)

    @classmethod
    def load(cls, out: str | PathLike[str], device: torch.device | str | None = None) -> "Run":
        """A saved run. The cells of `scans` come back as text."""
        check("Run.load: out", out, str | PathLike)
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


def check_not_all_failed(scans: Sequence[dict[str, Any]], out: Path | None = None) -> None:
    """Raise if every row of scans.csv is a failure, which leaves nothing to measure. That file is left in `out`."""
    if any(row["status"] != "failed" for row in scans):
        return
    advice = ""
    if out is not None:
        with Outputs(out, "run").writing() as new:
            write_csv(new / "scans.csv", scans, SCAN_COLUMNS)
        advice = f" (see {out / 'scans.csv'})"
    reason = mode(row["reason"] for row in scans)
    raise FacetorchError(f"all {len(scans):,} scans failed{advice}. The commonest reason: {reason}")


def write_json(path: Path, content: Any) -> None:
    with replacing(path) as file:
        file.write(json.dumps(strict_json(content), indent=1).encode() + b"\n")


def strict_json(value: Any) -> Any:
    """`value` in JSON's own types. JSON has no NaN or infinity: they become null."""
    text = json.dumps(value, default=lambda item: item.item() if isinstance(item, np.generic) else str(item))
    return json.loads(text, parse_constant=lambda _: None)
