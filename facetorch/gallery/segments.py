"""Adding scans to a gallery's segments and taking them out, rewriting as little as possible."""

from collections.abc import Collection, Sequence

from facetorch.gallery.contents import Contents
from facetorch.gallery.schema import File, StoredScan

SEGMENT_SCANS = 256  # of a large enrolment
FAN = 8  # this many small segments become one
TIERS = (range(1, FAN), range(FAN, FAN**2))  # sizes that are merged, so a scan's features move twice at most


def with_scans(contents: Contents, scans: Sequence[StoredScan]) -> Contents:
    """New segments, which have no features yet."""
    segments = list(contents.index.segments)
    for train in False, True:
        kind = [scan for scan in scans if scan.train == train]
        segments += [contents.write_roster(kind[at : at + SEGMENT_SCANS]) for at in range(0, len(kind), SEGMENT_SCANS)]
    if contents.index.derived is not None:
        contents = contents.with_derived(added=contents.derived.added + sum(not scan.train for scan in scans))
    return contents.changed(segments=tuple(segments))


def without_people(contents: Contents, subjects: Collection[str]) -> Contents:
    for segment in contents.index.segments:
        scans = contents.roster(segment)
        rest = [scan for scan in scans if scan.subject not in subjects]
        if len(rest) < len(scans):
            contents = _replaced(contents, [segment], rest)
    return contents


def merged(contents: Contents) -> Contents:
    """Fewer segments, so that a gallery enrolled one scan at a time is searched as fast as any."""
    for sizes in TIERS:
        small = [segment for segment in contents.searched if len(contents.roster(segment)) in sizes][:FAN]
        if len(small) == FAN:
            contents = _replaced(contents, small, [scan for segment in small for scan in contents.roster(segment)])
    return contents


def _replaced(contents: Contents, old: Sequence[File], scans: Sequence[StoredScan]) -> Contents:
    """One segment of `scans` in the place of those that hold them now, with their features."""
    new = [contents.write_roster(scans)] if scans else []
    segments, derived = contents.index.segments, contents.index.derived
    if derived is not None:
        features = {name: file for name, file in derived.features.items() if all(name != gone.name for gone in old)}
        if scans and not scans[0].train:
            features[new[0].name] = contents.write_features(contents.features_of(scans))
        derived = derived.model_copy(update={"features": features})
    at = segments.index(old[0])
    return contents.changed(
        segments=(*segments[:at], *new, *(s for s in segments[at:] if s not in old)), derived=derived
    )
