"""The README's table of all methods, and a figure of how each stands noise, low resolution, occlusion and yaw.

The table has a column for the synthetic faces and one for each DATA. The figure is of the first DATA, or else of the
synthetic faces. `method=a,b` chooses among the methods. Keys such as `dataset.people` apply to the synthetic faces
alone, and the rest of `dataset` and `protocol` to DATA alone.
"""

import argparse
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from matplotlib.figure import Figure

from experiments.accuracy import SYNTHETIC
from experiments.study import Study
from facetorch.cli.arguments import split_words
from facetorch.cli.config import config_files
from facetorch.comparison import Comparison, compare
from facetorch.datasets import Auto, Dataset
from facetorch.errors import FacetorchError
from facetorch.evaluation.run import Run
from facetorch.report import figures, tables
from facetorch.report.formats import Cell, Table, as_latex, as_markdown, as_text
from facetorch.report.names import short_paths
from facetorch.report.style import encode
from facetorch.report.trends import Panel, draw_trends
from facetorch.report.words import axis_title
from facetorch.storage.keys import within
from facetorch.storage.outputs import Outputs

# The first value of each leaves the probes as they are.
DEGRADATIONS: dict[str, Sequence[float | str]] = {
    "degrade.noise_mm": (0, 2, 4, 8),
    "degrade.spacing_mm": (0, 4, 6, 8),
    "degrade.occlude": ("none", "sunglasses", "mask", "hand", "half"),
}
NEEDS = {"icp": "open3d"}
RANK1 = "Rank-1 (%)"
NOTES = (
    "A probe in which no face is found is a miss, but has no yaw.",
    "The occluders are simulated, and the face finder and the learned method were trained on their like.",
)

Runs = Mapping[str, Run]  # by method


def all_methods() -> list[str]:
    """Every file of conf/method whose library is installed."""
    return [name for name in config_files().options("method") if name not in NEEDS or find_spec(NEEDS[name])]


def run_methods(study: Study, methods: Sequence[str], *words: str) -> Runs:
    runs = {}
    for method in methods:
        label = ",".join([method, *words])
        print(f"{study.name}: {label}", file=sys.stderr, flush=True)
        config = study.config(f"method={method}", *words, *(() if study.data else SYNTHETIC))
        runs[method] = replace(study, out=study.out / "runs").run(config, label)
    return runs


def readme_table(columns: Mapping[str, tuple[Runs, str]]) -> Table:
    """Rank-1 of each channel that uses the shape. A column is some runs, and the group of probes to show of them."""
    rows: dict[tuple[str, str], dict[str, Cell]] = {}
    for title, (runs, group) in columns.items():
        for method, run in runs.items():
            for channel, groups in run.metrics["scores"].items():
                if channel != "texture":
                    rows.setdefault((method, channel), {})[title] = tables.rate_cell(groups[group], "rank1")
    lines = [
        [*map(Cell, names), *(cells.get(title, Cell("n/a")) for title in columns)] for names, cells in rows.items()
    ]
    note = "Rank-1 in percent, with 95% intervals from a bootstrap over people."
    return Table(["Method", "Channel", *columns], lines, 2, [note])


def robustness_figure(study: Study, plain: Comparison) -> Figure:
    """A panel for each degradation, and one for the yaw of the probes as they are. Each method is its main channel."""
    methods, panels = [row.entrant.name for row in plain.curves], []
    for key, (off, *levels) in DEGRADATIONS.items():
        curves = {row.label: [figures.point_of(off, row.groups["all"], "rank1")] for row in plain.curves}
        for level in levels:
            runs = run_methods(study, methods, f"{key}={level}")
            for row in plain.curves:
                result = runs[row.entrant.name].results.scores[row.channel]["all"]
                curves[row.label].append(figures.point_of(level, result, "rank1"))
        panels.append(Panel(curves, axis_title(key), RANK1))
    by_yaw = {row.label: plain.results_by("yaw", row) for row in plain.curves}
    panels.append(figures.breakdown_panel(plain.columns["yaw"], by_yaw, "rank1"))
    data = figures.SYNTHETIC if plain.synthetic else f"Data: {study.name}."
    return draw_trends(panels, [data, *NOTES])


def headline(paths: Sequence[Path], typed: Sequence[str], out: Path) -> None:
    chosen = [word.removeprefix("method=") for word in typed if word.startswith("method=")]
    methods = chosen[-1].split(",") if chosen else all_methods()
    typed = [word for word in typed if not word.startswith("method=")]
    drawing = [f"dataset.{name}" for name in Auto.model_fields.keys() - Dataset.model_fields.keys()]
    for_data = [word for word in typed if not within(word.partition("=")[0], drawing)]
    for_synthetic = [word for word in typed if not (word in for_data and word.startswith(("dataset", "protocol")))]
    names = short_paths(list(map(str, paths)))
    studies = [Study("synthetic", None, for_synthetic, out / "synthetic")]
    studies += [Study(name, Path(path), for_data, out / name) for path, name in names.items()]
    for study in studies:  # a slip is refused before any work
        study.config().dataset.records(study.data)

    columns, drawn = {}, studies[1] if paths else studies[0]
    for study in studies:
        runs = run_methods(study, methods)
        comparison = compare(*runs.values(), labels=methods, by=["yaw"], out=study.out)
        columns[study.name if study.data else "Synthetic, with expressions"] = (
            runs,
            "all" if study.data else "non-neutral",
        )
        if study is drawn:
            figure = robustness_figure(study, comparison)
    table = readme_table(columns)
    with Outputs(out, "headline").writing() as new:
        (new / "table.md").write_text(as_markdown(table), encoding="utf-8")
        (new / "table.tex").write_text(as_latex(table), encoding="utf-8")
        for suffix in "png", "pdf":
            (new / f"robustness.{suffix}").write_bytes(encode(figure, suffix))
    print(f"{as_text(table)}\n\nResults: {out}")


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m experiments.headline", description=__doc__)
    parser.add_argument("words", nargs="*", metavar="DATA, key=value", help="as for `facetorch evaluate`")
    parser.add_argument("--out", type=Path, default=Path("runs/headline"), metavar="DIR", help="default: %(default)s")
    args = parser.parse_intermixed_args(argv)
    try:
        headline(*split_words(args.words), args.out.expanduser().absolute())
    except (FacetorchError, OSError) as error:
        print(f"{parser.prog}: error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
