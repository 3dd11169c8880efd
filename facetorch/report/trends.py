"""Rates against a setting or a column, with bands for their intervals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil, nan, sqrt
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from facetorch.report.style import (
    COLUMN_INCHES,
    DPI,
    add_legend,
    add_notes,
    line_style,
    markers_only,
    styled,
    text_inches,
    wrapped,
)

BANDS = "With 95% intervals from a bootstrap over people."
MARGIN_INCHES = 0.7  # of a panel's width, for its y axis
TICK_POINTS = 8
MOST_TICKS = 12  # a numeric axis with more values gets round numbers instead
LONGEST_TICK = 40  # letters


class Point(NamedTuple):
    x: float | str
    y: float  # NaN if there is none
    low: float = nan
    high: float = nan


@dataclass(frozen=True)
class Panel:
    """Curves by their labels. Numbers are placed by their value, and words side by side in their order."""

    curves: Mapping[str, Sequence[Point]]
    x_title: str
    y_title: str  # panels with the same one share a scale
    title: str = ""
    joined: bool = True  # False where neighbours differ in other ways too
    ticks_at_points: bool = True

    @property
    def levels(self) -> list[float | str]:
        return list(dict.fromkeys(point.x for points in self.curves.values() for point in points))

    @property
    def values(self) -> list[float]:
        return [point.y for points in self.curves.values() for point in points if np.isfinite(point.y)]


def grid_of(count: int, width: float | None, least_inches: float = 2.2) -> tuple[int, int, float]:
    """The rows and columns for `count` panels, and the figure's width: by default a column's, or a page's for many."""
    width = width or (COLUMN_INCHES if count <= 3 else 2 * COLUMN_INCHES + 0.2)
    rows = ceil(count / max(1, int(width / least_inches)))
    return rows, ceil(count / rows), width


def lay_out(figure: Figure, panels_inches: float, top_inches: float, notes: Sequence[str]) -> None:
    """Give the figure its height, and fit its panels between the legend and the notes."""
    bottom_inches = add_notes(figure, notes)
    height = top_inches + panels_inches + bottom_inches
    figure.set_figheight(height)
    figure.set_layout_engine("constrained", rect=(0.005, bottom_inches / height, 0.99, panels_inches / height))
    figure.draw_without_rendering()
    figure.set_layout_engine("none")


@styled()
def draw_trends(
    panels: Sequence[Panel], notes: Sequence[str] = (), legend_title: str = "", width: float | None = None
) -> Figure:
    """A curve has the same style in every panel."""
    rows, columns, width = grid_of(len(panels), width)
    words = max(sum(isinstance(level, str) for level in panel.levels) for panel in panels)
    figure = Figure((max(width, columns * (MARGIN_INCHES + 0.14 * words)), 1), DPI)
    inches = figure.get_figwidth() / columns - MARGIN_INCHES
    labels = list(dict.fromkeys(label for panel in panels for label in panel.curves))
    styles = {label: line_style(number) for number, label in enumerate(labels)}
    height = 2.3 if len(panels) == 1 else 1.7
    below = 0.0
    for number, panel in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, number, axisbelow=True)
        below = max(below, _draw_panel(axes, panel, styles, inches))
        _scale(axes, [each for each in panels if each.y_title == panel.y_title])
        if number + columns <= len(panels) and panels[number + columns - 1].x_title == panel.x_title:
            axes.set_xlabel("")  # the panel below says it
        axes.set_ylabel(wrapped(panel.y_title, height - 0.45, 9))
    keys = {label: Line2D([], [], **style) for label, style in styles.items() if label}
    top = add_legend(figure, list(keys.values()), list(keys), legend_title) if keys else 0
    has_bands = any(np.isfinite(point.low) for panel in panels for points in panel.curves.values() for point in points)
    lay_out(figure, rows * (height + below), top, [BANDS, *notes] if has_bands else notes)
    return figure


def _draw_panel(axes: Axes, panel: Panel, styles: Mapping[str, dict], inches: float) -> float:
    """Returns the inches that its labels take beyond one line each."""
    levels = panel.levels
    numeric = not any(isinstance(level, str) for level in levels)
    for label, points in panel.curves.items():
        style = styles[label]
        rows = [(point.x if numeric else _beside_others(panel, label, point.x), *point[1:]) for point in points]
        x, y, low, high = np.array(sorted(rows), float).reshape(-1, 4).T
        if numeric and panel.joined and len(x) > 1:
            axes.fill_between(x, low, high, color=style["color"], alpha=0.24 / sqrt(len(panel.curves)), linewidth=0)
            axes.plot(x, y, **style)
        else:
            axes.vlines(x, low, high, color=style["color"], linewidth=0.8)
            axes.plot(x, y, **markers_only(style))
    axes.grid(True, axis="both" if numeric else "y")
    axes.tick_params(labelsize=TICK_POINTS)
    titles = wrapped(panel.title, inches, 9), wrapped(panel.x_title, inches, 9)
    axes.set(title=titles[0], xlabel=titles[1])
    further = 0.17 * sum(title.count("\n") for title in titles)
    if numeric:
        _number_ticks(axes, sorted(map(float, levels)), inches, panel.ticks_at_points and panel.joined)
        return further
    axes.set_xlim(-0.5, len(levels) - 0.5)
    return further + word_ticks(axes, list(map(str, levels)), inches)


def _beside_others(panel: Panel, label: str, word: float | str) -> float:
    """Where a curve's point goes on an axis of words, among those of the other curves that have one there."""
    there = [name for name, points in panel.curves.items() if any(x == word and np.isfinite(y) for x, y, *_ in points)]
    shift = there.index(label) - (len(there) - 1) / 2 if label in there else 0
    return panel.levels.index(word) + shift * min(0.18, 0.75 / len(panel.curves))


def _number_ticks(axes: Axes, levels: Sequence[float], inches: float, at_points: bool) -> None:
    """Values that double from one to the next get a logarithmic axis. A tick that would touch the last is left out."""
    if not at_points or not 1 < len(levels) <= MOST_TICKS:
        axes.xaxis.set_major_locator(MaxNLocator(max(2, int(inches / 0.45)), steps=[1, 2, 5, 10]))
        return
    places = np.array(levels)
    if levels[0] > 0 and levels[-1] >= 16 * levels[0] and np.median(places) < levels[-1] / 3:
        axes.set_xscale("log")
        axes.minorticks_off()
        places = np.log(places)
    places = 0.9 * inches * (places - places[0]) / np.ptp(places)
    ticks, taken = {}, -np.inf
    for level, place in zip(levels, places, strict=True):
        half = text_inches(f"{level:g}", TICK_POINTS) / 2 + 0.02
        if place - half > taken:
            ticks[level], taken = f"{level:g}", place + half
    axes.set_xticks(list(ticks), list(ticks.values()))


def word_ticks(axes: Axes, words: Sequence[str], inches: float) -> float:
    """Label 0, 1, 2... along x, turned if they do not fit. Returns the inches that they take beyond one line."""
    words, slot = list(map(shortened, words)), 0.9 * inches / len(words)
    if all(text_inches(part, TICK_POINTS) <= slot for word in words for part in word.split()):
        lines = [wrapped(word, slot, TICK_POINTS) for word in words]
        axes.set_xticks(range(len(words)), lines)
        return 0.16 * max(text.count("\n") for text in lines)
    longest = max(text_inches(word, TICK_POINTS) for word in words)
    if slot > 0.3 and longest < 1:
        axes.set_xticks(range(len(words)), words, rotation=30, ha="right", rotation_mode="anchor")
        return longest / 2
    axes.set_xticks(range(len(words)), words, rotation=90)
    return longest


def shortened(word: str) -> str:
    half = LONGEST_TICK // 2
    return word if len(word) <= LONGEST_TICK else f"{word[: half - 3]}...{word[-half:]}"


def _scale(axes: Axes, panels: Sequence[Panel]) -> None:
    """Wide enough for every point and band of `panels`. Percentages stay within 0 and 100, and times start at 0."""
    numbers = np.array([point[1:] for panel in panels for points in panel.curves.values() for point in points], float)
    known = numbers[np.isfinite(numbers)]
    low, high = (known.min(), known.max()) if len(known) else (0, 100)
    if panels[0].y_title.endswith("(%)"):
        low, high = max(0, min(low, high - 2)), min(100, max(high, low + 2))
    else:
        low, high = 0, high or 1
    axes.set_ylim(low - (high - low) / 25, high + (high - low) / 25)
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
