"""`facetorch verify`."""

import argparse

from facetorch.cli import galleries
from facetorch.cli.arguments import split_words


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s GALLERY SUBJECT SCAN [--json] [key=value ...]"
    parser.epilog = "The exit status is 0 if the claim is accepted, 3 if it is rejected, and 1 if the scan failed."
    galleries.add_gallery(parser)
    parser.add_argument("subject", metavar="SUBJECT", help="who the scan is claimed to show")
    parser.add_argument("words", nargs="+", metavar="SCAN, key=value", help="a scan file, and how to read it")
    galleries.add_threshold(parser, "far", "the share of impostors' claims that may be accepted (by default, 0.001)")


def run(args: argparse.Namespace) -> int:
    paths, overrides = split_words(args.words)
    scan, gallery = galleries.one_path(paths, "SCAN"), galleries.open_gallery(args, overrides)[0]
    result = gallery.verify(args.subject, scan, **galleries.given(args, "far", "threshold"))
    if args.json:
        galleries.print_json(result)
    if result.status == "failed":
        galleries.say_failed(result.path, result.reason)
        return galleries.FAILED
    if not args.json:
        galleries.say(f"{result.path}: {'accepted' if result else 'rejected'} as {result.subject}")
        galleries.say(f"  distance {result.distance:.2f}, {galleries.threshold_text(result, 'claims by impostors')}")
    return 0 if result else galleries.REJECTED
