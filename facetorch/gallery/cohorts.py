"""Which scans a gallery is fitted and calibrated on, and when it has outgrown them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from facetorch.gallery.schema import Entry

MIN_PEOPLE = 20  # to calibrate, and with texture to calibrate that
FIT_PEOPLE = 256  # more teach the methods little, so a larger gallery is never refitted for growing
TRAIN_SCANS = 1000
GROWTH = 1.2


class Census(NamedTuple):
    scans: int
    people: int
    textured_people: int

    @classmethod
    def of(cls, scans: Sequence[Entry]) -> Self:
        return cls(len(scans), len({s.subject for s in scans}), len({s.subject for s in scans if s.textured}))

    def outgrows(self, then: Iterable[int], most: int | None = None) -> bool:
        """Whether a count has grown by a fifth, or has reached `most`."""
        return any(now > old and (now >= GROWTH * old or now == most) for now, old in zip(self, then, strict=True))


def varied(scans: Sequence[Entry], count: int) -> list[Entry]:
    """A sample that takes everyone's first scan before anyone's second, and prefers texture. Digests shuffle it."""
    seen, turns = Counter[str](), {}
    for scan in sorted(scans, key=lambda scan: not scan.textured):
        turns[scan.face.name] = seen[scan.subject]
        seen[scan.subject] += 1
    return sorted(scans, key=lambda scan: (turns[scan.face.name], not scan.textured, scan.digest))[:count]


def fit_cohort(scans: Sequence[Entry]) -> list[Entry]:
    """One enrolled scan of each person, then training scans, by whole people because they show how one face varies.

    A fit that leans towards one person, or another scanner, makes everybody else look alike. Only a calibration would
    notice that, so training scans wait until there is one.
    """
    enrolled = [scan for scan in scans if not scan.train]
    people = Census.of(enrolled).people
    train = sorted((scan for scan in scans if scan.train), key=lambda scan: (scan.subject, scan.digest))
    return varied(enrolled, min(people, FIT_PEOPLE)) + train[: TRAIN_SCANS if people >= MIN_PEOPLE else 0]


def worth_refitting(cohort: Sequence[Entry], fitted_on: Sequence[Entry]) -> bool:
    def census(scans: Sequence[Entry], train: bool) -> Census:
        return Census.of([scan for scan in scans if scan.train == train])

    limits = (False, FIT_PEOPLE), (True, TRAIN_SCANS)
    return any(census(cohort, train).outgrows(census(fitted_on, train), most) for train, most in limits)
