"""What holds for every format."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.spatial import cKDTree

from facetorch.errors import ScanError
from facetorch.io import FileReader, is_scan, read_scan
from tests.io.writers import OWN_FRAME, SETTINGS, WITHOUT_COLOR, WRITERS, blob

GRID = blob()
EXACT = [name for name in WRITERS if name not in OWN_FRAME]
TEXT = ["ply-ascii", "abs", "obj", "obj-colors", "vrml1", "vrml2", "vrml2-textured", "pcd-ascii", "xyz", "csv", "off"]

_opened = []
sys.addaudithook(lambda event, args: _opened[-1].append(args[0]) if _opened and event == "open" else None)


def read(name, path):
    return read_scan(path, **SETTINGS.get(name, {}))


def assert_same(scan, other):
    for part in ("points", "colors", "triangles", "uv", "image"):
        a, b = getattr(scan, part), getattr(other, part)
        assert (a is None and b is None) or torch.equal(a, b), part


@pytest.mark.parametrize("name", EXACT)
def test_points_colours_and_triangles_come_back(name, tmp_path):
    scan = read(name, WRITERS[name](tmp_path, "a", GRID))
    distances, nearest = cKDTree(GRID.cloud).query(scan.points)
    assert distances.max() < 1e-4
    assert scan.points.dtype == torch.float32 and scan.points.is_contiguous()
    assert len(set(nearest)) == (len(np.unique(GRID.triangles)) if name == "stl" else len(GRID.cloud))
    used = slice(None) if scan.triangles is None else scan.triangles.unique()
    if name in WITHOUT_COLOR:
        assert scan.colors is None
    else:
        np.testing.assert_allclose(scan.colors[used], GRID.cloud_colors[nearest[used]] / 255, atol=1e-3)
    if scan.triangles is not None:
        np.testing.assert_array_equal(nearest[scan.triangles], GRID.triangles)


@pytest.mark.parametrize("name", OWN_FRAME)
def test_images_give_the_surface_that_was_photographed(name, tmp_path):
    grid = blob(120, 100)
    scan = read(name, WRITERS[name](tmp_path, "a", grid))
    truth = OWN_FRAME[name](grid.cloud, grid)
    per_mm = np.ptp(truth[:, 0]) / np.ptp(grid.cloud[:, 0])
    distances, nearest = cKDTree(truth).query(scan.points)
    assert distances.max() / per_mm < 4 and distances.mean() / per_mm < 1.5
    assert np.ptp(scan.points.numpy(), axis=0) == pytest.approx(np.ptp(truth, axis=0), rel=0.08)
    assert np.abs(255 * scan.colors.numpy() - grid.cloud_colors[nearest]).mean() < 3


@pytest.mark.parametrize("name", WRITERS)
def test_a_scan_without_colours(name, tmp_path):
    assert read(name, WRITERS[name](tmp_path, "a", replace(GRID, colors=None))).colors is None


@pytest.mark.parametrize("name", WRITERS)
def test_files_lists_exactly_what_is_opened_and_only_the_scan_is_a_scan(name, tmp_path):
    path = WRITERS[name](tmp_path, "a", GRID)
    _opened.append([])
    try:
        read(name, path)
    finally:
        opened = {Path(file) for file in _opened.pop() if str(file).startswith(str(tmp_path))}
    files = FileReader().files(str(path))
    everything = {file for file in tmp_path.rglob("*") if file.is_file()}
    assert files[0] == path and set(files) == opened == everything
    assert [file for file in everything if is_scan(file)] == [path]


@pytest.mark.parametrize("name", WRITERS)
def test_upper_case_names_in_an_awkward_folder(name, tmp_path):
    path = WRITERS[name](tmp_path, "a.1", GRID)
    clean, folder = read(name, path), tmp_path / "Zoë's [scans] 100%"
    files = FileReader().files(str(path))
    folder.mkdir()
    for file in files:
        shutil.copy(file, folder / file.name.upper())
    assert_same(read(name, folder / path.name.upper()), clean)
    assert is_scan(folder / path.name.upper())


@pytest.mark.parametrize("name", TEXT)
@pytest.mark.parametrize(
    "change",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\n", b"\r"),
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.replace(b"\n", b" \n\n"),
        lambda data: data.replace(b" ", b" \t"),
    ],
    ids=["crlf", "cr", "bom", "blank lines", "tabs"],
)
def test_text_as_other_programs_save_it(name, change, tmp_path):
    path = WRITERS[name](tmp_path, "a", GRID)
    clean = read(name, path)
    for file in (path, *tmp_path.glob("*.mtl")):
        file.write_bytes(change(file.read_bytes()))
    assert_same(read(name, path), clean)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize("colored", [True, False])
def test_truncation_never_invents_a_point_or_a_triangle(name, colored, tmp_path):
    grid = blob(12, 12).moved(np.eye(3) / (10 if name == "range" else 1))
    path = WRITERS[name](tmp_path, "a", grid if colored else replace(grid, colors=None))
    data, whole = path.read_bytes(), read(name, path)
    points = set(map(tuple, whole.points.tolist()))
    refused = 0
    for length in {*range(0, len(data), len(data) // 23), *range(len(data) - 14, len(data))}:
        path.write_bytes(data[:length])
        try:
            scan = read(name, path)
        except ScanError as error:
            assert str(path) in str(error)
            refused += 1
        else:
            assert set(map(tuple, scan.points.tolist())) <= points, length
            assert _triangles(scan) <= _triangles(whole), length
    assert refused


def _triangles(scan):
    corners = [] if scan.triangles is None else scan.points[scan.triangles].tolist()
    return {frozenset(map(tuple, three)) for three in corners if len(set(map(tuple, three))) == 3}


@pytest.mark.parametrize("name", ["ply-ascii", "obj-colors", "vrml1", "xyz", "csv"])
@pytest.mark.parametrize("word", ["nan", "NaN", "-inf", "-nan(ind)", "1e999"])
def test_a_point_that_is_not_finite_goes_with_its_triangles(name, word, tmp_path):
    path = WRITERS[name](tmp_path, "a", GRID)
    whole, lost = read(name, path), 100
    path.write_text(path.read_text().replace(f"{GRID.cloud[lost, 2]:.6f}", word))
    scan = read(name, path)
    assert torch.equal(scan.points, whole.points[torch.arange(len(whole.points)) != lost])
    assert _triangles(scan) == {t for t in _triangles(whole) if tuple(whole.points[lost].tolist()) not in t}


def test_one_colour_all_over_is_no_texture(tmp_path):
    grey = replace(GRID, colors=np.full_like(GRID.colors, 192))
    assert read_scan(WRITERS["ply"](tmp_path, "a", grey)).colors is None


def test_threads_read_the_same(tmp_path):
    jobs = [(name, WRITERS[name](tmp_path, f"scan{index}", GRID)) for index, name in enumerate(WRITERS)]
    with ThreadPoolExecutor(4) as pool:
        for job, scan in zip(jobs, pool.map(lambda job: read(*job), jobs), strict=True):
            assert_same(scan, read(*job))


def test_binary_clouds_wait_for_no_heavy_import(tmp_path):
    code = "import sys, facetorch.io as io; io.read_scan(sys.argv[1]); print({'numba', 'trimesh'} & set(sys.modules))"
    command = [sys.executable, "-c", code, WRITERS["ply-mesh"](tmp_path, "a", GRID)]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "set()\n"
