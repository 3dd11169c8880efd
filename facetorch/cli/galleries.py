"""What the gallery commands share. Hydra is loaded only for settings that need it, so a plain search starts fast."""

import argparse
import json
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from facetorch.cli.arguments import add_config_dir, path_argument
from facetorch.errors import FacetorchError

if TYPE_CHECKING:
    from facetorch.datasets import Dataset
    from facetorch.gallery import Gallery
    from facetorch.gallery.results import Decision

DEFAULT_METHOD = "lattice"
FAILED, REJECTED = 1, 3  # exit statuses; argparse has 2


def add_gallery(parser: argparse.ArgumentParser, loads_method: bool = True) -> None:
    parser.add_argument("gallery", type=path_argument, metavar="GALLERY", help="the gallery's folder")
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    if loads_method:
        text = "let a gallery that was made with your own method import this module"
        parser.add_argument("--allow-import", action="append", default=[], metavar="MODULE", help=text)
        add_config_dir(parser)


def add_threshold(parser: argparse.ArgumentParser, rate: str, text: str) -> None:
    either = parser.add_mutually_exclusive_group()
    either.add_argument(f"--{rate}", type=float, metavar="RATE", help=text)
    either.add_argument("--threshold", type=float, metavar="DISTANCE", help="accept up to this distance instead")


def given(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Those options that were typed; the others keep Python's defaults."""
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}


def open_gallery(args: argparse.Namespace, overrides: Sequence[str] = ()) -> tuple["Gallery", "Dataset | None"]:
    """The gallery with the settings that were typed, and the data set if one was described."""
    from facetorch.gallery import Gallery

    options: dict[str, Any] = {"allow_imports": args.allow_import, "progress": sys.stderr.isatty()}
    lines = []
    for line in overrides:
        key, _, value = line.partition("=")
        if key == "device":
            options["device"] = value
        elif key not in ("cache.dir", "cache.max_gb"):  # galleries never use the cache
            lines.append(line)
    dataset = None
    if lines or args.config_dir:
        from facetorch.cli.gallery_settings import composed

        settings, dataset = composed(args.gallery, lines, args.config_dir, args.allow_import)
        options |= settings
    return Gallery(args.gallery, **options), dataset


def print_json(results: Any) -> None:
    print(json.dumps(results, default=asdict, indent=2, allow_nan=False))


def say(text: str, error: bool = False) -> None:
    """One line, whatever a name holds and whatever the terminal can show."""
    from facetorch.report.formats import printable

    stream = sys.stderr if error else sys.stdout
    encoding = stream.encoding or "utf-8"
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding), file=stream)


def say_failed(path: str, reason: str) -> None:
    say(f"failed: {reason if reason.startswith(path) else f'{path}: {reason}'}", error=True)


def threshold_text(decision: "Decision", of: str) -> str:
    """`of` says what the error rate is a share of."""
    basis = {
        "calibrated": f"calibrated for {100 * (decision.error_rate or 0):g}% of {of}",
        "fallback": "the fallback: too few people to calibrate",
        "given": "given",
    }
    channels = " and ".join(decision.channels)
    return f"threshold {decision.threshold:.2f} on {channels}, {basis[str(decision.threshold_basis)]}"


def one_path(paths: Sequence[Path], name: str) -> Path:
    if len(paths) != 1:
        raise FacetorchError(f"give one {name}, not {len(paths)}, and write settings as key=value with no spaces")
    return paths[0]
