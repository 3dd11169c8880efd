"""Which rows of a comparison are tested against which, and the results."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

from facetorch.comparison.entrants import Entrant
from facetorch.errors import FacetorchError
from facetorch.metrics.rates import Result
from facetorch.metrics.significance import Difference, difference, holm
from facetorch.report.names import method_name


class Row(NamedTuple):
    """One channel of one entrant."""

    entrant: Entrant
    channel: str

    @property
    def groups(self) -> dict[str, Result]:
        return self.entrant.scores[self.channel]

    @property
    def label(self) -> str:
        has_others = len(self.entrant.source.channels) > 1
        return f"{self.entrant.name}, {self.channel}" if has_others else self.entrant.name


@dataclass(frozen=True)
class PairedTest:
    """Of `b` less `a`, in one rate."""

    a: Row
    b: Row
    group: str
    rate: str
    difference: Difference
    p_holm: float | None = None  # only for the rates and groups that the table shows

    @property
    def unsupported(self) -> bool:
        return any(self.rate in row.groups[self.group].unsupported for row in (self.a, self.b))


def rows_of(entrants: Sequence[Entrant]) -> list[Row]:
    return [Row(entrant, channel) for entrant in entrants for channel in entrant.scores]


def on_same_trials(entrants: Sequence[Entrant]) -> list[list[Entrant]]:
    """The sets within which entrants can be paired."""
    sets: dict[frozenset[str], list[Entrant]] = {}
    for entrant in entrants:
        sets.setdefault(entrant.trials, []).append(entrant)
    return list(sets.values())


def references(entrants: Sequence[Entrant], baseline: str | None) -> dict[Row, Row]:
    """What each row is tested against: the same channel of the baseline, or else the baseline's main one.

    Each set of entrants on the same trials has its own baseline. In a set of one, that is its first channel.
    """
    named = [entrant for entrant in entrants if entrant.name == baseline]
    named += [entrant for entrant in entrants if method_name(entrant.source.info) == baseline]
    if baseline is not None and not named:
        raise FacetorchError(f"no run is named {baseline!r}; choose from {'; '.join(each.name for each in entrants)}")
    found: dict[Row, Row] = {}
    for members in on_same_trials(entrants):
        base = next((entrant for entrant in named if entrant in members), members[0])
        if len(members) == 1:
            first, *others = rows_of(members)
            found |= dict.fromkeys(others, first)
        for row in rows_of([entrant for entrant in members if entrant is not base]):
            found[row] = Row(base, row.channel if row.channel in base.scores else base.main)
    return found


def every_pair(entrants: Sequence[Entrant], against: dict[Row, Row]) -> list[tuple[Row, Row]]:
    """Any two rows on the same trials, with a reference before the row that is tested `against` it."""
    pairs = [pair for members in on_same_trials(entrants) for pair in combinations(rows_of(members), 2)]
    return [(b, a) if against.get(a) == b else (a, b) for a, b in pairs]


def paired_tests(pairs: Sequence[tuple[Row, Row]], groups: Collection[str], rates: Collection[str]) -> list[PairedTest]:
    """Of every group and rate. Those of `groups` and `rates` are the family that Holm's correction covers."""
    tests = [test for a, b in pairs for test in _tests(a, b)]
    shown = {at: test for at, test in enumerate(tests) if test.group in groups and test.rate in rates}
    family = {at: test.difference.p for at, test in shown.items() if test.difference.p is not None}
    for at, corrected in zip(family, holm(list(family.values())), strict=True):
        tests[at] = replace(tests[at], p_holm=corrected)
    return tests


def _tests(a: Row, b: Row) -> Iterator[PairedTest]:
    for group in (group for group in a.groups if group in b.groups):
        for rate, first in a.groups[group].estimates.items():
            second = b.groups[group].estimates.get(rate)
            if first and second:
                yield PairedTest(a, b, group, rate, difference(first, second))
