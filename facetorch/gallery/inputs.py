"""What callers hand to a gallery, as subjects and normalised faces."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

from facetorch.checks import check
from facetorch.datasets import Dataset, Record
from facetorch.datasets.names import stem, subject_text
from facetorch.errors import FacetorchError
from facetorch.face import Faces
from facetorch.gallery.frontal import frontal_settings, renormalized
from facetorch.io import FileReader
from facetorch.normalize import Normalize, normalize, scan_reports
from facetorch.pipeline.faces import BATCH_SCANS, face_batches
from facetorch.pipeline.runtime import Runtime
from facetorch.report.findings import findings_text, with_warnings
from facetorch.report.formats import printable
from facetorch.scan import Scan
from facetorch.storage.files import absolute

log = logging.getLogger(__name__)

Probe = str | os.PathLike[str] | Record | Scan | Faces  # `Faces` are already normalised, with the gallery's settings
Item = Record | Scan | Faces  # one scan
MAX_SUBJECT = 1000  # characters


class Labelled(NamedTuple):
    item: Item
    subject: str
    guessed: bool  # the subject is only the file's name


class Normalized(NamedTuple):
    places: Sequence[int]  # among the items
    faces: Faces
    frontal: Faces  # for the learned descriptors; the same object if `faces` serve
    reports: Sequence[dict[str, Any]]  # rows of scans.csv; the `reason` is empty for a scan that has a face


def subject_name(text: str) -> str:
    if not isinstance(text, str):
        raise FacetorchError(f"a subject is text, not {type(text).__name__}: {text!r}")
    name = subject_text(text)
    if not name or len(name) > MAX_SUBJECT or printable(text.strip()) != text.strip():
        raise FacetorchError(f"the subject {name[:80]!r} must be one line of 1 to {MAX_SUBJECT} characters")
    return name


def listed(data: Probe | Iterable[Probe]) -> list[Probe]:
    """One element a scan or a path."""
    items: list[Probe] = []
    for item in [data] if isinstance(data, str | os.PathLike | Item) else data:
        check("each scan", item, Probe)
        items += [item[row : row + 1] for row in range(len(item))] if isinstance(item, Faces) else [item]
    return items


def probe_items(data: Probe | Iterable[Probe], reader: FileReader) -> list[Item]:
    return [item if isinstance(item, Item) else Record(str(absolute(item)), "", reader) for item in listed(data)]


def labelled_items(
    data: Probe | Iterable[Probe], subject: str | Iterable[str] | None, dataset: Dataset
) -> list[Labelled]:
    """Every scan under `data`."""
    items: list[Item] = []
    guessed: list[bool] = []
    for item in listed(data):
        if isinstance(item, Item):
            items.append(item)
            guessed.append(False)
            continue
        path = absolute(item)
        records = dataset.records(path)
        if skipped := dataset.skipped(path, records):
            log.warning("%s The first: %s", findings_text({"skipped_files": len(skipped)}), printable(str(skipped[0])))
        by_file = _named_by_file(records, path)
        people = len({record.subject for record in records})
        if isinstance(subject, str) and not by_file and people > 1:
            raise FacetorchError(f"{path}: holds {people} people, so one subject cannot name them; leave it out")
        if by_file and subject is None and len(records) > 1:
            log.warning("%s: each file is taken for a different person; if all show one, give --subject", path)
        items += records
        guessed += [by_file and subject is None] * len(records)
    if subject is None:
        if not all(isinstance(item, Record) for item in items):
            raise FacetorchError("a scan that is not from a file needs a subject")
        subject = [item.subject for item in items]  # type: ignore[union-attr]
    subjects = [subject] * len(items) if isinstance(subject, str) else list(subject)
    if not items or len(subjects) != len(items):
        raise FacetorchError(f"{len(items)} scans to enrol, and {len(subjects)} subjects")
    return list(map(Labelled, items, map(subject_name, subjects), guessed))


def _named_by_file(records: Sequence[Record], data: Path) -> bool:
    """Whether `data` is one scan or a folder of loose ones, with no table or subfolder to say whose they are."""
    if any(stem(path.name).lower() == "manifest" for path in data.glob("*")):
        return False
    owners = {Path(record.path): record.subject for record in records}
    return all(data in (path, path.parent) and owner == subject_text(stem(path.name)) for path, owner in owners.items())


def path_of(item: Item) -> str:
    return item.path if isinstance(item, Record) else ""


def _check_grids(given: Sequence[Faces], expected: Faces) -> None:
    def grid(faces: Faces) -> str:
        return f"{faces.depth.shape[2]}x{faces.depth.shape[1]} pixels of {float(faces.pixel_mm[0]):g} mm"

    if odd := {grid(faces) for faces in given} - {grid(expected)}:
        raise FacetorchError(f"these faces have {min(odd)}, and the gallery's normalisation gives {grid(expected)}")


def normalized(items: Sequence[Item], settings: Normalize, runtime: Runtime) -> Iterator[Normalized]:
    """Every item once, in bounded memory. `runtime` has no cache, so no copy of a face is left behind."""
    if ready := [item for item in items if isinstance(item, Faces)]:
        _check_grids(ready, normalize([None], settings))
    second, size = frontal_settings(settings), BATCH_SCANS[runtime.device.type]
    for kind in Record, Scan, Faces:
        places = [place for place, item in enumerate(items) if isinstance(item, kind)]
        chosen: list = [items[place] for place in places]
        if kind is Record and chosen:
            again = face_batches(chosen, second, replace(runtime, progress=False)) if second else repeat(None)
            for batch, other in zip(face_batches(chosen, settings, runtime), again, strict=bool(second)):
                yield Normalized([places[i] for i in batch.indices], batch.faces, (other or batch).faces, batch.rows)
            continue
        for start in range(0, len(chosen), size):
            part = chosen[start : start + size]
            if kind is Scan:
                faces = normalize(part, settings, runtime.device).to("cpu")
                frontal = normalize(part, second, runtime.device).to("cpu") if second else faces
                reports = list(map(with_warnings, scan_reports(faces), [scan.warnings for scan in part]))
            else:
                faces = Faces.cat(part).to("cpu")
                frontal, reports = renormalized(faces, runtime.device) if second else faces, scan_reports(faces)
            yield Normalized(places[start : start + size], faces, frontal, reports)
