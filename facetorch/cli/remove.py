"""`facetorch remove`."""

import argparse

from facetorch.cli.galleries import add_gallery, open_gallery, print_json, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_gallery(parser)
    parser.add_argument("subjects", nargs="+", metavar="SUBJECT", help="whose data to delete")
    parser.add_argument("--device", default="auto", help="where to fit again, if that is needed")


def run(args: argparse.Namespace) -> int:
    gallery = open_gallery(args, [f"device={args.device}"])[0]
    scans = gallery.remove(*args.subjects)
    if args.json:
        print_json({"subjects": args.subjects, "scans": scans})
    else:
        say(f"Removed {', '.join(args.subjects)}: {scans:,} scan{'s' * (scans != 1)}.")
        say(gallery.summary())
    return 0
