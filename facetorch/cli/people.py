"""`facetorch people`."""

import argparse

from facetorch.cli.galleries import add_gallery, print_json, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_gallery(parser, loads_method=False)
    parser.add_argument("--check", action="store_true", help="also read every file, and fail if one is damaged")


def run(args: argparse.Namespace) -> int:
    from facetorch.gallery import Gallery

    gallery = Gallery(args.gallery, device="cpu")
    if args.check:
        gallery.check()
    people = gallery.people()
    if args.json:
        print_json(people)
        return 0
    say("scans  textured  training  subject")
    for person in people:
        say(f"{person.scans:5}  {person.textured_scans:8}  {person.training_scans:8}  {person.subject}")
    say(gallery.summary())
    return 0
