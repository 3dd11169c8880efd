"""Protocols: who is in the gallery, and who is a probe."""

import hashlib
from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import ClassVar, Literal, NamedTuple

import torch
from pydantic import Field
from torch import Tensor

from facetorch.checks import checked
from facetorch.datasets.names import natural
from facetorch.datasets.record import Record
from facetorch.errors import FacetorchError
from facetorch.evaluation.split import Split
from facetorch.settings import Settings

Scans = dict[int, Record]  # some of the records, by their index and in their order


class Choice(NamedTuple):
    """What `Protocol.choose` returns, as indices of records."""

    probes: list[int]
    gallery: list[int]
    mask: Tensor | None = None  # [P, G] bool; by default every pair counts, but for a scan against itself


class Protocol(Settings):
    """A subclass says how to `choose`. Scans with the role `train` are kept for fitting, and never compared."""

    seed: int = 0
    people: Literal["all", "dev", "test"] = "all"  # tune on `dev`, then report on `test`: nobody is in both
    dev_share: float = Field(default=0.5, gt=0, lt=1)
    people_seed: int = 0  # apart from `seed`, so that repeats over `seed` never move anyone from `test` to `dev`

    stage_version: ClassVar[int] = 2  # of every built-in protocol, and of the search for copies

    @checked
    def split(self, records: Sequence[Record]) -> Split:
        """Which of `records` are compared with which."""
        left_out = self._left_out({record.subject for record in records if record.role != "train"})
        kept = {index: record for index, record in enumerate(records) if record.subject not in left_out}
        scans = {index: record for index, record in kept.items() if record.role != "train"}
        if not scans:
            raise FacetorchError("there is no scan to compare: none is left besides those with the role train")
        probes, gallery, mask = self.choose(records, scans)
        if not gallery:
            raise FacetorchError("the gallery is empty; give some scans the role gallery, or choose another protocol")
        if not probes:
            raise FacetorchError(_why_no_probe([record.subject for record in scans.values()]))
        if mask is None:
            mask = torch.ones(len(probes), len(gallery), dtype=torch.bool, device="cpu")
        split = Split(probes, gallery, sorted(kept.keys() - scans), mask).without_copies(records, [None] * len(records))
        if not split.mask.any():
            raise FacetorchError("no pair of different scans is left to compare")
        return split

    @abstractmethod
    def choose(self, records: Sequence[Record], scans: Scans) -> Choice:
        """The probes and the gallery, from the keys of `scans`: those of the `records` that may be compared."""

    def _left_out(self, subjects: set[str]) -> set[str]:
        if self.people == "all":
            return set()
        dev = _some_people(subjects, self.dev_share, f"dev {self.people_seed}", f"protocol.people={self.people}")
        return dev if self.people == "test" else subjects - dev


class Roles(Protocol):
    """The roles as given. Scans without one are probes, except that a person with no gallery scan enrols with one of
    them: their first neutral scan, else their first."""

    def choose(self, records: Sequence[Record], scans: Scans) -> Choice:
        gallery = {index for index, record in scans.items() if record.role == "gallery"}
        enrolled = {scans[index].subject for index in gallery}
        free = [index for index, record in scans.items() if not record.role and record.subject not in enrolled]
        gallery |= _first_scans(scans, sorted(free, key=lambda index: scans[index].expression != "neutral"))
        return _against_rest(scans, gallery)


class FirstAgainstRest(Protocol):
    """Each person's first scan, whatever its role or expression, against all other scans."""

    def choose(self, records: Sequence[Record], scans: Scans) -> Choice:
        return _against_rest(scans, _first_scans(scans, scans))


class AllAgainstAll(Protocol):
    """Every scan against every other."""

    def choose(self, records: Sequence[Record], scans: Scans) -> Choice:
        return Choice(list(scans), list(scans))


class OpenSet(Roles):
    """The roles, after a random share of the people has left the gallery. All their scans are strangers' probes."""

    stranger_share: float = Field(default=0.5, gt=0, lt=1)

    def choose(self, records: Sequence[Record], scans: Scans) -> Choice:
        gallery = super().choose(records, scans).gallery
        enrolled = {scans[index].subject for index in gallery}
        strangers = _some_people(enrolled, self.stranger_share, f"strangers {self.seed}", "protocol=open_set")
        return _against_rest(scans, {index for index in gallery if scans[index].subject not in strangers})


class Mian(Protocol):
    """Mian et al., section 4: one neutral scan a person against random neutral and non-neutral probes.

    Someone with no neutral scan enrols with another. If there are fewer probes than asked for, all are used.
    """

    neutral_probes: int = Field(default=200, ge=0)
    non_neutral_probes: int = Field(default=200, ge=0)

    def choose(self, records: Sequence[Record], scans: Scans) -> Choice:
        if not any(record.expression == "neutral" for record in scans.values()):
            raise FacetorchError(f"protocol=mian needs scans labelled neutral; {_HOW_TO_LABEL}")
        by_name = sorted(scans, key=lambda index: natural(scans[index].path))
        best = sorted(by_name, key=lambda i: (scans[i].expression != "neutral", scans[i].role != "gallery"))
        gallery = _first_scans(scans, best)

        # A scan gets its random key as a person's nth, so that neither the records' order nor their folder matters.
        counts: Counter[str] = Counter()
        pools = defaultdict(list)
        for index in by_name:
            subject, expression = scans[index].subject, scans[index].expression
            counts[subject] += 1
            if expression and index not in gallery:
                key = _random_key(f"probes {self.seed} {counts[subject]}", subject)
                pools[expression == "neutral"].append((key, index))
        drawn = sorted(pools[True])[: self.neutral_probes] + sorted(pools[False])[: self.non_neutral_probes]
        return Choice(sorted(index for _, index in drawn), sorted(gallery))


class Gervei(Protocol):
    """Gervei et al.: the smile is the probe, and the other frontal scans are the gallery."""

    probe_expression: str = "smile"

    def choose(self, records: Sequence[Record], scans: Scans) -> Choice:
        frontal = {at: scan for at, scan in scans.items() if scan.columns.get("pose", "").lower() in ("", "frontal")}
        gallery = {index for index, record in frontal.items() if record.expression != self.probe_expression.lower()}
        if len(gallery) == len(frontal):
            raise FacetorchError(
                f"protocol=gervei needs frontal scans labelled {self.probe_expression!r}; "
                f"set protocol.probe_expression, or {_HOW_TO_LABEL}"
            )
        return _against_rest(frontal, gallery)


class SingleCapture(Roles):
    """RAP3DF's second part without the folders that hold several frontal scans, some of which mix people."""

    def choose(self, records: Sequence[Record], scans: Scans) -> Choice:
        frontal = Counter(scan.subject for scan in scans.values() if scan.columns.get("pose", "").lower() == "frontal")
        kept = {index: scan for index, scan in scans.items() if frontal[scan.subject] == 1}
        if not kept:
            raise FacetorchError(
                "protocol=single_capture needs people with exactly one scan whose pose is frontal; "
                "it is for the folder rap3df_data_02, with dataset=rap3df"
            )
        return super().choose(records, kept)


_HOW_TO_LABEL = "give an expression column in the manifest, or in labels.csv in the data's folder"


def _why_no_probe(subjects: list[str]) -> str:
    if len(subjects) == 1:
        return "there is only one scan, and nothing to compare it with"
    text = f"none of the {len(subjects)} scans is a probe; a person needs a second scan, or one with the role probe"
    if len(set(subjects)) == len(subjects):  # as in a folder without subfolders
        text += f". Each scan is of another person, such as {subjects[0]!r}: give a subfolder a person, or a manifest"
    return text


def _first_scans(scans: Scans, order: Iterable[int]) -> set[int]:
    """Each person's first index in `order`."""
    firsts: dict[str, int] = {}
    for index in order:
        firsts.setdefault(scans[index].subject, index)
    return set(firsts.values())


def _against_rest(scans: Scans, gallery: set[int]) -> Choice:
    return Choice([index for index in scans if index not in gallery], sorted(gallery))


def _some_people(subjects: set[str], share: float, draw: str, setting: str) -> set[str]:
    """A random share of `subjects`, never none or all."""
    if len(subjects) < 2:
        raise FacetorchError(f"{setting} needs at least two people")
    count = min(max(round(share * len(subjects)), 1), len(subjects) - 1)
    return set(sorted(subjects, key=lambda subject: _random_key(draw, subject))[:count])


def _random_key(draw: str, subject: str) -> bytes:
    """A random sort key that is the same on every machine and in every release."""
    return hashlib.sha256(f"{draw}:{subject}".encode(errors="surrogatepass")).digest()
