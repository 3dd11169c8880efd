"""Deciding which scans of an enrolment go in, and storing their faces."""

from collections.abc import Iterator, Sequence

from facetorch.datasets import Record
from facetorch.errors import FacetorchError
from facetorch.gallery.contents import Contents
from facetorch.gallery.inputs import Labelled, normalized, path_of
from facetorch.gallery.results import Enrolment, findings_of
from facetorch.gallery.schema import StoredScan
from facetorch.methods.method import Method
from facetorch.normalize import Normalize
from facetorch.pipeline.runtime import Runtime
from facetorch.report.formats import printable


def _check_spellings(contents: Contents, subjects: Sequence[str]) -> None:
    spellings = {scan.subject.casefold(): scan.subject for scan in contents.scans}
    for subject in subjects:
        other = spellings.setdefault(subject.casefold(), subject)
        if other != subject:
            raise FacetorchError(
                f"the subjects {subject!r} and {other!r} differ only in letter case; "
                "spell one person one way, and two people differently"
            )


def admit(
    contents: Contents, scans: Sequence[Labelled], method: Method, settings: Normalize, runtime: Runtime
) -> Iterator[tuple[int, Enrolment, StoredScan | None]]:
    """For each item: its place, what became of it, and its entry if its face was written."""
    items, subjects, guessed = zip(*scans, strict=True)
    _check_spellings(contents, subjects)
    roles = [item.role if isinstance(item, Record) else "" for item in items]
    unwanted = {"probe": "its role is probe"}
    if not method.learns:
        unwanted["train"] = "its role is train, and this method learns nothing"
    for place, role in enumerate(roles):
        if role in unwanted:
            yield place, Enrolment(path_of(items[place]), subjects[place], "skipped", unwanted[role]), None

    wanted = [place for place, role in enumerate(roles) if role not in unwanted]
    owners = {scan.digest: scan.subject for scan in contents.scans}
    people = set(owners.values())
    present = {(scan.digest, scan.train) for scan in contents.scans}
    for batch in normalized([items[place] for place in wanted], settings, runtime):
        for row, (at, report) in enumerate(zip(batch.places, batch.reports, strict=True)):
            place, reason, findings = wanted[at], report["reason"], findings_of(report)
            path, subject, train = path_of(items[place]), subjects[place], roles[place] == "train"
            digest, textured = f"{int(batch.faces.digest[row]):016x}", bool(batch.faces.textured[row])
            if not reason and method.channels[method.primary].needs_texture and not textured:
                reason = "it has no texture, and this method needs it"
            if not reason and guessed[place] and subject in people and digest not in owners:
                reason = f"somebody is already enrolled as {subject!r}, its file's name; say whose it is with --subject"
            if not reason and owners.setdefault(digest, subject) != subject:
                reason = f"this scan is already enrolled as {owners[digest]!r}"
            if reason:
                yield place, Enrolment(path, subject, "failed", reason, **findings), None
            elif (digest, train) in present:
                yield (
                    place,
                    Enrolment(path, subject, "duplicate", "these points are already enrolled", **findings),
                    None,
                )
            else:
                present.add((digest, train))
                people.add(subject)
                face = contents.write_face(batch.faces, row)
                entry = StoredScan(
                    subject=subject, train=train, source=printable(path), digest=digest, textured=textured, face=face
                )
                yield place, Enrolment(path, subject, "training" if train else "enrolled", **findings), entry
