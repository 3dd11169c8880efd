"""Taking scans through a search: each by itself, or all as frames of one person."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from facetorch.errors import FacetorchError
from facetorch.gallery.inputs import Item, normalized, path_of
from facetorch.gallery.results import Identification, findings_of
from facetorch.gallery.search import Query, Search
from facetorch.gallery.strangers import strangers
from facetorch.gallery.templates import joined, merged, rows_of
from facetorch.report.findings import joined_warnings, scan_note

MOST_FRAMES = 1000
STRANGER_DISTANCE = 0.0  # the average one's; a frame that is further from all the others gets a warning
MIXED = "these frames seem to show different people; give frames of one person"


def decide_each(search: Search, items: Sequence[Item], query: Query) -> list[Identification]:
    results = {}
    for batch in normalized(items, search.updater.setup.normalize, search.updater.runtime):
        found = search.distances(search.maker.embed(batch.frontal))
        found |= search.method_distances(batch.faces, query.subject)
        for row, (place, report) in enumerate(zip(batch.places, batch.reports, strict=True)):
            if report["reason"]:
                result = Identification(path="", status="failed", reason=report["reason"])
            else:
                result = search.decide({name: values[row] for name, values in found.items()}, query)
            results[place] = replace(result, path=path_of(items[place]), **findings_of(report))
    return [results[place] for place in range(len(items))]


def decide_together(search: Search, items: Sequence[Item], query: Query) -> Identification:
    """The frames' embeddings are merged as a person's scans are. A frame that fails, or is a copy, is left out."""
    if not 0 < len(items) <= MOST_FRAMES:
        raise FacetorchError(f"one decision takes 1 to {MOST_FRAMES:,} frames, not {len(items):,}")
    if len(items) == 1:
        return decide_each(search, items, query)[0]
    frames, by_method, reports, notes = {}, {}, [], []
    for batch in normalized(items, search.updater.setup.normalize, search.updater.runtime):
        templates, found = search.maker.embed(batch.frontal), search.method_distances(batch.faces, query.subject)
        for row, (place, report) in enumerate(zip(batch.places, batch.reports, strict=True)):
            if note := report["reason"] or scan_note(report):
                notes.append(f"frame {place + 1}{' is left out' if report['reason'] else ''}: {note}")
            if not report["reason"]:
                digest = int(batch.faces.digest[row])
                frames[digest] = rows_of(templates, [row])
                by_method[digest] = {name: values[row] for name, values in found.items()}
                reports.append(report)
    path, warning = path_of(items[0]), "; ".join(notes)
    if not frames:
        return Identification(path=path, status="failed", reason=warning, frames=0)

    templates = joined(list(frames.values()))
    among = strangers().distances(templates, templates, search.maker.texture_weight)["fused"]
    if len(frames) > 1 and (among.fill_diagonal_(torch.inf).amin(1) > STRANGER_DISTANCE).any():
        warning = joined_warnings(MIXED, warning)
    found = {name: values[0] for name, values in search.distances(merged(templates)).items()}
    if search.recognizer is not None:
        found["method"] = torch.stack([each["method"] for each in by_method.values()]).nanmean(0)
    findings = {name: max(report[name] for report in reports) for name in findings_of(reports[0])}
    findings["warning"] = warning
    return replace(search.decide(found, query), path=path, frames=len(frames), **findings)
