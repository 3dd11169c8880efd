"""`facetorch embed` and `facetorch.embed`."""

import subprocess
import sys

import numpy as np
import pytest

import facetorch
from facetorch.cli.main import main
from facetorch.datasets import Auto
from facetorch.evaluation.protocols import AllAgainstAll
from facetorch.features import batches
from facetorch.methods.learned import LEARNED, LearnedChannel


@pytest.fixture
def command(cache):
    return lambda data, out, *words: main(["embed", str(data), "--out", str(out), f"cache.dir={cache.dir}", *words])


def test_the_files_cosines_are_a_runs_scores(study, cache, command, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(batches, "MOST_FACES", 4)
    assert command(study, tmp_path / "new/faces.npz") == 0
    printed = capsys.readouterr()
    assert "Scans: 6. Failed: 1." in printed.out and "bob/1.ply" in printed.err
    assert not (tmp_path / "new/faces.npz").stat().st_mode & 0o077
    with np.load(tmp_path / "new/faces.npz") as file:
        saved = dict(file)
    run = facetorch.evaluate(study, LEARNED, protocol=AllAgainstAll(), cache=cache)
    assert saved["paths"].tolist() == list(run.scores.probe_paths)
    assert saved["subjects"].tolist() == ["ann", "ann", "bob", "bob", "cat", "cat"]
    counted = run.scores.mask.numpy()
    for name, missing in ("shape", [2]), ("texture", [2, 4, 5]):
        assert np.isnan(saved[name]).all(1).nonzero()[0].tolist() == missing
        assert np.isnan(saved[f"{name}_quality"]).nonzero()[0].tolist() == missing
        assert 0 < np.nanmin(saved[f"{name}_quality"]) <= np.nanmax(saved[f"{name}_quality"]) < 1
        distances = 1 - saved[name] @ saved[name].T
        np.testing.assert_allclose(distances[counted], run.scores.channels[name].numpy()[counted], atol=1e-4)
    np.testing.assert_equal(facetorch.embed(study, cache=cache), saved)


def test_rows_follow_the_datas_order_and_come_from_the_cache(study, cache, monkeypatch):
    records = [record for record in Auto().records(study) if record.subject == "cat"]
    first = facetorch.embed(records, cache=cache)
    assert list(first) == ["paths", "subjects", "shape", "shape_quality"]
    monkeypatch.setattr(LearnedChannel, "describe", None)
    again = facetorch.embed([records[1], records[0], records[1]], cache=cache)
    np.testing.assert_equal(again["shape"], first["shape"][[1, 0, 1]])


def test_the_command_imports_no_mesh_library():
    code = "import sys, facetorch.cli.interop; sys.exit('trimesh' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_only_its_own_file_is_replaced(study, command, tmp_path, capsys):
    out = tmp_path / "faces.npz"
    assert command(study / "ann/1.ply", out) == command(study / "ann", out) == 0
    assert len(np.load(out)["shape"]) == 2
    np.savez(out, mine=[1])
    assert command(study, out) == 1
    assert "would be replaced" in capsys.readouterr().err and list(np.load(out)) == ["mine"]


@pytest.mark.parametrize(
    ("data", "name", "words", "message"),
    [
        ("", "faces.csv", [], "ends in .npz"),
        ("", "faces.npz", ["method=lattice"], "use method=learned"),
        ("", "faces.npz", ["method.shape.weights=missing.safetensors"], "missing.safetensors"),
        ("bob/1.ply", "faces.npz", [], "all 1 scans failed"),
    ],
)
def test_bad_input_gets_one_line_and_no_file(study, command, tmp_path, capsys, data, name, words, message):
    assert command(study / data, tmp_path / name, *words) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert message in line and not any(tmp_path.iterdir())
