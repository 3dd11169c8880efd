"""Text, marks and PNG files with Pillow, for pictures that are too many for matplotlib."""

import io
import zlib
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from PIL import Image, ImageFont
from PIL.ImageDraw import ImageDraw

from facetorch.report.formats import printable

INK, FAINT, RED, AMBER = "#1c2127", "#5d6772", "#d0021b", "#a85d00"


@cache
def font(pixels: int = 12) -> ImageFont.FreeTypeFont:
    """Matplotlib's own, found without importing it. Pillow's has no accented letters."""
    package = Path(find_spec("matplotlib").origin).parent  # type: ignore[union-attr, arg-type]
    path = package / "mpl-data/fonts/ttf/DejaVuSans.ttf"
    return ImageFont.truetype(path, pixels, layout_engine=ImageFont.Layout.BASIC)


def write_line(draw: ImageDraw, x: float, y: int, text: str, width: float, colour: str = INK) -> None:
    """One line from its top left. If it is wider than `width`, its start is left out, as suits a path."""
    text = printable(text)
    while font().getlength(text) > width:
        kept = int(len(text) * width / font().getlength(text)) - 1
        text = "\N{HORIZONTAL ELLIPSIS}" + text[-kept:]
    draw.text((x, y), text, colour, font())


def cross(draw: ImageDraw, x: float, y: float, reach: int) -> None:
    """A mark that leaves the point itself in view, and shows on any skin."""
    for dx, dy in (1, 0), (-1, 0), (0, 1), (0, -1):
        arm = [(x + 3 * dx, y + 3 * dy), (x + reach * dx, y + reach * dy)]
        draw.line(arm, "white", 3 + reach // 10)
        draw.line(arm, RED, 1 + reach // 10)


def png(image: Image.Image) -> bytes:
    content = io.BytesIO()
    image.save(content, "PNG", compress_level=1, compress_type=zlib.Z_RLE)
    return content.getvalue()
