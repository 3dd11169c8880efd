"""An explanation's picture. As in Mian's figures 3 to 6, the probe is above and the gallery scan below."""

import textwrap
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from facetorch.pictures import panels
from facetorch.pictures.drawing import AMBER, FAINT, INK
from facetorch.pictures.explanation import CellMap, Explanation, Matches, PointMap
from facetorch.pictures.panels import SHOWN, Portrait, label
from facetorch.pictures.shading import shape_images, texture_images
from facetorch.report.formats import printable
from facetorch.report.style import styled

UNIT_INCHES, DPI = 1.6, 125
FACE, MAP, PATCH, MARGIN, LEAST_WIDTH = 1.14, 1.4, 0.86, 0.12, 4.6  # widths, in faces
HEAD, LINE, BODY = 0.56, 0.11, 2.46  # heights
TOP, MIDDLE, BOTTOM, FOOT = -0.68, -1.24, -1.8, -2.36  # from the top of the body
LEAST_SCALE_MM = 4  # so that noise does not look like a difference
NAME_CHARACTERS, NOTE_CHARACTERS = 84, 105


def canvas(width: float, height: float) -> tuple[Figure, Axes]:
    """Bare axes from (0, 0) at the top left to (width, -height)."""
    figure = Figure((width * UNIT_INCHES, height * UNIT_INCHES), DPI, facecolor="white")
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(-height, 0), autoscale_on=False)
    axes.set_axis_off()
    return figure, axes


@styled()
def draw(explanations: Sequence[Explanation]) -> Figure:
    """One below the other, on the same scales."""
    figure, axes = canvas(1, 1)
    width, height = LEAST_WIDTH, 0.0
    for each in explanations:
        if height:
            axes.axhline(-height, color="0.8", linewidth=0.8)
        width = max(width, _Row(axes, each, -height - HEAD, explanations).draw())
        height += HEAD + BODY + LINE * len(_note_lines(each)) + MARGIN
    figure.set_size_inches(width * UNIT_INCHES, height * UNIT_INCHES)
    axes.set(xlim=(0, width), ylim=(-height, 0))
    return figure


def headline(each: Explanation) -> str:
    marks = {"fused_paper": " (row-normalised)"}  # the one fusion of a method that is
    return ",  ".join(f"{name} {value:.4g}{marks.get(name, '')}" for name, value in each.distances.items())


class _Row:
    """One explanation, as columns from left to right. `top` is where they start, below the titles."""

    def __init__(self, axes: Axes, each: Explanation, top: float, all_rows: Sequence[Explanation]) -> None:
        self.axes, self.each, self.top, self.all_rows = axes, each, top, all_rows
        self.right = MARGIN

    def draw(self) -> float:
        """Draw everything, and return the width that it took."""
        each, write = self.each, partial(label, self.axes, MARGIN, ha="left")
        write(self.top + 0.42, _short(each.title or "Two scans"), INK, fontsize=11, weight="bold")
        write(self.top + 0.28, f"Distances:  {printable(headline(each))}", INK, fontsize=10)
        write(self.top + 0.15, f"Above: {_short(each.names[0])}")
        write(self.top + 0.05, f"Below: {_short(each.names[1])}")
        for at, note in enumerate(_note_lines(each)):
            write(self.top - BODY - LINE * (at + 0.5), note, AMBER)

        matches = {name: part for name, part in each.parts.items() if isinstance(part, Matches)}
        patches = {name: part for name, part in matches.items() if part.patches is not None}
        self._shape(next(iter(patches.values()), None))
        for name, found in patches.items():
            self._patches(name, found)
        if each.faces.textured.any():
            self._texture(next((part for part in matches.values() if part.patches is None), None))
        for name, part in each.parts.items():
            if isinstance(part, PointMap):
                self._points(name, part)
            elif isinstance(part, CellMap):
                self._cells(name, part)
        self._difference()
        return self.right + MARGIN

    def _column(self, width: float, head: str, foot: str = "") -> float:
        """Add a column with its captions, and return its middle."""
        x = self.right + width / 2
        self.right += width
        label(self.axes, x, self.top - 0.1, head, INK)
        label(self.axes, x, self.top + FOOT, foot, fontsize=8)
        return x

    def _portraits(self, images: Tensor, head: str, foot: str = "") -> list[Portrait]:
        x = self._column(FACE, head, foot)
        portraits = [Portrait(self.axes, (x, self.top + y), self.each.faces) for y in (TOP, BOTTOM)]
        for portrait, image in zip(portraits, images, strict=True):
            portrait.show(image)
        return portraits

    def _shape(self, matches: Matches | None) -> None:
        images = shape_images(self.each.faces)
        if matches is None:
            covered = ",\nand orange was covered" if self.each.faces.covered.any() else ""
            self._portraits(images, "Shape", f"blue surface was filled in{covered}")
            return
        portraits = self._portraits(images, f"The {len(matches.distances)} matched patches", panels.agreement(matches))
        for side, portrait in enumerate(portraits):
            panels.dots(portrait, matches, side)
            panels.numbers(portrait, matches, side)

    def _patches(self, name: str, matches: Matches) -> None:
        assert matches.patches is not None
        count = len(matches.distances)
        foot = f"Their radius is {matches.radius_mm:g} mm. The {name} distance is the mean of the best {matches.wanted}"
        if count < matches.wanted:
            foot += f", with a penalty for each of the {matches.wanted - count} missing"
        middle = self._column(SHOWN * PATCH + MARGIN, f"The best {min(SHOWN, count)}, with their distances", f"{foot}.")
        for rank, distance in enumerate(matches.distances[:SHOWN].tolist()):
            x = middle + (rank - (SHOWN - 1) / 2) * PATCH
            for y, heights in zip((TOP - 0.04, BOTTOM + 0.04), matches.patches[:, rank], strict=True):
                panels.surface(self.axes, (x, self.top + y), 0.94 * PATCH, heights, matches.radius_mm)
            panels.badge(self.axes, x - 0.14, self.top + MIDDLE, rank)
            label(self.axes, x - 0.06, self.top + MIDDLE, f"{distance:.3g}", INK, ha="left", fontsize=11)

    def _texture(self, matches: Matches | None) -> None:
        images = texture_images(self.each.faces)
        if matches is None:
            portraits = self._portraits(images, "Texture")
        else:
            portraits = self._portraits(images, f"The {len(matches.distances)} SIFT matches", panels.agreement(matches))
            panels.joined(portraits, matches)
        for portrait, textured in zip(portraits, self.each.faces.textured.tolist(), strict=True):
            label(self.axes, *portrait.centre, "" if textured else "no texture")

    def _map(self, head: str, foot: str = "") -> Portrait:
        x = self._column(MAP, head, foot)
        return Portrait(self.axes, (x, self.top + MIDDLE + 0.2), self.each.faces, MAP - MARGIN)

    def _parts(self, name: str) -> list[Any]:
        """One channel's parts in every row, which share a scale."""
        return [row.parts[name] for row in self.all_rows if name in row.parts]

    def _points(self, name: str, part: PointMap) -> None:
        portrait = self._map(f"Distance by point: {name}")
        portrait.show(shape_images(self.each.faces[:1])[0], alpha=0.6)
        every = np.concatenate([each.distances for each in self._parts(name)])
        low, high = np.quantile(every, [0.02, 0.98]) if len(every) else (0, 1)
        area = 0.5 * (72 * UNIT_INCHES) ** 2 / max(len(part.distances), 100)
        across, up = portrait.at(part.xy_mm).T
        dots = self.axes.scatter(across, up, area, part.distances, cmap="YlOrRd", vmin=low, vmax=high, linewidths=0)
        self._colour_bar(portrait, dots, "distance, on the upper face")

    def _cells(self, name: str, part: CellMap) -> None:
        foot = f"Their sum is the cosine, {part.scores.sum():.3f}.\nDark grey is missing from a scan."
        portrait = self._map(f"Score by cell: {name}", foot)
        every = np.concatenate([each.scores for each in self._parts(name)])
        reach = max(np.abs(every).max(), 1 / len(part.scores))
        self._colour_bar(portrait, panels.cells(portrait, part, reach), "left and right together; blue is alike")

    def _difference(self) -> None:
        gap = _gap(self.each)
        every = np.abs(np.concatenate([_gap(row).compressed() for row in self.all_rows]))
        reach = max(LEAST_SCALE_MM, np.quantile(every, 0.95) if len(every) else 0)
        spread = f"{np.sqrt(np.mean(gap**2)):.1f} mm RMS; " if gap.count() else ""
        portrait = self._map("Depth difference", f"{spread}not a score")
        image = portrait.show(gap.filled(np.nan), cmap="coolwarm", vmin=-reach, vmax=reach)
        self._colour_bar(portrait, image, "upper face minus lower, mm")

    def _colour_bar(self, portrait: Portrait, mappable: Any, text: str) -> None:
        bounds = portrait.centre[0] - 0.42, self.top + BOTTOM - 0.15, 0.84, 0.05
        bar = self.axes.inset_axes(bounds, transform=self.axes.transData, frame_on=False)
        self.axes.figure.colorbar(mappable, bar, orientation="horizontal").set_label(text, fontsize=8, color=FAINT)
        bar.tick_params(labelsize=8, colors=FAINT, length=2)


def _gap(each: Explanation) -> np.ma.MaskedArray:
    """The probe's heights minus the gallery scan's, where both have a face."""
    return np.ma.masked_array((each.faces.depth[0] - each.faces.depth[1]).numpy(), ~each.faces.mask.all(0).numpy())


def _note_lines(each: Explanation) -> list[str]:
    return [line for note in each.notes for line in textwrap.wrap(printable(note), NOTE_CHARACTERS)]


def _short(text: str) -> str:
    text = printable(text)
    return text if len(text) <= NAME_CHARACTERS else f"\N{HORIZONTAL ELLIPSIS}{text[1 - NAME_CHARACTERS :]}"
