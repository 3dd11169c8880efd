"""Summaries of sweeps whose jobs are written by hand."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from facetorch.storage.spreadsheet import read_csv
from facetorch.sweeps.figure import draw
from facetorch.sweeps.summary import Summary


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
            (folder / "metrics.json").write_text(json.dumps(metrics))
        return folder

    return job


def test_means_and_spreads_are_over_seeds(cli, write):
    for radius, samples, seed in itertools.product([100, 20, 3], [1, 2], [0, 1, 2]):
        write(radius / 200 + samples / 10 + seed**2 / 100, radius=radius, samples=samples, seed=seed)
    status, out, _ = cli("summarize", "out")
    rows, means = read_csv(Path("out/summary.csv")), read_csv(Path("out/summary_mean.csv"))
    assert status == 0 and len(rows) == 18 and [row["radius"] for row in means] == ["3", "3", "20", "20", "100", "100"]
    seeds = 0.115 + np.array([0, 0.01, 0.04])
    assert float(means[0]["shape.all.rank1.mean"]) == pytest.approx(seeds.mean())
    assert float(means[0]["shape.all.rank1.std"]) == pytest.approx(seeds.std(ddof=1)) and "13.2 +-2.1" in out
    for row in rows[0], means[0]:
        assert "shape.all.vr_at_far_0.001" in row["unsupported"] and row["row_normalized"] == "fused_paper"
    assert Image.open("out/summary.png").width > 1000 and Path("out/summary.pdf").read_bytes().startswith(b"%PDF")
    [image] = draw(Summary(Path("out")), ["shape.all.rank1"]).axes[0].images
    expected = 100 * (np.array([3, 20, 100]) / 200 + np.array([[0.1], [0.2]]) + 0.05 / 3)
    np.testing.assert_allclose(image.get_array(), expected)


@pytest.mark.parametrize(
    "points, panels",
    [
        ([{"seed": 0}, {"seed": 1}], 2),
        ([{"a": 1}, {"a": 2.5}], 2),
        ([{"a": "$x^"}, {"a": None}, {"a": [1]}, {"a": True}], 2),
        ([{"a": a, "b": b, "c": c} for a in (1, 2, 3) for b in "xy" for c in (1, 2, 3)], 4),
        ([{"a": n / 7, "b": n * n % 11} for n in range(20)], 4),
    ],
    ids=["seeds", "curve", "words", "three keys", "search"],
)
def test_any_shape_of_sweep_is_drawn(write, points, panels):
    for point in points:
        write(**point)
    write(None, **points[0] | {"seed": 9})
    figure = draw(Summary(Path("out")), ["fused_paper.all.vr_at_far_0.001"])
    figure.draw_without_rendering()
    assert len(figure.axes) == panels and "Too few impostor" in figure.get_supxlabel()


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


def test_a_key_that_follows_from_a_swept_one_is_a_column_but_no_axis(write):
    for count in 40, 80:
        path = write(count=count) / "job.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"settings": {"count": count, "best": count}}))
    sweep = Summary(Path("out"))
    assert sweep.keys == ["count", "best"]
    assert [axes.get_xlabel() for axes in draw(sweep, ["shape.all.rank1"]).axes] == ["count", "count"]
