"""The table of a comparison between two runs."""

from collections.abc import Mapping
from typing import Any

from facetorch.report import tables
from facetorch.report.formats import ROW_NORMALIZED, UNSUPPORTED, Cell, Table

CAPTION = (
    "Percent, with 95% intervals from a paired bootstrap over people. A run is better where the interval leaves "
    "out 0. Each row stands alone: of many rows, about 1 in 20 does so by chance."
)


def _signed(rate: float) -> str:
    return ("+" if rate > 0 else "") + tables.percent(rate)


def _better_run(entry: Mapping[str, Any]) -> str:
    if not entry["interval"]:
        return "n/a"
    low, high = entry["interval"]
    if low <= 0 <= high:
        return "unclear"
    higher_is_better = entry["rate"].startswith(("rank", "vr"))
    return "B" if (low > 0) == higher_is_better else "A"


def _row(entry: Mapping[str, Any], row_normalized: list[str]) -> list[Cell]:
    channels = dict.fromkeys([entry["channel_a"], entry["channel_b"]])
    return [
        Cell(" / ".join(channels), ROW_NORMALIZED if channels.keys() & row_normalized else ""),
        Cell(entry["group"]),
        Cell(tables.label(entry["rate"]), UNSUPPORTED if entry["unsupported"] else ""),
        Cell(tables.percent(entry["a"])),
        Cell(tables.percent(entry["b"])),
        Cell(_signed(entry["difference"]), aside=tables.bounds(entry["interval"], _signed)),
        Cell(_better_run(entry)),
    ]


def differences_table(comparison: Mapping[str, Any]) -> Table:
    """The headline rates of what `facetorch.evaluation.compare.compare` returns."""
    entries = [entry for entry in comparison["differences"] if entry["rate"] in tables.HEADLINE]
    rows = [_row(entry, comparison["row_normalized"]) for entry in entries]
    notes = [CAPTION, tables.SYNTHETIC] if comparison["synthetic"] else [CAPTION]
    header = ["Channel", "Group", "Rate", "A", "B", "B - A", "Better"]
    return Table(header, rows, 3, notes + comparison["notes"])
