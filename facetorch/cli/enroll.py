"""`facetorch enroll`."""

import argparse
from collections import Counter

from facetorch.cli.arguments import split_words
from facetorch.cli.galleries import FAILED, add_gallery, open_gallery, print_json, say, say_failed
from facetorch.errors import FacetorchError

EXAMPLES = """examples:
  facetorch enroll staff scans/                       a folder with one subfolder per person
  facetorch enroll staff new.ply --subject "Ada"      one more scan
  facetorch enroll frgc FRGC dataset=frgc method=mian the first enrolment fixes the method
  facetorch enroll staff --refit                      after an upgrade, or to learn from everyone again
"""
OUTCOMES = {
    "training": "kept for training",
    "duplicate": "already enrolled",
    "skipped": "left out for their role",
    "failed": "failed",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s GALLERY DATA [--subject NAME] [key=value ...]"
    parser.epilog, parser.formatter_class = EXAMPLES, argparse.RawDescriptionHelpFormatter
    add_gallery(parser)
    text = "scans, a manifest, a folder or a database, and settings"
    parser.add_argument("words", nargs="*", metavar="DATA, key=value", help=text)
    parser.add_argument("--subject", metavar="NAME", help="whose scans these are (by default, a lone file's name)")
    parser.add_argument("--refit", action="store_true", help="first make the fit, features and calibration again")


def run(args: argparse.Namespace) -> int:
    paths, overrides = split_words(args.words)
    if not paths and (args.subject is not None or not args.refit):
        raise FacetorchError("give GALLERY and then DATA: a scan, a manifest, a folder or a database")
    gallery, dataset = open_gallery(args, overrides)
    if args.refit:
        gallery.refit()
    results = gallery.enroll(paths, args.subject, dataset) if paths else []
    counts = Counter(result.status for result in results)
    for result in results:
        if result.status == "failed":
            say_failed(result.path, result.reason)
    if args.json:
        print_json(results)
    else:
        others = "".join(f"; {counts[status]:,} {text}" for status, text in OUTCOMES.items() if counts[status])  # type: ignore[index]
        subjects = {result.subject for result in results if result.status == "enrolled"}
        whose = f" as {subjects.pop()}" if len(subjects) == 1 else ""
        say(f"Enrolled {counts['enrolled']:,} of {len(results):,} scans{whose}{others}." if paths else "Refitted.")
        say(gallery.summary())
    if results and counts["skipped"] == len(results):
        raise FacetorchError(f"nothing was enrolled; the first scan was left out because {results[0].reason}")
    return FAILED if counts["failed"] else 0
