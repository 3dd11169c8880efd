"""Are strangers taken for an enrolled person with whom they share a scanner or a defect? On simulated people.

    python -m experiments.defects --heads ICT-FaceKit [method=lattice ...] [--only mask hand]

A gallery holds ordinary people from a laser scanner, and one odd scan, which is enrolled even if it would be refused.
Strangers who share its scanner or defect are searched for, and claim to be that person.
Several take a turn as the odd one.
"""

import argparse
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path

from experiments.calibration import ANY, WORTH_CLAIMING, identified
from experiments.rigs import DEFECTS, SCANNERS, Rig
from facetorch import Gallery
from facetorch.cli.arguments import split_words
from facetorch.cli.config import load_config
from facetorch.face import Faces
from facetorch.pipeline import load_faces

COPIED = "copied_texture"  # each stranger's shape, with the odd one's texture


def trial(gallery: Gallery, people: list[Faces], turns: int, copies_texture: bool) -> Counter[str]:
    counts = Counter[str]()
    for turn in range(turns):
        odd, strangers = people[turn], people[:turn] + people[turn + 1 :]
        if copies_texture:
            strangers = [replace(scans, colors=odd.colors[:1].expand_as(scans.colors)) for scans in strangers]
        counts["refused"] += any(result.status == "failed" for result in gallery.enroll(odd, "odd"))
        if all(result.status == "failed" for result in gallery.enroll(odd, "odd", accept=ANY)):
            continue
        for scans, result in zip(strangers, identified(gallery, strangers, 1000), strict=True):
            is_near = any(each.subject == "odd" and each.shape_distance < WORTH_CLAIMING for each in result.candidates)
            accepted = is_near and gallery.verify("odd", scans).accepted
            counts.update(tries=1, named=result.subject is not None, accepted=accepted)
        gallery.remove("odd")
    return counts


def cases(args: argparse.Namespace) -> Iterator[tuple[str, Rig, Rig]]:
    """A name, the rig of the ordinary people, and that of the odd one and the strangers."""
    usual = {kind: Rig(scanner=kind, heads=args.heads, seed=args.seed) for kind in SCANNERS}
    for at, defect in enumerate(DEFECTS):
        yield defect, usual["laser"], Rig(defect=defect, heads=args.heads, seed=args.seed + 1 + at)
    yield COPIED, usual["laser"], usual["laser"]
    for ordinary, odd in product(SCANNERS, repeat=2):
        yield f"{odd} among {ordinary}", usual[ordinary], usual[odd]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="key=value")
    parser.add_argument("--heads", type=Path, help="a clone of ICT-FaceKit (by default, the built-in heads)")
    parser.add_argument("--people", type=int, default=30, help="ordinary ones in the gallery")
    parser.add_argument("--strangers", type=int, default=40)
    parser.add_argument("--turns", type=int, default=10, help="how many of them are enrolled, one at a time")
    parser.add_argument("--scans", type=int, default=1, help="of the odd one, and frames of each stranger")
    parser.add_argument("--only", nargs="+", help="the cases whose names hold one of these words")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_intermixed_args()
    config = load_config(["method=learned", *split_words(args.words, 0)[1]])
    work, ordinary = config.start(), range(args.people)

    print("| Shared | Odd scans refused | Strangers named | Impostors accepted | Of |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for at, (name, usual, odd) in enumerate(cases(args)):
            if args.only and not any(word in name for word in args.only):
                continue
            gallery = Gallery(
                f"{folder}/{usual.scanner}", config.method, normalize=config.normalize, device=work.device
            )
            if not gallery.path.exists():
                gallery.enroll(usual.records(ordinary), accept=ANY)
            first = 100_000 * (1 + args.seed) + at * args.strangers
            records = odd.records(range(first, first + args.strangers), range(args.scans))
            faces = load_faces(records, config.normalize, work).faces
            people = [faces[start : start + args.scans] for start in range(0, len(faces), args.scans)]
            counts = trial(gallery, [scans for scans in people if scans.ok.all()], args.turns, name == COPIED)
            cells = f"{counts['refused']} of {args.turns}", counts["named"], counts["accepted"], counts["tries"]
            print(f"| {name} | {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
