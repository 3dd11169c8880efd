import json
import os
import re
import shutil
import stat
import subprocess
from base64 import b64decode
from html import unescape
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest
import torch
from PIL import Image

import facetorch
from facetorch.cli.main import main
from facetorch.normalize import prepare
from facetorch.normalize.views import AXES, ROTATIONS
from facetorch.pictures import raw_views, sheets
from facetorch.storage.spreadsheet import read_csv
from tests import study

HOSTILE = "=<b>é$x$ &'.ply" if os.name == "posix" else "=é$x$ &'.ply"


def inspect(*words):
    return main(["inspect", *map(str, words)])


def true_nose(at):
    return np.array([float(study.records()[at].columns[f"nose_true_{axis}"]) for axis in "xyz"])


def cell(image, place):
    left, top = place % sheets.COLUMNS * sheets.CELL[0], place // sheets.COLUMNS * sheets.CELL[1]
    return np.asarray(image)[top:, left:][sheets.GAP // 2 :, sheets.GAP // 2 :][: sheets.SIDE, : 2 * sheets.SIDE]


@pytest.fixture
def data(tmp_path):
    """Six faces, one without texture, a plane and a truncated file."""
    folder = study.write_study(tmp_path / "study")
    study.write_cloud(folder / "cat/2.ply", study.scans()[5].points)
    plane = torch.cartesian_prod(torch.arange(150.0), torch.arange(150.0), torch.tensor([-700.0]))
    study.write_cloud(folder / "ann" / HOSTILE, plane)
    (folder / "bob/cut.ply").write_bytes((folder / "bob/1.ply").read_bytes()[:5000])
    return folder


def test_failed_scans_come_first_and_each_face_is_where_the_table_says(data, tmp_path, device):
    found = facetorch.inspect(data, out := tmp_path / "out", device=str(device))
    rows = sorted(read_csv(out / "scans.csv"), key=lambda row: int(row["number"]))
    assert [Path(row["path"]).name for row in rows[:2]] == [HOSTILE, "cut.ply"]
    assert [row["status"] for row in rows] == ["failed"] * 2 + ["ok"] * 6
    assert (misfits := [float(row["residual_mm"]) for row in rows[2:]]) == sorted(misfits, reverse=True)
    assert (found.failed, found.sheets) == (2, [out / "sheet_001.png"])
    assert len(list(out.glob("raw_*.png"))) == 7

    image = Image.open(found.sheets[0])
    for place, row in list(enumerate(rows))[2:]:
        alone = facetorch.inspect(row["path"], tmp_path / "alone", raw=0, device=str(device))
        tile = cell(image, place)
        assert np.array_equal(tile, cell(Image.open(alone.sheets[0]), 0))
        assert np.abs(np.argwhere((tile[:, : sheets.SIDE] == (208, 2, 27)).all(2)).mean(0) - sheets.SIDE / 2).max() <= 1
        assert (tile[:, sheets.SIDE :] == 255).all() == row["path"].endswith(str(Path("cat/2.ply")))

    page = found.index.read_text("utf-8")
    assert "<b>é" not in page
    assert HOSTILE in unescape(page)
    assert rows[1]["reason"] in unescape(page)
    assert not re.search(r"https?://", page)


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
def test_only_the_owner_can_read_the_pictures(data, tmp_path):
    (out := tmp_path / "shared").mkdir(0o755)
    assert inspect(data / "ann/1.ply", "--out", out) == 0
    assert [stat.S_IMODE(path.stat().st_mode) for path in (*out.glob("*.png"), out / "index.html")] == [0o600] * 3


def test_a_reused_folder_keeps_no_old_picture_and_loses_nothing_else(data, tmp_path, monkeypatch):
    monkeypatch.setattr("facetorch.pictures.inspection.PER_SHEET", 3)
    out = tmp_path / "out"
    assert inspect(data, "--out", out) == 0
    assert len(list(out.glob("sheet_*"))) == 3
    (out / "sheet_mine.png").write_text("mine")
    assert inspect(data, "--out", out, "--only", f"bob{os.sep}2", "--raw", 0) == 0
    assert sorted(path.name for path in out.glob("*.png")) == ["sheet_001.png", "sheet_mine.png"]


@pytest.mark.parametrize("name", ["metrics.json", "job.json", "scans.csv", "index.html", "sheet_1.png"])
def test_a_run_or_a_users_own_file_is_never_replaced(name, tmp_path, capsys):
    (out := tmp_path / "out").mkdir()
    (out / name).write_text("mine")
    assert inspect("dataset.people=1", "--out", out) == 1
    assert "another --out" in capsys.readouterr().err
    assert [(path.name, path.read_text()) for path in out.iterdir()] == [(name, "mine")]


def test_its_own_table_is_not_replaced_while_it_is_the_manifest_or_once_edited(data, tmp_path, capsys):
    out = tmp_path / "out"
    assert inspect(data / "ann/1.ply", "--out", out) == 0
    assert inspect(out / "scans.csv", "--out", out) == 1
    assert "is an input" in capsys.readouterr().err
    assert inspect(out / "scans.csv", "--out", tmp_path / "other") == 0

    (out / "scans.csv").write_text(edited := (out / "scans.csv").read_text().replace("ok", "checked"))
    assert inspect(data / "ann/1.ply", "--out", out) == 1
    assert "has been edited" in capsys.readouterr().err
    assert (out / "scans.csv").read_text() == edited
    (out / "scans.csv").unlink()
    assert inspect(data / "ann/1.ply", "--out", out) == 0


def test_pictures_inside_the_data_are_not_taken_for_scans(data):
    for _ in range(2):
        assert len(facetorch.inspect(data, data / "check", raw=1).scans) == 8


@pytest.mark.parametrize("words", [["--raw", "-1"], ["--only", "nobody"], ["normalise=otsu"], ["a", "b"]])
def test_bad_arguments_get_one_line(words, tmp_path, capsys):
    assert inspect("dataset.people=1", "--out", tmp_path / "out", *words) == 1
    assert capsys.readouterr().err.count("\n") == 1
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("points", [torch.ones(1, 3), torch.ones(50, 3), torch.arange(90.0).view(30, 3) * 1e30])
def test_a_degenerate_scan_is_drawn_as_failed(points, tmp_path):
    found = facetorch.inspect(study.write_cloud(tmp_path / "odd.ply", points), tmp_path / "out")
    assert found.failed == 1
    assert found.sheets[0].is_file()


@pytest.mark.parametrize(("axes", "unit_mm"), [(("y", "z"), 1), (("-y", "-z"), 1000), (("z", "-x"), 10)])
def test_raw_views_give_the_nose_in_the_files_own_units_and_axes(axes, unit_mm):
    rotation, scan = ROTATIONS[AXES.index(axes)], study.scans()[0]
    cloud = prepare(facetorch.Scan.from_arrays(scan.points.numpy() @ rotation / unit_mm, scan.colors))
    nose = true_nose(0) @ rotation / unit_mm
    views = raw_views.raw_views(cloud, rotation)
    clicks = raw_views.click_map(views)
    front, panel = views[0], clicks["panels"][0]
    column, row = (int(along * clicks["cells"] / clicks["pixels"]) for along in front.pixel(nose))
    steps = np.frombuffer(b64decode(panel["heights"]), "<i2").reshape(clicks["cells"], -1)[row, column]
    assert abs(steps * panel["step"] * panel["side"] - rotation[2] @ (nose - panel["centre"])) * unit_mm < 3

    for view in views:  # reading between the ticks gives the same point
        for along, axis in enumerate(np.abs(view.axes[:2]).argmax(1)):
            ticks = sorted((pixel[along], float(text)) for pixel, text in view.ticks(axis))
            assert len(ticks) >= 4
            read = np.polyval(np.polyfit(*zip(*ticks, strict=True), 1), view.pixel(nose)[along])
            assert abs(read - nose[axis]) * unit_mm < 0.01
    left, right = views[2:]
    assert left.pixel(nose)[0] > raw_views.PANEL / 2 > right.pixel(nose)[0]


def test_a_given_nose_zooms_a_room_in():
    scan, nose = study.scans()[0], true_nose(0)
    wall = torch.cartesian_prod(*[torch.linspace(-1500, 1500, 400)] * 2, torch.tensor([nose[2] - 900]).float())
    room = prepare(facetorch.Scan(torch.cat([scan.points, wall]), nose=tuple(nose)))
    assert raw_views.raw_views(room, np.eye(3))[0].side > 3000
    assert raw_views.raw_views(room, np.eye(3), zoom=250)[0].side < 600


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium on the PATH")
def test_a_click_in_a_browser_corrects_a_failed_scan(tmp_path):
    scan = study.scans()[0]
    path = study.write_cloud(tmp_path / "scans" / 'a,"b" <!--.ply', scan.points / 1000, scan.colors)
    strict = ["--out", out := tmp_path / "out", "normalize.max_residual_mm=0.1"]
    assert inspect(path.parent, *strict) == 0
    assert read_csv(out / "scans.csv")[0]["status"] == "failed"

    x, y = raw_views.raw_views(prepare(facetorch.read_scan(path)), np.eye(3))[0].pixel(true_nose(0) / 1000)
    click = """<script>onload = () => {
        const image = document.querySelector(".raw img"), box = image.getBoundingClientRect(), [x, y] = PLACE;
        const scale = box.width / image.naturalWidth;
        image.dispatchEvent(new MouseEvent("click", {clientX: box.left + x * scale, clientY: box.top + y * scale}));
        document.title = document.querySelector("#save").href;
    }</script>""".replace("PLACE", json.dumps([raw_views.LEFT + x, raw_views.TOP + y]))
    (page := out / "clicked.html").write_text((out / "index.html").read_text().replace('loading="lazy"', "") + click)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync window-size=1400,900 dump-dom" + " no-sandbox" * (os.geteuid() == 0)
    command = ["chromium", *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    shown = subprocess.run([*command, page.as_uri()], capture_output=True, text=True, timeout=120).stdout
    (tmp_path / "noses.csv").write_text(unquote(re.search(r"<title>data:[^,]*,(.*)</title>", shown)[1]))

    assert inspect(path.parent, *strict, f"dataset.labels={tmp_path / 'noses.csv'}") == 0
    [row] = read_csv(out / "scans.csv")
    assert row["status"] == "ok"
    assert np.linalg.norm([float(row[f"nose_{axis}"]) * 1000 for axis in "xyz"] - true_nose(0)) < 4
