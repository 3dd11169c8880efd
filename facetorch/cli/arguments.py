"""Arguments that commands share. This imports nothing heavy, so that help is instant."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path

from facetorch.errors import FacetorchError

_OVERRIDE = re.compile(r"(\+{1,2}|~)?[A-Za-z_][\w.@]*(/[\w./@]+)?=.*|~[A-Za-z_][\w.]*", re.ASCII | re.DOTALL)


def add_config_dir(parser: argparse.ArgumentParser) -> None:
    text = "a folder with your own configs, such as method/mine.yaml, and the modules that they name"
    parser.add_argument("--config-dir", type=Path, metavar="DIR", help=text)


def split_words(words: Sequence[str]) -> tuple[list[Path], list[str]]:
    """Absolute paths, and `key=value` overrides. A word that looks like both is a path if that path exists."""
    paths, overrides = [], []
    for word in words:
        if not word:
            raise FacetorchError("an argument is empty; is a shell variable unset?")
        if _OVERRIDE.fullmatch(word) and not _exists(word):
            overrides.append(word)
        else:
            paths.append(Path(word).expanduser().absolute())
    return paths, overrides


def _exists(word: str) -> bool:
    try:
        return Path(word).exists()
    except OSError:  # too long for a name
        return False
