"""`facetorch inspect`."""

import argparse
from pathlib import Path

from facetorch.cli.arguments import add_config_dir, path_argument, split_words
from facetorch.errors import FacetorchError

EXAMPLES = """examples:
  facetorch inspect scans/ --out check                open check/index.html
  facetorch inspect face.ply normalize=template       one scan
  facetorch inspect FRGC dataset=frgc --only 04201d   the scans whose paths hold this text
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [DATA] [--out DIR] [--raw N] [--only TEXT] [key=value ...]"
    parser.epilog, parser.formatter_class = EXAMPLES, argparse.RawDescriptionHelpFormatter
    text = "a manifest, a folder, a database or one scan (by default, synthetic faces), and settings"
    parser.add_argument("words", nargs="*", metavar="DATA, key=value", help=text)
    text = "where the pictures go (by default, under ./runs); those of an earlier inspection there are replaced"
    parser.add_argument("--out", type=path_argument, metavar="DIR", help=text)
    text = "also show the N worst scans as their files hold them (by default, the failed and doubtful ones)"
    parser.add_argument("--raw", type=int, metavar="N", help=text)
    text = "leave out the scans whose paths lack this text; repeat it for several"
    parser.add_argument("--only", action="append", metavar="TEXT", help=text)
    add_config_dir(parser)


def run(args: argparse.Namespace) -> int:
    paths, overrides = split_words(args.words)
    if len(paths) > 1:
        raise FacetorchError(f"{paths[1]}: give one DATA, and write settings as key=value with no spaces")

    from facetorch.cli.planner import Planner
    from facetorch.pictures.inspection import inspect, open_album
    from facetorch.pipeline.job import file_name

    planner = Planner(next(iter(paths), None), args.config_dir)
    config = planner.config(overrides, local=True)
    records = config.dataset.records(planner.data)
    if args.only and not (records := [r for r in records if any(text in r.path for text in args.only)]):
        raise FacetorchError(f"--only {args.only[0]}: no scan's path holds this text")
    out = args.out or Path("runs") / f"{file_name(planner.data_name)}_inspect{'_only' if args.only else ''}"
    open_album(out, [planner.data, config.dataset.labels])
    settings = {"normalize": config.normalize, "device": config.device, "cache": config.cache}
    found = inspect(records, out, raw=args.raw, progress=True, **settings)  # type: ignore[arg-type]
    if len(found.scans) == 1:
        print("\n".join(f"{name}: {value}" for name, value in found.scans[0].items() if value != ""))
    print(f"Scans: {len(found.scans):,}. Failed: {found.failed:,}. Doubtful: {found.doubtful:,}.\nOpen {found.index}")
    return 0
