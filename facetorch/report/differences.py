"""The table of a comparison between two runs."""

from collections.abc import Mapping
from typing import Any

from facetorch.report import tables
from facetorch.report.formats import Cell, Table


def _signed(rate: float) -> str:
    return ("+" if rate > 0 else "") + tables.percent(rate)


def _verdict(entry: Mapping[str, Any]) -> str:
    if not entry["interval"]:
        return "n/a"
    low, high = entry["interval"]
    if low <= 0 <= high:
        return "unclear"
    return "B" if (low > 0) == entry["rate"].startswith(("rank", "vr")) else "A"


def differences_table(comparison: Mapping[str, Any]) -> Table:
    """The headline rates of what `facetorch.evaluation.compare.compare` returns."""
    rows = []
    for entry in comparison["differences"]:
        if entry["rate"] in tables.HEADLINE:
            names = dict.fromkeys([entry["channel_a"], entry["channel_b"]])
            row_normalized = tables.ROW_NORMALIZED if names.keys() & comparison["row_normalized"] else ""
            bounds = "[{}, {}]".format(*map(_signed, entry["interval"])) if entry["interval"] else ""
            rows.append(
                [
                    Cell(" / ".join(names), row_normalized),
                    Cell(entry["group"]),
                    Cell(tables.label(entry["rate"]), tables.UNSUPPORTED if entry["unsupported"] else ""),
                    Cell(tables.percent(entry["a"])),
                    Cell(tables.percent(entry["b"])),
                    Cell(_signed(entry["difference"]), aside=bounds),
                    Cell(_verdict(entry)),
                ]
            )
    notes = [
        "Percent, with 95% intervals from a paired bootstrap over people. A run is better where the interval leaves "
        "out 0. Each row stands alone: of many rows, about 1 in 20 does so by chance.",
        *([tables.SYNTHETIC] if comparison["synthetic"] else []),
        *comparison["notes"],
    ]
    return Table(["Channel", "Group", "Rate", "A", "B", "B - A", "Better"], rows, 3, tables.footnotes(rows), notes)
