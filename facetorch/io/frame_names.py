"""What the names of a depth camera's files say: which hold depth, and which colour image goes with them."""

import re
from pathlib import Path

from facetorch.io.companions import find, image_beside
from facetorch.io.images import opened

_DEPTH_WORD = re.compile("depth|range", re.I)
_DEPTH_FOLDER = re.compile(r"(?:(?:raw|aligned)[-_ ]?)?(depth|range)s?(?:[-_ ]?(?:map|image|frame|raw)s?)?", re.I)
_COLOR_WORDS = ("color", "colour", "rgb", "portrait", "texture")
_OTHER_STREAM = re.compile(r"(?<![a-z])(ir|infrared|conf|confidence|mask|colou?r|rgb|portrait|texture)[\W\d_]*$", re.I)


def in_depth_folder(path: Path) -> bool:
    return bool(_DEPTH_FOLDER.fullmatch(path.absolute().parent.name))


def named_depth(path: Path) -> bool:
    """Whether its own name or its folder's says that it holds depth."""
    return "depth" in path.stem.lower() or named_range(path) or in_depth_folder(path)


def named_range(path: Path) -> bool:
    """As `a_range.png` and `aRange.png` are, and `orange.png` is not."""
    return bool(re.search(r"(?:(?<![A-Za-z])(?i:range)|Range)$", path.stem))


def named_other_stream(path: Path) -> bool:
    """As `a_ir.png` is, and `confidence/a.png` beside the folder `depth`."""
    if _DEPTH_WORD.search(path.stem):
        return False
    folder = path.absolute().parent
    beside_depth = _OTHER_STREAM.match(folder.name) and any(folder.with_name(n).is_dir() for n in ("depth", "Depth"))
    return bool(beside_depth or _OTHER_STREAM.search(path.stem))


def bare_stem(path: Path) -> str:
    """`a` for `a_depth.png`."""
    return re.sub(r"[-_. ]?(depth|range)$", "", path.stem, flags=re.I)


def color_image(path: Path) -> Path | None:
    """`a_color.png` for `a_depth.png`, `color/a.jpg` for `depth/a.png`, or `a.jpg` or `a_color.jpg`."""
    folder, stem = path.absolute().parent, path.stem
    swapped = [_DEPTH_WORD.sub(word, stem) for word in _COLOR_WORDS] if _DEPTH_WORD.search(stem) else []
    if image := image_beside(folder, *swapped, *(f"{stem}_{word}" for word in _COLOR_WORDS)):
        return image
    if in_depth_folder(path):
        words = (*_COLOR_WORDS, "image", "images", "colors", "Color", "RGB", "corrected_images")
        for name in dict.fromkeys([*(_DEPTH_WORD.sub(word, folder.name) for word in words), *words]):
            if folder.with_name(name).is_dir() and (image := image_beside(folder.with_name(name), stem, *swapped)):
                return image
    stems = [stem, bare_stem(path)]
    if named_depth(path):  # a picture that is called depth too is its preview
        stems = [name for name in stems if name != stem]
    names = [name + suffix for name in stems for suffix in (".jpg", ".jpeg", ".bmp", ".ppm", ".png")]
    images = (find(folder, [name]) for name in names if name.casefold() != path.name.casefold())
    return next((image for image in images if image and not _holds_depth(image)), None)


def _holds_depth(path: Path) -> bool:
    """A PNG of the same name as a depth array may be the same depth, or a grey preview of it."""
    if path.suffix.lower() != ".png":
        return False
    with opened(path) as image:
        return image.mode not in ("RGB", "RGBA")
