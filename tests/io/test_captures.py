"""Depth frames and camera files as cameras' tools save them."""

import json

import cv2
import numpy as np
import OpenEXR
import pandas as pd
import pytest
from PIL import Image

from facetorch.datasets import Auto, Bosphorus
from facetorch.errors import FacetorchError, ScanError
from facetorch.io import FileReader, is_scan, read_scan
from tests.io.frames import CAMERA, MATRIX, ball, points_of
from tests.io.writers import WRITERS, blob

DEPTH, COLOR = ball()
POINTS = points_of(DEPTH)
BY_ROWS = np.ravel(MATRIX).tolist()
FOURFOLD_BY_COLUMNS = [600, 0, 0, 0, 604, 0, 316, 244, 1]
OTHER = {"width": 160, "height": 120, "fx": 99, "fy": 99, "cx": 80, "cy": 60}
VIEWER_CSV = (
    "Frame Info:\nType,Depth\nResolution x,160\nResolution y,120\n\nIntrinsic:,\nFx,150\nFy,151\nPPx,79\nPPy,61\n"
)


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        Image.fromarray(content).save(path)
    elif isinstance(content, bytes):
        path.write_bytes(content)
    else:
        path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def check(path, expected=POINTS, atol=1e-3, **settings):
    scan = read_scan(path, **settings)
    np.testing.assert_allclose(scan.points, expected, atol=atol)
    assert scan.warnings == ()
    return scan


CAMERA_FILES = {
    "Record3D": ("metadata.json", {"w": 640, "h": 480, "dw": 160, "dh": 120, "K": FOURFOLD_BY_COLUMNS}),
    "Polycam": ("cameras/007.json", {"width": 320, "height": 240, "fx": 300, "fy": 302, "cx": 158, "cy": 122}),
    "TrueDepth": (
        "depth/007.json",
        {"width": 160, "height": 120, "intrinsic_matrix": FOURFOLD_BY_COLUMNS}
        | {"intrinsic_matrix_reference_dimensions": [640, 480]},
    ),
    "TrueDepth, nested": (
        "calibration.json",
        {
            "data": {
                "intrinsicMatrix": FOURFOLD_BY_COLUMNS,
                "intrinsicMatrixReferenceDimensions": {"width": 640, "height": 480},
            }
        },
    ),
    "BOP scene": (
        "scene_camera.json",
        {"6": {"cam_K": FOURFOLD_BY_COLUMNS}, "7": {"cam_K": BY_ROWS, "depth_scale": 1.0}},
    ),
    "two streams": ("camera.json", {"color": OTHER, "depth": {"intrinsics": CAMERA}}),
    "aligned to colour": ("camera.json", {"depth": OTHER | {"width": 128}, "color": CAMERA}),
    "prefixes": ("camera.json", {"color_intrinsics": [9, 9, 8, 6], "depth_intrinsics": [150, 151, 79, 61]}),
    "bare matrix": ("intrinsics.json", MATRIX),
    "ROS": ("camera_info.yaml", f"image_width: 160\nimage_height: 120\ncamera_matrix:\n  rows: 3\n  data: {BY_ROWS}\n"),
    "ROS topic": ("camera_info.yaml", f"height: 120\nwidth: 160\nD: [0.0, 0.0]\nK: {BY_ROWS}\nroi:\n  width: 0\n---\n"),
    "OpenCV": ("calibration.yml", f"%YAML:1.0\n---\ncamera_matrix: !!opencv-matrix\n  dt: d\n  data: {BY_ROWS}\n"),
    "ScanNet": ("intrinsic/intrinsic_depth.txt", "1.5e+02 0 79 0\n0 151 61 0\n0 0 1 0\n0 0 0 1\n"),
    "matrix as CSV": ("camera_matrix.csv", "150.0, 0.0, 79.0\r\n0.0, 151.0, 61.0\r\n0.0, 0.0, 1.0"),
    "typed": ("intrinsics.txt", "fx = 150\nfy: 151\ncx 79\ncy\t61,0\n"),
}


@pytest.mark.parametrize("name", CAMERA_FILES)
def test_camera_files(name, tmp_path):
    camera = put(tmp_path / CAMERA_FILES[name][0], CAMERA_FILES[name][1])
    path, color = put(tmp_path / "depth/007.png", DEPTH), put(tmp_path / "images/007.jpg", COLOR)
    assert check(path).colors is not None
    assert set(FileReader().files(path)) == {path, camera, color}
    records = Auto().records(tmp_path)
    assert [record.path for record in records] == [str(path)] and Auto().skipped(tmp_path, records) == []


def test_azure_kinects_factory_calibration(tmp_path):
    cameras = [
        {
            "Purpose": f"CALIBRATION_CameraPurpose{purpose}",
            "Intrinsics": {"ModelParameters": [0.5, 0.5, f, f] + [0] * 10},
        }
        for purpose, f in (("PhotoVideo", 0.9), ("Depth", 0.5))
    ]
    put(tmp_path / "calibration.json", {"CalibrationInformation": {"Cameras": cameras}})
    corner = read_scan(put(tmp_path / "a.png", np.full((288, 320), 256, np.uint16))).points[0]
    np.testing.assert_allclose(corner, [-159.5, -165.5, 256])


@pytest.mark.parametrize(("stated", "step_mm"), [(0.0001, 0.1), (0.1, 0.1), (0.125, 0.125), (5000, 0.2), (2, 2)])
def test_depth_scales_hold_with_the_intrinsics_setting_too(stated, step_mm, tmp_path):
    path = put(tmp_path / "a.png", DEPTH)
    put(tmp_path / "camera.json", CAMERA | {"depth_scale": stated})
    check(path, POINTS * step_mm)
    put(tmp_path / "camera.json", {"width": 150, "height": 120, "fx": 0, "depth_scale": stated})
    check(path, POINTS * step_mm, intrinsics=(150, 151, 79, 61))


def test_an_export_in_metres_is_not_in_the_cameras_steps(tmp_path):
    put(tmp_path / "camera.json", CAMERA | {"depth_scale": 0.0001})
    np.save(tmp_path / "a.npy", DEPTH / 1000)
    check(tmp_path / "a.npy")


@pytest.fixture
def folder(tmp_path):
    return put(tmp_path / "intrinsics.json", CAMERA).parent


def test_images_whose_values_pillow_would_change(folder):
    cv2.imwrite(str(folder / "grey.png"), np.dstack([DEPTH] * 3))
    cv2.imwrite(str(folder / "red.png"), np.dstack([0 * DEPTH, 0 * DEPTH, DEPTH, 0 * DEPTH + 65535]))
    put(folder / "binary.pgm", b"P5\n# depth\n160 120\n4095\n" + DEPTH.astype(">u2").tobytes())
    put(folder / "plain.pgm", "P2 160 120 4095\n" + " ".join(map(str, DEPTH.ravel())))
    put(folder / "float.pfm", DEPTH.astype(np.float32))
    cv2.imwrite(str(folder / "photo.png"), COLOR.astype(np.uint16) * 257)
    records = Auto().records(folder)
    assert [record.subject for record in records] == ["binary", "float", "grey", "plain", "red"]
    for record in records:
        check(record.path)


@pytest.mark.parametrize(
    ("names", "dtype", "compression"),
    [
        ("R", "f4", "NO"),
        ("Y", "f2", "PIZ"),
        ("R G B", "f4", "ZIP"),
        ("ViewLayer.Depth.Z", "f4", "ZIPS"),
        ("Z", "f2", "RLE"),
    ],
)
def test_exr(names, dtype, compression, folder):
    metres = np.where(DEPTH > 0, DEPTH / 1000, np.inf).astype(dtype)
    channels = {"A": np.ones_like(metres)} | dict.fromkeys(names.split(), metres)
    if "Z" in names:
        channels["R"] = COLOR[..., 0].astype(dtype)
    path = folder / "a.exr"
    OpenEXR.File({"compression": getattr(OpenEXR, f"{compression}_COMPRESSION")}, channels).write(str(path))
    check(path, POINTS / 1000, atol=3e-4)
    for length in 30, path.stat().st_size // 2:
        with pytest.raises(ScanError, match="truncated"):
            read_scan(put(folder / "cut.exr", path.read_bytes()[:length]))


@pytest.mark.parametrize(
    ("name", "metadata", "dtype"),
    [("a_Depth", "a_Depth_metadata.csv", "<u2"), ("a_Depth_10.5", "a_Depth_metadata_10.5.txt", "<f4")],
)
def test_raw_snapshots_do_not_take_their_preview_for_colour(name, metadata, dtype, tmp_path):
    path = put(tmp_path / f"{name}.raw", DEPTH.astype(dtype).tobytes())
    with pytest.raises(ScanError, match="width and height"):
        read_scan(path)
    put(tmp_path / metadata, VIEWER_CSV)
    put(tmp_path / f"{name}.png", COLOR)
    put(tmp_path / "b_Color.raw", COLOR.tobytes())
    assert [record.path for record in Auto().records(tmp_path)] == [str(path)]
    assert check(path).colors is None
    with pytest.raises(ScanError, match="truncated"):
        read_scan(put(path, path.read_bytes()[:-320]))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"sep": ";", "decimal": ","},
        {"sep": "\t", "encoding": "utf-16"},
        {"sep": " ", "na_rep": "nan"},
        {"header": True, "index": True},
        {"quoting": 1},
        {"lineterminator": ",\r\n"},
    ],
    ids=str,
)
def test_tables_of_depth(options, folder):
    table = pd.DataFrame(np.where(DEPTH > 0, DEPTH / 1000, np.nan))
    table.to_csv(folder / "a.csv", **({"header": False, "index": False} | options))
    assert is_scan(folder / "a.csv")
    check(folder / "a.csv", POINTS / 1000, atol=1e-6)


def test_a_title_above_depth_is_skipped_and_a_slip_in_the_first_row_is_not(folder):
    rows = "".join(",".join(map(str, row)) + "\n" for row in DEPTH)
    names = ",".join(f"V{column}" for column in range(160))
    for top in f"Frame 1{',' * 159}\n{',' * 159}\n", f"{names}\n", "# depth in mm\n\n":
        check(put(folder / "a.csv", top + rows))
    with pytest.raises(ScanError, match="line 1: 'about 0' is not a number"):
        read_scan(put(folder / "a.csv", f"about {rows}"))


def test_a_table_with_a_short_row_is_refused_and_one_of_scores_is_no_scan(tmp_path):
    path = put(tmp_path / "scores.csv", ("0.5," * 59 + "0.5\n") * 300 + "0.5,0.5\n")
    assert not is_scan(path)
    with pytest.raises(ScanError, match="line 301 does not have the 60 columns"):
        read_scan(path)


def test_eight_bits_are_refused_unless_a_step_is_set(folder):
    path = put(folder / "a_depth.png", (DEPTH // 4).astype(np.uint8))
    for attempt in read_scan, Auto().records, lambda path: Auto().records(path.parent):
        with pytest.raises(FacetorchError, match="only 8 bits"):
            attempt(path)
    check(path, points_of(DEPTH // 4 * 4), depth_step_mm=4)


@pytest.mark.parametrize(
    ("keyword", "values"),
    [
        ("NCOFF", "255 0 51 255 0 0.6 0.8"),
        ("NCOFF", "0 0.6 0.8 255 0 51"),
        ("CNOFF", "0 0.6 0.8 1 0 0.2 1"),
        ("NCSTOFF", "255 0 51 255 0 0.6 0.8 0.5 0.5"),
        ("STCNOFF", "0 0.6 0.8 255 0 51 255 0.5 0.5"),
        ("CSTOFF", "255 0 51 255 0.5 0.5"),
        ("NSTOFF", "0 0.6 0.8 0.5 0.5"),
    ],
)
def test_off_headers(keyword, values, tmp_path):
    rows = f"1 0 0 {values}\n0 1 0 {values}\n0 0 1 {values.replace(' 51', ' 9').replace('0.2', '0')}\n"
    scan = read_scan(put(tmp_path / "a.off", f"{keyword}\n3 1 0\n{rows}3 0 1 2\n"))
    np.testing.assert_array_equal(scan.points, np.eye(3))
    assert scan.colors[0].tolist() == pytest.approx([1, 0, 0.2]) if "C" in keyword else scan.colors is None


@pytest.mark.parametrize("top", ["//X,Y,Z\n2\n", "//X Y Z\n2\n", "2\nx,y,z\n", "X,Y,Z\nmm,mm,mm\n2,,\n"])
def test_count_lines(top, tmp_path):
    check(put(tmp_path / "a.csv", f"{top}1,2,3\n4,5,6\n"), [[1, 2, 3], [4, 5, 6]])


def test_a_count_line_reveals_truncation(tmp_path):
    with pytest.raises(ScanError, match="3 points promised, 2 found"):
        read_scan(put(tmp_path / "a.csv", "//X,Y,Z\n3\n1,2,3\n4,5,6\n"))


def test_a_search_counts_landmarks_and_unknown_formats_as_skipped(tmp_path):
    scan = WRITERS["obj"](tmp_path, "a", blob())
    rows = "".join(f"{n}.5 1 2\n" for n in range(72))
    header = "ply\nformat ascii 1.0\nelement vertex 72\n" + "".join(f"property float {axis}\n" for axis in "xyz")
    skipped = [
        put(tmp_path / "b.ply", f"{header}end_header\n{rows}"),
        put(tmp_path / "c.xyz", rows),
        put(tmp_path / "d.off", f"OFF\n72 0 0\n{rows}"),
        put(tmp_path / "e_Landmarks.xyz", rows * 7),
        put(tmp_path / "f.fbx", "unknown"),
        put(tmp_path / "g_depth.jpg", COLOR),
    ]
    put(tmp_path / "README.txt", "notes")
    records = Auto().records(tmp_path)
    assert [record.path for record in records] == [str(scan)]
    assert Auto().skipped(tmp_path, records) == skipped


def test_bosphorus_leaves_out_ignored_scans(tmp_path):
    kept, ignored = put(tmp_path / "bs000_N_N_0.bnt", "-"), put(tmp_path / "bs000_IGN_INV_0.bnt", "-")
    put(tmp_path / "bs000_N_N_0.png", COLOR)
    records = Bosphorus().records(tmp_path)
    assert [record.path for record in records] == [str(kept)] and Bosphorus().skipped(tmp_path, records) == [ignored]


def test_bu3dfes_raw_surface_has_the_cropped_ones_texture(tmp_path):
    shape = (
        "#VRML V2.0 utf8\nShape { geometry IndexedFaceSet { coord Coordinate { point [1 0 0, 0 1 0, 0 0 1] }"
        " texCoord TextureCoordinate { point [0.5 0.5, 0 0, 1 1] } coordIndex [0 1 2 -1] } }"
    )
    put(tmp_path / "F0001_NE00WH_F3D.bmp", COLOR)
    scan = read_scan(put(tmp_path / "F0001_NE00WH_RAW.wrl", shape))
    np.testing.assert_allclose(scan.colors[0] * 255, [200, 140, 110], atol=1e-3)
