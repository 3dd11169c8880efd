"""Contact sheets: each face's shape beside its texture, with the nose marked."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from threading import Lock
from typing import IO, Any

from PIL import Image
from PIL.ImageDraw import ImageDraw

from facetorch.datasets import Record
from facetorch.face import Faces, Flaw, Status
from facetorch.pictures.drawing import AMBER, FAINT, INK, RED, cross, font, write_line
from facetorch.pictures.shading import shape_images, texture_images
from facetorch.report.findings import scan_note

SIDE = 120  # of a face, in pixels
TILE = (2 * SIDE, SIDE)
GAP, LINE = 8, 15
CELL = (TILE[0] + GAP, TILE[1] + 3 * LINE + GAP + 2)
COLUMNS, ROWS = 8, 6
PER_SHEET = COLUMNS * ROWS
BLANK = "#f1f3f5"
FAILURES = {
    Status.UNREAD: "cannot be read",
    Status.NO_FACE: "no face found",
    Status.AMBIGUOUS: "units or axes unclear",
    Status.WRONG_SIZE: "not a head's size or shape",
    Status.MISFIT: "fits too badly",
    Status.NOSE_OFF_SURFACE: "nothing at the given nose",
}
DOUBTS = {
    Flaw.UNSURE: "maybe no face",
    Flaw.MISFIT: "bad fit",
    Flaw.SIZE: "odd size",
    Flaw.PROPORTIONS: "stretched",
    Flaw.HIDDEN: "mostly hidden",
    Flaw.OFF_NOSE: "off the nose",
}
LEAST_COVERED = 0.05  # the share of a face that is worth a remark


@dataclass
class InspectedScan:
    """How one scan's normalisation went."""

    index: int  # in the data
    record: Record
    name: str  # the end of the path that tells it from the others
    row: dict[str, Any]  # of scans.csv
    status: Status
    flaws: Flaw
    residual_mm: float
    view: int

    @property
    def failed(self) -> bool:
        return self.status != Status.OK

    @property
    def doubtful(self) -> bool:
        return bool(self.row["doubtful"])

    @property
    def verdict(self) -> str:
        verdict = "failed" if self.failed else f"misfit {self.residual_mm:.2f} mm"
        return verdict if self.record.nose is None else f"{verdict}, nose given"

    @property
    def note(self) -> str:
        """Why it failed, or what was noticed in it."""
        return self.row["reason"] or scan_note(self.row)

    @property
    def remarks(self) -> str:
        """What was noticed, in as few words as fit under a tile."""
        if self.failed:
            return ""
        remarks = [text for flaw, text in DOUBTS.items() if flaw in self.flaws]
        if self.row["faces"] > 1:
            remarks.append(f"{self.row['faces']} faces")
        if self.row["color_left_out"]:
            remarks.append("colour left out")
        if self.row["covered"] >= LEAST_COVERED:
            remarks.append(f"{self.row['covered']:.0%} covered")
        return ", ".join(remarks)

    def order(self) -> tuple[bool, bool, float, int]:
        """Failed scans, doubtful ones, then the others, each from the worst fit."""
        return not self.failed, not self.doubtful, 0 if math.isnan(self.residual_mm) else -self.residual_mm, self.index


class TileFile:
    """Each scan's tile, by its index. Their order is known only at the end, so they wait in a file, not in memory."""

    BYTES = 3 * math.prod(TILE)

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.lock = file, Lock()

    def __setitem__(self, index: int, tile: Image.Image) -> None:
        with self.lock:
            self.file.seek(index * self.BYTES)
            self.file.write(tile.tobytes())

    def __getitem__(self, index: int) -> Image.Image:
        with self.lock:
            self.file.seek(index * self.BYTES)
            return Image.frombytes("RGB", TILE, self.file.read(self.BYTES))


def tile(images: Sequence[Image.Image]) -> Image.Image:
    """Up to two images, side by side."""
    result = Image.new("RGB", TILE, "white" if images else BLANK)
    for side, image in enumerate(images):
        result.paste(image.resize((SIDE, SIDE), Image.Resampling.BILINEAR), (side * SIDE, 0))
    return result


def face_tiles(faces: Faces) -> Iterator[Image.Image]:
    """Each face's tile: its shape and its texture, as far as it has them."""
    shapes, textures = shape_images(faces).numpy(), texture_images(faces).contiguous().numpy()
    for shape, texture, ok, textured in zip(shapes, textures, faces.ok.tolist(), faces.textured.tolist(), strict=True):
        images = [Image.fromarray(image) for image, shown in ((shape, ok), (texture, textured)) if shown]
        result = tile(images)
        for side in range(len(images)):
            cross(ImageDraw(result), side * SIDE + SIDE // 2, SIDE // 2, 7)
        yield result


def sheet(scans: Sequence[InspectedScan], tiles: TileFile) -> Image.Image:
    """Up to `PER_SHEET` scans, row by row."""
    columns, rows = min(len(scans), COLUMNS), math.ceil(len(scans) / COLUMNS)
    image = Image.new("RGB", (columns * CELL[0], rows * CELL[1]), "white")
    draw = ImageDraw(image)
    for place, scan in enumerate(scans):
        left, top = place % COLUMNS * CELL[0] + GAP // 2, place // COLUMNS * CELL[1] + GAP // 2
        image.paste(tiles[scan.index], (left, top))
        colour = AMBER if scan.doubtful else INK
        if scan.failed:
            colour = RED
            draw.rectangle((left, top, left + TILE[0] - 1, top + SIDE - 1), outline=RED, width=2)
            draw.text((left + 6, top + 4), FAILURES[scan.status], RED, font(), stroke_width=2, stroke_fill="white")
        write_line(draw, left, top + SIDE + 1, f"#{scan.row['number']}  {scan.verdict}", TILE[0], colour)
        write_line(draw, left, top + SIDE + 1 + LINE, scan.name, TILE[0], FAINT)
        write_line(draw, left, top + SIDE + 1 + 2 * LINE, scan.remarks, TILE[0], colour)
    return image
