"""Contact sheets: each face's shape beside its texture, with the nose marked."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from PIL import Image
from PIL.ImageDraw import ImageDraw

from facetorch.face import Faces
from facetorch.pictures.drawing import FAINT, INK, cross, font, write_line
from facetorch.pictures.shading import shape_images, texture_images

SIDE = 120  # of a face, in pixels
TILE = (2 * SIDE, SIDE)
TILE_BYTES = 3 * math.prod(TILE)
GAP, LINE = 8, 15
CELL = (TILE[0] + GAP, TILE[1] + 2 * LINE + GAP + 2)
COLUMNS, ROWS = 8, 6
PER_SHEET = COLUMNS * ROWS
BLANK = "#f1f3f5"


@dataclass(frozen=True)
class Entry:
    """One scan on a sheet."""

    number: int  # 1 is the worst
    path: str
    name: str  # the end of the path that tells it from the others
    verdict: str
    colour: str = INK
    failure: str = ""  # written where the face would be


def tiles(faces: Faces) -> Iterator[bytes]:
    """Each face's `TILE`, as RGB."""
    height, width = faces.depth.shape[1:]
    nose = (width // 2 + 0.5) * SIDE / width, (height // 2 + 0.5) * SIDE / height
    images = shape_images(faces).numpy(), texture_images(faces).contiguous().numpy()
    for shape, texture, ok, textured in zip(*images, faces.ok.tolist(), faces.textured.tolist(), strict=True):
        tile = Image.new("RGB", TILE, "white" if ok else BLANK)
        draw = ImageDraw(tile)
        for side, image in enumerate([shape, texture][: ok + textured]):
            tile.paste(Image.fromarray(image).resize((SIDE, SIDE), Image.Resampling.BILINEAR), (side * SIDE, 0))
            cross(draw, side * SIDE + int(nose[0]), int(nose[1]), 7)
        yield tile.tobytes()


def raw_tile(views: Sequence[Image.Image]) -> bytes:
    """A tile for a scan that has no normalised face, from up to two views of the raw scan."""
    tile = Image.new("RGB", TILE, BLANK)
    for side, view in enumerate(views[:2]):
        tile.paste(view.resize((SIDE, SIDE), Image.Resampling.BILINEAR), (side * SIDE, 0))
    return tile.tobytes()


def sheet(entries: Sequence[Entry], faces: Sequence[bytes]) -> Image.Image:
    """Up to `PER_SHEET` scans with their tiles, row by row."""
    columns, rows = min(len(entries), COLUMNS), math.ceil(len(entries) / COLUMNS)
    image = Image.new("RGB", (columns * CELL[0], rows * CELL[1]), "white")
    draw = ImageDraw(image)
    for place, (entry, face) in enumerate(zip(entries, faces, strict=True)):
        left, top = place % COLUMNS * CELL[0] + GAP // 2, place // COLUMNS * CELL[1] + GAP // 2
        image.paste(Image.frombytes("RGB", TILE, face), (left, top))
        if entry.failure:
            draw.rectangle((left, top, left + TILE[0] - 1, top + SIDE - 1), outline=entry.colour, width=2)
            draw.text((left + 6, top + 4), entry.failure, entry.colour, font(), stroke_width=2, stroke_fill="white")
        write_line(draw, left, top + SIDE + 1, f"#{entry.number}  {entry.verdict}", TILE[0], entry.colour)
        write_line(draw, left, top + SIDE + 1 + LINE, entry.name, TILE[0], FAINT)
    return image
