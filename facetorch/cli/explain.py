"""`facetorch explain`."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from facetorch.cli.arguments import add_config_dir, path_argument, split_words
from facetorch.errors import FacetorchError

if TYPE_CHECKING:
    from facetorch.pictures.explanation import Explanation

EXAMPLES = """examples:
  facetorch explain a.ply b.ply patches.radius_mm=20   two scans
  facetorch explain runs/first --count 10              a run's worst errors, with its own settings
  facetorch explain runs/first ann/2.ply bob/1.ply     one probe and one gallery scan of a run
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s (SCAN SCAN | RUN [PROBE GALLERY]) [--out DIR] [key=value ...]"
    parser.epilog, parser.formatter_class = EXAMPLES, argparse.RawDescriptionHelpFormatter
    parser.add_argument("words", nargs="+", metavar="SCAN, RUN, key=value", help="two scans, or the folder of a run")
    text = "where the pictures go (by default, RUN/explain or runs/explain); earlier explanations there are replaced"
    parser.add_argument("--out", type=path_argument, metavar="DIR", help=text)
    parser.add_argument("--count", type=int, metavar="N", help="how many of a run's errors (5)")
    parser.add_argument("--channel", help="whose errors (fused, if the run has it)")
    parser.add_argument("--format", choices=("png", "pdf"), default="png", help="pdf saves each picture as that too")
    add_config_dir(parser)


def run(args: argparse.Namespace) -> int:
    paths, overrides = split_words(args.words)
    if (
        len(paths) not in (1, 2, 3)
        or (len(paths) != 2 and paths[0].is_file())
        or (len(paths) == 2 and paths[0].is_dir())
    ):
        raise FacetorchError("give two scans, the folder of a run, or that folder with a probe and a gallery scan")
    if len(paths) > 1 and (args.count is not None or args.channel):
        raise FacetorchError("--count and --channel choose among a run's errors; they do not go with two scans")

    from facetorch.pictures.album import INDEX, Album
    from facetorch.pictures.explanation_figure import draw, encode, headline
    from facetorch.report.formats import printable

    out = args.out or (Path("runs") if len(paths) == 2 else paths[0]) / "explain"
    album = Album(out.absolute(), "explain", r"explanation_\d+\.(png|pdf)")
    album.check()
    if len(paths) == 2:
        groups = [[_two_scans(paths, overrides, args.config_dir)]]
    else:
        from facetorch.cli.replay import replay

        again = replay(paths[0], overrides, args.config_dir)
        if len(paths) == 1:
            groups = again.errors(5 if args.count is None else args.count, args.channel)
        else:
            probe, gallery = [word for word in args.words if word not in overrides][1:]
            groups = [[again.pair(again.find(probe, "probe"), again.find(gallery, "gallery"))]]

    album.clear()
    pictures = {}
    for number, group in enumerate(groups, 1):
        figure, name = draw(group), f"explanation_{number:02}"
        for suffix in dict.fromkeys(("png", args.format)):
            album.write(f"{name}.{suffix}", encode(figure, suffix))
        pictures[f"{name}.png"] = group
        print(f"{number}. {printable(group[0].names[0])}")
        for each in group:
            print(printable(f"   {each.names[1]}: {each.title}{': ' * bool(each.title)}{headline(each)}"))
    album.write_index(data="" if len(paths) == 2 else str(paths[0]), pictures=pictures)
    for note in dict.fromkeys(note for group in groups for each in group for note in each.notes):
        print(printable(note), file=sys.stderr)
    print(f"Open {album.folder / INDEX}")
    return 0


def _two_scans(paths: Sequence[Path], overrides: Sequence[str], config_dir: Path | None) -> "Explanation":
    from facetorch.cli.config import load_config
    from facetorch.datasets import Record
    from facetorch.pictures.explanation import explain

    config = load_config(overrides, config_dir)
    probe, gallery = (Record(str(path), "", config.dataset.reader) for path in paths)
    return explain(probe, gallery, config.method, normalize=config.normalize, device=config.device)
