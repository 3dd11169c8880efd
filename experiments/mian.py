"""The results of Mian, Bennamoun and Owens. DATA is FRGC v2, with expressions in its labels.csv.

figure7  frames from SIFT's orientations, neutral probes
figure8  frames from the nose tip, neutral probes
figure9  frames from the nose tip, non-neutral probes
"""

import sys
from collections.abc import Sequence
from functools import partial

from experiments.study import Study, command
from facetorch.errors import FacetorchError
from facetorch.report import tables
from facetorch.report.figures import SYNTHETIC, render_figures
from facetorch.report.formats import Cell, Table

GALLERY, PROBES = 466, 200
RATES = "rank1", "vr_at_far_0.001"
# Section 4. Texture, and all of figure 7, are published only as curves.
PUBLISHED = {
    ("figure8", "shape"): (89.5, 94.0),
    ("figure8", "fused_paper"): (95.5, 98.5),
    ("figure9", "shape"): (73.0, 76.0),
    ("figure9", "fused_paper"): (81.0, 86.0),
}


def figure(frame: str, group: str, study: Study) -> None:
    data = "dataset=frgc" if study.data else f"dataset.people={GALLERY}"
    settings = data, "method=mian", "protocol=mian", f"patches.frame={frame}"
    config = study.config(*settings)
    run = study.run(config, f"frame={frame}")
    results = {channel: groups.get(group) for channel, groups in run.results.scores.items()}
    if not (results["shape"] and results["shape"].counts["probes"]):
        raise FacetorchError(f"{study.name} needs {group} probes, and there are none; label the scans' expressions")
    if frame == "sift" and config.match.best > 20:
        # Many faces have fewer than 100 keypoints, and then the cost of the missing matches decides the score.
        fewer = study.run(study.config(*settings, "match.best=20"), "frame=sift,m=20")
        results["shape, m = 20"] = fewer.results.scores["shape"][group]
    found = {channel: result for channel, result in results.items() if result}

    curves = {channel: {"all": result} for channel, result in found.items()}
    for picture in render_figures(curves, [] if study.data else [SYNTHETIC]):
        if panel := {"cmc": "a", "roc": "b"}.get(picture.name):
            study.path(f"{panel}.png").write_bytes(picture.png)
            study.path(f"{panel}.pdf").write_bytes(picture.pdf)

    real, rows = study.on(config, "frgc"), []
    for channel, result in found.items():
        rows.append([tables.channel_cell(run.metrics, channel)])
        for rate, published in zip(RATES, PUBLISHED.get((study.name, channel), ("-", "-")), strict=True):
            rows[-1] += [tables.rate_cell(result.summary(), rate), *[Cell(str(published))] * real]
    header = ["Channel", *(name for rate in RATES for name in [tables.label(rate), *["Published"] * real])]
    gallery, probes = len(run.scores.gallery_paths), found["shape"].counts["probes"]
    notes = [f"{gallery} gallery scans, {probes} {group} probes. {tables.caption(run.metrics)}"]
    notes += ["A dash: the paper gives only a curve, or nothing. Its probes were another random draw."] * real
    differences = [f"it has {GALLERY} gallery scans and {PROBES} probes"] * ((gallery, probes) != (GALLERY, PROBES))
    title = f"Mian et al., figure {study.name[-1]}"
    study.show(Table(header, rows, 1, notes), title, real, differences)


FIGURES = {
    "figure7": partial(figure, "sift", "neutral"),
    "figure8": partial(figure, "nose", "neutral"),
    "figure9": partial(figure, "nose", "non-neutral"),
}


def main(argv: Sequence[str] | None = None) -> int:
    return command("mian", __doc__, FIGURES, argv)


if __name__ == "__main__":
    sys.exit(main())
