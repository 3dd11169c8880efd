"""Rank-1 and verification rates of every method on one data set.

methods   all methods with their default settings; ICP if Open3D is installed
ablation  the lattice, with one part changed at a time
"""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

from experiments.study import Study, command
from facetorch.report import tables
from facetorch.report.formats import Cell, Table

SYNTHETIC = "dataset.people=150", "dataset.seed=101"  # a seed that no setting was chosen on
RATES = "rank1", "vr_at_far_0.001"
EXPRESSIONS = "neutral", "non-neutral"
METHODS = [
    "method=mian",
    "method=gervei_2dpca",
    "method=gervei_2d2pca",
    "method=gervei_2dpca normalize=hotelling",
    "method=icp",
    "method=lattice",
    "method=learned",
]
CHANGES = [
    "",
    "method.shape.bands=[fine]",
    "method.shape.bands=[coarse]",
    "method.shape.bands=[broad]",
    "method.shape.local=0",
    "method.shape.power=1",
    "method.shape.skip_unseen=false",
    "method.shape.spacing_mm=16",
    "normalize.mirror=false",
    "normalize.crop_mm=80",
    "normalize=hotelling normalize.crop_mm=110",
]


def compare(variants: Mapping[str, str], only: str | None, study: Study) -> None:
    """A table for each rate, with a row for each variant's channels, or for the channel `only`."""
    rows: dict[str, list[list[Cell]]] = {rate: [] for rate in RATES}
    for name, words in variants.items():
        config = study.config(*(() if study.data else SYNTHETIC), *words.split())
        metrics = study.run(config, words.replace(" ", ",")).metrics
        for channel, entries in metrics["scores"].items():
            if only not in (None, channel):
                continue
            has_both = all(entries.get(group, {}).get("probes") for group in EXPRESSIONS)
            groups = EXPRESSIONS if has_both else ("all",)
            for rate in RATES:
                cells = [tables.rate_cell(entries[group], rate) for group in groups]
                rows[rate].append([Cell(name), tables.channel_cell(metrics, channel), *cells])
    header = ["Settings", "Channel", *(f"{group.capitalize()} probes" for group in groups)]
    for rate in RATES:
        table = Table(header, rows[rate], 2, [tables.caption(metrics)])
        saved_as = replace(study, name=f"{study.name}_{rate}")
        saved_as.show(table, f"{study.name}: {tables.label(rate)}", published=False)


def main(argv: Sequence[str] | None = None) -> int:
    methods = {words: words for words in METHODS}
    if find_spec("open3d") is None:
        del methods["method=icp"]
    experiments = {
        "methods": partial(compare, methods, None),
        "ablation": partial(compare, {words or "defaults": f"method=lattice {words}" for words in CHANGES}, "shape"),
    }
    return command("accuracy", __doc__, experiments, argv)


if __name__ == "__main__":
    sys.exit(main())
