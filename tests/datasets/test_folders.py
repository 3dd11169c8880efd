from pathlib import Path

import pytest

from facetorch.datasets import Auto
from facetorch.errors import FacetorchError
from facetorch.evaluation.protocols import Roles


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("not a table of points")


def listed(data):
    return [(record.subject, Path(record.path).name) for record in Auto().records(data)]


def test_a_folder_a_person_in_natural_order_without_strays(tmp_path):
    touch(tmp_path, "p10/a.ply", "p2/scan10.PLY", "p2/Scan9.obj", "p2/visit 2/x.abs.gz", "007/04201d10.abs")
    touch(tmp_path, ".DS_Store", "README.txt", "p2/._scan10.PLY", "p2/Scan9.jpg", "p2/Thumbs.db", "__MACOSX/p2/a.ply")
    (tmp_path / "p2/loop").symlink_to(tmp_path)
    expected = [
        ("007", "04201d10.abs"),
        ("p2", "Scan9.obj"),
        ("p2", "scan10.PLY"),
        ("p2", "x.abs.gz"),
        ("p10", "a.ply"),
    ]
    assert listed(tmp_path) == expected


def test_loose_scans_are_named_after_their_files(tmp_path):
    touch(tmp_path, "Dr. Ann.abs.gz", "bo.ply")
    assert listed(tmp_path) == [("bo", "bo.ply"), ("Dr. Ann", "Dr. Ann.abs.gz")]
    assert listed(tmp_path / "bo.ply") == [("bo", "bo.ply")]


def test_a_table_of_points_is_a_scan_not_a_manifest(tmp_path):
    (tmp_path / "ann.csv").write_text("x,y,z\n" + "1.5,2.5,3.5\n" * 500)
    assert listed(tmp_path / "ann.csv") == [("ann", "ann.csv")]


@pytest.mark.parametrize(
    ("names", "data", "message"),
    [
        ([], "gone", "no such file"),
        (["a/notes.txt"], "", "no manifest.csv and no scans"),
        (["a/1.ply", "2.ply"], "", r"2\.ply: is in no person's folder"),
        (["Fall2003range/04201d10.abs", "Fall2003range/04202d10.abs"], "", "add dataset=frgc"),
        (["rap3df_data/P0/k1_box_xyz_depth.data"], "", "add dataset=rap3df"),
        (["a.jpg"], "a.jpg", "neither a manifest"),
    ],
)
def test_other_data_is_refused(tmp_path, names, data, message):
    touch(tmp_path, *names)
    with pytest.raises(FacetorchError, match=message):
        listed(tmp_path / data)


def test_a_setting_that_would_do_nothing_is_refused(tmp_path):
    with pytest.raises(FacetorchError, match=r"dataset\.noise_mm is for the built-in faces"):
        Auto(noise_mm=1).records(tmp_path)
    with pytest.raises(FacetorchError, match=r"dataset\.labels needs DATA"):
        Auto(labels="labels.csv").records(None)


def test_labels_go_to_the_scans_that_they_name(tmp_path, caplog):
    touch(tmp_path, "01/a.ply", "01/b.ply", "02/a.ply")
    (tmp_path / "labels.csv").write_text(
        "Path;Subject;Expression;Age\n01\\A;1;Smile;30\nb.obj;02;;31\n03/b.ply;3;sad;32"
    )
    found = [(record.subject, record.expression, record.columns) for record in Auto().records(tmp_path)]
    assert found == [("01", "smile", {"age": "30"}), ("02", "", {"age": "31"}), ("02", "", {})]
    assert "line 4: no scan is named '03/b.ply'" in caplog.text


@pytest.mark.parametrize(
    ("rows", "message"), [("a,smile", "fits 2 scans"), ("c,smile", "no row names"), ("1/a,smile\n1/a,sad", "line 2")]
)
def test_doubtful_labels_are_refused(tmp_path, rows, message):
    touch(tmp_path, "1/a.ply", "2/a.ply")
    (tmp_path / "mine.csv").write_text(f"path,expression\n{rows}")
    with pytest.raises(FacetorchError, match=message):
        Auto(labels=str(tmp_path / "mine.csv")).records(tmp_path)


def test_labels_tell_apart_dotted_names_and_extensions(tmp_path):
    touch(tmp_path, "1/ann.ply", "1/ann.lee.ply", "1/b.obj", "1/b.ply")
    (tmp_path / "labels.csv").write_text("path,expression\nann.lee,smile\nB.OBJ,sad\nb.ply,neutral")
    found = {Path(record.path).name: record.expression for record in Auto().records(tmp_path)}
    assert found == {"ann.ply": "", "ann.lee.ply": "smile", "b.obj": "sad", "b.ply": "neutral"}


@pytest.mark.parametrize("rows", ["1/a,Bo\n2/a,bo", "1/a,Bo\n2/a,ANN"])
def test_labels_do_not_split_a_person_by_letter_case(tmp_path, rows):
    touch(tmp_path, "1/a.ply", "2/a.ply", "ann/b.ply")
    (tmp_path / "labels.csv").write_text(f"path,subject\n{rows}")
    with pytest.raises(FacetorchError, match=r"line 3.*letter case"):
        Auto().records(tmp_path)


def test_a_flat_folder_is_told_why_it_has_no_probe(tmp_path):
    touch(tmp_path, "ann_1.ply", "ann_2.ply")
    with pytest.raises(FacetorchError, match="another person, such as 'ann_1': give a subfolder"):
        Roles().split(Auto().records(tmp_path))
    with pytest.raises(FacetorchError, match="only one scan"):
        Roles().split(Auto().records(tmp_path / "ann_1.ply"))


def test_a_name_that_starts_with_a_tilde_is_no_home_folder(tmp_path, monkeypatch):
    touch(tmp_path, "~old scans/ann/1.ply")
    monkeypatch.chdir(tmp_path)
    assert listed(Path("~old scans")) == [("ann", "1.ply")]
