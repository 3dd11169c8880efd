"""The results of Gervei, Ayatollahi and Gervei. DATA is GavabDB.

table1   rank-1 and time against the number of components, for 2DPCA and (2D)^2 PCA
figure3  a probe's range image, and what the components keep of it
"""

import sys
from collections.abc import Sequence

import torch
from matplotlib.figure import Figure

from experiments.study import Study, command
from facetorch.cli.schema import Config
from facetorch.errors import FacetorchError
from facetorch.methods.channel import Training
from facetorch.methods.gervei import TwoDPCA
from facetorch.pipeline import load_faces
from facetorch.pipeline.evaluate import run_experiment
from facetorch.report import tables
from facetorch.report.formats import Cell, Table
from facetorch.report.style import DPI, styled
from facetorch.storage.files import replacing

METHODS = {"gervei_2dpca": "2DPCA", "gervei_2d2pca": "(2D)^2 PCA"}
GALLERY, PROBES = 240, 60
# Table I: components -> rank-1 in percent, then running time, each for the two methods.
PUBLISHED = {
    5: ((80.0, 70.0), (1.08, 0.6)),
    6: ((78.3, 73.3), (1.18, 1.1)),
    7: ((83.3, 76.7), (1.3, 1.18)),
    8: ((83.3, 80.0), (1.43, 1.29)),
    9: ((81.7, 81.7), (1.51, 1.42)),
    10: ((81.7, 81.7), (1.63, 1.5)),
    20: ((81.7, 81.7), (2.63, 2.4)),
    30: ((81.7, 81.7), (3.62, 3.25)),
    40: ((81.7, 81.7), (4.62, 4.15)),
}
SHOWN_COMPONENTS = 2, 5, 8, 10, 20, 40
# GavabDB's sittings. The method corrects no pose, so heads turn little.
SYNTHETIC = f"people={PROBES}", "scans_per_person=5", "expressions=[smile,laugh,puff]", "turn_deg=3"


def _config(study: Study, method: str, components: int) -> Config:
    if fixed := [word for word in study.typed if word.startswith(("method=", "method.components="))]:
        raise FacetorchError(f"{fixed[0]}: this experiment sets that itself")
    data = ["dataset=gavab"] if study.data else [f"dataset.{word}" for word in SYNTHETIC]
    return study.config(*data, "protocol=gervei", f"method={method}", f"method.components={components}")


def table1(study: Study) -> None:
    first = _config(study, "gervei_2dpca", 8)
    records, real, rows = first.dataset.records(study.data), study.on(first, "gavab"), list[list[Cell]]()
    for components, published in PUBLISHED.items():
        rates, times = list[Cell](), list[Cell]()
        for method, rate, time in zip(METHODS, *published, strict=True):
            config = _config(study, method, components)
            run = run_experiment(config.experiment(records, study.data), config.start(progress=not (rows or rates)))
            metrics = run.metrics
            rates += [tables.rate_cell(metrics["scores"]["shape"]["all"], "rank1"), *[Cell(str(rate))] * real]
            times += [Cell(f"{metrics['work']['scoring_seconds']['shape']:.3f}"), *[Cell(str(time))] * real]
        rows.append([Cell(str(components)), *rates, *times])
    names = [f"{name}{unit}" for unit in ("", ", s") for name in METHODS.values()]
    header = ["Components", *(word for name in names for word in [name, *["Published"] * real])]
    probes, gallery = run.scores.mask.shape
    notes = [
        f"Rank-1 of {probes} probes against {gallery} gallery scans. {tables.caption(metrics)}",
        f"Seconds: describing and matching, on {metrics['device_name']}.",
        *["The paper's times, which have no unit, are from MATLAB on a 2.8 GHz PC."] * real,
    ]
    differences = [f"it has {GALLERY} gallery scans and {PROBES} probes"] * ((gallery, probes) != (GALLERY, PROBES))
    study.show(Table(header, rows, 0, notes=notes), "Gervei et al., Table I", real, differences)


def figure3(study: Study) -> None:
    config = _config(study, "gervei_2dpca", 8)
    records, work = config.dataset.records(study.data), config.start(progress=True)
    split = config.protocol.split(records)
    faces = load_faces([records[index] for index in split.gallery + split.probes], config.normalize, work).faces
    gallery, probes = (some[some.ok] for some in (faces[: len(split.gallery)], faces[len(split.gallery) :]))
    if not len(probes):
        raise FacetorchError(f"no probe has a face; see why with `facetorch inspect {study.data}`")
    assert isinstance(config.method, TwoDPCA)
    fitted, original = (
        config.method.fit(Training(gallery, gallery[:0], gallery.digest[:0])),
        config.method.images(probes),
    )

    images, rows = {}, [[Cell(str(components))] for components in SHOWN_COMPONENTS]
    for method, name in METHODS.items():
        images[name] = {"Original": original[0]}
        for components, row in zip(SHOWN_COMPONENTS, rows, strict=True):
            channel = _config(study, method, components).method
            assert isinstance(channel, TwoDPCA)
            rebuilt = channel.reconstruct(channel.describe(probes, fitted), fitted)
            images[name][f"{components} components"] = rebuilt[0]
            row.append(Cell(f"{(rebuilt - original).square().mean().sqrt():.2f}"))
    _draw(study, images)
    notes = [f"RMS error in mm of {len(probes)} probes rebuilt from the gallery's axes. The paper gives only pictures."]
    study.show(
        Table(["Components", *images], rows, 0, notes=notes), "Gervei et al., figure 3", study.on(config, "gavab")
    )


def _draw(study: Study, images: dict[str, dict[str, torch.Tensor]]) -> None:
    """Depth as grey, on the original's scale."""
    with styled():
        figure = Figure((8.4, 2.8), layout="constrained")
        for (name, row), panels in zip(images.items(), figure.subplots(2, len(SHOWN_COMPONENTS) + 1), strict=True):
            for (title, image), axes in zip(row.items(), panels, strict=True):
                axes.imshow(image.numpy(), "gray", vmin=float(row["Original"].min()), vmax=0)
                axes.set(title=title, xticks=[], yticks=[], frame_on=False)
            panels[0].set_ylabel(name)
        if study.data is None:
            figure.supxlabel("A synthetic face.", fontsize=6, color="0.4")
        for suffix in "png", "pdf":
            with replacing(study.path(f".{suffix}"), private=True) as file:  # it shows a face
                figure.savefig(file, format=suffix, dpi=DPI)


def main(argv: Sequence[str] | None = None) -> int:
    return command("gervei", __doc__, {"table1": table1, "figure3": figure3}, argv)


if __name__ == "__main__":
    sys.exit(main())
