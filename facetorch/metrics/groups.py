"""Sets of probes that are reported apart: the expression groups, and the values of a manifest's columns."""

import re
from collections.abc import Sequence
from math import inf

from facetorch.errors import FacetorchError
from facetorch.io.table import column_name
from facetorch.metrics.scores import Scores

Group = tuple[bool, ...]  # for each probe, whether it belongs
FEW_VALUES = 12


def expression_groups(scores: Scores) -> dict[str, Group]:
    """The groups by name. A probe without a label is in `all` alone."""
    groups = {"all": (True,) * len(scores.probe_subjects)}
    labels = [label.strip().lower() for label in scores.probe_columns.get("expression", ())]
    if any(labels):
        groups["neutral"] = tuple(label == "neutral" for label in labels)
        groups["non-neutral"] = tuple(label not in ("", "neutral") for label in labels)
    return groups


def breakdown_groups(scores: Scores, by: Sequence[str] | None) -> dict[str, dict[str, Group]]:
    """The groups by column and value."""
    columns = {"subject": scores.probe_subjects, **scores.probe_columns}
    if by is None:
        by = [name for name, labels in scores.probe_columns.items() if _worth_showing(name, labels)]
    spellings = {column_name(name): name for name in columns}
    groups: dict[str, dict[str, Group]] = {}
    for wanted in by:
        name = wanted if wanted in columns else spellings.get(column_name(wanted))
        if name is None:
            raise FacetorchError(f"no column {wanted!r} to break down by; the probes have {', '.join(columns)}")
        labels = [label or "(blank)" for label in columns[name]]
        groups[name] = {}
        for value in sorted(set(labels), key=_numbers_first):
            groups[name][value] = tuple(label == value for label in labels)
    return groups


def _worth_showing(name: str, labels: Sequence[str]) -> bool:
    values = len(set(labels))
    return values > 1 and (name == "expression" or values <= min(FEW_VALUES, len(labels) // 2))


def _numbers_first(label: str) -> tuple[float, str]:
    return float(label) if re.fullmatch(r"[-+]?\d+(\.\d*)?", label) else inf, label
