"""Sets of probes that are reported apart: the expression groups, and the values of a manifest's columns."""

import re
from collections.abc import Sequence

import torch
from torch import Tensor

from facetorch.datasets.table import column_name
from facetorch.errors import FacetorchError
from facetorch.metrics.scores import Scores

FEW_VALUES = 12
UNLABELLED = "(blank)"


def _flags(flags: Sequence[bool], device: torch.device) -> Tensor:
    return torch.tensor(flags, dtype=torch.bool, device=device)


def expression_groups(scores: Scores, device: torch.device) -> dict[str, Tensor]:
    """Name -> [P] bool. A probe without a label is in `all` alone."""
    groups = {"all": _flags([True] * len(scores.probe_subjects), device)}
    labels = [label.strip().lower() for label in scores.probe_columns.get("expression", ())]
    if any(labels):
        groups["neutral"] = _flags([label == "neutral" for label in labels], device)
        groups["non-neutral"] = _flags([label not in ("", "neutral") for label in labels], device)
    return groups


def breakdown_groups(scores: Scores, by: Sequence[str] | None, device: torch.device) -> dict[str, dict[str, Tensor]]:
    """Column -> value -> [P] bool."""
    columns = {"subject": scores.probe_subjects, **scores.probe_columns}
    if by is None:
        by = [name for name, labels in scores.probe_columns.items() if _worth_showing(name, labels)]
    names = {column_name(name): name for name in columns} | {name: name for name in columns}
    groups = {}
    for wanted in by:
        if (name := names.get(wanted, names.get(column_name(wanted)))) is None:
            raise FacetorchError(f"no column {wanted!r} to break down by; the probes have {', '.join(columns)}")
        labels = [label or UNLABELLED for label in columns[name]]
        values = sorted(set(labels), key=_natural)
        groups[name] = {value: _flags([label == value for label in labels], device) for value in values}
    return groups


def _worth_showing(name: str, labels: Sequence[str]) -> bool:
    values = len(set(labels))
    return values > 1 and (name == "expression" or values <= min(FEW_VALUES, len(labels) // 2))


def _natural(label: str) -> tuple[float, str]:
    """Numbers by their value, then words."""
    return float(label) if re.fullmatch(r"[-+]?\d+(\.\d*)?", label) else float("inf"), label
