"""What all figures share: their font, their size, lines that differ in grey too, and legends that fit."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from math import ceil
from textwrap import wrap
from typing import Any

import matplotlib as mpl
from matplotlib.artist import Artist
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties

from facetorch.errors import FacetorchError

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
MARKERS = "os^Dv*PX<>p"
DASHES = ("-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)), (0, (3, 1, 1, 1, 1, 1)))
COLUMN_INCHES, DPI = 3.4, 300  # a column of a two-column paper
LEGEND_POINTS, NOTE_POINTS = 8, 7
KEY_INCHES = 0.5  # what an entry of a legend takes besides its words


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


def line_style(number: int) -> dict[str, Any]:
    """The first 55 differ in their marker or their dashes, and so without colour."""
    marker = MARKERS[number % len(MARKERS)]
    colour = COLOURS[number % len(COLOURS)]
    return {
        "color": colour,
        "linestyle": DASHES[number % len(DASHES)],
        "linewidth": 1.1,
        "marker": marker,
        "markersize": {"*": 5.5, "D": 3.2, "s": 3.5}.get(marker, 4),
        "markerfacecolor": "white" if number % 2 else colour,
        "markeredgewidth": 0.8,
    }


def markers_only(style: dict[str, Any]) -> dict[str, Any]:
    return style | {"linestyle": "none"}


def line_only(style: dict[str, Any]) -> dict[str, Any]:
    return style | {"marker": "none"}


@cache
def text_inches(text: str, points: float) -> float:
    """The width of the longest line."""
    font, renderer = FontProperties(family=STYLE["font.family"], size=points), RendererAgg(1, 1, DPI)
    return max(renderer.get_text_width_height_descent(line, font, False)[0] for line in text.split("\n")) / DPI


def wrapped(text: str, inches: float, points: float) -> str:
    """In lines no wider than `inches`."""
    lines, letters = text, len(text)
    while letters > 1 and (width := text_inches(lines, points)) > inches:
        letters = max(1, min(letters - 1, ceil(letters * inches / width)))
        lines = "\n".join(part for line in text.split("\n") for part in wrap(line, letters))
    return lines


def add_legend(figure: Figure, keys: Sequence[Artist], labels: Sequence[str], title: str = "") -> float:
    """Put a legend along the top, in as many columns as fit. Returns the inches that it takes."""
    room = figure.get_figwidth() - 0.05
    labels = [wrapped(label, room - KEY_INCHES, LEGEND_POINTS) for label in labels]
    title = wrapped(title, room, LEGEND_POINTS)
    widths = [text_inches(label, LEGEND_POINTS) + KEY_INCHES for label in labels]
    for rows in range(1, len(labels) + 1):
        columns = ceil(len(labels) / rows)
        # As matplotlib fills them: the first columns take one more.
        ends = [column * (len(labels) // columns) + min(column, len(labels) % columns) for column in range(columns + 1)]
        if sum(max(widths[start:end]) for start, end in pairwise(ends)) <= room:
            break
    spacing = {"columnspacing": 1, "handlelength": 2.6, "handletextpad": 0.5, "labelspacing": 0.3, "borderaxespad": 0.1}
    fonts = {"fontsize": LEGEND_POINTS, "title_fontsize": LEGEND_POINTS}
    legend = figure.legend(keys, labels, loc="upper center", ncols=columns, title=title or None, **fonts, **spacing)
    return legend.get_window_extent(RendererAgg(1, 1, DPI)).height / DPI + 0.04


def add_notes(figure: Figure, notes: Sequence[str]) -> float:
    """Put small print along the bottom. Returns the inches that it takes."""
    if not notes:
        return 0
    text = wrapped(" ".join(notes), figure.get_figwidth() - 0.1, NOTE_POINTS)
    place: dict[str, Any] = {"transform": figure.dpi_scale_trans, "va": "bottom"}
    small_print = figure.text(0.05, 0.03, text, fontsize=NOTE_POINTS, color="0.3", **place)
    return small_print.get_window_extent(RendererAgg(1, 1, DPI)).height / DPI + 0.06
