"""`facetorch export RUN`."""

import argparse
from dataclasses import replace

from facetorch.cli.arguments import path_argument
from facetorch.errors import FacetorchError
from facetorch.report.formats import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", type=path_argument, help="the folder of a run")
    parser.add_argument("--format", choices=("bob", "bee", "pyeer"), default="bob", help="by default, bob's CSV")
    parser.add_argument("--out", metavar="DIR", type=path_argument, help="by default RUN/export/FORMAT")
    parser.add_argument("--channel", help="by default, all of them")
    parser.add_argument("--strangers", action="store_true", help="keep the probes of people who are not in the gallery")


def run(args: argparse.Namespace) -> int:
    from facetorch.evaluation.export import export
    from facetorch.evaluation.run import Run

    scores = Run.load(args.run).scores
    if args.channel is not None:
        if args.channel not in scores.channels:
            raise FacetorchError(f"{args.run}: no channel {args.channel!r}; it has {', '.join(scores.channels)}")
        scores = replace(scores, channels={args.channel: scores.channels[args.channel]})
    for path in export(scores, args.out or args.run / "export" / args.format, args.format, args.strangers):
        print(printable(str(path)))
    return 0
