"""Limits, lying headers and fuzzing: the answer is a scan or a `ScanError`, at little cost."""

import gzip
import io
import json
import struct
import zlib

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from facetorch.errors import ScanError
from facetorch.io import FileReader, is_scan, limits, read_scan
from facetorch.mesh import surface_points
from tests.io.writers import SETTINGS, WRITERS, blob


def ply(count, encoding="binary_little_endian", rest=""):
    axes = "".join(f"property float {axis}\n" for axis in "xyz")
    return f"ply\nformat {encoding} 1.0\nelement vertex {count}\n{axes}{rest}end_header\n".encode() + b"1 2 3 4 5 6\n"


def pcd(count, encoding):
    return f"FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nPOINTS {count}\nDATA {encoding}\n".encode()


def npy(shape):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": shape})
    return file.getvalue() + bytes(64)


def png(side):
    chunks = b"IHDR" + struct.pack(">IIBBBBB", side, side, 16, 0, 0, 0, 0), b"IDAT" + zlib.compress(bytes(9)), b"IEND"
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


DOUBLING = "".join(f"DEF n{n + 1} Group {{ children [USE n{n} USE n{n}] }}\n" for n in range(40))
LIES = {
    "limit.ply": (ply(10**12), "limit is 20,000,000"),
    "short.ply": (ply(19_000_000), "truncated"),
    "text.ply": (ply(19_000_000, "ascii"), "truncated"),
    "few.ply": (ply(1, "ascii"), "left over"),
    "negative.ply": (ply(-1), "bad line"),
    "faces.ply": (ply(1, rest="element face 39000000\nproperty list uchar int vertex_indices\n"), "truncated"),
    "limit.abs": (b"99999 rows\n99999 columns\npixels (flag X Y Z):\n1 2 3 4\n", "limit is 20,000,000"),
    "short.abs.gz": (gzip.compress(b"4000 rows\n4000 columns\npixels (flag X Y Z):\n1 2 3 4\n"), "truncated"),
    "few.abs": (b"1 rows\n1 columns\npixels (flag X Y Z):\n1 1 2 2 3 3 4 4\n", "more than the 4 numbers"),
    "limit.bnt": (struct.pack("<HHdHI", 65535, 65535, -1e9, 0, 5), "limit is 20,000,000"),
    "short.bnt": (struct.pack("<HHdHI", 4000, 4000, -1e9, 0, 80_000_000), "truncated"),
    "limit.pcd": (pcd(10**12, "binary"), "limit is 20,000,000"),
    "short.pcd": (pcd(19_000_000, "binary"), "truncated"),
    "text.pcd": (pcd(19_000_000, "ascii") + b"1 2 3\n", "truncated"),
    "packed.pcd": (pcd(19_000_000, "binary_compressed") + struct.pack("<II2x", 2, 12 * 19_000_000), "damaged"),
    "limit.npy": (npy((10**6, 10**6)), "truncated"),
    "short.npy": (npy((4000, 4000)), "truncated"),
    "limit.png": (png(8000), "limit is 20,000,000"),
    "short.png": (png(4000), "truncated"),
    "short.stl": (bytes(80) + struct.pack("<I", 2**32 - 1) + bytes(50), "truncated"),
    "limit.gltf": (json.dumps({"accessors": [{"count": 10**12}]}).encode(), "limit"),
    "nested.gltf": (b"[" * 100_000, "not glTF"),
    "nested.wrl": (b"#VRML V2.0\n" + b"Group { " * 100_000, "limit is 64"),
    "doubling.wrl": (b"#VRML V2.0\nDEF n0 Group {}\n" + DOUBLING.encode(), "once USE is expanded"),
    "empty.obj": (b"", "empty"),
    "a.docx": (b"PK", "suffix"),
}


@pytest.mark.parametrize("name", LIES)
def test_a_lying_header_is_refused(name, tmp_path):
    content, message = LIES[name]
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ScanError, match=f"{name}: .*{message}"):
        read_scan(tmp_path / name)


@pytest.mark.parametrize("name", ["a.abs.gz", "a.obj.gz", "a.wrz"])
def test_unpacking_stops_at_the_limit(name, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 1 << 20)
    (tmp_path / name).write_bytes(gzip.compress(b"1 rows\n1 columns\npixels\n" + b" " * (2 << 20)))
    with pytest.raises(ScanError, match="unpacks to more than"):
        read_scan(tmp_path / name)


@pytest.mark.parametrize(("name", "module"), [("obj", "obj"), ("xyz", "xyz"), ("vrml1", "vrml")])
def test_formats_without_a_count_have_the_same_limit(name, module, tmp_path, monkeypatch):
    monkeypatch.setattr(f"facetorch.io.{module}.MAX_POINTS", 100)
    with pytest.raises(ScanError, match="limit"):
        read_scan(WRITERS[name](tmp_path, "a", blob()))


def test_what_is_not_a_file(tmp_path):
    (tmp_path / "folder.ply").mkdir()
    for name, message in ("folder.ply", "not a file"), ("gone.ply", "no such file"):
        with pytest.raises(ScanError, match=message):
            read_scan(tmp_path / name)
        assert FileReader().files(str(tmp_path / name)) == [tmp_path / name]


WORDS = [b"-1", b"0", b"99999999999", b"nan", b"1e39", b".5", b"\xff" * 4, b"list ", b"USE a", b"usemtl a\n"]
INSERTS = st.sampled_from([*WORDS, *(bytes([byte]) for byte in b'\0\r\n\t ,;/\\"#{}[]')]) | st.binary(max_size=4)
EDITS = st.lists(
    st.tuples(st.integers(0, 250) | st.integers(0, 9999), st.integers(0, 8), INSERTS), min_size=1, max_size=3
)


@pytest.mark.parametrize("name", [name for name in WRITERS if name not in ("rap3df-2", "depth-tiff", "gltf", "abs.gz")])
def test_fuzzed_files_give_a_sound_scan_or_a_scan_error(name, tmp_path):
    grid = blob(12, 12) if "depth" in name else blob(6, 6)
    path = WRITERS[name](tmp_path, "a", grid.moved(np.eye(3) / 10) if name == "range" else grid)
    files = {file: file.read_bytes() for file in [path, *tmp_path.glob("*.mtl"), *tmp_path.glob("*.json")]}

    @settings(max_examples=60)
    @given(st.sampled_from(list(files)), EDITS, st.booleans())
    def check(file, edits, overwrite):
        data = bytearray(files[file])
        for position, length, insert in edits:
            position %= len(data)
            data[position : position + (len(insert) if overwrite else length)] = insert
        file.write_bytes(data)
        try:
            assert isinstance(is_scan(path), bool) and FileReader().files(str(path))[0] == path
            scan = read_scan(path, **SETTINGS.get(name, {}))
        except ScanError as error:
            assert str(error).startswith(str(path))
            return
        finally:
            file.write_bytes(files[file])
        assert len(scan.points) and scan.points.isfinite().all()
        assert scan.triangles is None or 0 <= scan.triangles.min() <= scan.triangles.max() < len(scan.points)
        assert scan.colors is None or torch.equal(scan.colors, scan.colors.clamp(0, 1))
        assert surface_points(scan, 100)[0].isfinite().all()

    check()
