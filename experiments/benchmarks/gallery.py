"""Searching and changing a large gallery, and the start-up of `facetorch identify`.

Normalising 100,000 scans takes most of an hour, so all but a few of the large gallery's people are random embeddings,
with no stored face. No time here depends on what faces look like; experiments/calibration.py measures what does.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

from experiments.benchmarks.harness import Row, Timing, main, timed, timed_python
from experiments.benchmarks.inputs import write_frgc
from facetorch.datasets import Auto
from facetorch.gallery import Gallery
from facetorch.gallery.folder import Folder
from facetorch.gallery.templates import Embeddings, from_bytes, rows_of, to_bytes

OPEN_S, SEARCH_S, SEARCH_BYTES, START_UP_S = 1.2, 0.2, 10**9, 3


def inflate(path: Path, count: int) -> None:
    """Add `count` distinct people."""
    random = torch.Generator().manual_seed(0)

    def made_up(like: Embeddings) -> Embeddings:
        vectors = torch.randn(like.vectors.shape, generator=random)
        return Embeddings.of(vectors, like.quality, like.gain, like.conditions)

    with Folder(path).writing(large=True) as database:
        like = from_bytes([database.get("embeddings", 1)])
        for number in range(count):
            if number % 1000 == 0:
                templates = {name: made_up(part[[0] * 1000]) for name, part in like.items()}
            content = to_bytes(rows_of(templates, slice(number % 1000, number % 1000 + 1)))
            scan = database.add_scan(f"made up {number}", False, "", number, True)
            database.put("embeddings", scan.id, content)
            database.put_template(scan.person, scan.subject, content)


def measure(device: torch.device, quick: bool) -> Iterator[Row]:
    seeds, people = (16, 1000) if quick else (100, 100_000)
    records = Auto(people=seeds + 1, scans_per_person=2, resolution=640).records(None)
    scans, probes = [record.read() for record in records[::2]], records[1::2]
    names = [record.subject for record in records[::2]]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "gallery"
        gallery = Gallery(path, device=str(device))
        timing = timed(lambda: gallery.enroll(scans[:seeds], names[:seeds]), device, 1, warm_up=False)
        yield Row(f"Enrol {seeds} people: normalise, embed and store", "scans", seeds, timing)

        file = next(write_frgc(Path(folder) / "probe", probes[:1]).glob("*.abs.gz"))
        inflate(path, people - seeds)
        probe, many = probes[0].read(), [record.read() for record in probes[:16]]
        timing = timed(lambda: Gallery(path, device=str(device)).identify([]), device)
        met = None if quick else timing.seconds < OPEN_S and timing.peak_bytes < SEARCH_BYTES
        yield Row(f"Open a gallery of {people:,} people", "galleries", 1, timing, target="about 1 s, 1 GB", met=met)
        timing = timed(lambda: gallery.identify(probe), device, 5)
        met = None if quick else timing.seconds < SEARCH_S
        yield Row("Search it with a 640x480 scan", "searches", 1, timing, target=f"{SEARCH_S} s", met=met)
        yield Row("The same, 16 scans at once", "searches", 16, timed(lambda: gallery.identify(many), device, 1, False))
        yield Row("Verify a claim", "claims", 1, timed(lambda: gallery.verify(names[0], probe), device))
        if gallery.identify(probe)[0].subject != names[0]:
            raise RuntimeError("the search did not name the probe's person")
        yield Row("Enrol one more", "scans", 1, timed(lambda: gallery.enroll(scans[-1], names[-1]), device, 1, False))
        yield Row("Remove one", "people", 1, timed(lambda: gallery.remove(names[1]), device, 1, False))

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
