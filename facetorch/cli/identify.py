"""`facetorch identify`."""

import argparse

from facetorch.cli import galleries
from facetorch.cli.arguments import split_words
from facetorch.cli.galleries import say
from facetorch.errors import FacetorchError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s GALLERY SCAN... [--json] [key=value ...]"
    parser.epilog = "The exit status is 1 if a scan failed. A stranger is not a failure."
    galleries.add_gallery(parser)
    parser.add_argument("words", nargs="+", metavar="SCAN, key=value", help="scan files, and how to read them")
    galleries.add_threshold(
        parser, "fpir", "the share of searches by strangers that may name someone (by default, 0.01)"
    )
    parser.add_argument("--top", type=int, metavar="K", help="how many candidates to list (by default, 5)")


def run(args: argparse.Namespace) -> int:
    paths, overrides = split_words(args.words)
    if not paths:
        raise FacetorchError("give GALLERY and then one or more scans")
    gallery = galleries.open_gallery(args, overrides)[0]
    results = gallery.identify(paths, **galleries.given(args, "fpir", "threshold", "top"))
    for result in results:
        if result.status == "failed":
            galleries.say_failed(result.path, result.reason)
        elif not args.json:
            say(f"{result.path}: {'unknown' if result.subject is None else f'is {result.subject}'}")
            for candidate in result.candidates:
                say(f"  {candidate.distance:7.2f}  {candidate.subject}")
            say(f"  {galleries.threshold_text(result, 'searches by strangers')}")
    if args.json:
        galleries.print_json(results)
    return galleries.FAILED if any(result.status == "failed" for result in results) else 0
