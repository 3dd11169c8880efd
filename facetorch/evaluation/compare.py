"""Paired differences between two runs. Every bootstrap round draws the same people for both."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import repeat
from typing import Any

from facetorch.checks import checked
from facetorch.errors import FacetorchError
from facetorch.evaluation.run import Run
from facetorch.metrics.intervals import difference_interval
from facetorch.metrics.rates import Result, measure
from facetorch.metrics.scores import Scores
from facetorch.metrics.settings import Reporting

OTHER_PROTOCOL = "The protocol hashes differ: the people and their counts of pairs agree, but not all paths or labels."


@checked
def compare(
    a: Run, b: Run, channels: tuple[str, str] | None = None, reporting: Reporting | None = None
) -> dict[str, Any]:
    """B's rates less A's, for every channel that both have, or for one of A's `channels` against one of B's."""
    paired = _paired_channels(a.scores, b.scores, channels)
    _check_same_trials(a.scores, b.scores)
    reporting = (reporting or a.reporting).model_copy(update={"by": ()})
    first = _results(a, [one for one, _ in paired], reporting)
    second = _results(b, [other for _, other in paired], reporting)
    differences = []
    for one, other in paired:
        for group in first[one]:
            if group in second[other]:
                where = {"channel_a": one, "channel_b": other, "group": group}
                differences += [where | each for each in _differences(first[one][group], second[other][group])]
    notes = [f"A: {note}" for note in a.info.get("notes") or []] + [f"B: {note}" for note in b.info.get("notes") or []]
    if len({run.info["protocol_hash"] for run in (a, b) if "protocol_hash" in run.info}) > 1:
        notes.append(OTHER_PROTOCOL)
    marked = [name for name, groups in (*first.items(), *second.items()) if groups["all"].row_normalized]
    return {
        "differences": differences,
        "row_normalized": list(dict.fromkeys(marked)),
        "synthetic": bool(a.info.get("synthetic") or b.info.get("synthetic")),
        "notes": notes,
        "reporting": reporting.model_dump(mode="json"),
    }


def _results(run: Run, channels: list[str], reporting: Reporting) -> dict[str, dict[str, Result]]:
    scores = replace(run.scores, channels={name: run.scores.channels[name] for name in channels})
    return measure(scores, reporting, run.device).scores


def _differences(first: Result, second: Result) -> Iterator[dict[str, Any]]:
    for name, one in first.estimates.items():
        other = second.estimates.get(name)
        if one and other:
            yield {
                "rate": name,
                "a": one.value,
                "b": other.value,
                "difference": other.value - one.value,
                "interval": difference_interval(one, other),
                "unsupported": name in first.unsupported or name in second.unsupported,
            }


def _paired_channels(a: Scores, b: Scores, channels: tuple[str, str] | None) -> list[tuple[str, str]]:
    listing = f"A has {', '.join(a.channels)}, and B has {', '.join(b.channels)}"
    if channels:
        if channels[0] not in a.channels or channels[1] not in b.channels:
            raise FacetorchError(f"cannot compare {channels[0]!r} with {channels[1]!r}: {listing}")
        return [channels]
    shared = [(name, name) for name in a.channels if name in b.channels]
    if shared:
        return shared
    if min(len(a.channels), len(b.channels)) > 1:
        raise FacetorchError(f"the runs share no channel ({listing}); name two with --channels")
    return [(one, other) for one in a.channels for other in b.channels]


def _trials(scores: Scores) -> Counter[tuple[str, str, int]]:
    """How many scans each person has on each side, by the number of pairs that a scan takes part in."""
    mask = scores.mask.cpu().numpy()
    probes = zip(scores.probe_subjects, repeat("probe"), mask.sum(1).tolist())
    gallery = zip(scores.gallery_subjects, repeat("gallery"), mask.sum(0).tolist())
    return Counter([*probes, *gallery])


def _check_same_trials(a: Scores, b: Scores) -> None:
    """Paths may differ, so that a moved or degraded copy of the data can be compared with the original."""
    first, second = _trials(a), _trials(b)
    if first != second:
        sizes = " and ".join("{} x {} with {} pairs".format(*each.mask.shape, int(each.mask.sum())) for each in (a, b))
        subject = min(first.items() ^ second.items())[0][0]
        raise FacetorchError(
            f"the runs are not on the same trials ({sizes}; they differ for {subject!r}), so they cannot be paired; "
            "run both on the same data and protocol"
        )
