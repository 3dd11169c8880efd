import os
import stat

import pytest
import torch
from matplotlib.text import Text

import facetorch
from experiments import readme_picture
from facetorch.cli.main import main
from facetorch.cli.pictures import reopen_run
from facetorch.datasets import Auto
from facetorch.evaluation.run import Run
from facetorch.features.patches import Patches, patches_at, to_square
from facetorch.methods.lattice import LATTICE
from facetorch.methods.mian import PatchChannel
from facetorch.normalize import Normalize
from facetorch.pictures.sheets import TILE, face_tiles
from facetorch.pipeline import MIAN
from tests import study
from tests.pretend_gpu import pretend_gpu

FEW = ["dataset.people=3", "dataset.resolution=240", "reporting.rounds=0"]


def command(*words):
    return main(list(map(str, words)))


@pytest.fixture(autouse=True)
def _no_report(monkeypatch):
    monkeypatch.setattr("facetorch.report.folder.write_report", lambda *_: None)


def test_the_matches_shown_are_the_ones_behind_the_distance(device):
    first, second, other = study.scans()[:3]
    same, different = (facetorch.explain(second, scan, device=str(device)) for scan in (first, other))
    for name in "shape", "texture":
        assert same.distances[name] < different.distances[name]
        assert same.parts[name].distances.mean() == pytest.approx(same.distances[name], rel=2e-3)
    shape = same.parts["shape"]
    gaps = (shape.patches[0] - shape.patches[1]).nan_to_num().flatten(1).norm(dim=1)
    torch.testing.assert_close(gaps, shape.distances, rtol=1e-3, atol=1e-3)
    cut_again = to_square(patches_at(same.faces, shape.xy_mm, Patches()).values, Patches(), torch.nan)
    torch.testing.assert_close(cut_again, shape.patches, rtol=0, atol=0.01, equal_nan=True)


def test_no_tensor_is_made_on_the_default_device(tmp_path):
    records = study.records()[:4]
    run = facetorch.evaluate(records)
    with torch.device("meta"):
        [[own, other]] = facetorch.explain_errors(run, records, count=1)
        own.save(tmp_path / "error.png", other)
        assert next(face_tiles(own.faces)).size == TILE
    assert not own.notes


def test_a_method_that_learns_still_tells_two_scans_apart():
    first, second, other = study.scans()[:3]
    template = Normalize(pose="template")
    same, different = (facetorch.explain(second, scan, LATTICE, normalize=template) for scan in (first, other))
    assert same.distances["shape"] < different.distances["shape"]
    assert same.parts["shape"].distances.median() < min(0.7, different.parts["shape"].distances.median())
    assert "only these scans" in same.notes[0]


@pytest.mark.parametrize(
    "settings",
    [
        ["seed=3", "patches.count=40", "patches.radius_mm=20", "sift.best=7", "dataset.expressions=[puff]"],
        ["method=gervei_2d2pca", "method.components=4", "dataset.train_people=1", "normalize=hotelling"],
        ["method=lattice", "protocol=all_against_all", "dataset.seed=2"],
    ],
    ids=["mian", "2dpca", "lattice"],
)
def test_a_runs_errors_have_the_runs_scores(settings, tmp_path, capsys):
    out = tmp_path / "run"
    assert command("evaluate", *FEW, *settings, "--out", out) == 0
    scores = Run.load(out).scores
    groups = reopen_run(out, ["cache.dir=null"], None).errors(2)
    assert [[each.title.split()[0] for each in group] for group in groups] == [["Same", "Different"]] * 2
    for each in (each for group in groups for each in group):
        row, column = scores.probe_paths.index(each.names[0]), scores.gallery_paths.index(each.names[1])
        stored = {name: float(matrix[row, column]) for name, matrix in scores.channels.items()}
        assert each.distances == pytest.approx(stored, rel=2e-3)

    (out / "explain").mkdir()
    (out / "explain/.facetorch-explain").touch()
    (out / "explain/explanation_07.png").touch()
    assert command("explain", out, "--count", 1) == 0
    assert sorted(path.name for path in out.glob("explain/[!.]*")) == ["explanation_01.png", "index.html"]
    assert "have changed" not in capsys.readouterr().err


def test_a_mislabelled_probe_is_the_worst_error_and_a_changed_scan_is_noticed(tmp_path):
    data = study.write_study(tmp_path / "study", textured=False)
    (data / "bob/2.ply").rename(data / "cat/3.ply")
    run = facetorch.evaluate(data)
    [[own, other]] = facetorch.explain_errors(run, data, count=1)
    assert own.names == (str(data / "cat/3.ply"), str(data / "cat/1.ply"))
    assert other.names[1] == str(data / "bob/1.ply")
    assert (list(own.distances), own.notes) == (["shape"], ())

    study.write_cloud(data / "cat/1.ply", study.scans()[2].points)
    [[own, other]] = facetorch.explain_errors(run, data, count=1)
    assert "have changed" in own.notes[0]
    assert not other.notes


def test_a_run_made_in_python_is_explained_by_the_command(tmp_path, capsys):
    method = PatchChannel(patches=Patches(count=30, samples=9, sphere=False), best=3, seed=5)
    run = facetorch.evaluate(None, method, dataset=Auto(people=2, resolution=240, seed=4), out=tmp_path / "run")
    probe, gallery = run.scores.probe_paths[1], run.scores.gallery_paths[1]
    assert command("explain", tmp_path / "run", probe.split("/")[-1], gallery) == 0
    printed = capsys.readouterr()
    assert f"shape {run.scores.channels['shape'][1, 1]:.4g}" in printed.out
    assert "have changed" not in printed.err

    for words, message in [
        (["seed=1"], "its own settings"),
        (["--channel", "fused"], "this run has shape"),
        (["--count", 0], "1 or more"),
        (["nobody.ply", gallery], "not among the run's probe scans"),
        (["--out", tmp_path / "run"], "holds a run"),
        ([probe], "give two scans"),
    ]:
        assert command("explain", tmp_path / "run", *words) == 1
        assert message in capsys.readouterr().err
    assert (tmp_path / "run/explain/explanation_01.png").is_file()


def test_names_stay_text_and_a_scan_may_lack_texture(tmp_path, capsys):
    first, second = study.scans()[:2]
    a = study.write_cloud(tmp_path / "$x^{$ & 顔.ply", first.points, first.colors)
    b = study.write_cloud(tmp_path / "plain.ply", second.points)
    out = tmp_path / "out"
    assert command("explain", a, b, "--out", out, "--format", "pdf") == 0
    assert "no texture distance" in capsys.readouterr().err
    assert "$x^{$ &amp; 顔.ply" in (out / "index.html").read_text("utf-8")
    assert (out / "explanation_01.pdf").read_bytes().startswith(b"%PDF")

    found = facetorch.explain(a, b)
    [name] = [text for text in found.figure().findobj(Text) if a.name in text.get_text()]
    assert not name.get_parse_math()
    found.save(tmp_path / "pair.PNG")
    if os.name == "posix":
        assert {stat.S_IMODE(path.stat().st_mode) for path in [tmp_path / "pair.PNG", *out.glob("[!.]*")]} == {0o600}
    with pytest.raises(facetorch.FacetorchError, match="must end in"):
        found.save(tmp_path / "pair.txt")


def test_a_blank_texture_or_the_smallest_patch_is_still_drawn(tmp_path):
    first, second = study.scans()[:2]
    blank = facetorch.Scan(second.points, torch.full_like(second.points, 0.5))
    found = facetorch.explain(first, blank)
    assert "texture" not in found.parts
    assert "gallery scan: its colour is left out, because it is blank on the face." in found.notes
    tiny = facetorch.explain(first, second, PatchChannel(patches=Patches(samples=3, count=1, radius_mm=1), best=1))
    found.save(tmp_path / "both.png", tiny)
    assert (tmp_path / "both.png").stat().st_size > 10_000


def test_a_scan_without_a_face_is_named(tmp_path, capsys):
    face = study.write_cloud(tmp_path / "face.ply", study.scans()[0].points)
    line = study.write_cloud(tmp_path / "line.ply", torch.arange(300.0).view(100, 3))
    for words, message in [
        ([face, line], f"{line}: no face found"),
        ([tmp_path / "gone.ply", face], "gone.ply"),
        ([face, face, "patches.frame=sift"], "has no texture"),
        ([tmp_path], "not a finished run"),
    ]:
        assert command("explain", *words, "--out", tmp_path / "out") == 1
        assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_the_readme_picture_can_be_made_and_is_small(tmp_path):
    readme_picture.picture().save(path := tmp_path / "overview.png", optimize=True)
    assert 50_000 < path.stat().st_size < 300_000


@pytest.mark.parametrize("method", [MIAN, LATTICE], ids=["mian", "lattice"])
def test_an_explanation_comes_back_from_a_gpu(method):
    first, second = study.scans()[:2]
    expected = facetorch.explain(first, second, method, device="cpu")
    with pretend_gpu() as device:
        found = facetorch.explain(first, second, method, device=str(device))
        found.figure()
    assert found.distances == pytest.approx(expected.distances, rel=0.02)
