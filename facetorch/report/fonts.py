"""A small copy of matplotlib's font. Cutting the whole one down for each PDF takes longer than drawing the figure."""

import atexit
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import matplotlib as mpl
from fontTools import subset
from matplotlib import font_manager

WHOLE, SMALL = "DejaVu Sans", "DejaVu Latin"
CHARACTERS = *range(32, 256), 0x2212  # Latin-1 and the minus sign; others fall back on the whole font


def quick_font() -> dict[Any, Any]:
    """For `rc_context`. A font that the user has chosen stays."""
    if (mpl.rcParams["font.family"], mpl.rcParams["font.sans-serif"][:1]) != (["sans-serif"], [WHOLE]):
        return {}
    _register()
    return {"font.family": [SMALL, WHOLE]}


@cache
def _register() -> None:
    options = subset.Options(layout_features=["kern"], drop_tables=["MATH", "FFTM"], notdef_outline=True)
    font, cutter = subset.load_font(font_manager.findfont(WHOLE), options), subset.Subsetter(options)
    cutter.populate(unicodes=CHARACTERS)
    cutter.subset(font)
    for name in font["name"].names:
        name.string = name.toUnicode().replace("Sans", "Latin")
    with tempfile.NamedTemporaryFile(suffix=".ttf", delete=False) as file:
        atexit.register(Path(file.name).unlink, missing_ok=True)
        font.save(file)
    font_manager.fontManager.addfont(file.name)
