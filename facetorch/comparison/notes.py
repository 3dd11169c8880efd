"""What a reader must know before quoting a comparison's rates."""

from collections.abc import Callable, Iterator, Sequence

from facetorch.comparison.entrants import Entrant
from facetorch.comparison.pairs import on_same_trials
from facetorch.report.findings import leak_notes
from facetorch.report.tables import SYNTHETIC

OTHER_TRIALS = (
    "Not all runs have the same people and numbers of pairs; only those that do are tested against each other."
)
OTHER_PROTOCOL = "Some paired runs have the same people and numbers of pairs, but other paths or labels."


def leaks(entrants: Sequence[Entrant]) -> list[str]:
    """The training on tested people that flatters some runs. It goes below every table and figure."""
    return _about(entrants, lambda each: leak_notes(metrics.get("findings", {}) for metrics in each.source.metrics))


def remarks(entrants: Sequence[Entrant]) -> list[str]:
    """The rest, which goes below the main table."""
    notes, sets = _about(entrants, lambda each: list(_remarks(each))), on_same_trials(entrants)
    if len(sets) > 1:
        notes.append(OTHER_TRIALS)
    if any(len({each.source.info.get("protocol_hash") for each in members} - {None}) > 1 for members in sets):
        notes.append(OTHER_PROTOCOL)
    return notes


def _remarks(entrant: Entrant) -> Iterator[str]:
    seeds = entrant.source.metrics
    if len(seeds) > 1:
        yield f"Means over {len(seeds)} seeds, with the mean of their intervals."
    if seeds[0].get("synthetic"):
        yield SYNTHETIC
    for metrics in seeds:
        yield from metrics.get("notes") or []
    if failed := max(sum(side["failed"] for side in metrics["failures"].values()) for metrics in seeds):
        yield f"Scans that failed, and count as misses: {failed}."


def _about(entrants: Sequence[Entrant], notes_of: Callable[[Entrant], Sequence[str]]) -> list[str]:
    """Each note once. One about only some of the runs names them."""
    about: dict[str, list[str]] = {}
    for entrant in entrants:
        for note in dict.fromkeys(notes_of(entrant)):
            about.setdefault(note, []).append(entrant.name)
    return [note if len(names) == len(entrants) else f"{'; '.join(names)}: {note}" for note, names in about.items()]
