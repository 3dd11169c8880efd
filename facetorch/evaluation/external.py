"""Evaluating scores that another tool made, with this package's protocols and report."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from facetorch import __version__
from facetorch.datasets.record import Record
from facetorch.errors import FacetorchError
from facetorch.evaluation.protocols import Protocol, Roles
from facetorch.evaluation.run import Run
from facetorch.evaluation.score_files import CHANNEL, negated, read_score_file
from facetorch.evaluation.signatures import SignatureSets
from facetorch.metrics.scores import Scores
from facetorch.metrics.settings import Reporting
from facetorch.report.findings import add_findings
from facetorch.storage.keys import file_key


def evaluate_file(
    path: Path,
    records: Sequence[Record] | None = None,
    protocol: Protocol | None = None,
    *,
    distance: bool | None = None,
    mask: Path | None = None,
    reporting: Reporting | None = None,
    device: torch.device | str = "cpu",
) -> Run:
    """A run from a score file. A bare matrix needs `records`, and `distance` unless its format says which it holds.

    Its shape is the protocol's probes x gallery, or all records x all records; a `mask` has the same shape.
    """
    labelled_outside = records is not None or protocol is not None or mask is not None
    folder = path.parent if path.name == "scores.npz" and (path.parent / "metrics.json").is_file() else path
    if folder.is_dir():  # a run of our own keeps its scans, notes and settings
        if labelled_outside or distance is False:
            raise FacetorchError(f"{path}: a finished run takes only `reporting` settings")
        return replace(Run.load(folder, device), reporting=reporting or Reporting())
    found = read_score_file(path)
    distance = found.distance if distance is None else distance
    if distance is None:
        raise FacetorchError(f"{path}: say which way the scores run: --distance (lower is more alike) or --similarity")
    info: dict[str, Any] = {
        "data": str(path.absolute()),
        "device": str(device),
        "matcher": "external",
        "notes": [],
        "settings": {"distance": distance, "mask": mask and str(mask.absolute())},
        "versions": {"facetorch": __version__, "torch": str(torch.__version__)},
    }
    if isinstance(found.content, Scores):
        if labelled_outside:
            raise FacetorchError(f"{path}: has its own labels and pairs, so it takes no DATA, protocol or mask")
        scores, copies = found.content, dict[str, str]()
    elif records is None:
        raise FacetorchError(f"{path}: a matrix has no labels; give DATA, a manifest in the order of its rows")
    else:
        scores, info["protocol_hash"], copies = _labelled(path, found.content, mask, records, protocol or Roles())
    scores = scores if distance else negated(scores)
    scans = _scans(scores)
    if copies:
        warnings = {at: copies[row["path"]] for at, row in enumerate(scans) if row["path"] in copies}
        info["findings"] = add_findings(scans, {"copies": warnings})
    try:
        run = Run(scores, scans, {}, info, reporting or Reporting(), device)
    except FacetorchError as error:
        raise FacetorchError(f"{path}: {error}") from error
    if not distance:
        info["notes"].append("The file holds similarities; distances and thresholds here are their negatives.")
    for channel, groups in run.results.scores.items():
        eer = groups["all"].estimates["eer"]
        if eer and eer.value > 0.6:
            info["notes"].append(f"{channel} is worse than chance: check --distance or --similarity, and the order.")
    return run


def _labelled(
    path: Path, matrix: Tensor, mask_path: Path | None, records: Sequence[Record], protocol: Protocol
) -> tuple[Scores, str, dict[str, str]]:
    """The scores that the protocol picks from a matrix, the protocol's hash, and a warning for each copy's path."""
    if not matrix.is_floating_point():
        raise FacetorchError(f"{path}: holds a mask, not scores")
    counted = torch.ones_like(matrix, dtype=torch.bool) if mask_path is None else _read_mask(mask_path, matrix.shape)
    split = protocol.split(records)
    if matrix.shape != split.mask.shape:
        # Signature sets fix the order of the rows themselves.
        if isinstance(protocol, SignatureSets) or matrix.shape != (len(records), len(records)):
            whole = "" if isinstance(protocol, SignatureSets) else f", or all {len(records)} scans against themselves"
            raise FacetorchError(
                f"{path}: is {len(matrix)} x {matrix.shape[1]}, but must be the protocol's {len(split.probes)} probes "
                f"x {len(split.gallery)} gallery scans{whole}"
            )
        matrix, counted = (values[split.probes][:, split.gallery] for values in (matrix, counted))
    split = replace(split, mask=split.mask & counted)
    distinct = split.without_copies(records, _file_digests(records))
    copies = {records[index].path: warning for index, warning in distinct.leaks(records)["copies"].items()}
    return distinct.scores({CHANNEL: matrix}, records), split.hash(records), copies


def _read_mask(path: Path, shape: torch.Size) -> Tensor:
    mask = read_score_file(path).content
    if isinstance(mask, Scores) or mask.shape != shape:
        raise FacetorchError(f"{path}: a mask must be a {shape[0]} x {shape[1]} matrix, like the scores")
    if mask.is_floating_point() and not ((mask == 0) | (mask == 1)).all():
        raise FacetorchError(f"{path}: a mask holds only 0 (ignore the pair) and 1, or is a BEE mask")
    return mask != 0


def _file_digests(records: Sequence[Record]) -> list[int | None]:
    """Enough to find byte-identical scans. The files need not be at hand, and only those of equal size are read."""
    sizes = {record.path: Path(record.path).stat().st_size for record in records if os.path.isfile(record.path)}  # noqa: PTH113
    counts = Counter(sizes.values())
    digests = {path: int(file_key(Path(path)), 16) for path, size in sizes.items() if size and counts[size] > 1}
    return [digests.get(record.path) for record in records]


def _scans(scores: Scores) -> list[dict[str, Any]]:
    """The rows of scans.csv. A scan has failed if it takes part in pairs and none of them has a score."""
    scored = torch.zeros_like(scores.mask)
    for distances in scores.channels.values():
        scored |= scores.mask & ~distances.isnan()
    sides = {
        "gallery": (scores.gallery_paths, scores.gallery_subjects, 0),
        "probe": (scores.probe_paths, scores.probe_subjects, 1),
    }
    rows: dict[str, dict[str, Any]] = {}
    for role, (paths, subjects, across) in sides.items():
        failed = (scores.mask.any(across) & ~scored.any(across)).tolist()
        for path, subject, bad in zip(paths, subjects, failed, strict=True):
            row = rows.setdefault(path, {"path": path, "subject": subject, "role": role, "status": "ok", "reason": ""})
            if bad:
                row.update(status="failed", reason="the file has no score for this scan")
    return list(rows.values())
