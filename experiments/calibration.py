"""Do galleries keep their stated error rates? Measured on people who are in none of them.

    python -m experiments.calibration                                  synthetic faces
    python -m experiments.calibration DATA... --sizes 5 20 [key=value ...]

Each DATA is split at random into a gallery and strangers, several times over, and the counts are pooled. A person's
first scans are enrolled; their other neutral or unlabelled scans are the genuine probes; every scan of everyone else is
a stranger's. Galleries share people, so the trials are not independent.
"""

import argparse
import random
import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

import torch

from facetorch.cli.arguments import split_words
from facetorch.cli.config import load_config
from facetorch.datasets import Record
from facetorch.face import Faces
from facetorch.gallery import Gallery, Identification
from facetorch.gallery.conditions import Defect
from facetorch.pipeline import load_faces

TEXTURES = ("both", "gallery", "neither")  # which side has texture
WORTH_CLAIMING = -2  # no claim passes with a larger `shape_distance`
ANY = get_args(Defect)  # nobody is refused, so that each gallery has the size that was asked for


@dataclass(frozen=True)
class People:
    faces: Faces
    scans: dict[str, list[int]]  # rows of `faces`, of those whose first scan has a face
    neutral: list[bool]

    @classmethod
    def of(cls, faces: Faces, records: Sequence[Record]) -> "People":
        scans = defaultdict(list)
        for row, record in enumerate(records):
            scans[record.subject].append(row)
        usable = {subject: rows for subject, rows in scans.items() if faces.ok[rows[0]]}
        return cls(faces, usable, [record.expression in ("", "neutral") for record in records])


def without_texture(faces: Faces) -> Faces:
    return replace(faces, colors=torch.zeros_like(faces.colors), textured=torch.zeros_like(faces.textured))


def grouped(rows: list[int], size: int) -> list[list[int]]:
    return [rows[start : start + size] for start in range(0, len(rows) - size + 1, size)]


def identified(gallery: Gallery, probes: list[Faces], top: int) -> list[Identification]:
    """One result for each probe's frames."""
    if all(len(frames) == 1 for frames in probes):
        return gallery.identify(probes, top=top)
    return [gallery.identify(frames, top=top, together=True)[0] for frames in probes]


def trial(people: People, size: int, seed: int, args: argparse.Namespace, **settings: Any) -> dict[str, Counter[str]]:
    """One gallery's counts, for each use of texture."""
    shuffle = random.Random(seed)
    names = shuffle.sample(sorted(people.scans), len(people.scans))
    enrolled, probes = [], []
    for name in names[:size]:
        rows = people.scans[name]
        taken = [rows[0], *rows[1 + args.frames :]][: args.scans]  # the second scan is always left to be a probe
        enrolled += [(row, name) for row in taken]
        left = [row for row in rows if row not in taken and people.neutral[row]]
        probes += [(frames, name) for frames in grouped(left, args.frames)]
    probes = probes[: args.probes]
    usable = [[row for row in people.scans[name] if people.faces.ok[row]] for name in names[size:]]
    outsiders = [frames for rows in usable for frames in grouped(rows, args.frames)]
    strangers = [people.faces[frames] for frames in shuffle.sample(outsiders, min(args.probes, len(outsiders)))]
    genuine = [people.faces[frames] for frames, _ in probes]

    counts = {}
    with tempfile.TemporaryDirectory() as folder:
        for texture in args.texture:
            gallery = Gallery(f"{folder}/{texture == 'neither'}", **settings)
            if not gallery.path.exists():
                stored, subjects = [people.faces[row : row + 1] for row, _ in enrolled], [name for _, name in enrolled]
                stored = [without_texture(face) for face in stored] if texture == "neither" else stored
                step = args.step or len(stored)
                for start in range(0, len(stored), step):
                    gallery.enroll(stored[start : start + step], subjects[start : start + step], accept=ANY)
            shown = (lambda faces: faces) if texture == "both" else without_texture
            known, unknown = (list(map(shown, side)) for side in (genuine, strangers))
            counts[texture] = count(gallery, known, [name for _, name in probes], unknown)
    return counts


def count(gallery: Gallery, genuine: list[Faces], subjects: list[str], strangers: list[Faces]) -> Counter[str]:
    people = len(gallery.people())
    top = max(50, people // 10)  # far more than can pass
    searches, own = identified(gallery, strangers, top), identified(gallery, genuine, 1)
    near = [
        (candidate.subject, row)
        for row, result in enumerate(searches)
        for candidate in result.candidates
        if candidate.shape_distance < WORTH_CLAIMING
    ]
    return Counter(
        searches=len(searches),
        named=sum(result.subject is not None for result in searches),
        claims=len(searches) * people,
        accepted=sum(gallery.verify(subject, strangers[row]).accepted for subject, row in near),
        probes=len(own),
        recognised=sum(result.subject == subject for result, subject in zip(own, subjects, strict=True)),
        verified=sum(gallery.verify(subject, genuine[row]).accepted for row, subject in enumerate(subjects)),
    )


def table(sets: Sequence[People], args: argparse.Namespace, **settings: Any) -> None:
    print("| People | Texture | Strangers named | Impostors accepted | Recognised | Verified |")
    print("|---|---|---|---|---|---|")
    for size in args.sizes:
        totals: dict[str, Counter[str]] = defaultdict(Counter)
        for people in sets:
            for seed in range(max(1, min(args.galleries, 20 * args.galleries // size))):
                for texture, counts in trial(people, size, seed, args, **settings).items():
                    totals[texture].update(counts)
        for texture, total in totals.items():
            shares = ("named", "searches", 2), ("accepted", "claims", 3), ("recognised", "probes", 1)
            cells = [f"{total[part] / total[whole]:.{digits}%} of {total[whole]:,}" for part, whole, digits in shares]
            verified = f"{total['verified'] / total['probes']:.1%}"
            print(f"| {size:,} | {texture} | {' | '.join(cells)} | {verified} |", flush=True)


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="DATA, key=value")
    parser.add_argument("--sizes", type=int, nargs="+", default=[1, 2, 5, 20, 150], help="people in a gallery")
    parser.add_argument("--galleries", type=int, default=6, help="of each size up to 20; fewer of larger ones")
    parser.add_argument("--probes", type=int, default=150, help="the most strangers' scans, and genuine ones, for each")
    parser.add_argument("--scans", type=int, default=1, help="enrolled of each person")
    parser.add_argument("--frames", type=int, default=1, help="in each probe")
    parser.add_argument("--step", type=int, help="scans in each enrolment (by default, all at once)")
    parser.add_argument("--texture", nargs="+", choices=TEXTURES, default=TEXTURES[:2])
    return parser


def main() -> None:
    args = parser().parse_intermixed_args()
    paths, overrides = split_words(args.words)
    synthetic = [] if paths else [f"dataset.people={max(args.sizes) + 150}", "dataset.seed=5"]
    config = load_config(["method=learned", *synthetic, *overrides])
    work, sets = config.start(progress=True), []
    for path in paths or [None]:  # type: ignore[list-item]
        records = config.dataset.records(path)
        sets.append(People.of(load_faces(records, config.normalize, work).faces, records))
    if (fewest := min(len(people.scans) for people in sets)) <= max(args.sizes):
        raise SystemExit(f"{fewest} people leave no strangers for a gallery of {max(args.sizes)}; lower --sizes")
    table(sets, args, method=config.method, normalize=config.normalize, device=config.device)


if __name__ == "__main__":
    main()
