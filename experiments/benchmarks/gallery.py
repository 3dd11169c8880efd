"""Searching and changing a large gallery, and the start-up of `facetorch identify`.

Enrolling 10,000 people takes minutes, so the large gallery is made of copies of a small one's stored scans under other
names. No time here depends on what the faces look like; experiments/calibration.py measures what does.
"""

import secrets
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

from experiments.benchmarks.harness import Row, Timing, main, timed, timed_python
from experiments.benchmarks.inputs import write_frgc
from facetorch.datasets import Auto
from facetorch.gallery import Gallery
from facetorch.gallery.cohorts import Counts, fit_cohort
from facetorch.gallery.schema import StoredScan
from facetorch.gallery.segments import SEGMENT_SCANS
from facetorch.gallery.storage import Storage

SEARCH_S, START_UP_S = 0.5, 2


def inflate(path: Path, people: int) -> None:
    """Add copies until there are `people`, as if the gallery had been fitted and calibrated at that size."""
    storage = Storage(path)
    contents = storage.existing()
    real, segments, features = contents.enrolled, list(contents.index.segments), dict(contents.derived.features)

    def copy(number: int) -> StoredScan:
        scan = real[number % len(real)]
        face = scan.face.model_copy(update={"name": f"{secrets.token_hex(8)}.face.gz"})
        (contents.folder.data / face.name).hardlink_to(contents.folder.data / scan.face.name)
        return scan.model_copy(update={"subject": f"copy {number}", "digest": secrets.token_hex(7), "face": face})

    described = contents.features_of(real)
    for start in range(len(real), people, SEGMENT_SCANS):
        numbers = range(start, min(start + SEGMENT_SCANS, people))
        segments.append(contents.write_roster([copy(number) for number in numbers]))
        rows = [number % len(real) for number in numbers]
        features[segments[-1].name] = contents.write_features({name: part[rows] for name, part in described.items()})
    contents = contents.changed(segments=tuple(segments))
    cohort = tuple(scan.face.name for scan in fit_cohort(contents.scans))
    state = {"features": features, "fitted_on": cohort, "calibrated_at": tuple(Counts.of(contents.scans))}
    storage.commit(contents.changed(derived=contents.derived.model_copy(update=state)))


def files(path: Path) -> dict[tuple[Path, int], int]:
    return {(file, file.stat().st_mtime_ns): file.stat().st_size for file in path.rglob("*") if file.is_file()}


def measure(device: torch.device, quick: bool) -> Iterator[Row]:
    seeds, people = (20, 1000) if quick else (100, 10_000)
    records = Auto(people=seeds + 8, scans_per_person=2, resolution=640).records(None)
    scans, probes = [record.read() for record in records[::2]], records[1::2]
    names = [record.subject for record in records[::2]]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "gallery"
        gallery = Gallery(path, device=str(device))
        timing = timed(lambda: gallery.enroll(scans[:seeds], names[:seeds]), device, 1, warm_up=False)
        yield Row(f"Enrol {seeds} people: normalise, fit, calibrate and store", "scans", seeds, timing)

        file = next(write_frgc(Path(folder) / "probe", probes[:1]).glob("*.abs.gz"))
        inflate(path, people)
        probe, many = probes[0].read(), [record.read() for record in probes[:16]]
        timing = timed(lambda: gallery.identify(probe), device, 5)
        met = None if quick else timing.seconds < SEARCH_S
        name = f"Search {people:,} people with a 640x480 scan, gallery open"
        yield Row(name, "searches", 1, timing, target=f"{SEARCH_S} s", met=met)
        yield Row("The same, 16 scans at once", "searches", 16, timed(lambda: gallery.identify(many), device, 1, False))
        yield Row("Verify a claim among them", "claims", 1, timed(lambda: gallery.verify(names[0], probe), device))

        before, newcomers = files(path), iter(zip(scans[seeds:], names[seeds:], strict=True))
        timing = timed(lambda: gallery.enroll(*next(newcomers)), device, 1, warm_up=False)
        written = sum(size for stamp, size in files(path).items() if stamp not in before)
        yield Row(
            f"Enrol one more: writes {written / 1e6:.2f} of {sum(before.values()) / 1e6:,.0f} MB", "scans", 1, timing
        )

        def best_of_two(*words: object) -> Timing:
            return min((timed_python(*words) for _ in range(2)), key=lambda run: run.seconds)

        torch_s = best_of_two("-c", "import torch").seconds
        timing = best_of_two("-m", "facetorch", "identify", path, file, f"device={device}")
        extra_s = timing.seconds - torch_s
        name = f"`facetorch identify`, one .abs.gz, {people:,} people: {extra_s:.2f} s more than `import torch`"
        met = extra_s < START_UP_S if device.type == "cpu" else None
        yield Row(name, "commands", 1, timing, target=f"{START_UP_S} s more", met=met)


if __name__ == "__main__":
    main(measure)
