"""Point tables as people and programs save them."""

import numpy as np
import pytest

from facetorch.errors import ScanError
from facetorch.io import is_scan, read_scan

POINTS = [[1.5, -2.25, 1300.75], [4.5, 5.25, -6.75], [7.5, 8.25, 9.75], [-1.5, 0.25, 2.75]]
COLORS = [[255, 0, 51], [0, 102, 0], [51, 51, 204], [0, 0, 255]]


def text(row, header="", decimal="."):
    rows = [
        row.format(i=i, **dict(zip("xyzrgbRGB", (*point, *color, *np.divide(color, 255)), strict=True)))
        for i, (point, color) in enumerate(zip(POINTS, COLORS, strict=True))
    ]
    return header + "\n".join(rows).replace(".", decimal) + "\n"


PLAIN = {
    "spaces": text("  {x}   {y} {z} "),
    "no final newline": text("{x} {y} {z}").strip(),
    "commas and spaces": text("{x}, {y}, {z},"),
    "semicolons and decimal commas": text("{x};{y};{z}", "sep=;\nX;Y;Z\n;;\n", ","),
    "tabs and decimal commas": text("{x}\t{y}\t{z}", "", ","),
    "aligned by tabs": text("{x}\t\t{y}\t\t{z}"),
    "quoted decimal commas": text('"{x}","{y}","{z}"', "x,y,z\n", ","),
    "title": text("{x},{y},{z}", "Scan 3, x y z in mm\n\nX (mm),Y (mm),Z (mm)\n"),
    "row of units": text("{x},{y},{z}", "x,y,z\nmm,mm,mm\n"),
    "after many holes": text("{x},{y},{z}", "x,y,z\n" + "nan,nan,nan\n" * 2000),
    "after many empty rows": text("{x},{y},{z}", "x,y,z\n" + ",,\n" * 2000),
    "another order": text("{z},{x},{y}", "z_mm,x_mm,y_mm\n"),
    "pandas index": text("{i},{x},{y},{z}", ",x,y,z\n"),
    "pandas without names": text("{i},{x},{y},{z}", "id,a,b,c\n"),
    "pandas default names": text("{i},{x},{y},{z}", ",0,1,2\n"),
    "pandas default names, no index": text("{x},{y},{z}", "0,1,2\n"),
    "text column": text('"left, ""upper""",{x},{y},{z},ok', "part,x,y,z,note\n"),
    "comment header": text("{x} {y} {z}", "# x, y, z\n"),
    "bars": text("{x}|{y}|{z}", "x|y|z\n"),
    "comments and Ctrl-Z": text("{x} {y} {z}", "# 1 2 3\n") + "# the end\n\x1a\n",
    "aligned by tabs unevenly": text("{x}\t{y}\t{z}").replace("\t8", "\t\t8"),
    "word column": text("{x};left;{y};{z};#{i}", "x;part;y;z;note\n"),
    "normals": text("{x} {y} {z} 0 0.6 0.8"),
    "holes": text("{x},{y},{z}", "x,y,z\n1,,3\nNA,1,2\n1,#N/A,2\n"),
}
COLORED = {
    "bytes": text("{x} {y} {z} {r} {g} {b}"),
    "fractions": text("{x} {y} {z} {R} {G} {B}"),
    "pts": text("{x} {y} {z} -1{i} {r} {g} {b}", "4\n"),
    "alpha": text("{x} {y} {z} {r} {g} {b} 255"),
    "after normals": text("{x} {y} {z} 0 0 1 {r} {g} {b}"),
    "CloudCompare": text("{x},{y},{z},{r},{g},{b},0,0,1", "//X,Y,Z,R,G,B,Nx,Ny,Nz\n"),
    "ParaView": text("{b},{g},{r},{x},{y},{z}", '"blue","green","red","Points:0","Points:1","Points:2"\n'),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("name", PLAIN | COLORED)
def test_the_same_points(name, encoding, tmp_path):
    (tmp_path / "a.csv").write_text((PLAIN | COLORED)[name], encoding)
    scan = read_scan(tmp_path / "a.csv")
    assert scan.points.tolist() == POINTS
    assert (None if scan.colors is None else (255 * scan.colors).round().tolist()) == (
        COLORS if name in COLORED else None
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1 2 3\n4 5\n6 7 8\n", "line 2 does not have the 3 columns"),
        ("1 2 3\n4 5 6 7\n", "line 2 does not have the 3 columns"),
        ("1;2;3,5\n1.300,5;2;3\n", "line 1: '3,5' is not a number"),
        ('x,y,z\n1.5,2.5,"1,300.5"\n', "line 2: '1,300.5' is not a number"),
        ("x,y,z\n1,2,3#5\n", "line 2: '3#5' is not a number"),
        ("9\n1 2 3\n", "9 points promised, 1 found"),
        ("1 " * 50 + "\n", "50 columns"),
        ("path,subject\na.ply,1\n", "neither a header"),
    ],
)
def test_what_is_ambiguous_is_refused(content, message, tmp_path):
    (tmp_path / "a.txt").write_text(content)
    with pytest.raises(ScanError, match=message):
        read_scan(tmp_path / "a.txt")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("1.5 2.5 3.5\n" * 300, True),
        ("1.5 2.5 3.5\n" * 68, False),
        ("path,subject,x,y,z\n" + "a.ply,1,2,3,4\n" * 300, False),
        ("path,subject,nose_x,nose_y,nose_z\n" + "a.ply,1,2,3,4\n" * 300, False),
        ("Read me\n" * 300, False),
    ],
)
def test_landmarks_manifests_and_notes_are_not_scans(content, expected, tmp_path):
    (tmp_path / "a.txt").write_text(content)
    assert is_scan(tmp_path / "a.txt") == expected


@pytest.mark.parametrize(
    "content",
    [
        'label,x,y,z\n"left, ""upper"" cheek",1,2,3\nnose tip,"4","5","6"\n5" gap,NA,NA,NA\nhole,,,\n',
        '"label" "x" "y" "z"\n"left" 1 2 3\n"nose tip" 4 5 6\n"hole" NA NA NA\n',
        'x,y,z,label\n"1,0","2,0","3,0",\n"4,0","5,0","6,0",a#b\n',
    ],
)
def test_words_quotation_marks_and_holes_leave_the_points_alone(content, tmp_path):
    (tmp_path / "scan.csv").write_text(content)
    assert read_scan(tmp_path / "scan.csv").points.tolist() == [[1, 2, 3], [4, 5, 6]]
