import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from facetorch import Gallery
from facetorch.cli.config import load_config
from facetorch.cli.main import main
from facetorch.datasets import Auto
from facetorch.gallery.recipe import Setup
from tests.gallery.people import scan_of


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    """`<person>_<take>.npy` in colour, and a manifest in which person 3 is for training and person 4 is absent."""
    folder = tmp_path_factory.mktemp("scans, $(of) people")
    for number, record in enumerate(Auto(people=5, scans_per_person=2, seed=3).records(None)):
        scan = record.read()
        np.save(folder / f"{number // 2}_{number % 2}.npy", np.hstack([scan.points, scan.colors]))
    rows = [f"{person}_{take}.npy,00{person},{('gallery', 'probe')[take]}" for person in range(3) for take in (0, 1)]
    (folder / "manifest.csv").write_text("\n".join(["path,subject,role", *rows, "3_0.npy,t,train", "3_1.npy,t,train"]))
    (folder / "empty.ply").write_bytes(b"")
    return folder


@pytest.fixture(scope="module")
def made(scans, tmp_path_factory):
    path = tmp_path_factory.mktemp("made") / "a=b, c"
    assert main(["enroll", str(path), str(scans), "method=lattice"]) == 0
    return path


@pytest.fixture
def gallery(made, tmp_path):
    return shutil.copytree(made, tmp_path / made.name)


@pytest.fixture
def run(capsys):
    def run(*words, status=0):
        capsys.readouterr()
        code, (out, err) = main([str(word) for word in words]), capsys.readouterr()
        assert code == status, err
        return json.loads(out) if "--json" in words else out + err

    return run


def test_python_and_the_command_line_share_their_defaults():
    config, setup = load_config(["method=learned"]), Setup.new(None, None, None)
    assert Setup.new(config.method, config.normalize, config.dataset.reader) == setup


def test_identify(run, made, scans):
    paths = [scans / name for name in ("1_1.npy", "4_0.npy", "3_0.npy", "empty.ply", "missing.ply")]
    results = run("identify", made, *paths, "--json", status=1)
    assert [result["path"] for result in results] == [str(path) for path in paths]
    assert [result["subject"] for result in results] == ["001", None, None, None, None]
    assert [result["status"] for result in results] == ["ok"] * 3 + ["failed"] * 2
    assert "it is empty" in results[3]["reason"]
    assert sorted(candidate["subject"] for candidate in results[2]["candidates"]) == ["000", "001", "002"]
    assert results[0]["candidates"][0]["distance"] < results[0]["threshold"] < results[1]["candidates"][0]["distance"]
    assert (results[0]["threshold_basis"], results[0]["channels"]) == ("calibrated", ["shape", "texture"])
    text = run("identify", made, *paths[:2], "device=cpu", "--top", 1)
    assert "1_1.npy: is 001" in text
    assert "4_0.npy: unknown" in text
    assert "calibrated for 1% of searches" in text


def test_verify(run, made, scans):
    assert run("verify", made, "002", scans / "2_1.npy", "--json")["accepted"] is True
    assert "rejected as 002" in run("verify", made, "002", scans / "1_1.npy", status=3)
    assert run("verify", made, "002", scans / "empty.ply", "--json", status=1)["accepted"] is False
    assert "nobody is enrolled as '2'" in run("verify", made, "2", scans / "2_1.npy", status=1)
    assert "nobody is enrolled as 't'" in run("verify", made, "t", scans / "3_0.npy", status=1)


def test_frames(run, made, scans):
    frames = scans / "2_0.npy", scans / "2_1.npy"
    assert "2 frames from" in run("verify", made, "002", *frames)
    [result] = run("identify", made, *frames, scans / "empty.ply", "--together", "--json")
    assert (result["subject"], result["frames"]) == ("002", 2) and "it is empty" in result["warning"]


def test_a_new_gallery_is_learned_warns_of_a_match_and_can_be_calibrated(run, scans, tmp_path):
    gallery, study = tmp_path / "g", tmp_path / "study"
    run("enroll", gallery, scans / "0_0.npy", "--subject", "ann")
    assert "it matches 'ann'" in run("enroll", gallery, scans / "0_1.npy", "--subject", "bob", "method=learned")
    for person in range(10):
        (study / str(person)).mkdir(parents=True)
        np.save(study / str(person) / "scan.npy", scan_of(person).points)
    (study / "0" / "bad.ply").write_text("ply")
    text = run("calibrate", gallery, study, status=1)
    assert "Calibrated on 10 scans of 10 people" in text and "bad.ply" in text and "on your own scans" in text
    assert "either DATA" in run("calibrate", gallery, status=1)
    assert "as shipped" in run("calibrate", gallery, "--reset")


def test_enroll_list_and_remove(run, gallery, scans):
    text = run("enroll", gallery, scans / "4_0.npy", scans / "empty.ply", "--subject", "Ada L", status=1)
    assert "Enrolled 1 of 2 scans as Ada L; 1 failed" in text
    assert "empty.ply: it is empty" in text
    assert not Path(os.environ["XDG_CACHE_HOME"]).exists()
    statuses = [row["status"] for row in run("enroll", gallery, scans, "method=lattice", "--json")]
    assert statuses == ["duplicate", "skipped"] * 3 + ["duplicate"] * 2
    counts = {row["subject"]: (row["scans"], row["training_scans"]) for row in run("people", gallery, "--json")}
    assert counts == {"000": (1, 0), "001": (1, 0), "002": (1, 0), "Ada L": (1, 0), "t": (0, 2)}
    assert Gallery(gallery).identify(scans / "4_1.npy")[0].subject == "Ada L"
    assert "3 scans." in run("remove", gallery, "Ada L", "t")
    assert "3 people, 3 scans" in run("people", gallery, "--check")
    assert run("identify", gallery, scans / "4_1.npy", "--json")[0]["subject"] is None


def test_two_files_of_one_name_are_not_taken_for_one_person(run, gallery, scans, tmp_path):
    for folder, name in ("ada", "4_0.npy"), ("bo", "4_1.npy"):
        (tmp_path / folder).mkdir()
        shutil.copy(scans / name, tmp_path / folder / "face.npy")
    assert "1 of 1 scans as face" in run("enroll", gallery, tmp_path / "ada" / "face.npy")
    assert "1 already enrolled" in run("enroll", gallery, tmp_path / "ada")
    assert "say whose it is with --subject" in run("enroll", gallery, tmp_path / "bo", status=1)


def test_a_folder_of_loose_files_says_that_each_is_a_person(run, gallery, scans, tmp_path, caplog):
    (folder := tmp_path / "ada").mkdir()
    for name in "4_0.npy", "4_1.npy":
        shutil.copy(scans / name, folder)
    run("enroll", gallery, folder, "--subject", "ada")
    assert "a different person" not in caplog.text
    run("enroll", gallery, folder, status=1)
    assert "each file is taken for a different person" in caplog.text


def test_a_name_may_start_with_a_tilde(run, made, scans, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(made, "~staff")
    shutil.copy(scans / "1_1.npy", "~new scan.npy")
    assert "is 001" in run("identify", "~staff", "~new scan.npy")
    assert Gallery("~staff").identify("~new scan.npy")[0].subject == "001"


@pytest.mark.parametrize(("option", "value"), [("top", "0"), ("threshold", "nan")])
def test_a_bad_option_is_named_alone(run, made, scans, option, value):
    text = run("identify", made, scans / "1_1.npy", f"--{option}", value, status=1)
    assert f"{option} must be" in text and text.endswith(f", not {value}\n")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["method=mian"], "made with another method (LatticeChannel, not PatchChannel)"),
        (["method.shape.dimensions=5"], "made with method.shape.dimensions="),
        (["normalize=otsu"], "made with normalize.pose=template, not otsu"),
        (["normalize.mirror=false"], "made with normalize.mirror=True"),
        (["protocol=mian"], "galleries do not use"),
        (["normalise.units=m"], "no such setting"),
        (["device=tpu"], "use auto"),
        (["--subject", "x"], "holds 4 people"),
    ],
)
def test_refusals(run, gallery, scans, words, message):
    before = (gallery / "gallery.sqlite").read_bytes()
    assert message in run("enroll", gallery, scans, *words, status=1)
    assert (gallery / "gallery.sqlite").read_bytes() == before


def test_settings_are_remembered_but_files_may_differ(run, scans, tmp_path):
    gallery, settings = tmp_path / "g", ["method=gervei_2dpca", "method.components=5", "normalize.units=mm"]
    run("enroll", gallery, scans / "empty.ply", "method=mian", status=1)  # storing nothing fixes no settings
    assert "Enrolled 3 of 8 scans; 2 kept for training; 3 left out" in run("enroll", gallery, scans, *settings)
    run("enroll", gallery, scans / "4_0.npy", "method.components=5")
    metres = tmp_path / "metres.npy"
    np.save(metres, np.load(scans / "4_0.npy")[:, :3] / 1000)
    assert "no face found" in run("identify", gallery, metres, status=1)
    assert run("identify", gallery, metres, "normalize.units=m", "--json")[0]["subject"] == "4_0"
    assert "Refitted" in run("enroll", gallery, "--refit")


def test_identify_imports_nothing_heavy(made, scans):
    code = "import sys; from facetorch.cli.main import main; main(sys.argv[1:]); print(*sys.modules)"
    words = [sys.executable, "-c", code, "identify", made, scans / "0_1.npy", "device=cpu", "cache.dir=null"]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    assert "is 000" in done.stdout
    assert not {"hydra", "omegaconf", "matplotlib", "trimesh", "kornia", "jinja2", "open3d"} & set(done.stdout.split())
