"""Calibrating a gallery's thresholds on the user's own labelled scans."""

import math
from collections.abc import Sequence

import torch

from facetorch.errors import FacetorchError
from facetorch.face import numbered
from facetorch.gallery.inputs import Labelled, normalized, path_of
from facetorch.gallery.results import Identification
from facetorch.gallery.search import NO_FEATURES
from facetorch.gallery.strangers import Tail, strangers
from facetorch.gallery.templates import Templates, joined, rows_of
from facetorch.gallery.updating import Updater

LEAST_PEOPLE, MOST_SCANS = 10, 3000
UNCERTAINTY = 2.5  # over the root of the number of people, in deviations: a tail that is measured on few is uncertain


def usable_templates(
    scans: Sequence[Labelled], updater: Updater
) -> tuple[Templates, list[str], tuple[Identification, ...]]:
    """The templates and subjects of the scans that have a face, less any copies; and the scans that failed."""
    items, parts, subjects, failures, seen = [scan.item for scan in scans], [], [], [], set()
    for batch in normalized(items, updater.setup.normalize, updater.runtime):
        templates = updater.own.embed(batch.frontal)
        for row, (place, report) in enumerate(zip(batch.places, batch.reports, strict=True)):
            digest = int(batch.faces.digest[row])
            if not templates["shape"].present[row]:
                reason = report["reason"] or NO_FEATURES
                failures.append(Identification(path=path_of(items[place]), status="failed", reason=reason))
            elif digest not in seen:
                seen.add(digest)
                parts.append(rows_of(templates, [row]))
                subjects.append(scans[place].subject)
    if (count := len(set(subjects))) < LEAST_PEOPLE:
        raise FacetorchError(f"a calibration needs usable scans of {LEAST_PEOPLE} people or more, not {count}")
    return joined(parts), subjects, tuple(failures)


def measured_tails(templates: Templates, subjects: Sequence[str], texture_weight: float) -> dict[str, Tail]:
    """From every pair of scans of different people. `fused` is left out unless enough people have texture."""
    people = numbered(subjects)
    rows = _takes(people).argsort(stable=True)[:MOST_SCANS]  # everybody's first scan before anybody's second
    templates, people = rows_of(templates, rows.tolist()), people[rows]
    distances = strangers().distances(templates, templates, texture_weight, with_margin=False)  # or it would cancel
    tails = {}
    for name, needed in ("shape", "shape"), ("fused", "texture"):
        known = distances[needed].isfinite()
        count = len(people[known.any(1)].unique())
        if count >= LEAST_PEOPLE:
            tail = Tail.of(distances[name][(known & (people[:, None] != people)).triu()])
            tails[name] = Tail(
                mean=tail.mean - UNCERTAINTY * tail.deviation / math.sqrt(count), deviation=tail.deviation
            )
    return tails


def _takes(people: torch.Tensor) -> torch.Tensor:
    """For each scan, how many of the same person come before it."""
    seen: dict[int, int] = {}
    takes = []
    for person in people.tolist():
        seen[person] = seen.get(person, -1) + 1
        takes.append(seen[person])
    return torch.tensor(takes, device="cpu")
