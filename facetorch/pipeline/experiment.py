"""What decides an evaluation's results, and what its results record about how they were made."""

import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from facetorch import __version__
from facetorch.datasets import synthetic
from facetorch.datasets.record import Record
from facetorch.degrade import Degrade
from facetorch.degrade.records import is_degraded
from facetorch.devices import usable_cores
from facetorch.evaluation.protocols import Protocol
from facetorch.evaluation.split import Split
from facetorch.face import Status
from facetorch.methods.method import Method
from facetorch.methods.recognizer import Recognizer
from facetorch.metrics.groups import ESTIMATED, breakdowns
from facetorch.metrics.settings import Reporting
from facetorch.normalize import Normalize
from facetorch.pipeline.runtime import Runtime
from facetorch.pipeline.stored import StoredScans
from facetorch.report.findings import count_findings

MOST_LISTED = 200  # of the skipped files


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
    skipped: Sequence[Path] = ()  # the files that the search for the records passed over
    degrade: Degrade = field(default_factory=Degrade)  # the probes

    def check(self) -> None:
        """Raise now for what would otherwise fail after the work."""
        scores = self.protocol.split(self.records).scores({}, self.records)
        breakdowns(scores, self.reporting, [dict.fromkeys(ESTIMATED, "")] * len(scores.probe_paths))


def run_info(
    experiment: Experiment, recognizer: Recognizer, scans: StoredScans, split: Split, runtime: Runtime
) -> dict[str, Any]:
    """What a reader of the results must know besides the rates. It goes into metrics.json."""
    notes = []
    for name, side in ("gallery scans", split.gallery), ("probes", split.probes):
        if not scans.summary.ok[side].any():
            reason = scans.rows[side[0]]["reason"]
            notes.append(f"All {len(side)} {name} failed, so every probe is a miss. The first: {reason}")
    is_fused = "fused" in recognizer.fusions
    if is_fused and not recognizer.statistics:
        primary = experiment.method.primary
        notes.append(f"The gallery has one person with a face, so no impostor pairs: `fused` is `{primary}`.")
    elif is_fused:
        for name in sorted(recognizer.channels.keys() - recognizer.statistics.keys()):
            notes.append(f"Too few of the gallery's people have `{name}`, so `fused` leaves it out.")
    fits = is_fused or any(channel.learns for channel in recognizer.channels.values())
    probes, gallery = ({scans.records[row].path for row in side} for side in (split.probes, split.gallery))
    on_test = fits and not probes.isdisjoint(gallery)
    if on_test:
        notes.append("The probes are also the gallery, so what is fitted on the gallery is fitted on its test data.")
    unread = (scans.summary.status == Status.UNREAD).nonzero()[:, 0].tolist()
    libraries = {name: version(name) for name in ("torch", "numpy", "numba")}
    return {
        "data": experiment.data,
        "synthetic": any(type(r.reader).__module__.startswith(synthetic.__name__) for r in scans.records),
        "device": str(runtime.device),
        "device_name": device_name(runtime.device),
        "protocol_hash": experiment.protocol.split(experiment.records).hash(experiment.records),
        "fitted_on_test_data": on_test,
        "notes": notes,
        "findings": count_findings(scans.rows, len(experiment.skipped)),
        "skipped": [str(path) for path in experiment.skipped[:MOST_LISTED]],
        "unread": [scans.records[row].path for row in unread if not is_degraded(scans.records[row])],
        "work": {"computed": dict(runtime.computed), "reused": dict(+runtime.reused)},
        "settings": dict(experiment.settings),
        "versions": {"facetorch": __version__, "python": platform.python_version(), **libraries},
    }


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    threads = usable_cores()
    return f"{platform.machine()}, {threads} {'thread' if threads == 1 else 'threads'}"
