"""The curves of a run or of several, sized for one column of a paper."""

import re
from base64 import b64encode
from collections.abc import Callable, Iterable, Mapping, Sequence
from math import ceil, nan
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from facetorch.metrics.groups import NO_FACE, Breakdown
from facetorch.metrics.rates import Result
from facetorch.report.formats import printable
from facetorch.report.style import (
    COLOURS,
    COLUMN_INCHES,
    DPI,
    add_legend,
    add_notes,
    encode,
    line_only,
    line_style,
    markers_only,
    styled,
    wrapped,
)
from facetorch.report.tables import label
from facetorch.report.trends import Panel, Point, draw_trends

Channels = Mapping[str, Mapping[str, Result]]  # the label of a channel or a run -> group
Line = tuple[Result, dict[str, Any]]  # with its style

RANKS_SHOWN = 20
MOST_GROUPS = 20  # of a breakdown by words that gets a figure
MOST_SPLIT = 4  # channels whose expression groups are drawn apart
SYNTHETIC = "Synthetic faces."
FEW_TRIALS = "Some points have too few impostor trials to support this rate."


class RenderedFigure(NamedTuple):
    """A figure as the content of its two files."""

    name: str
    caption: str
    png: bytes
    pdf: bytes

    @classmethod
    def of(cls, figure: Figure, name: str, caption: str) -> "RenderedFigure":
        return cls(name, caption, encode(figure, "png"), encode(figure, "pdf"))

    def base64(self) -> str:
        return b64encode(self.png).decode()

    def files(self) -> dict[str, bytes]:
        return {f"figures/{self.name}.png": self.png, f"figures/{self.name}.pdf": self.pdf}


def _label(channel: str, channels: Channels) -> str:
    row_normalized = any(result.row_normalized for result in channels[channel].values())
    return printable(channel) + (" (row-normalised)" if row_normalized else "")


def _axes(figure: Figure, channels: Channels, curve: str, notes: Sequence[str]) -> tuple[Axes, list[Line]]:
    """Axes below their legend, and the results to draw: a style for each channel, and a dash for each group."""
    dashes: dict[str, Any] = {"neutral": "-", "non-neutral": "--"}
    have_both = all(
        group in groups and curve in groups[group].curves for groups in channels.values() for group in dashes
    )
    split = have_both and len(channels) <= MOST_SPLIT
    lines, keys = [], []
    for number, (channel, groups) in enumerate(channels.items()):
        style = line_style(number)
        if split:
            lines += [(groups[group], style | {"linestyle": dash}) for group, dash in dashes.items()]
            keys.append(Line2D([], [], label=_label(channel, channels), **markers_only(style)))
        elif curve in groups["all"].curves:
            lines.append((groups["all"], style))
            keys.append(Line2D([], [], label=_label(channel, channels), **style))
    if split:
        keys += [Line2D([], [], linestyle=dash, color="0.3", label=group) for group, dash in dashes.items()]
    if curve != "cmc":
        keys.append(Line2D([], [], color="0.93", linewidth=6, solid_capstyle="butt", label="too few trials"))
    top, bottom = add_legend(figure, keys, [str(key.get_label()) for key in keys]), add_notes(figure, notes) + 0.42
    height = top + 2.15 + bottom
    figure.set_figheight(height)
    axes = figure.add_axes((0.15, bottom / height, 0.81, 2.1 / height), axisbelow=True)
    axes.tick_params(labelsize=8)
    axes.grid(True)
    return axes, lines


def _percent_axis(axes: Axes, title: str) -> None:
    low = max(0, min(axes.get_ylim()[0], 98))
    margin = (100 - low) / 50
    axes.set(ylim=(low - margin, 100 + margin), ylabel=title)
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))


def _cmc(figure: Figure, channels: Channels, notes: Sequence[str]) -> None:
    axes, lines = _axes(figure, channels, "cmc", notes)
    last = min(RANKS_SHOWN, max(len(result.curves["cmc"][0]) for result, _ in lines))
    for number, (result, style) in enumerate(lines):
        ranks, rates = (values[:last] for values in result.curves["cmc"])
        step = 1 if len(ranks) <= 10 else 4  # markers take turns, so that curves which coincide can be told
        axes.plot(ranks, 100 * rates, markevery=[0, *range(1 + number % step, len(ranks), step)], **style)
    axes.set(xticks=range(1, last + 1) if last <= 10 else [1, *range(5, last + 1, 5)], xlabel="Rank")
    _percent_axis(axes, "Recognition rate (%)")


def _log(rates: Any) -> Any:
    return np.log10(np.maximum(rates, 1e-12))


def _probit(rates: Any) -> Any:
    return torch.special.ndtri(torch.tensor(np.clip(rates, 1e-12, 1 - 1e-12), device="cpu")).numpy()


TICKS = {_log: 10.0 ** np.arange(-6, 1), _probit: np.array([1e-6, 1e-4, 0.001, 0.01, 0.05, 0.2, 0.5, 0.8])}


def _error_curves(axes: Axes, lines: Sequence[Line], curve: str, scale: Callable, transform: Callable) -> None:
    """`transform` of the misses against false matches, on a `scale` that starts below the supported rates."""
    supported = [result.least_rates[curve] for result, _ in lines]
    lowest = 10.0 ** int(np.clip(np.floor(np.log10(min(supported) / 3)), -6, -2))
    ticks = TICKS[scale][TICKS[scale] > 0.99 * lowest]
    left, right = scale(np.array([lowest, ticks[-1]]))
    for number, (result, style) in enumerate(lines):
        false_matches, misses = result.curves[curve]
        start = max(false_matches.searchsorted(lowest, "right") - 1, 0)
        x, y = scale(false_matches[start:]), transform(misses[start:])
        axes.step(x, y, where="post", **line_only(style))
        marked = left + (right - left) * (np.arange(5) + (number + 0.5) / len(lines)) / 5
        axes.plot(marked, y[(x.searchsorted(marked, "right") - 1).clip(0)], **markers_only(style))
    axes.axvspan(left, scale(max(supported)), color="0.93", linewidth=0, zorder=0)
    axes.set_xticks(scale(ticks), [f"{100 * tick:g}" for tick in ticks])
    axes.set_xlim(left, right)


def _roc(figure: Figure, channels: Channels, notes: Sequence[str]) -> None:
    axes, lines = _axes(figure, channels, "det", notes)
    _error_curves(axes, lines, "det", _log, lambda misses: 100 * (1 - misses))
    axes.set_xlabel("FAR: impostor pairs accepted (%)")
    _percent_axis(axes, "VR: genuine pairs accepted (%)")


def _open_set(figure: Figure, channels: Channels, notes: Sequence[str]) -> None:
    axes, lines = _axes(figure, channels, "open_set", notes)
    _error_curves(axes, lines, "open_set", _log, lambda misses: 100 * misses)
    axes.set_xlabel("FPIR: strangers accepted (%)")
    _percent_axis(axes, "FNIR: mates missed (%)")


def _det(figure: Figure, channels: Channels, notes: Sequence[str]) -> None:
    axes, lines = _axes(figure, channels, "det", notes)
    _error_curves(axes, lines, "det", _probit, _probit)
    axes.axline((0, 0), slope=1, color="0.6", linewidth=0.5)
    axes.set_yticks(_probit([0.001, 0.01, 0.05, 0.2, 0.5, 0.8, 0.95]), ["0.1", "1", "5", "20", "50", "80", "95"])
    axes.set(ylim=_probit([0.0005, 0.95]), xlabel="False match rate (%)", ylabel="False non-match rate (%)")


def _distributions(figure: Figure, channels: Channels, notes: Sequence[str]) -> None:
    shown = [channel for channel, groups in channels.items() if "distributions" in groups["all"].curves]
    rows, columns = ceil(len(shown) / 2), min(len(shown), 2)
    titles = [wrapped(_label(channel, channels), 2.9 / columns, 8) for channel in shown]
    above, bottom = 0.06 + 0.16 * max(title.count("\n") + 1 for title in titles), add_notes(figure, notes) + 0.42
    each = 0.85 if rows > 1 else 1.8
    height = bottom + rows * (each + above + 0.25)
    figure.set_figheight(height)
    spaces = {"bottom": bottom / height, "top": 1 - (0.25 + above) / height, "hspace": (above + 0.25) / each}
    figure.subplots_adjust(left=0.05, right=0.95, wspace=0.25, **spaces)
    looks: dict[str, Any] = {
        "genuine": {"color": COLOURS[0], "alpha": 0.5, "lw": 0},
        "impostor": {"fc": "none", "ec": COLOURS[4]},
    }
    for number, (channel, title) in enumerate(zip(shown, titles, strict=True), 1):
        axes = figure.add_subplot(rows, columns, number, yticks=[])
        edges, *histograms = channels[channel]["all"].curves["distributions"]
        for shares, look in zip(histograms, looks.values(), strict=True):
            axes.fill_between(edges, np.append(shares, 0), step="post", **look)
        axes.set_title(title, fontsize=8)
        axes.set_ylim(bottom=0)
        axes.tick_params(labelsize=8)
        axes.xaxis.set_major_locator(MaxNLocator(3))
        axes.spines["left"].set_visible(False)
    add_legend(figure, axes.collections, list(looks))
    figure.text(0.5, (bottom - 0.36) / height, "Distance", ha="center")


# name -> the curve that it needs, how to draw it, and its caption
FIGURES: dict[str, tuple[str, Callable[[Figure, Channels, Sequence[str]], None], str]] = {
    "cmc": ("cmc", _cmc, "CMC: how often the right person is within the first ranks."),
    "roc": ("det", _roc, "ROC: genuine pairs accepted against impostor pairs accepted."),
    "det": ("det", _det, "DET: the two errors on normal deviate scales. They are equal on the thin straight line."),
    "distributions": ("distributions", _distributions, "Distances of genuine and impostor pairs, at equal areas."),
    "open_set": ("open_set", _open_set, "Open set: enrolled people missed against strangers identified."),
}


@styled()
def draw_curves(name: str, channels: Channels, notes: Sequence[str] = ()) -> Figure:
    """One of `FIGURES`."""
    figure = Figure((COLUMN_INCHES, COLUMN_INCHES), DPI)
    FIGURES[name][1](figure, channels, notes)
    return figure


def render_figures(channels: Channels, notes: Sequence[str] = (), names: Sequence[str] = ()) -> list[RenderedFigure]:
    """Every figure that there are trials for, or those of them in `names`. `notes` go below each."""
    rendered = []
    for name in names or FIGURES:
        curve, _, caption = FIGURES[name]
        if any(curve in groups["all"].curves for groups in channels.values()):
            rendered.append(RenderedFigure.of(draw_curves(name, channels, notes), name, caption))
    return rendered


def point_of(x: float | str, result: Result, rate: str) -> Point:
    estimate, (low, high) = result.estimates.get(rate), result.interval(rate) or (nan, nan)
    return Point(x, 100 * estimate.value if estimate else nan, 100 * low, 100 * high)


def breakdown_panel(breakdown: Breakdown, channels: Channels, rate: str) -> Panel:
    """`rate` against a column. Here `channels` holds a result for each of the breakdown's groups."""
    places: Mapping[str, float | str] = breakdown.places or {group: printable(group) for group in breakdown.groups}
    curves = {}
    for channel, results in channels.items():
        points = [point_of(place, results[group], rate) for group, place in places.items() if group in results]
        curves[printable(channel) if rate.startswith("rank") else _label(channel, channels)] = points
    return Panel(curves, printable(breakdown.title), f"{label(rate)} (%)", ticks_at_points=breakdown.edges is None)


def _draw_breakdown(breakdown: Breakdown, channels: Channels, rate: str, notes: Sequence[str]) -> Figure:
    lost = [results[NO_FACE].counts["probes"] for results in channels.values() if NO_FACE in results]
    if any(lost):
        notes = [f"Probes left out, with no face found: {'up to ' if len(set(lost)) > 1 else ''}{max(lost)}.", *notes]
    if any(rate in result.unsupported for results in channels.values() for result in results.values()):
        notes = [FEW_TRIALS, *notes]
    return draw_trends([breakdown_panel(breakdown, channels, rate)], notes)


def render_breakdowns(
    breakdowns: Mapping[str, Breakdown], results: Mapping[str, Channels], rate: str, notes: Sequence[str] = ()
) -> list[RenderedFigure]:
    """A figure for each column, unless it has too many words for an axis."""
    rendered = []
    for column, name in file_names(breakdowns).items():
        breakdown, channels = breakdowns[column], results[column]
        has_rates = any(result.estimates.get(rate) for groups in channels.values() for result in groups.values())
        if has_rates and (breakdown.places or len(breakdown.groups) <= MOST_GROUPS):
            caption = f"{label(rate)} by {column}." + (" Each bin is at its median." if breakdown.edges else "")
            rendered.append(RenderedFigure.of(_draw_breakdown(breakdown, channels, rate, notes), name, caption))
    return rendered


def file_names(columns: Iterable[str]) -> dict[str, str]:
    """For each column's breakdown, a name of its own that is safe in a path and in LaTeX, such as `by_yaw`."""
    names: dict[str, str] = {}
    for number, column in enumerate(columns, 1):
        name = "by_" + re.sub(r"[^a-z0-9]+", "_", column.lower())[:60].strip("_")
        names[column] = f"{name}-{number}" if name in names.values() or name == "by_" else name
    return names
