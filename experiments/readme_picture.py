"""The README's picture, from the built-in synthetic faces: python -m experiments.readme_picture"""

import argparse
import io
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from PIL import Image

from facetorch.datasets import Auto, Record
from facetorch.normalize import prepare
from facetorch.pictures import panels
from facetorch.pictures.drawing import FAINT, INK
from facetorch.pictures.explanation import Explanation, Matches, explain
from facetorch.pictures.explanation_figure import canvas
from facetorch.pictures.panels import Portrait, label
from facetorch.pictures.raw_views import raw_views
from facetorch.pictures.shading import shape_images, texture_images
from facetorch.report.style import styled

WIDTH, HEIGHT, DPI = 7.3, 3.92, 135
RAW_X, SHAPE_X, PATCHES_X, TEXTURE_X = 0.85, 2.15, 4.45, 6.7
ROWS_Y = (-0.92, -2.04, -3.16)  # the same person's gallery scan, the probe, another person's gallery scan
PATCH, SHOWN = 0.76, 4
COLOURS = 256  # a palette keeps the file small


def scans(person: int, other: int) -> list[Record]:
    records = Auto(people=max(person, other) + 1, expressions=("smile",), resolution=480, turn_deg=30).records(None)
    return [records[3 * person], records[3 * person + 2], records[3 * other]]


def raw_scans(axes: Axes, records: list[Record]) -> None:
    for record, y, name in zip(records, ROWS_Y, ("gallery", "probe", "gallery"), strict=True):
        shape, colour, *_ = (np.asarray(view.image) / 255 for view in raw_views(prepare(record.read()), np.eye(3)))
        axes.imshow(0.45 * shape + 0.55 * colour, extent=(RAW_X - 0.52, RAW_X + 0.52, y - 0.52, y + 0.52))
        label(axes, RAW_X - 0.65, y, name, INK, rotation=90, fontsize=10)
        arrow = {"arrowstyle": "-|>", "color": FAINT}
        axes.annotate("", (SHAPE_X - 0.47, y), (RAW_X + 0.56, y), arrowprops=arrow)


def comparison(axes: Axes, each: Explanation, above: bool, title: str) -> None:
    """The probe against one gallery scan, whose row is above or below its own."""
    shape, texture = each.parts["shape"], each.parts["texture"]
    assert isinstance(shape, Matches) and isinstance(texture, Matches) and shape.patches is not None
    places = ROWS_Y[1], ROWS_Y[0 if above else 2]
    shapes, textures = ([Portrait(axes, (x, y), each.faces, 1.06) for y in places] for x in (SHAPE_X, TEXTURE_X))
    for portraits, images in (shapes, shape_images(each.faces)), (textures, texture_images(each.faces)):
        for portrait, image in zip(portraits, images, strict=True):
            portrait.show(image)
    panels.numbers(shapes[1], shape, 1, SHOWN)
    panels.joined(textures, texture)

    top = ROWS_Y[0] + 0.52 if above else ROWS_Y[1] - 0.03
    left, right = PATCHES_X - 1.68, PATCHES_X + 1.68
    axes.fill_between([left, right], top, top - 1.61, color="#f3f5f8", linewidth=0, zorder=0)
    label(axes, left + 0.1, top - 0.14, title, INK, ha="left", fontsize=11, weight="bold")
    distances = f"distance: shape {each.distances['shape']:.1f}, texture {each.distances['texture']:.2f}"
    label(axes, right - 0.1, top - 0.14, distances, INK, ha="right", fontsize=9.5)
    rows = (top - 1.3, top - 0.54)[:: 1 if above else -1]
    for y, name in zip(rows, ("probe", "gallery"), strict=True):
        label(axes, left + 0.11, y, name, rotation=90, fontsize=9)
    for rank in range(SHOWN):
        x = PATCHES_X + 0.08 + (rank - (SHOWN - 1) / 2) * (PATCH + 0.02)
        for side, y in enumerate(rows):
            panels.surface(axes, (x, y), 0.84 * PATCH, shape.patches[side, rank], shape.radius_mm)
        panels.badge(axes, x - 0.12, top - 0.92, rank)
        label(axes, x - 0.04, top - 0.92, f"{shape.distances[rank]:.1f}", INK, ha="left", fontsize=9.5)


def picture(person: int = 12, other: int = 3) -> Image.Image:
    records = scans(person, other)
    with styled():
        figure, axes = canvas(WIDTH, HEIGHT)
        raw_scans(axes, records)
        comparison(axes, explain(records[1], records[0]), True, "Same person")
        comparison(axes, explain(records[1], records[2]), False, "Different people")
        titles = {RAW_X: "Raw scan", SHAPE_X: "Normalised", PATCHES_X: "Best matching 3D patches"}
        for x, title in (titles | {TEXTURE_X: "SIFT matches"}).items():
            label(axes, x, -0.2, title, INK, fontsize=12)
        label(axes, RAW_X - 0.52, 0.11 - HEIGHT, "Synthetic faces. Blue surface was filled in.", ha="left", fontsize=9)
        legend = "Lower is more alike. Blue lines join the same place on both faces; orange ones do not."
        label(axes, WIDTH - 0.15, 0.11 - HEIGHT, legend, ha="right", fontsize=9)
        figure.savefig(content := io.BytesIO(), format="png", dpi=DPI)
    return Image.open(content).convert("RGB").quantize(COLOURS, Image.Quantize.MEDIANCUT, kmeans=3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "docs/images/overview.png")
    out = parser.parse_args().out
    picture().save(out, optimize=True)
    print(f"{out}: {out.stat().st_size / 1000:.0f} kB")


if __name__ == "__main__":
    main()
