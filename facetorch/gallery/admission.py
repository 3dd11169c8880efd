"""Deciding which scans of an enrolment go in, and storing their faces."""

from collections.abc import Collection, Iterator, Sequence
from typing import Literal

import torch

from facetorch.datasets import Record
from facetorch.errors import FacetorchError
from facetorch.face import Faces, Flaw
from facetorch.gallery.contents import Contents
from facetorch.gallery.inputs import Labelled, normalized, path_of
from facetorch.gallery.results import Enrolment, findings_of
from facetorch.gallery.schema import StoredScan
from facetorch.methods.method import Method
from facetorch.normalize import Normalize
from facetorch.normalize.reports import SCALE_ADVICE, WARNINGS
from facetorch.pipeline.runtime import Runtime
from facetorch.report.formats import printable

Defect = Literal["doubtful", "covered", "size", "several"]

CORE_MM = 50, 60  # half the width and height of the oval round the nose tip that holds the eyes and the mouth
RIM_MM = 20  # the crop is a sphere, so the face falls out of it before the image ends
MOST_COVERED, MOST_MISSING = 0.05, 0.25  # of that oval; sunglasses cover about a fifth


def _core_shares(face: Faces) -> tuple[float, float]:
    """How much of the middle of one face is covered, and how much neither its own side nor the other shows."""
    side = face.mask.shape[-1]
    mm = (torch.arange(side, device=face.device) - side // 2) * face.pixel_mm[0]
    width, height = (min(half, float(mm[-1]) - RIM_MM) for half in CORE_MM)
    core = (mm / width) ** 2 + (mm[:, None] / height) ** 2 < 1
    return float(face.covered[0, core].float().mean()), float((~face.mask[0, core]).float().mean())


def _refusal(face: Faces, settings: Normalize, accept: Collection[Defect]) -> str:
    """Why one face is unfit to be enrolled, or nothing. A stranger who shares its defect could be taken for it."""
    flaws, (covered, missing) = Flaw(int(face.flaws[0])), _core_shares(face)
    if settings.pose == "otsu" and Flaw.MISFIT in flaws:  # by design its crop may lie off the nose, in any scan
        flaws, missing = flaws & ~Flaw.MISFIT, 0
    defects: dict[Defect, str] = {}
    if doubts := [WARNINGS[flaw] for flaw in (Flaw.UNSURE, Flaw.MISFIT, Flaw.PROPORTIONS) if flaw in flaws]:
        defects["doubtful"] = f"the face is doubtful, as `facetorch inspect` shows: {', and '.join(doubts)}"
    if covered > MOST_COVERED or missing > MOST_MISSING or Flaw.HIDDEN in flaws:
        defects["covered"] = "much of the face is covered or missing: scan all of it, without a mask, glasses or hand"
    if Flaw.SIZE in flaws:
        size = float(face.size[0])
        whose = "a child's" if size < 1 else "really so large"
        defects["size"] = f"the face is {size:.2f} of an adult's size: unless it is {whose}, {SCALE_ADVICE}"
    if face.count[0] > 1:
        defects["several"] = f"it holds {int(face.count[0])} faces: scan one person, or give the nose in a manifest"
    refused = [name for name in defects if name not in accept]
    if not refused:
        return ""
    options = " ".join(f"--accept {name}" for name in refused)
    return f"{'; '.join(defects[name] for name in refused)}. To enrol it as it is, give {options}"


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
    contents: Contents,
    scans: Sequence[Labelled],
    method: Method,
    settings: Normalize,
    runtime: Runtime,
    accept: Collection[Defect],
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
            if not reason and not train and (digest, train) not in present:
                item = items[place]
                chosen = not isinstance(item, Faces) and item.nose is not None  # a nose says which face is meant
                reason = _refusal(batch.faces[row : row + 1], settings, [*accept, "several"] if chosen else accept)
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
