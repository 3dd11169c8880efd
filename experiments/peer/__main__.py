"""facetorch beside dlib's 2D face network, and fused with it.

table  rank-1 and verification rates of the lattice, the learned method, dlib, and the last two together
"""

import sys
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

from experiments.peer.channel import Dlib
from experiments.peer.photos import photo_file
from experiments.study import Study, command
from facetorch.cli.composition import quote
from facetorch.cli.config import load_config
from facetorch.report import tables
from facetorch.report.formats import Cell, Table

RATES = "rank1", "vr_at_far_0.001"


def variants(study: Study) -> Iterator[tuple[str, Sequence[str], Sequence[str]]]:
    """Each one's name, its settings, and the channels to show."""
    config, images = study.config(), {"frontal texture": "null"}
    if study.data and not config.degrade.active and any(map(photo_file, config.dataset.records(study.data))):
        images = {"photos": quote(str(study.data))} | images
    for method in "lattice", "learned":
        yield method, [f"method={method}"], ["shape", "texture", "fused"]
    for label, method, channel in ("dlib", "dlib", "dlib"), ("learned and dlib", "learned_and_dlib", "fused"):
        for (image, photos), landmarks in product(images.items(), (5, 68)):
            words = [f"method={method}", f"method.dlib.photos={photos}", f"method.dlib.landmarks={landmarks}"]
            yield f"{label} on {image}, {landmarks} landmarks", words, [channel]


def table(study: Study) -> None:
    Dlib().network("cpu")  # without dlib, stop before the other methods have run
    rows = []
    for name, words, channels in variants(study):
        metrics = study.run(load_config(study.overrides(*words), Path(__file__).parent), name).metrics
        for channel in filter(metrics["scores"].__contains__, channels):
            cells = [tables.rate_cell(metrics["scores"][channel]["all"], rate) for rate in RATES]
            rows.append([Cell(name), tables.channel_cell(metrics, channel), *cells])
    notes = [tables.caption(metrics), "A scan in which facetorch finds no face is a miss for dlib too."]
    study.show(Table(["Method", "Channel", *map(tables.label, RATES)], rows, 2, notes), "The 2D peer", published=False)


def main(argv: Sequence[str] | None = None) -> int:
    return command("peer", __doc__, {"table": table}, argv)


if __name__ == "__main__":
    sys.exit(main())
