"""Which scans a gallery is fitted and calibrated on, and when it has outgrown them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from facetorch.gallery.schema import StoredScan
from facetorch.methods.recognizer import MIN_PEOPLE

FIT_SCANS = 256  # more teach the methods little, so a larger gallery is never refitted for growing
TRAIN_SCANS = 1000
GROWTH = 1.2


class Counts(NamedTuple):
    scans: int
    people: int
    textured_people: int

    @classmethod
    def of(cls, scans: Sequence[StoredScan]) -> Self:
        return cls(len(scans), len({s.subject for s in scans}), len({s.subject for s in scans if s.textured}))

    def outgrows(self, then: Iterable[int], most: int | None = None) -> bool:
        """Whether a count has grown by a fifth, or has reached `most`."""
        return any(now > old and (now >= GROWTH * old or now == most) for now, old in zip(self, then, strict=True))


def varied(scans: Sequence[StoredScan], count: int) -> list[StoredScan]:
    """A sample that takes everyone's first scan before anyone's second, and prefers texture. Digests shuffle it."""
    seen, turns = Counter[str](), {}
    for scan in sorted(scans, key=lambda scan: not scan.textured):
        turns[scan.face.name] = seen[scan.subject]
        seen[scan.subject] += 1
    return sorted(scans, key=lambda scan: (turns[scan.face.name], not scan.textured, scan.digest))[:count]


def first_by_content(scans: Sequence[StoredScan], count: int) -> list[StoredScan]:
    """The first scans in the recogniser's `cohort_order`."""
    return sorted(scans, key=lambda scan: (not scan.textured, int(scan.digest, 16)))[:count]


def fit_cohort(scans: Sequence[StoredScan]) -> list[StoredScan]:
    """The enrolled scans, as in an evaluation; then training scans, by whole people, who show how one face varies.

    A fit that leans towards one person, or another scanner, makes everybody else look alike. Only a calibration would
    notice that, so until there is one it takes a single scan of each person, and no training scan.
    """
    enrolled = [scan for scan in scans if not scan.train]
    people = Counts.of(enrolled).people
    if people < MIN_PEOPLE:
        return varied(enrolled, people)
    train = sorted((scan for scan in scans if scan.train), key=lambda scan: (scan.subject, scan.digest))
    return first_by_content(enrolled, FIT_SCANS) + train[:TRAIN_SCANS]


def worth_refitting(cohort: Sequence[StoredScan], fitted_on: Sequence[StoredScan]) -> bool:
    for train, most in (False, FIT_SCANS), (True, TRAIN_SCANS):
        now = Counts.of([scan for scan in cohort if scan.train == train])
        then = Counts.of([scan for scan in fitted_on if scan.train == train])
        if now.outgrows(then, most):
            return True
    return False
