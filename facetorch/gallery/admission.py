"""Deciding which scans of an enrolment go in, and storing them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import torch

from facetorch.datasets import Record
from facetorch.errors import FacetorchError
from facetorch.face import Faces
from facetorch.gallery.conditions import Defect, refusal
from facetorch.gallery.database import Database, StoredScan
from facetorch.gallery.inputs import Labelled, normalized, path_of
from facetorch.gallery.results import Enrolment, findings_of
from facetorch.gallery.search import Query, Search
from facetorch.gallery.templates import from_bytes, rows_of, to_bytes
from facetorch.gallery.updating import Updater
from facetorch.report.findings import joined_warnings
from facetorch.report.formats import printable

COMPARED_AT_ONCE = 64  # new scans, with everybody


def _check_spellings(database: Database, subjects: Sequence[str]) -> None:
    spellings = {scan.subject.casefold(): scan.subject for scan in database.scans}
    for subject in subjects:
        other = spellings.setdefault(subject.casefold(), subject)
        if other != subject:
            raise FacetorchError(
                f"the subjects {subject!r} and {other!r} differ only in letter case; "
                "spell one person one way, and two people differently"
            )


def admit(
    database: Database, scans: Sequence[Labelled], updater: Updater, accept: Collection[Defect]
) -> Iterator[tuple[int, Enrolment, StoredScan | None]]:
    """For each item: its place, what became of it, and its row if it was stored."""
    items, subjects, guessed = zip(*scans, strict=True)
    _check_spellings(database, subjects)
    method, maker = updater.setup.method, updater.prepare(database)
    roles = [item.role if isinstance(item, Record) else "" for item in items]
    unwanted = {"probe": "its role is probe"}
    if not method.learns:
        unwanted["train"] = "its role is train, and this method learns nothing from a gallery"
    for place, role in enumerate(roles):
        if role in unwanted:
            yield place, Enrolment(path_of(items[place]), subjects[place], "skipped", unwanted[role]), None

    wanted = [place for place, role in enumerate(roles) if role not in unwanted]
    owners = {scan.digest: scan.subject for scan in database.scans}
    people = set(owners.values())
    present = {(scan.digest, scan.train) for scan in database.scans}
    for batch in normalized([items[place] for place in wanted], updater.setup.normalize, updater.runtime):
        templates = maker.embed(batch.frontal)
        for row, (at, report) in enumerate(zip(batch.places, batch.reports, strict=True)):
            place, reason, findings = wanted[at], report["reason"], findings_of(report)
            item, subject, train = items[place], subjects[place], roles[place] == "train"
            face, frontal, path = batch.faces[row : row + 1], batch.frontal[row : row + 1], path_of(item)
            digest, textured = int(face.digest), bool(face.textured)
            if not reason and method.channels[method.primary].needs_texture and not textured:
                reason = "it has no texture, and this method needs it"
            if not reason and not train and not templates["shape"].present[row]:
                reason = "too little of the face is left to compare, as `facetorch inspect` shows"
            if not reason and not train and (digest, train) not in present:
                chosen = not isinstance(item, Faces) and item.nose is not None  # a nose says which face is meant
                reason = refusal(frontal, [*accept, "several"] if chosen else accept)
            if not reason and guessed[place] and subject in people and digest not in owners:
                reason = f"somebody is already enrolled as {subject!r}, its file's name; say whose it is with --subject"
            if not reason and owners.setdefault(digest, subject) != subject:
                reason = f"this scan is already enrolled as {owners[digest]!r}"
            if reason:
                yield place, Enrolment(path, subject, "failed", reason, **findings), None
            elif (digest, train) in present:
                reason = "these points are already enrolled"
                yield place, Enrolment(path, subject, "duplicate", reason, **findings), None
            else:
                present.add((digest, train))
                people.add(subject)
                stored = database.add_scan(subject, train, printable(path), digest, textured)
                database.put_face(stored, face)
                if batch.frontal is not batch.faces:
                    database.put_face(stored, frontal, "frontal_faces")
                if not train:
                    database.put("embeddings", stored.id, to_bytes(rows_of(templates, [row])))
                yield place, Enrolment(path, subject, "training" if train else "enrolled", **findings), stored


def matches(database: Database, search: Search, new: Sequence[StoredScan], rate: float) -> dict[int, str]:
    """By scan: somebody else whom it would be taken for. A share `rate` of whole enrolments finds one by chance."""
    found, places = {}, {subject: place for place, subject in enumerate(search.subjects)}
    for start in range(0, len(new), COMPARED_AT_ONCE):
        scans = new[start : start + COMPARED_AT_ONCE]
        distances = search.distances(from_bytes([database.get("embeddings", scan.id) for scan in scans]))
        for row, scan in enumerate(scans):
            to_others = {name: values[row] for name, values in distances.items()}
            for values in to_others.values():
                values[places[scan.subject]] = torch.nan
            if other := search.decide(to_others, Query(None, rate / len(new), None, 1)).subject:
                found[scan.id] = other
    return found


def with_match(outcome: Enrolment, other: str) -> Enrolment:
    warning = f"it matches {other!r}; if that is the same person, remove one of the two names"
    return replace(outcome, matches=other, warning=joined_warnings(outcome.warning, warning))
