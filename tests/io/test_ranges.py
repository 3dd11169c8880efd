"""Depth images, range images and the scanners' own formats."""

import json
import os
import pickle

import numpy as np
import pytest
from PIL import Image

from facetorch.errors import ScanError
from facetorch.io import FileReader, is_scan, read_scan
from tests.io.writers import WRITERS, blob

CAMERA = {"fx": 100, "fy": 200, "cx": 4, "cy": 6}
POINT = [(9 - 4) / 100 * 800, (2 - 6) / 200 * 800, 800]


def save(path, pixels=None):
    """By default, 16 x 12 pixels with one measurement."""
    if pixels is None:
        pixels = np.zeros((12, 16), np.uint16)
        pixels[2, 9], pixels[3, 3] = 800, 65535
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, pixels) if path.suffix == ".npy" else Image.fromarray(pixels).save(path)
    return path


@pytest.mark.parametrize(
    ("saved", "scale"),
    [
        (CAMERA, 1),
        ({"width": 16, "height": 12, "intrinsic_matrix": [100, 0, 0, 0, 200, 0, 4, 6, 1], "depth_scale": 4000.0}, 0.25),
        ({"intrinsic": {"intrinsic_matrix": [[100, 0, 4], [0, 200, 6], [0, 0, 1]]}}, 1),
        ({"depth_intrinsics": {"fx": 100, "fy": 200, "ppx": 4, "ppy": 6}, "depth_scale": 0.0002}, 0.2),
    ],
)
def test_camera_files(saved, scale, tmp_path):
    (tmp_path / "camera_intrinsic.json").write_text(json.dumps(saved), "utf-8-sig")
    path = save(tmp_path / "anna" / "depth" / "0.png")
    path.with_suffix(".json").write_text('{"exposure": 3}')
    np.testing.assert_allclose(read_scan(path).points, [np.multiply(POINT, scale)], rtol=1e-6)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".pgm", ".npy"])
def test_settings_override_the_camera_file(suffix, tmp_path):
    (tmp_path / "intrinsics.json").write_text(json.dumps(CAMERA | {"fx": 1}))
    scan = read_scan(save(tmp_path / f"a{suffix}"), intrinsics=(100, 200, 4, 6), depth_step_mm=0.25)
    np.testing.assert_allclose(scan.points, [np.multiply(POINT, 0.25)], rtol=1e-6)


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ("{}", r"dataset\.reader\.intrinsics"),
        ('{"fx": 100,', r"a\.json cannot be read"),
        (json.dumps(CAMERA | {"fx": 0}), "must be positive"),
        (json.dumps(CAMERA | {"width": 640, "height": 360}), "is for 640x360"),
        ("[" * 100_000, r"a\.json cannot be read"),
    ],
    ids=["none", "cut", "zero", "size", "nested"],
)
def test_a_camera_that_cannot_be_used(saved, message, tmp_path):
    (tmp_path / "a.json").write_text(saved)
    with pytest.raises(ScanError, match=message):
        read_scan(save(tmp_path / "a.png"))


@pytest.mark.parametrize(
    ("depth", "color"),
    [
        ("a_depth.png", "a_rgb.bmp"),
        ("Depth_01.png", "Color_01.png"),
        ("depth/01.png", "color/01.bmp"),
        ("a_depth.png", "a.png"),
        ("a.npy", "a.png"),
        ("a.tif", "a_color.png"),
    ],
)
def test_colour_beside_depth(depth, color, tmp_path):
    pixels = np.zeros((24, 32, 3), np.uint8)
    pixels[:10, 14:24, 1] = 255
    path, texture = save(tmp_path / depth), save(tmp_path / color, pixels)
    assert read_scan(path, intrinsics=(1, 1, 0, 0)).colors.tolist() == [[0, 1, 0]]
    assert is_scan(path) and not is_scan(texture)


def test_colour_of_another_shape_is_left_out(tmp_path):
    color = save(tmp_path / "a_color.png", np.zeros((9, 16, 3), np.uint8))
    for texture in None, color:
        scan = read_scan(save(tmp_path / "a_depth.png"), texture, intrinsics=(1, 1, 0, 0))
        assert scan.colors is None and scan.warnings[0].startswith("its colour is left out, because it is 16x9")


def test_a_colour_picture_is_not_depth(tmp_path):
    with pytest.raises(ScanError, match="colour picture"):
        read_scan(save(tmp_path / "b.png", blob().colors), intrinsics=(1, 1, 0, 0))


def test_orthographic_images(tmp_path):
    path = save(tmp_path / "a.png")
    assert read_scan(path, pixel_mm=0.5, depth_step_mm=0.25).points.tolist() == [[4.5, 4.5, 200]]
    assert read_scan(path, pixel_mm=0.5, depth_step_mm=0.25, nearer="lower").points.tolist() == [[4.5, 4.5, -200]]
    with pytest.raises(ScanError, match="depth_step_mm"):
        read_scan(path, pixel_mm=0.5)


def test_arrays_of_points(tmp_path):
    grid = blob()
    for array in (grid.cloud, grid.cloud.T, grid.points, np.asfortranarray(grid.cloud).astype(">f8")):
        np.testing.assert_allclose(read_scan(save(tmp_path / "a.npy", array)).points, grid.cloud, rtol=1e-6)


def test_pickles_are_never_loaded(tmp_path, monkeypatch):
    path = save(tmp_path / "a.npy", np.full((20, 3), None))
    monkeypatch.setattr(pickle, "load", lambda *args, **kwargs: pytest.fail("a pickle was loaded"))
    with pytest.raises(ScanError, match="not a NumPy array of numbers"):
        read_scan(path)


@pytest.mark.parametrize(("stem", "texture"), [("02463d99", "02463d100.ppm"), ("04201d08", "04201d09.ppm")])
def test_frgc_textures_have_the_next_number(stem, texture, tmp_path):
    path = WRITERS["abs.gz"](tmp_path, stem, blob())
    assert FileReader().files(str(path)) == [path, tmp_path / texture]


def test_frgc_numbers_that_straddle_blocks(tmp_path):
    grid = blob(200, 160)
    np.testing.assert_allclose(read_scan(WRITERS["abs.gz"](tmp_path, "a", grid)).points, grid.cloud, atol=1e-5)


def test_rap3df_codes_become_millimetres(tmp_path):
    codes = np.zeros((149, 119), "<u2")
    codes[1, 59], codes[74, 59], codes[74, 60] = 130, 60, 127
    codes.tofile(tmp_path / "k1_box_xyz_depth.data")
    expected = [[0, 73 / 365 * 1040, -1040], [0, 0, -752], [1020 / 365, 0, -1020]]
    np.testing.assert_allclose(read_scan(tmp_path / "k1_box_xyz_depth.data").points, expected, rtol=1e-6)


def test_stray_files_are_not_scans(tmp_path):
    for name in ("._a.ply", ".DS_Store", "Thumbs.db", "a.mtl", "k1_box_xyz_ir.data", "k1_box_xy_depth.data", "b.png"):
        (tmp_path / name).write_bytes(b"\0\5\x16\7")
    (tmp_path / "folder.ply").mkdir()
    save(tmp_path / "a_ir.png"), save(tmp_path / "a.npy", np.ones((68, 3)))
    assert not any(map(is_scan, tmp_path.iterdir()))


def test_damaged_scans_are_still_scans(tmp_path):
    for name in ("a.ply", "a_depth.png", "a.npy", "a.xyz", "a.abs.gz"):
        (tmp_path / name).write_bytes(b"junk")
    assert all(map(is_scan, tmp_path.iterdir()))


def test_a_texture_added_later_is_found(tmp_path):
    grid = blob()
    path = WRITERS["bnt"](tmp_path, "a", grid)
    (tmp_path / "a.png").unlink()
    os.utime(tmp_path, (1e9, 1e9))
    assert read_scan(path).colors is None
    Image.fromarray(grid.colors).save(tmp_path / "A.Png")
    assert read_scan(path).colors is not None


def test_a_damaged_range_image_is_a_scan_and_a_picture_of_an_orange_is_not(tmp_path):
    (tmp_path / "a_Range.png").write_bytes(b"\x89PNG")
    Image.new("RGB", (20, 20), "orange").save(tmp_path / "orange.png")
    assert is_scan(tmp_path / "a_Range.png")
    assert not is_scan(tmp_path / "orange.png")
