"""`facetorch compare RUN_A RUN_B`."""

import argparse
import json

from facetorch.cli.arguments import path_argument
from facetorch.report.differences import differences_table
from facetorch.report.formats import as_latex, as_markdown, as_text

STYLES = {"text": as_text, "markdown": as_markdown, "latex": as_latex}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="RUN_A", type=path_argument, help="the folder of a run")
    parser.add_argument(
        "b", metavar="RUN_B", type=path_argument, help="a run on the same people and protocol, or the same run"
    )
    parser.add_argument("--channels", nargs=2, metavar=("A", "B"), help="by default, every channel that both have")
    parser.add_argument("--format", choices=STYLES, default="text", help="of the table")
    parser.add_argument("--json", action="store_true", help="print every rate as JSON instead")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")


def run(args: argparse.Namespace) -> int:
    from facetorch.devices import resolve_device
    from facetorch.evaluation.compare import compare
    from facetorch.evaluation.run import Run

    device = resolve_device(args.device)
    a, b = Run.load(args.a, device), Run.load(args.b, device)
    # Intervals are the point of a comparison, even between runs that were saved without them.
    rounds = max(a.reporting.rounds, type(a.reporting)().rounds)
    comparison = compare(
        a, b, args.channels and tuple(args.channels), a.reporting.model_copy(update={"rounds": rounds})
    )
    comparison["notes"].insert(0, f"A is {args.a}, and B is {args.b}.")
    print(json.dumps(comparison, indent=1) if args.json else STYLES[args.format](differences_table(comparison)))
    return 0
