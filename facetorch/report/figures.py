"""The plots of a run, sized for one column of a paper."""

import io
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from facetorch.metrics.rates import ROW_NORMALIZED, Result
from facetorch.report.formats import printable

Channels = dict[str, dict[str, Result]]  # channel -> group

STYLE: dict[Any, Any] = {
    "font.size": 8,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "text.usetex": False,
    "text.parse_math": False,  # a name with dollars in it stays text
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "savefig.bbox": "standard",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 8,
    "axes.titley": 1.0,  # a fixed place spares measuring every label
    "grid.color": "0.9",
    "lines.linewidth": 1.3,
    "legend.frameon": False,
}
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#000000")  # Okabe and Ito's
UNSUPPORTED_COLOUR = "0.93"
WIDTH_INCHES, DPI = 4.4, 200
DET_TICKS = (1e-6, 1e-5, 1e-4, 0.001, 0.01, 0.05, 0.2, 0.5, 0.8, 0.95)
RANKS_SHOWN = 20

_probit = np.vectorize(lambda rate: NormalDist().inv_cdf(min(max(rate, 1e-12), 1 - 1e-12)), otypes=[float])


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    png: bytes
    pdf: bytes


@dataclass(frozen=True)
class _Line:
    x: np.ndarray
    y: np.ndarray
    colour: str
    style: str
    least_x: float  # the lowest rate that the trials support


def _name(channel: str) -> str:
    return printable(channel) + (" (row-normalised)" if channel in ROW_NORMALIZED else "")


def _curves(channels: Channels, curve: str) -> tuple[Figure, Axes, list[_Line]]:
    """Empty axes with their legend, and the lines for them: a colour for each channel, a style for each group."""
    split = all(
        group in groups and curve in groups[group].curves
        for groups in channels.values()
        for group in ("neutral", "non-neutral")
    )
    styles: dict[str, Any] = {"neutral": "-", "non-neutral": "--"} if split else {"all": "-"}
    lines, keys = [], list[tuple[Artist, str]]()
    for number, (channel, groups) in enumerate(channels.items()):
        colour = COLOURS[number % len(COLOURS)]
        keys.append((Line2D([], [], color=colour), _name(channel)))
        for group, style in styles.items():
            if curve in (result := groups[group]).curves:
                x, y = result.curves[curve]
                lines.append(_Line(x, y, colour, style, result.least_rates.get(curve, 0)))
    if split:
        keys += [(Line2D([], [], color="0.3", linestyle=style), group) for group, style in styles.items()]
    if any(line.least_x for line in lines):
        keys.append((Patch(color=UNSUPPORTED_COLOUR), "too few trials"))
    legend_inches = 0.17 * -(-len(keys) // 3) + 0.2
    height = 3.0 + legend_inches
    figure = Figure((WIDTH_INCHES, height))
    axes = figure.add_axes((0.13, 0.48 / height, 0.83, 2.5 / height))
    handles, labels = zip(*keys, strict=True)
    figure.legend(handles, labels, loc="upper center", ncols=3, fontsize=7, columnspacing=1.2)
    axes.grid(True)
    axes.set_axisbelow(True)
    return figure, axes, lines


def _cmc(channels: Channels) -> Figure:
    figure, axes, lines = _curves(channels, "cmc")
    for line in lines:
        ranks, rates = line.x[:RANKS_SHOWN], 100 * line.y[:RANKS_SHOWN]
        axes.plot(ranks, rates, line.style, color=line.colour, marker="o", markersize=2)
    last = min(RANKS_SHOWN, max(len(line.x) for line in lines))
    axes.set_xticks(range(1, last + 1) if last <= 10 else [1, *range(5, last + 1, 5)])
    _percent_axis(axes, "Identification rate (%)")
    axes.set_xlabel("Rank")
    return figure


def _percent_axis(axes: Axes, label: str) -> None:
    low = max(0, min(axes.get_ylim()[0], 98))
    margin = (100 - low) / 50
    axes.set(ylim=(low - margin, 100 + margin), ylabel=label)
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))


def _lowest_power(lines: list[_Line]) -> int:
    """The power of ten at which a false match axis starts: below the supported rates, so that their end shows."""
    return int(np.clip(np.floor(np.log10(min(line.least_x for line in lines) / 3)), -6, -2))


def _log_rates(channels: Channels, curve: str, x_label: str, y_label: str, successes: bool) -> Figure:
    figure, axes, lines = _curves(channels, curve)
    lowest = _lowest_power(lines)
    for line in lines:
        powers = np.log10(line.x.clip(10.0 ** (lowest - 1)))
        start = max(int(np.searchsorted(powers, lowest, side="right")) - 1, 0)
        rates = 100 * (1 - line.y if successes else line.y)
        axes.plot(powers[start:], rates[start:], line.style, color=line.colour, drawstyle="steps-post")
    axes.axvspan(lowest, np.log10(max(line.least_x for line in lines)), color=UNSUPPORTED_COLOUR, lw=0, zorder=0)
    axes.set_xticks(range(lowest, 1), [f"{100 * 10.0**power:g}" for power in range(lowest, 1)])
    axes.set(xlim=(lowest, 0), xlabel=x_label)
    _percent_axis(axes, y_label)
    return figure


def _roc(channels: Channels) -> Figure:
    return _log_rates(channels, "det", "False accept rate (%)", "Verification rate (%)", successes=True)


def _open_set(channels: Channels) -> Figure:
    return _log_rates(channels, "open_set", "FPIR: strangers identified (%)", "FNIR: mates missed (%)", successes=False)


def _det(channels: Channels) -> Figure:
    figure, axes, lines = _curves(channels, "det")
    for line in lines:
        axes.plot(_probit(line.x), _probit(line.y), line.style, color=line.colour, drawstyle="steps-post")
    x_ticks = [tick for tick in DET_TICKS if 0.99 * 10.0 ** _lowest_power(lines) <= tick <= 0.8]
    y_ticks = [tick for tick in DET_TICKS if tick >= 0.001]
    axes.plot([-7, 7], [-7, 7], ":", color="0.6", linewidth=0.7)
    axes.axvspan(-7, float(_probit(max(line.least_x for line in lines))), color=UNSUPPORTED_COLOUR, lw=0, zorder=0)
    axes.set_xticks(_probit(x_ticks), [f"{100 * tick:g}" for tick in x_ticks])
    axes.set_yticks(_probit(y_ticks), [f"{100 * tick:g}" for tick in y_ticks])
    axes.set(xlim=_probit([x_ticks[0], 0.8]), ylim=_probit([0.0005, 0.95]))
    axes.set(xlabel="False match rate (%)", ylabel="False non-match rate (%)")
    return figure


def _distributions(channels: Channels) -> Figure:
    shown = {name: groups["all"] for name, groups in channels.items() if "distributions" in groups["all"].curves}
    columns = min(len(shown), 2)
    rows = -(-len(shown) // columns)
    height = 0.7 + max(1.4 * rows, 2.6)
    figure = Figure((WIDTH_INCHES, height))
    grid = figure.add_gridspec(rows, columns, left=0.05, right=0.96, bottom=0.48 / height, top=1 - 0.5 / height)
    grid.update(hspace=0.55, wspace=0.15)
    kinds = {"genuine": COLOURS[0], "impostor": COLOURS[4]}
    for number, (channel, result) in enumerate(shown.items()):
        axes = figure.add_subplot(grid[number])
        edges, *shares = result.curves["distributions"]
        for share, colour in zip(shares, kinds.values(), strict=True):
            axes.fill_between(edges, np.append(share, 0), step="post", color=colour, alpha=0.55, linewidth=0)
        axes.set(title=_name(channel), yticks=[], ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.spines["left"].set_visible(False)
    keys = [Patch(color=colour, alpha=0.55, linewidth=0) for colour in kinds.values()]
    figure.legend(keys, list(kinds), loc="upper center", ncols=2, fontsize=7)
    figure.text(0.5, 0.1 / height, "Distance", ha="center")
    return figure


# name -> the curve that it needs, how to draw it, and its caption
FIGURES: dict[str, tuple[str, Callable[[Channels], Figure], str]] = {
    "cmc": ("cmc", _cmc, "CMC: how often the right person is within the first ranks."),
    "roc": ("det", _roc, "ROC: genuine pairs accepted against impostor pairs accepted."),
    "det": ("det", _det, "DET: the two errors on normal deviate scales. They are equal on the dotted line."),
    "distributions": ("distributions", _distributions, "Distances of genuine and impostor pairs, at equal areas."),
    "open_set": ("open_set", _open_set, "Open set: enrolled people missed against strangers identified."),
}


def _pictures(channels: Channels, synthetic: bool) -> Iterator[Picture]:
    for name, (curve, draw, caption) in FIGURES.items():
        if any(curve in groups["all"].curves for groups in channels.values()):
            figure, png, pdf = draw(channels), io.BytesIO(), io.BytesIO()
            if synthetic:
                figure.text(0.99, 0.01, "synthetic faces", ha="right", va="bottom", fontsize=6, color="0.4")
            figure.savefig(png, format="png", dpi=DPI, pil_kwargs={"compress_level": 3})
            figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
            yield Picture(name, caption, png.getvalue(), pdf.getvalue())


def pictures(channels: Channels, synthetic: bool) -> list[Picture]:
    """Every figure that the run has trials for."""
    with mpl.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        return list(_pictures(channels, synthetic))
