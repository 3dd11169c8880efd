"""Arguments that commands share. This imports nothing heavy, so that help is instant."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path

from facetorch.errors import FacetorchError
from facetorch.storage.files import absolute

_OVERRIDE = re.compile(r"(\+{1,2}|~)?[A-Za-z_][\w.@]*(/[\w./@]+)?=.*|~[A-Za-z_][\w.]*", re.ASCII | re.DOTALL)


def path_argument(word: str) -> Path:
    """An argparse type. `Path` would take an empty word for the current folder."""
    if not word:
        raise argparse.ArgumentTypeError("it is empty; is a shell variable unset?")
    return absolute(word)


def add_config_dir(parser: argparse.ArgumentParser) -> None:
    text = "a folder with your own configs, such as method/mine.yaml, and the modules that they name"
    parser.add_argument("--config-dir", type=path_argument, metavar="DIR", help=text)


def split_words(words: Sequence[str]) -> tuple[list[Path], list[str]]:
    """Absolute paths, and `key=value` overrides. A word that looks like both is a path if that path exists."""
    paths, overrides = [], []
    for word in words:
        if not word:
            raise FacetorchError("an argument is empty; is a shell variable unset?")
        if _OVERRIDE.fullmatch(word) and not _exists(word):
            overrides.append(word)
        else:
            paths.append(absolute(word))
    return paths, overrides


def _exists(word: str) -> bool:
    try:
        return Path(word).exists()
    except OSError:  # too long for a name
        return False
