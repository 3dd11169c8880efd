"""The dialects of OBJ, PLY, VRML and glTF, and how their textures are found."""

import gzip
import json
import struct

import numpy as np
import pytest
from PIL import Image

from facetorch.errors import ScanError
from facetorch.io import FileReader, read_scan
from facetorch.mesh import surface_points
from tests.io.writers import WRITERS, blob

RED, GREEN, BLUE, WHITE = [1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 1]
SQUARE = [[0, 0, 1], [1, 0, 1], [1, 1, 1], [0, 1, 1]]
CORNER_COLORS = [BLUE, WHITE, GREEN, RED]
VERTICES = "v 0 0 1\nv 1 0 1\nv 1 1 1\nv 0 1 1\n"
TEXTURED = VERTICES + "vt 0 0\nvt 1 0\nvt 1 1\nvt 0 1\nusemtl skin\nf 1/1 2/2 3/3 4/4\n"
POINTS = "point [0 0 1, 1 0 1, 1 1 1, 0 1 1]"


def save(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def image(path, pixels=((RED, GREEN), (BLUE, WHITE))):
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(255 * np.array(pixels, np.uint8)).save(path)
    return path


@pytest.mark.parametrize(
    "faces",
    [
        "f 1 2 3 4\n",
        "f 1 2 3 4",
        "f -4 -3 -2 -1\n",
        "vn 0 0 1\nf 1//1 2//1 3//1\ng f 9\nf 1/1/1 3/1/1 4/1/1 # 5\n",
        "l 1 2\nf 1 2\n  f 1 2 \\\r\n 3 4\n",
    ],
)
def test_obj_faces(faces, tmp_path):
    scan = read_scan(save(tmp_path / "a.obj", VERTICES + faces))
    assert scan.points.tolist() == SQUARE and scan.triangles.tolist() == [[0, 1, 2], [0, 2, 3]]


def test_obj_without_faces_is_a_cloud_even_when_gzipped(tmp_path):
    scan = read_scan(save(tmp_path / "a.obj.gz", gzip.compress(VERTICES.encode())))
    assert scan.points.tolist() == SQUARE and scan.triangles is None


@pytest.mark.parametrize("face", ["f 1 2 5", "f 0 1 2", "f -5 1 2", "f 1 2 99999999999999999999"])
def test_a_face_that_points_nowhere_is_refused(face, tmp_path):
    with pytest.raises(ScanError, match="not among its 4"):
        read_scan(save(tmp_path / "a.obj", f"{VERTICES}{face}\n"))


@pytest.mark.parametrize(
    ("written", "actual"),
    [
        ("my skin.png", "my skin.png"),
        ("-s 1 1 1 -clamp on skin.png", "skin.png"),
        ("maps\\Skin.PNG", "maps/skin.png"),
        ("C:\\Users\\someone\\skin.png", "skin.png"),
        ('"/elsewhere/skin.png"', "skin.png"),
        ("https://example.invalid/skin.png", "skin.png"),
        ("renamed.png", "a.bmp"),
    ],
)
def test_the_texture_that_a_material_names(written, actual, tmp_path):
    save(tmp_path / "my look.mtl", f"newmtl skin\nmap_Kd {written}\n")
    path, texture = save(tmp_path / "a.obj", "mtllib my look.mtl\n" + TEXTURED), image(tmp_path / actual)
    assert read_scan(path).colors.tolist() == CORNER_COLORS
    assert FileReader().files(str(path)) == [path, tmp_path / "my look.mtl", texture]


def test_missing_unreadable_and_overridden_textures(tmp_path, caplog):
    path = save(tmp_path / "a.obj", "mtllib gone.mtl\n" + TEXTURED)
    assert read_scan(path).colors is None and "gone.mtl" in caplog.text
    with pytest.raises(ScanError, match=r"other\.png is missing"):
        read_scan(path, tmp_path / "other.png")
    save(tmp_path / "a.jpg", "junk")
    with pytest.raises(ScanError, match=r"a\.jpg is not an image"):
        read_scan(path)
    other = image(tmp_path / "other.png")
    assert read_scan(path, other).colors.tolist() == CORNER_COLORS
    assert FileReader().files(str(path), str(other)) == [path, other]
    with pytest.raises(ScanError, match="no texture coordinates"):
        read_scan(save(tmp_path / "bare.obj", VERTICES), other)


def test_each_material_keeps_its_texture(tmp_path):
    image(tmp_path / "red.png", [[RED] * 5] * 2), image(tmp_path / "green.png", [[GREEN] * 2] * 7)
    save(tmp_path / "a.mtl", "newmtl one\nmap_Kd red.png\nnewmtl bare\nnewmtl two\nmap_Kd green.png\n")
    text = "mtllib a.mtl\nvt 0 0\nvt 1 0\nvt 1 1\n"
    for z, material in enumerate(["two", "one", "bare"]):
        text += f"usemtl {material}\nv 0 0 {z}\nv 1 0 {z}\nv 1 1 {z}\nf -3/1 -2/2 -1/3\n"
    points, colors = surface_points(read_scan(save(tmp_path / "a.obj", text)), 3000)
    np.testing.assert_allclose(colors, np.array([GREEN, RED, [0.5] * 3])[points[:, 2].round().long()], atol=0.01)


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian", "binary_big_endian"])
def test_ply_with_mixed_polygons_and_corner_textures(encoding, tmp_path):
    image(tmp_path / "my skin.png")
    header = f"ply\nformat {encoding} 1.0\ncomment TextureFile my skin.png\nelement vertex 4\nproperty short id\n"
    header += "property double x\nproperty double y\nproperty double z\nelement face 2\n"
    header += "property list ushort uint vertex_index\nproperty list uchar float texcoord\nproperty uchar flag\n"
    rows = [("h3d", 9, *point) for point in SQUARE]
    rows += [("H3IB6fB", 3, 0, 1, 2, 6, 0, 0, 1, 0, 1, 1, 7), ("H4IB8fB", 4, 0, 1, 2, 3, 8, 0, 0, 1, 0, 1, 1, 0, 1, 7)]
    if encoding == "ascii":
        body = "".join(" ".join(map(str, row[1:])) + "\n" for row in rows).encode()
    else:
        body = b"".join(struct.pack("<>"["big" in encoding] + row[0], *row[1:]) for row in rows)
    path = save(tmp_path / "a.ply", f"{header}end_header\n".encode() + body)
    scan = read_scan(path)
    assert scan.points.tolist() == SQUARE and scan.colors.tolist() == CORNER_COLORS
    assert scan.triangles.tolist() == [[0, 1, 2], [0, 1, 2], [0, 2, 3]]
    with pytest.raises(ScanError, match="truncated"):
        read_scan(save(path, path.read_bytes()[:-5]))


def test_binary_ply_that_was_converted_to_crlf_is_refused(tmp_path):
    path = WRITERS["ply"](tmp_path, "a", blob())
    with pytest.raises(ScanError, match="left over"):
        read_scan(save(path, path.read_bytes().replace(b"\n", b"\r\n")))


@pytest.mark.parametrize(
    "text",
    [
        f"""#VRML V1.0 ascii
        Separator {{ Info {{ string "a \\" [ {{ #" }} Material {{ diffuseColor [1 0 0, 0 1 0, 0 0 1, 1 1 1] }}
          MaterialBinding {{ value PER_VERTEX_INDEXED }} Coordinate3 {{ {POINTS} }}
          IndexedFaceSet {{ coordIndex [0, 1, 2, 3] materialIndex [2, 3, 1, 0] }} }}""",
        f"""#VRML V1.0 ascii
        Texture2 {{ filename "skin.png" }} TextureCoordinate2 {{ point [0 0, 1 0, 1 1, 0 1] }}
        Coordinate3 {{ {POINTS} }} IndexedFaceSet {{ coordIndex [0, 1, 2, 3, -1] }}""",
        f"""#VRML V2.0 utf8
        Shape {{ geometry IndexedFaceSet {{ coordIndex [ # faces [1]
          0 1 2 -1 # ]
          0 2 3 -1 ] texCoord TextureCoordinate {{ point [0 0 1 0 1 1 0 1] }} coord Coordinate {{ {POINTS} }} }}
          appearance Appearance {{ texture ImageTexture {{ url ["skin.png" "other.png"] }} }} }}""",
        f"""#VRML V2.0 utf8
        Transform {{ scale 1 1 1 rotation 0 1 0 0 children Shape {{ geometry IndexedFaceSet {{ coordIndex [0 1 2]
          coord DEF 1st Coordinate {{ {POINTS} }} color DEF skin Color {{ color [0 0 1 1 1 1 0 1 0 1 0 0] }} }} }} }}
        Shape{{geometry IndexedFaceSet{{coord USE 1st color USE skin coordIndex[0 2 3]}}}}
        Shape {{ geometry IndexedLineSet {{ coord Coordinate {{ point [9 9 9] }} }} }}""",
    ],
    ids=["materials", "texture 1.0", "texture 2.0", "shared nodes"],
)
def test_vrml_dialects(text, tmp_path):
    image(tmp_path / "skin.png")
    scan = read_scan(save(tmp_path / "a.wrz", gzip.compress(text.encode())))
    assert scan.points.tolist() == SQUARE and scan.colors.tolist() == CORNER_COLORS
    assert scan.triangles.tolist() == [[0, 1, 2], [0, 2, 3]]


def test_vrml_point_sets_are_joined_unless_they_are_moved_apart(tmp_path):
    shape = f"Shape {{ geometry PointSet {{ coord Coordinate {{ {POINTS} }} }} }}"
    assert read_scan(save(tmp_path / "a.wrl", f"#VRML V2.0\n{shape} {shape}")).points.tolist() == 2 * SQUARE
    with pytest.raises(ScanError, match="different transforms"):
        read_scan(save(tmp_path / "a.wrl", f"#VRML V2.0\n{shape} Transform {{ translation 5 0 0 children {shape} }}"))


def test_off_with_colours_comments_and_mixed_polygons(tmp_path):
    rows = [" ".join(map(str, [*point, *color, 1])) for point, color in zip(SQUARE, CORNER_COLORS, strict=True)]
    text = "\n".join(
        ["# a square", "COFF", "", "4 2 0", "# points", *rows, "3 0 1 2 9 9 9", "4 0 1 2 3 9 9 9 # a quad"]
    )
    scan = read_scan(save(tmp_path / "a.off", text))
    assert scan.points.tolist() == SQUARE and scan.colors.tolist() == CORNER_COLORS
    assert scan.triangles.tolist() == [[0, 1, 2], [0, 1, 2], [0, 2, 3]]


def test_gltf_nodes_are_put_in_their_places(tmp_path):
    import trimesh

    scene, square = trimesh.Scene(), trimesh.Trimesh(SQUARE, [[0, 1, 2], [0, 2, 3]])
    for shift in (0, 5):
        scene.add_geometry(square, transform=trimesh.transformations.translation_matrix([shift, 0, 0]))
    scene.export(tmp_path / "a.glb")
    assert sorted(read_scan(tmp_path / "a.glb").points[:, 0].tolist()) == [0, 0, 1, 1, 5, 5, 6, 6]


def test_gltf_names_a_buffer_that_is_missing(tmp_path):
    path = WRITERS["gltf"](tmp_path, "a", blob())
    name = json.loads(path.read_text())["buffers"][0]["uri"]
    (path.parent / name).unlink()
    with pytest.raises(ScanError, match=f"{name} is missing"):
        read_scan(path)
