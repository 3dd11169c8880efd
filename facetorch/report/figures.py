"""The plots of a run, sized for one column of a paper."""

import io
import warnings
from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import cycle
from math import ceil
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from facetorch.errors import FacetorchError
from facetorch.metrics.rates import Result
from facetorch.report.formats import printable

Channels = dict[str, dict[str, Result]]  # channel -> group

STYLE: dict[Any, Any] = {
    "font.family": ["STIXGeneral", "DejaVu Sans"],  # both come with matplotlib; the first is far quicker to embed
    "font.size": 9,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "text.usetex": False,
    "text.parse_math": False,  # a name with dollars in it stays text
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "savefig.bbox": "standard",
    "axes.unicode_minus": False,  # it would embed a second font
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9,
    "axes.titley": 1.0,  # a fixed place spares measuring every label
    "grid.color": "0.9",
    "lines.linewidth": 1.3,
    "legend.frameon": False,
}
SAVE_OPTIONS: dict[str, Any] = {
    "png": {"pil_kwargs": {"compress_level": 1}},
    "pdf": {"metadata": {"CreationDate": None}},
    "svg": {},
}
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#000000")  # Okabe and Ito's
WIDTH_INCHES, DPI = 4.4, 200
RANKS_SHOWN = 20


class RenderedFigure(NamedTuple):
    """A figure as the content of its two files."""

    name: str
    caption: str
    png: bytes
    pdf: bytes

    def base64(self) -> str:
        return b64encode(self.png).decode()


@contextmanager
def styled() -> Iterator[None]:
    """The package's matplotlib style, within which figures are both made and saved."""
    with mpl.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def encode(figure: Figure, suffix: str) -> bytes:
    """The content of a figure's file."""
    if suffix not in SAVE_OPTIONS:
        raise FacetorchError(f"a picture's name must end in .{', .'.join(SAVE_OPTIONS)}, not .{suffix}")
    content = io.BytesIO()
    with styled():
        figure.savefig(content, format=suffix, dpi="figure", **SAVE_OPTIONS[suffix])
    return content.getvalue()


def _label(channel: str, channels: Channels) -> str:
    return printable(channel) + (" (row-normalised)" if channels[channel]["all"].row_normalized else "")


def _axes(figure: Figure, channels: Channels, curve: str) -> tuple[Axes, list[tuple[Result, dict[str, Any]]]]:
    """Axes below their legend, and the results to draw on them: a colour for each channel, a dash for each group."""
    dashes = {"neutral": "-", "non-neutral": "--"}
    for groups in channels.values():
        if not all(group in groups and curve in groups[group].curves for group in dashes):
            dashes = {"all": "-"}
    axes = figure.add_subplot(axisbelow=True)
    axes.grid(True)
    lines, legend = [], []
    for (channel, groups), colour in zip(channels.items(), cycle(COLOURS)):
        legend += axes.plot([], [], color=colour, label=_label(channel, channels))
        for group, dash in dashes.items():
            if curve in groups[group].curves:
                lines.append((groups[group], {"color": colour, "linestyle": dash}))
    if len(dashes) > 1:
        for group, dash in dashes.items():
            legend += axes.plot([], [], dash, color="0.3", label=group)
    if curve != "cmc":
        legend += axes.plot([], [], color="0.93", linewidth=6, label="too few trials")
    figure.legend(handles=legend, loc="upper center", ncols=3, fontsize=8, columnspacing=1.2)
    height = 3.2 + 0.17 * ceil(len(legend) / 3)
    figure.set_figheight(height)
    axes.set_position((0.13, 0.48 / height, 0.83, 2.5 / height))
    return axes, lines


def _percent_axis(axes: Axes, label: str) -> None:
    low = max(0, min(axes.get_ylim()[0], 98))
    margin = (100 - low) / 50
    axes.set(ylim=(low - margin, 100 + margin), ylabel=label)
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))


def _cmc(figure: Figure, channels: Channels) -> None:
    axes, lines = _axes(figure, channels, "cmc")
    for result, style in lines:
        ranks, rates = result.curves["cmc"]
        axes.plot(ranks[:RANKS_SHOWN], 100 * rates[:RANKS_SHOWN], marker="o", markersize=2, **style)
    last = min(RANKS_SHOWN, len(ranks))
    axes.set(xticks=range(1, last + 1) if last <= 10 else [1, *range(5, last + 1, 5)], xlabel="Rank")
    _percent_axis(axes, "Recognition rate (%)")


def _log(rates: Any) -> Any:
    return np.log10(np.maximum(rates, 1e-12))


def _probit(rates: Any) -> Any:
    return torch.special.ndtri(torch.tensor(np.clip(rates, 1e-12, 1 - 1e-12), device="cpu")).numpy()


TICKS = {_log: 10.0 ** np.arange(-6, 1), _probit: np.array([1e-6, 1e-5, 1e-4, 0.001, 0.01, 0.05, 0.2, 0.5, 0.8])}


def _error_curves(figure: Figure, channels: Channels, curve: str, scale: Callable, transform: Callable) -> Axes:
    """`transform` of the misses against false matches, on a `scale` that starts below the supported rates."""
    axes, lines = _axes(figure, channels, curve)
    supported = [result.least_rates[curve] for result, _ in lines]
    lowest = int(np.clip(np.floor(np.log10(min(supported) / 3)), -6, -2))
    for result, style in lines:
        false_matches, misses = result.curves[curve]
        start = max(false_matches.searchsorted(10.0**lowest, "right") - 1, 0)
        axes.step(scale(false_matches[start:]), transform(misses[start:]), where="post", **style)
    axes.axvspan(scale(10.0**lowest), scale(max(supported)), color="0.93", linewidth=0, zorder=0)
    ticks = TICKS[scale][TICKS[scale] > 0.99 * 10.0**lowest]
    axes.set_xticks(scale(ticks), [f"{100 * tick:g}" for tick in ticks])
    axes.set_xlim(scale(ticks[[0, -1]]))
    return axes


def _roc(figure: Figure, channels: Channels) -> None:
    axes = _error_curves(figure, channels, "det", _log, lambda misses: 100 * (1 - misses))
    axes.set_xlabel("FAR: impostor pairs accepted (%)")
    _percent_axis(axes, "VR: genuine pairs accepted (%)")


def _open_set(figure: Figure, channels: Channels) -> None:
    axes = _error_curves(figure, channels, "open_set", _log, lambda misses: 100 * misses)
    axes.set_xlabel("FPIR: strangers accepted (%)")
    _percent_axis(axes, "FNIR: mates missed (%)")


def _det(figure: Figure, channels: Channels) -> None:
    axes = _error_curves(figure, channels, "det", _probit, _probit)
    axes.axline((0, 0), slope=1, linestyle=":", color="0.6", linewidth=0.7)
    axes.set_yticks(_probit([0.001, 0.01, 0.05, 0.2, 0.5, 0.8, 0.95]), ["0.1", "1", "5", "20", "50", "80", "95"])
    axes.set(ylim=_probit([0.0005, 0.95]), xlabel="False match rate (%)", ylabel="False non-match rate (%)")


def _distributions(figure: Figure, channels: Channels) -> None:
    shown = [channel for channel, groups in channels.items() if "distributions" in groups["all"].curves]
    rows = ceil(len(shown) / 2)
    height = 0.7 + max(1.4 * rows, 2.6)
    figure.set_figheight(height)
    figure.subplots_adjust(left=0.05, right=0.96, bottom=0.48 / height, top=1 - 0.5 / height, hspace=0.55, wspace=0.15)
    for number, channel in enumerate(shown, 1):
        axes = figure.add_subplot(rows, min(len(shown), 2), number, title=_label(channel, channels), yticks=[])
        edges, *histograms = channels[channel]["all"].curves["distributions"]
        for shares, kind, colour in zip(histograms, ("genuine", "impostor"), (COLOURS[0], COLOURS[4]), strict=True):
            axes.fill_between(edges, np.append(shares, 0), step="post", color=colour, alpha=0.55, lw=0, label=kind)
        axes.set_ylim(bottom=0)
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.spines["left"].set_visible(False)
    figure.legend(handles=axes.collections, loc="upper center", ncols=2, fontsize=8)
    figure.text(0.5, 0.1 / height, "Distance", ha="center")


# name -> the curve that it needs, how to draw it, and its caption
FIGURES: dict[str, tuple[str, Callable[[Figure, Channels], None], str]] = {
    "cmc": ("cmc", _cmc, "CMC: how often the right person is within the first ranks."),
    "roc": ("det", _roc, "ROC: genuine pairs accepted against impostor pairs accepted."),
    "det": ("det", _det, "DET: the two errors on normal deviate scales. They are equal on the dotted line."),
    "distributions": ("distributions", _distributions, "Distances of genuine and impostor pairs, at equal areas."),
    "open_set": ("open_set", _open_set, "Open set: enrolled people missed against strangers identified."),
}


@styled()
def render_figures(channels: Channels, synthetic: bool) -> list[RenderedFigure]:
    """Every figure that the run has trials for."""
    rendered = []
    for name, (curve, draw, caption) in FIGURES.items():
        if any(curve in groups["all"].curves for groups in channels.values()):
            figure = Figure((WIDTH_INCHES, WIDTH_INCHES), DPI)
            draw(figure, channels)
            if synthetic:
                figure.text(0.99, 0.01, "synthetic faces", ha="right", va="bottom", fontsize=7, color="0.4")
            rendered.append(RenderedFigure(name, caption, encode(figure, "png"), encode(figure, "pdf")))
    return rendered
