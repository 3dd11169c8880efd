"""Paired differences between two runs. Every bootstrap round draws the same people for both."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from facetorch.errors import FacetorchError
from facetorch.evaluation.run import Run, strict_json
from facetorch.metrics.intervals import difference_interval
from facetorch.metrics.rates import ROW_NORMALIZED, Result, measure
from facetorch.metrics.scores import Scores
from facetorch.metrics.settings import Reporting


def compare(
    a: Run, b: Run, channels: tuple[str, str] | None = None, reporting: Reporting | None = None
) -> dict[str, Any]:
    """B's rates less A's, for every channel that both have, or for one of A's `channels` against one of B's."""
    paired = _paired_channels(a.scores, b.scores, channels)
    _check_same_trials(a.scores, b.scores)
    reporting = (reporting or a.reporting).model_copy(update={"by": ()})
    first, second = (
        measure(_only(run.scores, names), reporting, run.device).scores
        for run, names in zip((a, b), zip(*paired, strict=True), strict=True)
    )
    differences = [
        {"channel_a": one, "channel_b": other, "group": group, **difference}
        for one, other in paired
        for group, result in first[one].items()
        if group in second[other]
        for difference in _differences(result, second[other][group])
    ]
    notes = [f"{side}: {note}" for side, run in zip("AB", (a, b), strict=True) for note in run.info.get("notes") or []]
    if len({run.info["protocol_hash"] for run in (a, b) if "protocol_hash" in run.info}) > 1:
        notes.append(
            "The protocol hashes differ: the people and their counts of pairs agree, but not all paths or labels."
        )
    return strict_json(
        {
            "differences": differences,
            "row_normalized": [name for name in ROW_NORMALIZED if name in first or name in second],
            "synthetic": bool(a.info.get("synthetic") or b.info.get("synthetic")),
            "notes": notes,
            "reporting": reporting.model_dump(),
        }
    )


def _only(scores: Scores, names: tuple[str, ...]) -> Scores:
    return replace(scores, channels={name: scores.channels[name] for name in names})


def _differences(first: Result, second: Result) -> list[dict[str, Any]]:
    return [
        {
            "rate": name,
            "a": one.value,
            "b": other.value,
            "difference": other.value - one.value,
            "interval": difference_interval(one, other),
            "unsupported": name in first.unsupported or name in second.unsupported,
        }
        for name, one in first.estimates.items()
        if one and (other := second.estimates.get(name))
    ]


def _paired_channels(a: Scores, b: Scores, channels: tuple[str, str] | None) -> list[tuple[str, str]]:
    listing = f"A has {', '.join(a.channels)}, and B has {', '.join(b.channels)}"
    if channels:
        if channels[0] not in a.channels or channels[1] not in b.channels:
            raise FacetorchError(f"cannot compare {channels[0]!r} with {channels[1]!r}: {listing}")
        return [channels]
    if shared := [(name, name) for name in a.channels if name in b.channels]:
        return shared
    if min(len(a.channels), len(b.channels)) > 1:
        raise FacetorchError(f"the runs share no channel ({listing}); name two with --channels")
    return [(one, other) for one in a.channels for other in b.channels]


def _trials(scores: Scores) -> Mapping[tuple[str, str, int], int]:
    """How many scans each person has on each side, by the number of pairs that a scan takes part in."""
    sides = ("probe", scores.probe_subjects, 1), ("gallery", scores.gallery_subjects, 0)
    return Counter(
        (subject, side, pairs)
        for side, subjects, across in sides
        for subject, pairs in zip(subjects, scores.mask.cpu().numpy().sum(across).tolist(), strict=True)
    )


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
