"""The parts of an explanation's picture, drawn on one matplotlib axes in which a face is about one unit wide."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import Normalize
from torch import Tensor
from torch.nn.functional import grid_sample

from facetorch.face import Faces
from facetorch.pictures.drawing import FAINT, INK
from facetorch.pictures.explanation import CellMap, Matches
from facetorch.pictures.shading import brightness

SHOWN = 5  # matches, as in the paper
ELEVATION, AZIMUTH = math.radians(38), math.radians(-50)  # of the eye, over a patch
PATCH_LIGHT = (-0.62, -0.2, 0.76)  # across, away and up
MESH, RIM = 23, 0.88
BADGE = 0.09  # its diameter
AGREE_MM = 10
AGREES, DIFFERS = "#0a84e0", "#f08300"
HEIGHT_COLOURS = mpl.colormaps["YlGnBu_r"]
SCORE_COLOURS = mpl.colormaps["RdBu"].with_extremes(bad="0.55")
Place = tuple[float, float]


class Portrait(NamedTuple):
    """Where a normalised face is drawn."""

    axes: Axes
    centre: Place
    faces: Faces
    width: float = 1.0

    def at(self, xy_mm: Tensor) -> np.ndarray:
        """Places on the face, on the axes."""
        width_mm = self.faces.depth.shape[2] * float(self.faces.pixel_mm[0])
        return xy_mm.numpy() * self.width / width_mm + self.centre

    def show(self, image: Tensor | np.ndarray, **style: Any) -> Any:
        height, width = self.faces.depth.shape[1:]
        pixel = self.width / width
        left, top = self.centre[0] - (width // 2 + 0.5) * pixel, self.centre[1] + (height // 2 + 0.5) * pixel
        extent = left, left + self.width, top - height * pixel, top
        return self.axes.imshow(np.asarray(image), extent=extent, interpolation="bilinear", **style)


def label(axes: Axes, x: float, y: float, text: str, colour: str = FAINT, **style: Any) -> None:
    axes.text(x, y, text, {"ha": "center", "va": "center", "color": colour}, **style)


def badge(axes: Axes, x: float, y: float, rank: int) -> None:
    axes.scatter(x, y, 100, INK, edgecolors="white", linewidths=0.7, zorder=4)
    label(axes, x, y, str(rank + 1), "white", fontsize=8, weight="bold", va="center_baseline", zorder=5)


def _agreeing(matches: Matches) -> np.ndarray:
    """Which matches join about the same place on both faces, [M]."""
    return ((matches.xy_mm[0] - matches.xy_mm[1]).norm(dim=1) <= AGREE_MM).numpy()


def agreement(matches: Matches) -> str:
    return f"{_agreeing(matches).sum()} (blue) lie within {AGREE_MM} mm"


def cells(portrait: Portrait, part: CellMap, reach: float) -> ScalarMappable:
    """The probe, tinted by each cell's score on both sides of the face, and grey where no cell counts."""
    face, scale = portrait.faces[:1], ScalarMappable(Normalize(-reach, reach), SCORE_COLOURS)
    height, width = face.depth.shape[1:]
    pixel_mm = float(face.pixel_mm)
    x, y = np.meshgrid(np.arange(width) - width // 2, height // 2 - np.arange(height))
    middles = part.xy_mm.numpy() / pixel_mm
    gaps = np.maximum(abs(abs(x)[..., None] - middles[:, 0]), abs(y[..., None] - middles[:, 1]))  # [H, W, K]
    cell = gaps.argmin(2)
    counts = part.seen.numpy()[cell] & (gaps.min(2) <= middles[:, 0].min())  # the innermost cells touch x = 0
    image = scale.to_rgba(np.ma.masked_array(part.scores.numpy()[cell], ~counts))
    image[..., :3] *= 0.55 + 0.45 * brightness(face.depth, pixel_mm)[0, ..., None].numpy()
    image[..., 3] = (face.mask | face.covered)[0].numpy()
    portrait.show(image)
    return scale


def dots(portrait: Portrait, matches: Matches, side: int) -> None:
    colours = np.where(_agreeing(matches), AGREES, DIFFERS).tolist()
    x, y = portrait.at(matches.xy_mm[side]).T
    portrait.axes.scatter(x, y, 9, colours, edgecolors="white", linewidths=0.4, zorder=3)


def numbers(portrait: Portrait, matches: Matches, side: int, shown: int = SHOWN) -> None:
    """A number on each of the best matches. One that would cover another steps aside, on a line."""
    angles = np.radians(np.arange(0, -360, -30))
    around = BADGE * np.stack([np.cos(angles), np.sin(angles)], 1)
    taken: list[np.ndarray] = []
    for rank, place in enumerate(portrait.at(matches.xy_mm[side, :shown])):
        options = np.vstack([place, place + 1.2 * around, place + 2.2 * around])
        for other in taken:
            options = options[np.linalg.norm(options - other, axis=1) >= BADGE]
        x, y = options[0] if len(options) else place
        taken.append(np.array([x, y]))
        portrait.axes.plot([place[0], x], [place[1], y], color=INK, linewidth=0.7, zorder=3.5)
        badge(portrait.axes, x, y, rank)


def joined(portraits: Sequence[Portrait], matches: Matches) -> None:
    """A line for each match, from one face to the other."""
    ends = np.stack([portrait.at(xy_mm) for portrait, xy_mm in zip(portraits, matches.xy_mm, strict=True)], 1)
    colours = np.where(_agreeing(matches), AGREES, DIFFERS).tolist()
    portraits[0].axes.add_collection(LineCollection(list(ends), colors=colours, linewidths=0.6, alpha=0.9))
    for side, portrait in enumerate(portraits):
        dots(portrait, matches, side)


def surface(axes: Axes, centre: Place, width: float, heights: Tensor, radius_mm: float) -> None:
    """A patch [S, S] as a lit mesh, to scale and coloured by height. Cells are painted from the back to the front."""
    x, y, z = _mesh(heights / radius_mm)
    across, away = x * math.cos(AZIMUTH) - y * math.sin(AZIMUTH), x * math.sin(AZIMUTH) + y * math.cos(AZIMUTH)
    nodes = np.stack([across, away, z], -1)
    cells = np.stack([nodes[:-1, :-1], nodes[1:, :-1], nodes[1:, 1:], nodes[:-1, 1:]], 2).reshape(-1, 4, 3)
    cells = cells[np.argsort(-cells[..., 1].mean(1))]
    normals = np.cross(cells[:, 2] - cells[:, 0], cells[:, 3] - cells[:, 1])
    light = np.abs(normals @ PATCH_LIGHT) / np.linalg.norm(normals, axis=1).clip(1e-9)
    colours = HEIGHT_COLOURS(0.6 + 1.1 * cells[..., 2].mean(1))[:, :3] * (0.5 + 0.62 * light[:, None]).clip(max=1.1)
    up = cells[..., 1] * math.sin(ELEVATION) + (cells[..., 2] - z.mean()) * math.cos(ELEVATION)
    corners = np.stack([cells[..., 0], up], -1) * (width / 2 / np.abs(across).max()) + centre
    colours = colours.clip(0, 1)
    axes.add_collection(PolyCollection(list(corners), facecolors=colours, edgecolors=colours * 0.8, linewidths=0.25))


def _mesh(heights: Tensor) -> tuple[np.ndarray, ...]:
    """x, y and z on a grid of `MESH` nodes a side. A round patch loses its rim, where the sphere cuts it raggedly."""
    steps = torch.linspace(-1, 1, MESH, device="cpu")
    x, y = torch.meshgrid(steps, -steps, indexing="xy")
    known = heights.isfinite()
    if not known.all():
        x, y = RIM * x * (1 - y * y / 2).sqrt(), RIM * y * (1 - x * x / 2).sqrt()
    planes = torch.stack([heights.nan_to_num(), known.float()])[None]
    total, weight = grid_sample(planes, torch.stack([x, -y], -1)[None], align_corners=True)[0]
    return x.numpy(), y.numpy(), (total / weight.clamp(min=1e-6)).numpy()
