"""Panels as heat maps: each curve is a row of cells. Maps of one rate share a scale and a bar."""

from collections.abc import Sequence
from math import ceil

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from facetorch.report.style import DPI, styled, text_inches, wrapped
from facetorch.report.trends import TICK_POINTS, Panel, grid_of, lay_out, shortened, word_ticks

BAR_INCHES = 0.7
CELL_POINTS = 7
CELL_WIDTH_INCHES, CELL_HEIGHT_INCHES = 0.14, 0.22  # at least


@styled()
def draw_heat_maps(
    panels: Sequence[Panel], y_title: str, notes: Sequence[str] = (), width: float | None = None
) -> Figure:
    levels = list(dict.fromkeys(level for panel in panels for level in panel.levels))
    levels = levels if any(isinstance(level, str) for level in levels) else sorted(levels)
    labels = list(dict.fromkeys(label for panel in panels for label in panel.curves))
    scales = {panel.y_title: [each for each in panels if each.y_title == panel.y_title] for panel in panels}
    _, columns, width = grid_of(max(map(len, scales.values())), width)
    margin = 0.45 + max(text_inches(shortened(label), TICK_POINTS) for label in labels)
    least_width = BAR_INCHES + columns * (margin + max(0.9, CELL_WIDTH_INCHES * len(levels)))
    figure = Figure((max(width, least_width), 1), DPI)
    inches = (figure.get_figwidth() - BAR_INCHES) / columns - margin
    height = max(1.1, CELL_HEIGHT_INCHES * len(labels))
    grid = figure.add_gridspec(sum(ceil(len(members) / columns) for members in scales.values()), columns)
    first_row, further = 0, 0.0
    for measure, members in scales.items():
        values = [value for panel in members for value in panel.values] or [0]
        scale, maps = Normalize(min(values), max(values) + 1e-9), []
        for number, panel in enumerate(members):
            axes = figure.add_subplot(grid[first_row + number // columns, number % columns])
            image = _draw_map(axes, panel, levels, labels, scale, inches)
            titles = wrapped(panel.title, inches, 9), wrapped(panel.x_title, inches, 9)
            axes.set(title=titles[0], xlabel=titles[1], ylabel=wrapped(y_title, height + 0.3, 9))
            words = [level if isinstance(level, str) else f"{level:g}" for level in levels]
            further = max(further, word_ticks(axes, words, inches) + 0.17 * "".join(titles).count("\n"))
            maps.append(axes)
        rows = ceil(len(members) / columns)
        bar = figure.colorbar(image, ax=maps, aspect=rows * 12, pad=0.03)
        bar.set_label(wrapped(measure, rows * height + 0.3, 9))
        bar.ax.tick_params(labelsize=TICK_POINTS)
        first_row += rows
    lay_out(figure, first_row * (height + 0.7 + further), 0, notes)
    return figure


def _draw_map(
    axes: Axes, panel: Panel, levels: list[float | str], labels: list[str], scale: Normalize, inches: float
) -> AxesImage:
    """Each cell shows its value, if that fits."""
    cells = np.full((len(labels), len(levels)), np.nan)
    for label, points in panel.curves.items():
        for point in points:
            cells[labels.index(label), levels.index(point.x)] = point.y
    image = axes.imshow(cells, "viridis", scale, aspect="auto", origin="lower", interpolation="nearest")
    if inches / len(levels) > text_inches("100.0", CELL_POINTS) + 0.03:
        for (row, column), value in np.ndenumerate(cells):
            text, colour = (
                ("n/a", "black") if np.isnan(value) else (f"{value:.1f}", "white" if scale(value) < 0.6 else "black")
            )
            axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=CELL_POINTS)
    axes.set_yticks(range(len(labels)), list(map(shortened, labels)))
    axes.tick_params(labelsize=TICK_POINTS, length=0)
    axes.spines[:].set_visible(False)
    return image
