"""A sweep's picture: curves for one swept key, heat maps for a grid of more, and scatter plots for a search."""

from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from facetorch.report.figures import COLOURS, DPI, encode, styled
from facetorch.report.formats import FOOTNOTES, printable, setting_text
from facetorch.report.tables import label
from facetorch.storage.files import replacing
from facetorch.sweeps.summary import COST, Summary, mark, order

PANEL_INCHES = 2.7, 2.3
MOST_ROWS = 8  # of heat maps
MOST_CELLS = 12  # along one side of a heat map
TIME = "Describing and matching (s)"

Point = dict[str, Any]  # a row of summary_mean.csv


def save_figure(summary: Summary, columns: Sequence[str], paths: Sequence[Path]) -> None:
    figure = draw(summary, columns)
    for path in paths:
        with replacing(path) as file:
            file.write(encode(figure, path.suffix[1:]))
        figure.set_layout_engine("none")  # it is laid out now


@styled()
def draw(summary: Summary, columns: Sequence[str]) -> Figure:
    points = summary.points
    keys = [name for name in summary.axes if name in summary.swept]
    if len({repr([point[name] for name in keys]) for point in points}) < len(points):
        keys = summary.axes  # the swept keys do not tell the points apart
    levels = {name: _levels(points, name) for name in keys}
    sizes = {name: len(values) for name, values in levels.items() if len(values) > 1}
    # The two keys with the most values span a heat map, and the others choose its row.
    others = sorted(sizes, key=lambda name: -sizes[name])[2:]
    is_grid = len(sizes) > 1 and 2 * len(points) > prod(sizes.values()) and max(sizes.values()) <= MOST_CELLS
    if is_grid and prod(sizes[name] for name in others) <= MOST_ROWS:
        figure = _heat_maps(points, columns, {name: levels[name] for name in sizes if name not in others}, others)
    else:
        figure, grid = _panels(max(len(sizes), 1), 2)
        for name, row in zip(sizes or [""], grid, strict=True):
            _curves(row[0], points, columns, name, joined=len(sizes) == 1)
            _curves(row[1], points, [COST], name, joined=len(sizes) == 1)
    marks = {mark(point, column) for point in points for column in columns}
    notes = [f"{sign} {note}" for sign, note in FOOTNOTES.items() if sign in marks]
    if any(point["jobs"] > 1 for point in points):
        notes.append("Means over seeds, with their standard deviation.")
    if summary.synthetic:
        notes.append("Synthetic faces.")
    figure.supxlabel("\n".join(notes), fontsize=6, color="0.4")
    return figure


def _levels(points: Sequence[Point], name: str) -> list[Any]:
    return sorted({repr(point.get(name)): point.get(name) for point in points}.values(), key=order)


def _panels(rows: int, columns: int) -> tuple[Figure, np.ndarray]:
    figure = Figure((PANEL_INCHES[0] * max(columns, 2.6), PANEL_INCHES[1] * rows + 0.5), DPI, layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def _figures(points: Sequence[Point], column: str) -> np.ndarray:
    """[2, N] means and spreads, in percent or seconds; NaN where there is none."""
    values = np.array([(point[f"{column}.mean"], point[f"{column}.std"]) for point in points]).T
    return values if column == COST else 100 * values


def _names(points: Sequence[Point], column: str) -> tuple[str, str]:
    """The channel with its footnote's mark, and what is measured."""
    if column == COST:
        return "", TIME
    channel, group, rate = column.split(".", 2)
    marks = "".join(sorted({mark(point, column) for point in points}))
    return printable(channel) + marks, f"{label(rate)}{'' if group == 'all' else f', {group}'} (%)"


def _curves(axes: Axes, points: Sequence[Point], columns: Sequence[str], name: str, joined: bool) -> None:
    levels = _levels(points, name)
    numeric = all(isinstance(level, int | float) and not isinstance(level, bool) for level in levels)
    x = np.array([point[name] if numeric else levels.index(point.get(name)) for point in points], float)
    for number, column in enumerate(columns):
        channel, measure = _names(points, column)
        means, spreads = _figures(points, column)
        shift = 0 if numeric else 0.08 * (number - (len(columns) - 1) / 2)
        colour = "0.3" if column == COST else COLOURS[number % len(COLOURS)]
        style = "o-" if numeric and joined else "o"
        axes.errorbar(x + shift, means, np.nan_to_num(spreads), fmt=style, color=colour, label=channel, ms=3, capsize=2)
    if not numeric:
        axes.set_xticks(range(len(levels)), [printable(setting_text(level)) for level in levels])
        axes.set_xlim(-0.5, len(levels) - 0.5)
    elif len(levels) <= MOST_CELLS and joined:
        axes.set_xticks(levels, map(setting_text, levels))
    axes.set(xlabel=name, ylabel=measure)
    axes.grid(True)
    if columns == [COST]:
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
    else:
        axes.legend(fontsize=7, loc="lower left", bbox_to_anchor=(0, 1), ncols=4, columnspacing=1, handlelength=1.4)


def _heat_maps(points: Sequence[Point], columns: Sequence[str], levels: dict[str, list], others: list[str]) -> Figure:
    """`levels` has the values of the two keys that span a map. Each combination of the `others` has a row of maps."""
    rows: dict[str, list[Point]] = {}
    for point in points:
        title = ", ".join(f"{name}={setting_text(point[name])}" for name in others)
        rows.setdefault(printable(title), []).append(point)
    figure, grid = _panels(len(rows), len(columns) + 1)
    across, up = levels
    for (title, members), row in zip(rows.items(), grid, strict=True):
        places = [[levels[name].index(point[name]) for point in members] for name in (up, across)]
        for column, axes in zip([*columns, COST], row, strict=True):
            image = np.full((len(levels[up]), len(levels[across])), np.nan)
            means, spreads = _figures(members, column)
            image[tuple(places)] = means
            known = [value for value in _figures(points, column)[0] if np.isfinite(value)] or [0]
            palette, low = ("Oranges", 0) if column == COST else ("Blues", min(known))
            shown = axes.imshow(image, palette, aspect="auto", origin="lower", vmin=low, vmax=max(known) + 1e-9)
            for y, x, mean, spread in zip(*places, means, spreads, strict=True):
                words = "n/a" if np.isnan(mean) else f"{mean:.1f}"
                if not np.isnan(spread):
                    words += f"\n±{spread:.1f}"
                colour = "white" if shown.norm(mean) > 0.6 else "black"
                axes.text(x, y, words, ha="center", va="center", color=colour, fontsize=min(7, 44 / max(image.shape)))
            axes.set_xticks(range(image.shape[1]), [printable(setting_text(level)) for level in levels[across]])
            axes.set_yticks(range(image.shape[0]), [printable(setting_text(level)) for level in levels[up]])
            heading = ": ".join(filter(None, _names(points, column)))
            axes.set(xlabel=across, ylabel=up, title=f"{title}\n{heading}".strip())
    return figure
