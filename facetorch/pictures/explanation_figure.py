"""An explanation's picture. As in Mian's figures 3 to 6, the probe is above and the gallery scan below."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from facetorch.errors import FacetorchError
from facetorch.metrics.rates import ROW_NORMALIZED
from facetorch.pictures import panels
from facetorch.pictures.drawing import AMBER, FAINT, INK
from facetorch.pictures.explanation import Explanation, Matches, PointMap
from facetorch.pictures.panels import AGREE_MM, SHOWN, Portrait, label
from facetorch.pictures.shading import shape_images, texture_images
from facetorch.report.figures import STYLE
from facetorch.report.formats import printable

FORMATS = ("png", "pdf", "svg")
UNIT_INCHES, DPI = 1.6, 125
FACE, MAP, PATCH, MARGIN, LEAST_WIDTH = 1.14, 1.4, 0.86, 0.12, 4.6  # widths, in faces
HEAD, LINE, BODY = 0.56, 0.11, 2.46  # heights
TOP, MIDDLE, BOTTOM, FOOT = -0.68, -1.24, -1.8, -2.36  # from the top of the body
LEAST_SCALE_MM = 4  # so that noise does not look like a difference
NAME_CHARACTERS = 84


@contextmanager
def styled() -> Iterator[None]:
    with mpl.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def canvas(width: float, height: float) -> tuple[Figure, Axes]:
    """Bare axes from (0, 0) at the top left to (width, -height)."""
    figure = Figure((width * UNIT_INCHES, height * UNIT_INCHES), DPI, facecolor="white")
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(-height, 0), autoscale_on=False)
    axes.set_axis_off()
    return figure, axes


def encode(figure: Figure, suffix: str = "png") -> bytes:
    if suffix not in FORMATS:
        raise FacetorchError(f"a picture's name must end in .{', .'.join(FORMATS)}, not .{suffix}")
    content = io.BytesIO()
    options: dict[str, Any] = {"pil_kwargs": {"compress_level": 3}} if suffix == "png" else {}
    with styled():
        figure.savefig(content, format=suffix, dpi=DPI, **options)
    return content.getvalue()


def draw(explanations: Sequence[Explanation]) -> Figure:
    """One below the other, on the same scales."""
    heights = [HEAD + BODY + LINE * len(each.notes) + MARGIN for each in explanations]
    width = max(LEAST_WIDTH, *(2 * MARGIN + sum(size for _, _, size in _columns(each)) for each in explanations))
    with styled():
        figure, axes = canvas(width, sum(heights))
        for at, each in enumerate(explanations):
            top = -sum(heights[:at])
            if at:
                axes.axhline(top, color="0.8", linewidth=0.8)
            _Row(axes, each, top - HEAD, explanations).draw()
    return figure


def _columns(each: Explanation) -> Iterator[tuple[str, str, float]]:
    """Each column's method of `_Row`, its channel and its width."""
    yield "shape", "shape", FACE
    for name, part in each.parts.items():
        if isinstance(part, Matches) and part.patches is not None:
            yield "patches", name, SHOWN * PATCH + MARGIN
    if each.faces.textured.any():
        yield "texture", "texture", FACE
    yield from (("points", name, MAP) for name, part in each.parts.items() if isinstance(part, PointMap))
    yield "difference", "", MAP


def headline(each: Explanation) -> str:
    marks = dict.fromkeys(ROW_NORMALIZED, " (row-normalised)")
    return ",  ".join(f"{name} {value:.4g}{marks.get(name, '')}" for name, value in each.distances.items())


class _Row:
    def __init__(self, axes: Axes, each: Explanation, top: float, everyone: Sequence[Explanation]) -> None:
        self.axes, self.each, self.top, self.everyone = axes, each, top, everyone

    def draw(self) -> None:
        each, left = self.each, MARGIN
        self._line(0.42, _short(each.title or "Two scans"), INK, fontsize=10, weight="bold")
        self._line(0.28, f"Distances:  {printable(headline(each))}", INK, fontsize=9)
        for at, (row, name) in enumerate(zip(("Above", "Below"), each.names, strict=True)):
            self._line(0.15 - at * 0.1, f"{row}: {_short(name)}", FAINT, fontsize=7)
        for kind, name, size in _columns(each):
            getattr(self, kind)(left + size / 2, name)
            left += size
        for at, note in enumerate(each.notes):
            self._line(-BODY - LINE * (at + 0.5), printable(note), AMBER)

    def _line(self, y: float, text: str, colour: str, **style: Any) -> None:
        label(self.axes, MARGIN, self.top + y, text, colour, ha="left", **style)

    def _captions(self, x: float, head: str, foot: str = "") -> None:
        label(self.axes, x, self.top - 0.1, head, INK)
        label(self.axes, x, self.top + FOOT, foot, fontsize=7)

    def _portraits(self, x: float, images: Any) -> list[Portrait]:
        portraits = [Portrait(self.axes, (x, self.top + y), self.each.faces) for y in (TOP, BOTTOM)]
        for portrait, image in zip(portraits, images, strict=True):
            portrait.show(image)
        return portraits

    def _matches(self, patches: bool) -> Matches | None:
        found = (part for part in self.each.parts.values() if isinstance(part, Matches))
        return next((part for part in found if (part.patches is not None) == patches), None)

    def shape(self, x: float, _: str) -> None:
        portraits = self._portraits(x, shape_images(self.each.faces))
        if (matches := self._matches(patches=True)) is None:
            self._captions(x, "Shape", "blue surface was filled in")
            return
        for side, portrait in enumerate(portraits):
            panels.dots(portrait, matches, side)
            panels.numbers(portrait, matches, side)
        self._captions(x, f"The {len(matches.distances)} matched patches", _agreement(matches))

    def patches(self, x: float, name: str) -> None:
        matches = self.each.parts[name]
        assert isinstance(matches, Matches) and matches.patches is not None
        for rank, distance in enumerate(matches.distances[:SHOWN].tolist()):
            middle = x + (rank - (SHOWN - 1) / 2) * PATCH
            for side, y in enumerate((TOP - 0.04, BOTTOM + 0.04)):
                panels.surface(
                    self.axes, (middle, self.top + y), 0.94 * PATCH, matches.patches[side, rank], matches.radius_mm
                )
            panels.badge(self.axes, middle - 0.14, self.top + MIDDLE, rank)
            label(self.axes, middle - 0.06, self.top + MIDDLE, f"{distance:.3g}", INK, ha="left", fontsize=10)
        count = len(matches.distances)
        foot = f"Their radius is {matches.radius_mm:g} mm. The {name} distance is the mean of the best {matches.wanted}"
        foot += (
            "." if count == matches.wanted else f", with a penalty for each of the {matches.wanted - count} missing."
        )
        self._captions(x, f"The best {min(SHOWN, count)}, with their distances", foot)

    def texture(self, x: float, _: str) -> None:
        portraits = self._portraits(x, texture_images(self.each.faces))
        for portrait, textured in zip(portraits, self.each.faces.textured.tolist(), strict=True):
            label(self.axes, *portrait.centre, "" if textured else "no texture")
        if (matches := self._matches(patches=False)) is None:
            self._captions(x, "Texture")
            return
        panels.joined(portraits, matches)
        self._captions(x, f"The {len(matches.distances)} SIFT matches", _agreement(matches))

    def points(self, x: float, name: str) -> None:
        part = self.each.parts[name]
        assert isinstance(part, PointMap)
        portrait = Portrait(self.axes, (x, self.top + MIDDLE + 0.2), self.each.faces, MAP - MARGIN)
        portrait.show(shape_images(self.each.faces[:1])[0], alpha=0.6)
        every = np.concatenate([other.parts[name].distances for other in self.everyone if name in other.parts])
        low, high = np.quantile(every, [0.02, 0.98]) if len(every) else (0, 1)
        area = 0.5 * (72 * UNIT_INCHES) ** 2 / max(len(part.distances), 100)
        across, up = portrait.at(part.xy_mm).T
        dots = self.axes.scatter(across, up, area, part.distances, cmap="YlOrRd", vmin=low, vmax=high, linewidths=0)
        self._scale(x, dots, "distance, on the upper face")
        self._captions(x, f"Distance by point: {name}")

    def difference(self, x: float, _: str) -> None:
        faces, gap = self.each.faces, _gap(self.each)
        every = np.abs(np.concatenate([_gap(other).compressed() for other in self.everyone]))
        reach = max(LEAST_SCALE_MM, np.quantile(every, 0.95) if len(every) else 0)
        portrait = Portrait(self.axes, (x, self.top + MIDDLE + 0.2), faces, MAP - MARGIN)
        image = portrait.show(gap.filled(np.nan), cmap="coolwarm", vmin=-reach, vmax=reach)
        self._scale(x, image, "upper face minus lower, mm")
        spread = f"{np.sqrt(np.mean(gap**2)):.1f} mm RMS; " if gap.count() else ""
        self._captions(x, "Depth difference", f"{spread}not a score")

    def _scale(self, x: float, mappable: Any, text: str) -> None:
        bar = self.axes.inset_axes((x - 0.42, self.top + BOTTOM - 0.15, 0.84, 0.05), transform=self.axes.transData)
        scale = self.axes.figure.colorbar(mappable, bar, orientation="horizontal")
        scale.outline.set_visible(False)  # type: ignore[operator]
        scale.set_label(text, fontsize=7, color=FAINT)
        bar.tick_params(labelsize=7, colors=FAINT, length=2)


def _gap(each: Explanation) -> np.ma.MaskedArray:
    """The probe's heights minus the gallery scan's, where both have a face."""
    return np.ma.masked_array((each.faces.depth[0] - each.faces.depth[1]).numpy(), ~each.faces.mask.all(0).numpy())


def _agreement(matches: Matches) -> str:
    return f"{panels.agreeing(matches).sum()} (blue) lie within {AGREE_MM} mm"


def _short(text: str) -> str:
    text = printable(text)
    return text if len(text) <= NAME_CHARACTERS else f"\N{HORIZONTAL ELLIPSIS}{text[1 - NAME_CHARACTERS :]}"
