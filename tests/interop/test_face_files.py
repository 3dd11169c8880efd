"""`facetorch normalize` and `export_faces`."""

from dataclasses import replace

import numpy as np
import pytest
import trimesh
from PIL import Image

from facetorch import FaceDataset, FacetorchError, export_faces, read_scan
from facetorch.cli.main import main
from facetorch.datasets import Auto


@pytest.fixture(scope="module")
def exported(study, cache, tmp_path_factory):
    out = tmp_path_factory.mktemp("exported") / "faces"
    assert main(["normalize", str(study), "--out", str(out), f"cache.dir={cache.dir}"]) == 0
    return out


@pytest.fixture(scope="module")
def first(study, cache):
    """The first face's item, and the points and colours of its pixels."""
    item = {name: np.asarray(value) for name, value in FaceDataset(study, cache=cache)[0].items()}
    mask = item["mask"][0]
    rows, columns = mask.nonzero()
    return item, np.stack([columns - 110, 110 - rows, item["depth"][0, mask]], 1), item["colors"][:, mask].T


def test_the_folder_is_private_data_for_facetorch(exported):
    found = [(record.path, record.subject) for record in Auto().records(exported)]
    people = {1: "ann", 2: "ann", 4: "bob", 5: "cat", 6: "cat"}
    assert found == [(str(exported / f"0000{number}.ply"), name) for number, name in people.items()]
    assert not any(path.stat().st_mode & 0o077 for path in (exported, *exported.iterdir()))
    assert "failed" in (exported / "scans.csv").read_text().splitlines()[3]
    assert read_scan(exported / "00005.ply").colors is None and not (exported / "00005_color.png").exists()


@pytest.mark.parametrize(("name", "origin"), [("00001.ply", (0, 0, 0)), ("00001_depth.png", (110, 110, 400))])
def test_facetorch_reads_the_same_face_back(exported, first, name, origin):
    _, points, colors = first
    scan = read_scan(exported / name)
    np.testing.assert_allclose(scan.points.numpy() - origin, points, atol=0.006)
    np.testing.assert_allclose(scan.colors, colors, atol=1e-6)


def test_a_setting_wins_over_the_scale_that_a_png_states(exported):
    stated, doubled = (read_scan(exported / "00001_depth.png", pixel_mm=size).points for size in (None, 2))
    np.testing.assert_allclose(doubled, stated.numpy() * (2, 2, 1))


def test_trimesh_reads_a_surface_that_faces_the_viewer(exported, first):
    item, points, _ = first
    mesh = trimesh.load(exported / "00001.ply", process=False)
    np.testing.assert_allclose(mesh.vertices, points, atol=1e-5)
    assert (mesh.face_normals[:, 2] > 0).all()
    assert (mesh.area_faces * mesh.face_normals[:, 2]).sum() == pytest.approx(len(points), rel=0.03)  # 1 mm pixels
    assert (mesh.metadata["_ply_raw"]["vertex"]["data"]["measured"] == item["measured"][item["mask"]]).all()


def test_open3d_reads_the_mesh_and_the_depth(exported, first):
    open3d = pytest.importorskip("open3d")
    item, points, colors = first
    mesh = open3d.io.read_triangle_mesh(str(exported / "00001.ply"))
    np.testing.assert_allclose(mesh.vertices, points, atol=1e-5)
    np.testing.assert_allclose(mesh.vertex_colors, colors, atol=1e-6)
    assert len(mesh.triangles) > len(points)
    depth = np.asarray(open3d.io.read_image(str(exported / "00001_depth.png")))
    np.testing.assert_allclose(depth[item["mask"][0]] * 0.01 - 400, points[:, 2], atol=0.006)


def test_the_other_images_hold_the_mask_and_the_normals(exported, first):
    item, _, _ = first
    mask, normals = (np.asarray(Image.open(exported / f"00001_{name}.png")) for name in ("mask", "normals"))
    assert ((mask > 0) == item["mask"]).all() and ((mask == 255) == item["measured"]).all()
    np.testing.assert_allclose(normals[mask > 0] / 127.5 - 1, item["normals"][:, mask > 0].T, atol=0.004)


def test_a_second_export_replaces_only_its_own_files(study, cache, tmp_path):
    records = Auto().records(study)
    export_faces(records[:2], tmp_path, formats=["ply"], cache=cache)
    (tmp_path / "notes.txt").write_text("mine")
    labelled = replace(records[4], subject="=1+1", role="probe", columns={"age": "30"})
    export_faces([labelled], tmp_path, formats=["png"], cache=cache)
    names = {"00001_depth.png", "00001_mask.png", "00001_normals.png", "manifest.csv", "scans.csv", "notes.txt"}
    assert {path.name for path in tmp_path.glob("[!.]*")} == names
    [record] = Auto().records(tmp_path)
    assert (record.subject, record.role, record.columns) == ("=1+1", "probe", {"age": "30", "source": labelled.path})
    assert ",'=1+1," in (tmp_path / "manifest.csv").read_text()

    (tmp_path / "manifest.csv").write_text("edited")
    with pytest.raises(FacetorchError, match=r"manifest\.csv would be replaced"):
        export_faces(records[:1], tmp_path, cache=cache)
    assert (tmp_path / "manifest.csv").read_text() == "edited"


def test_an_export_among_its_own_inputs_is_refused(study, exported):
    for data, out in (study, study / "aligned"), (exported / "manifest.csv", exported):
        with pytest.raises(FacetorchError, match="among the scans"):
            export_faces(data, out)
