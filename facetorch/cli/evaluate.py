"""`facetorch evaluate`."""

import argparse

from facetorch.cli.arguments import add_config_dir, path_argument, split_words
from facetorch.errors import FacetorchError

EXAMPLES = """examples:
  facetorch evaluate                                  the built-in synthetic faces
  facetorch evaluate scans/ --out runs/first          a folder with one subfolder per person
  facetorch evaluate FRGC dataset=frgc protocol=mian method=gervei_2dpca
  facetorch evaluate manifest.csv -m patches.radius_mm=15,20,30 seed=0,1,2 hydra/launcher=slurm
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [DATA] [--out DIR] [-m] [key=value ...]"
    parser.epilog, parser.formatter_class = EXAMPLES, argparse.RawDescriptionHelpFormatter
    text = "a manifest, a folder or a database (by default, synthetic faces), and settings"
    parser.add_argument("words", nargs="*", metavar="DATA, key=value", help=text)
    text = "where results go (by default, under ./runs); repeat a command to resume it"
    parser.add_argument("--out", type=path_argument, metavar="DIR", help=text)
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep: a job for each combination of a,b,c")
    parser.add_argument("--show", action="store_true", help="print every setting with its value, and stop")
    add_config_dir(parser)


def run(args: argparse.Namespace) -> int:
    paths, overrides = split_words(args.words)
    if len(paths) > 1:
        raise FacetorchError(f"{paths[1]}: give one DATA, and write settings as key=value with no spaces")

    from facetorch.cli import campaign
    from facetorch.cli.planner import Planner

    if args.show:
        return campaign.show(overrides, args.config_dir)
    if args.out and args.out.is_file():
        raise FacetorchError(f"--out {args.out}: this is a file; give a folder")
    start = campaign.sweep if args.multirun else campaign.single
    return start(Planner(next(iter(paths), None), args.config_dir), overrides, args.out)
