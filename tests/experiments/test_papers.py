"""The papers' experiments and the sweeps, at a tiny size."""

import csv
import re

import pytest
from PIL import Image

from experiments import gervei, headline, mian, sweeps
from facetorch.cli.config import config_files, load_config
from facetorch.datasets import Gavab
from facetorch.evaluation.protocols import Gervei
from facetorch.evaluation.run import Run, read_metrics
from facetorch.methods.gervei import TwoDPCA
from facetorch.normalize import Normalize
from facetorch.pipeline import evaluate
from facetorch.report.tables import percent
from tests.datasets.test_databases import frgc, gavab

SMALL = ["patches.count=40", "patches.samples=10", "reporting.rounds=0"]
TINY = ["dataset.people=3", "dataset.resolution=200", "reporting.rounds=0"]


@pytest.fixture
def experiment(tmp_path, capsys):
    def run(module, *words):
        assert module.main([*map(str, words), "--out", str(tmp_path / "out")]) == 0
        return capsys.readouterr().out

    return run


def row(text, start):
    return next(line.split() for line in text.splitlines() if line.split()[:1] == [start])


def test_on_frgc_the_published_figures_stand_beside_ours(tmp_path, experiment):
    frgc(tmp_path / "frgc")
    neutral, expressions = (experiment(mian, name, tmp_path / "frgc", *SMALL) for name in ("figure8", "figure9"))
    [run] = (tmp_path / "out").glob("frame=nose*")  # the two figures share it
    for text, group, published in (neutral, "neutral", "89.5 94.0"), (expressions, "non-neutral", "73.0 76.0"):
        assert row(text, "shape")[1] == percent(read_metrics(run)["scores"]["shape"][group]["rank1"])
        assert row(text, "shape")[2::2] == published.split()
        assert "Unlike the paper: it has 466 gallery scans and 200 probes; patches.count=40" in text
    assert row(neutral, "fused_paper+")[2::2] == ["95.5", "98.5"]
    assert row(expressions, "fused_paper+")[2::2] == ["81.0", "86.0"]
    assert all(Image.open(tmp_path / f"out/figure{name}.png").width > 500 for name in ("8a", "8b", "9a", "9b"))


def test_on_gavab_the_published_table_stands_beside_ours(tmp_path, experiment):
    gavab(tmp_path / "gavab")
    text = experiment(gervei, "table1", tmp_path / "gavab", "reporting.rounds=0")
    settings = {"normalize": Normalize(pose="otsu"), "dataset": Gavab(), "protocol": Gervei()}
    ours = percent(
        evaluate(tmp_path / "gavab", TwoDPCA(components=7), **settings).metrics["scores"]["shape"]["all"]["rank1"]
    )
    assert row(text, "7")[1] == ours
    assert row(text, "7")[2::2] == ["83.3", "76.7", "1.3", "1.18"]
    assert "synthetic" not in text.lower()


@pytest.mark.parametrize(
    ("module", "words"),
    [(mian, ["figure8", *SMALL]), (gervei, ["table1"])],
    ids=["figure8", "table1"],
)
def test_synthetic_figures_say_so_and_stand_alone(tmp_path, experiment, module, words):
    text = experiment(module, *words, *TINY)
    for table in text, *((tmp_path / f"out/{words[0]}.{suffix}").read_text() for suffix in ("md", "tex")):
        assert "These faces are synthetic" in table
        assert not any(word in table for word in ("Published", "89.5", "95.5", "76.7"))


def test_figure7_is_also_shown_with_fewer_matches(tmp_path, experiment):
    assert "shape, m = 20" in experiment(mian, "figure7", *TINY, *SMALL)
    settings = [read_metrics(run)["settings"] for run in (tmp_path / "out").glob("frame=*")]
    assert {(run["patches.frame"], run["match.best"]) for run in settings} == {("sift", 40), ("sift", 20)}


def test_other_real_scans_do_not_stand_beside_the_published_figures(tmp_path, experiment):
    frgc(tmp_path / "frgc")
    text = experiment(gervei, "table1", tmp_path / "frgc", "dataset=frgc", "reporting.rounds=0")
    assert "not the paper's database" in text
    assert "Published" not in text


def test_more_components_rebuild_the_face_better(tmp_path, experiment):
    text = experiment(gervei, "figure3", *TINY)
    one_way, two_way = zip(*(map(float, row(text, str(count))[1:]) for count in gervei.SHOWN_COMPONENTS), strict=True)
    assert list(one_way) == sorted(set(one_way), reverse=True)
    assert all(a <= b for a, b in zip(one_way, two_way, strict=True))
    assert (tmp_path / "out/figure3.png").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("module", "words", "cause"),
    [
        (mian, ["figure9", "dataset.expressions=[]", *TINY, *SMALL], "needs non-neutral probes"),
        (mian, ["figure8", "no/such/folder"], "no such file or folder"),
        (gervei, ["table1", "method.components=3"], "sets that itself"),
        (sweeps, ["noise", "scans"], "takes no DATA"),
    ],
)
def test_a_mistake_ends_in_one_line(tmp_path, capsys, module, words, cause):
    assert module.main([*words, "--out", str(tmp_path)]) == 1
    assert cause in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize("name", [*sweeps.SETTINGS, *sweeps.DEGRADATIONS, *sweeps.FAULTS])
def test_every_point_of_every_sweep_is_valid(monkeypatch, experiment, name):
    calls = []
    monkeypatch.setattr(sweeps, "facetorch", calls.append)
    experiment(sweeps, name, "dataset.seed=0", "seed=0")
    points = config_files().grid(calls[0][calls[0].index("-m") + 1 :])
    assert len({repr(load_config(point).listed) for point in points}) == len(points) >= 6


def test_a_sweep_takes_the_users_values_and_ends_in_a_summary(tmp_path, experiment):
    text = experiment(sweeps, "radius", "patches.radius_mm=15,30", "seed=0", *TINY, *SMALL[:2])
    assert text.startswith("facetorch evaluate --out")
    rows = list(csv.DictReader((tmp_path / "out/radius/summary.csv").read_text("utf-8-sig").splitlines()))
    assert [(float(row["patches.radius_mm"]), row["status"]) for row in rows] == [(15, "ok"), (30, "ok")]


def test_the_headline_has_a_row_for_each_method_and_a_figure(tmp_path, monkeypatch):
    assert {"mian", "lattice", "gervei_2dpca"} <= set(headline.all_methods())
    monkeypatch.setattr("facetorch.report.folder.write_report", lambda *arguments: None)
    monkeypatch.setattr(headline, "DEGRADATIONS", {"degrade.occlude": ("none", "half")})
    words = "method=gervei_2dpca,gervei_2d2pca dataset.people=3 dataset.resolution=200 dataset.seed=0"
    assert headline.main([*words.split(), "--out", str(tmp_path)]) == 0
    [run] = tmp_path.glob("synthetic/runs/gervei_2dpca_????????")
    rank1 = Run.load(run).metrics["scores"]["shape"]["non-neutral"]["rank1"]
    assert re.search(rf"gervei_2dpca +\| shape +\| +{100 * rank1:.1f} ", (tmp_path / "table.md").read_text())
    assert len(list(tmp_path.glob("synthetic/runs/*half*"))) == 2 and (tmp_path / "robustness.pdf").is_file()
