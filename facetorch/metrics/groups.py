"""Sets of probes that are reported apart: the expression groups, and the values or bins of a column."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf, isfinite, nan
from typing import Any

import numpy as np

from facetorch.errors import FacetorchError
from facetorch.io.table import MISSING, column_name, is_number, number
from facetorch.metrics.bins import bin_edges, bin_names
from facetorch.metrics.scores import Scores
from facetorch.metrics.settings import Reporting

Group = tuple[bool, ...]  # for each probe, whether it belongs
ProbeRows = Sequence[Mapping[str, Any]]  # each probe's row of scans.csv

FEW_VALUES = 12
BLANK, NO_FACE = "(blank)", "(no face)"
# The columns of scans.csv that normalisation measures, with their words.
ESTIMATED = {
    "yaw_deg": "Estimated yaw (degrees)",
    "pitch_deg": "Estimated pitch (degrees)",
    "roll_deg": "Estimated roll (degrees)",
    "covered": "Covered share of the face",
    "residual_mm": "Misfit of the mean face (mm)",
}


@dataclass(frozen=True)
class Column:
    """A label or a measurement of every probe."""

    name: str
    cells: Sequence[str]
    estimated: str = ""  # its key in `ESTIMATED`, unless it is the data's own

    @cached_property
    def numbers(self) -> np.ndarray | None:
        """[P], with NaN where a cell is empty; None for a column of words or of people."""
        numbers = np.array([_number(cell) for cell in self.cells])
        words = [cell for cell, value in zip(self.cells, numbers, strict=True) if np.isnan(value)]
        is_numeric = self.name != "subject" and all(word.strip().lower() in MISSING for word in words)
        return numbers if is_numeric and (self.estimated or len(words) < len(numbers)) else None

    def edges(self, bins: float | Sequence[float] | None) -> list[float] | None:
        """Those between its bins, or None if each of its values is a group."""
        numbers = self.numbers
        if numbers is None:
            if bins is not None:
                raise FacetorchError(f"the column {self.name!r} cannot have bins: not all of its values are numbers")
            return None
        known = numbers[~np.isnan(numbers)]
        if bins is None and not self.estimated and len(set(known)) <= FEW_VALUES:
            return None
        return bin_edges(self.name, known, bins)


@dataclass(frozen=True)
class Breakdown:
    """The probes, divided by one column."""

    name: str
    title: str
    groups: dict[str, Group]
    places: dict[str, float]  # of a column of numbers: each group's median
    edges: tuple[float, ...] | None  # between its bins, if it has any


def expression_groups(scores: Scores) -> dict[str, Group]:
    """The groups by name. A probe without a label is in `all` alone."""
    groups = {"all": (True,) * len(scores.probe_subjects)}
    labels = [label.strip().lower() for label in scores.probe_columns.get("expression", ())]
    if any(labels):
        groups["neutral"] = tuple(label == "neutral" for label in labels)
        groups["non-neutral"] = tuple(label not in ("", "neutral") for label in labels)
    return groups


def breakdowns(scores: Scores, settings: Reporting, rows: ProbeRows = ()) -> dict[str, Breakdown]:
    """By the column's name."""
    by = settings.by
    if by is None:
        by = tuple(name for name, labels in scores.probe_columns.items() if _worth_showing(name, labels))
    columns = {wanted: find_column(wanted, scores, rows) for wanted in (*by, *settings.bins)}
    bins = {columns[wanted].estimated or columns[wanted].name: value for wanted, value in settings.bins.items()}
    return {column.name: divide(column, bins.get(column.estimated or column.name)) for column in columns.values()}


def find_column(wanted: str, scores: Scores, rows: ProbeRows) -> Column:
    """One of the data's own, or else one that normalisation estimated, for which `yaw` means `yaw_deg`."""
    own = {"subject": scores.probe_subjects, **scores.probe_columns}
    name = wanted if wanted in own else {column_name(name): name for name in own}.get(column_name(wanted))
    if name is not None:
        return Column(name, own[name])
    estimated = [name for name in ESTIMATED if any(name in row for row in rows)]
    for name in estimated:
        if column_name(wanted) in (name, name.removesuffix("_deg")):
            return Column(column_name(wanted), [str(row.get(name, "")) for row in rows], name)
    raise FacetorchError(f"no column {wanted!r} to break down by; the probes have {', '.join([*own, *estimated])}")


def divide(column: Column, bins: float | Sequence[float] | None) -> Breakdown:
    numbers, edges = column.numbers, column.edges(bins)
    missing = NO_FACE if column.estimated else BLANK
    if numbers is None or edges is None:
        labels = [cell or missing for cell in column.cells]
        names = sorted(set(labels), key=_numbers_first)
    else:
        names = [*bin_names(edges), missing]
        labels = [names[at] for at in np.where(np.isnan(numbers), -1, np.searchsorted(edges, numbers, "right"))]
    groups = {name: tuple(label == name for label in labels) for name in names if name in labels}
    places = {} if numbers is None else {name: float(np.median(numbers[list(groups[name])])) for name in groups}
    known = {name: place for name, place in places.items() if isfinite(place)}
    title = ESTIMATED.get(column.estimated, column.name)
    return Breakdown(column.name, title, groups, known, None if edges is None else tuple(edges))


def _worth_showing(name: str, labels: Sequence[str]) -> bool:
    values = len(set(labels))
    return values > 1 and (name == "expression" or values <= min(FEW_VALUES, len(labels) // 2))


def _number(cell: str) -> float:
    """NaN unless it is a plain number. Python's `float` would also read a session named 2024_01."""
    text = str(cell).strip()
    value = number(text, 0) if is_number(text) else nan
    return value if abs(value) < 1e30 else nan


def _numbers_first(label: str) -> tuple[float, str]:
    return _number(label) if isfinite(_number(label)) else inf, label
