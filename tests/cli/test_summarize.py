"""Summaries of sweeps whose jobs are written by hand."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from facetorch.storage.spreadsheet import read_csv
from facetorch.sweeps.plot import Plot
from facetorch.sweeps.summary import Summary
from tests.report.layout import assert_legible, texts


@pytest.fixture
def write(cli, reference):
    metrics = reference.metrics

    def job(rank1=0.5, data="d", **swept):
        folder = Path("out", f"job{len(list(Path('out').glob('*')))}")
        folder.mkdir(parents=True)
        claim = {"format": 1, "swept": swept, "settings": swept, "data": data, "code": "c"}
        (folder / "job.json").write_text(json.dumps(claim))
        if rank1 is not None:
            metrics["scores"]["shape"]["all"]["rank1"] = rank1
            metrics["scores"]["shape"]["all"]["intervals"]["rank1"] = [rank1 - 0.1, rank1 + 0.05]
            (folder / "metrics.json").write_text(json.dumps(metrics))
        return folder

    return job


def test_means_are_over_seeds_and_bands_are_the_intervals(cli, write):
    for radius, samples, seed in itertools.product([100, 20, 3], [1, 2], [0, 1, 2]):
        write(radius / 200 + samples / 10 + seed**2 / 100, radius=radius, samples=samples, seed=seed)
    status, out, _ = cli("summarize", "out")
    rows, means = read_csv(Path("out/summary.csv")), read_csv(Path("out/summary_mean.csv"))
    assert status == 0 and len(rows) == 18 and [row["radius"] for row in means] == ["3", "3", "20", "20", "100", "100"]
    seeds = 0.115 + np.array([0, 0.01, 0.04])
    assert float(means[0]["shape.all.rank1.mean"]) == pytest.approx(seeds.mean())
    assert float(means[0]["shape.all.rank1.std"]) == pytest.approx(seeds.std(ddof=1)) and "13.2 [3.2, 18.2]" in out
    for row in rows[0], means[0]:
        assert "shape.all.vr_at_far_0.001" in row["unsupported"] and row["row_normalized"] == "fused_paper"
    assert Image.open("out/summary.png").width > 1000 and Path("out/summary.pdf").read_bytes().startswith(b"%PDF")
    expected = 100 * (np.array([3, 20, 100]) / 200 + np.array([[0.1], [0.2]]) + 0.05 / 3)
    [axes] = Summary("out").figure().axes  # the other channels are constant
    np.testing.assert_allclose([line.get_ydata() for line in axes.lines], expected)
    for band, middle in zip(axes.collections, expected, strict=True):
        heights = np.unique(band.get_paths()[0].vertices[:, 1].round(6))
        np.testing.assert_allclose(heights, np.sort([*(middle - 10), *(middle + 5)]), atol=1e-5)
    heat_map, _ = Summary("out").figure(Plot(heat_map=True, x="samples")).axes
    np.testing.assert_allclose(heat_map.images[0].get_array(), expected.T)


def grid(**values):
    return [dict(zip(values, point, strict=True)) for point in itertools.product(*values.values())]


@pytest.mark.parametrize(
    "points, panels",
    [
        (grid(seed=[0, 1]), 1),
        (grid(a=[0.001, 0.0011, 0.0012, 2.5]), 1),
        (grid(a=["$x^", None, [1], True, "/a/w.st", "/b/w.st", "a long name " * 9]), 1),
        (grid(method=[f"method number {n}" for n in range(9)], count=[10, 100, 1000]), 1),
        (grid(method=["a", "b"], noise_mm=[0, 1, 2], occlude=["none", "mask"]), 2),
        (grid(a=[1, 2, 3], b="xy", c=[1e-5, 2e-5, 3e-5]), 3),
        ([{"a": n / 7, "b": n * n % 11} for n in range(20)], 2),
    ],
    ids=["seeds", "crowded", "words", "nine methods", "methods in panels", "heat maps and a bar", "search"],
)
def test_any_shape_of_sweep_is_legible_in_a_column(write, points, panels):
    for number, point in enumerate(points):
        write(0.2 + number / 50, **point)
    write(None, **points[0] | {"seed": 9})
    figure = Summary("out").figure(Plot(channels=("shape",)))
    assert len(figure.axes) == panels and figure.get_figwidth() == 3.4
    assert_legible(figure)
    assert len({image.get_clim() for axes in figure.axes for image in axes.images}) <= 1


def test_the_user_chooses_the_metric_channels_axis_and_file(cli, write):
    for point in grid(**{"patches.radius_mm": [10, 20, 30], "degrade.noise_mm": [0, 1]}):
        write(**point)
    plot = Plot(metrics=("vr_at_far_0.001", "seconds"), channels=("fused_paper",), x="degrade.noise_mm")
    figure = Summary("out").figure(plot)
    words = " ".join(text.get_text() for text in texts(figure)).replace("\n", " ")
    for wanted in "Added noise (mm)", "Patch radius (mm)", "VR at 0.1% FAR (%)", "matching (s)", "too few", "Row-norm":
        assert wanted in words
    command = "summarize", "out", "--metric", "shape.all.eer", "--out", "paper/eer.svg"
    assert cli(*command)[0] == cli(*command, "--width", "5")[0] == 0 and not Path("out/summary.pdf").exists()
    Path("paper/eer.svg").write_text("edited")
    assert cli(*command)[0] == 1 and Path("paper/eer.svg").read_text() == "edited"


def test_a_sweep_over_methods_draws_and_names_their_main_channels(write, reference):
    for point in grid(method=["a", "b"], noise_mm=[0, 1]):
        write(**point)
    figure = Summary("out").figure()
    fused = 100 * reference.metrics["scores"]["fused"]["all"]["rank1"]
    assert [list(line.get_ydata()) for line in figure.axes[0].lines] == [[fused, fused]] * 2
    assert "fused for a; fused for b" in figure.texts[0].get_text().replace("\n", " ")


def test_killed_failed_and_damaged_jobs_are_rows(cli, write):
    write(None, a="=1+1")
    assert cli("summarize", "out")[0] == 0 and "'=1+1,incomplete" in Path("out/summary.csv").read_text()
    (write(None, a="b") / "error.txt").write_text("ValueError: why\n\nTraceback")
    (write(a="c") / "metrics.json").write_text("{")
    (write(a="d") / "job.json").write_text("")
    assert cli("summarize", "out")[0] == 1
    found = {row["a"]: (row["status"], row["error"]) for row in read_csv(Path("out/summary.csv"))}
    assert found["b"] == ("failed", "ValueError: why") and "damaged" in found["c"][1] and "damaged" in found[""][1]


def test_jobs_on_other_data_are_never_averaged(write):
    write(data="before", seed=0)
    write(data="after", seed=1)
    assert [point["data"] for point in Summary(Path("out")).points] == ["after", "before"]


def test_a_wrong_folder_or_metric_is_refused(cli, write):
    assert "no jobs here" in cli("summarize", "out")[2]
    write(a=1)
    assert "shape.all.eer" in cli("summarize", "out", "--metric", "accuracy")[2]
    for words in "--channels color", "--group sad", "--x yaw", "--heat-map", "--width 0", "--out a.doc":
        status, _, error = cli("summarize", "out", *words.split())
        assert status == 1 and error.count("\n") == 1


def test_a_key_that_follows_from_a_swept_one_is_a_column_but_no_axis(write):
    for count in 40, 80:
        path = write(count=count) / "job.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"settings": {"count": count, "best": count}}))
    sweep = Summary(Path("out"))
    assert sweep.keys == ["count", "best"]
    assert [axes.get_xlabel() for axes in sweep.figure().axes] == ["Count"]
