import unicodedata
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from facetorch.datasets import Auto, manifest
from facetorch.errors import FacetorchError, ScanError

CLEAN = """path,subject,role,expression,nose_x,nose_y,nose_z,site
scans/José 1.ply,José,gallery,neutral,1.5,-2,-1500.25,lab
scans/b.ply,007,probe,smile,,,,home
scans/c.ply,7,,,,,,
"""


def read(folder, text, name="manifest.csv"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return Auto().records(folder / name)


def test_every_column_has_its_meaning(tmp_path):
    first, second, third = read(tmp_path, CLEAN)
    assert (first.path, first.role, first.expression) == (str(tmp_path / "scans/José 1.ply"), "gallery", "neutral")
    assert (first.nose, first.columns) == ((1.5, -2, -1500.25), {"site": "lab"})
    assert [record.subject for record in (first, second, third)] == ["José", "007", "7"]
    assert (third.role, third.expression, third.nose) == ("", "", None)


HEADER, _, ROWS = CLEAN.partition("\n")
SAVED = {
    "Excel": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "German Excel": "sep=;\n" + CLEAN.replace(",", ";").replace("1.5", "1,5").replace("0.25", "0,25"),
    "tabs": CLEAN.replace(",", "\t"),
    "title and blank rows": f'The "3D study, 2024,,\n\n,,,\n{HEADER}\n,,,,,,,\n\n{ROWS}\n\n',
    "header case": HEADER.title().replace("_", " ") + "\n" + ROWS,
    "label case": CLEAN.replace("gallery", "Gallery").replace("neutral", "NEUTRAL."),
    "spaces": CLEAN.replace(",", " , "),
    "quotes and spaces": "\n".join('"' + line.replace(",", '" , "') + '" ' for line in CLEAN.splitlines()),
    "Windows slashes": CLEAN.replace("scans/", ".\\scans\\"),
    "short rows": CLEAN.replace("7,,,,,,", "7"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "R": CLEAN.replace("smile,,,", "smile,NA,NA,NA").replace("7,,,", "7,NA,NA,"),
    "comments and a repeated header": f"{HEADER}\n# second visit\n{HEADER}\n{ROWS}",
    "separate accents": CLEAN.replace(",José", unicodedata.normalize("NFD", ",José")),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_manifest_as_people_save_it(tmp_path, name):
    assert read(tmp_path, SAVED[name]) == read(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (HEADER, "no rows"),
        ("path subject\na.ply a", "such as 'path,subject'; found 'path subject'"),
        ("file,subject\na.ply,a", "such as 'path,subject'; found 'file, subject'"),
        ("path,subject,Path\na,b,c", "'path' appears twice"),
        ("Title\npath,subject\n\na.ply,", "line 4: the subject is empty"),
        ("path,subject\n,a", "line 2: the path is empty"),
        ("path,subject\na.ply,Smith, Ann", "line 2: more cells"),
        ('path,subject\na.ply,"Ann\nb.ply,Bo\n', "line 2.*quotation mark"),
        ("path,subject\na.ply,Ann\nb.ply,ann", "line 3.*letter case"),
        (CLEAN.replace("probe", "query"), "line 3: the role is 'query'"),
        (CLEAN.replace("1.5,", ","), "all of nose_x"),
        (CLEAN.replace("1.5,", "inf,"), "nose_x is 'inf'"),
        (CLEAN.replace("-1500.25", '"-1,500"'), "thousands or decimals"),
        (CLEAN.replace("1.5,", '"1,5",'), "mixes commas and points"),
        (CLEAN.encode("cp1252"), "CSV UTF-8"),
        (CLEAN.encode("utf-16"), "CSV UTF-8"),
    ],
)
def test_a_bad_manifest_names_the_cause(tmp_path, text, message):
    with pytest.raises(FacetorchError, match=rf"manifest\.csv.*{message}"):
        read(tmp_path, text)


@pytest.mark.parametrize(("again", "warned"), [("a,gallery", True), ("b,probe", True), ("a,probe", False)])
def test_a_file_listed_twice_is_named_unless_it_has_two_roles(tmp_path, caplog, again, warned):
    assert len(read(tmp_path, f"path,subject,role\na.ply,a,gallery\n./a.ply,{again}")) == 2
    assert ("line 3: './a.ply' is already listed, under the subject 'a'" in caplog.text) == warned


def test_a_huge_table_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(manifest, "MAX_TABLE_BYTES", 100)
    with pytest.raises(FacetorchError, match="at most"):
        read(tmp_path, CLEAN)


def test_a_missing_file_fails_only_when_read(tmp_path):
    with pytest.raises(ScanError, match=r"b\.ply"):
        read(tmp_path, CLEAN)[1].read()


def test_paths_are_absolute_from_any_working_folder(tmp_path, monkeypatch):
    read(tmp_path, "path,subject,texture\n/data/a.ply,a,t/a.png\n~/b.ply,b,", "Manifest.CSV")
    monkeypatch.chdir(tmp_path)
    found = [(record.path, record.texture) for record in Auto().records(Path())]
    assert found == [("/data/a.ply", str(tmp_path / "t/a.png")), (str(Path.home() / "b.ply"), "")]


def test_accents_match_a_file_copied_from_a_mac(tmp_path):
    (tmp_path / unicodedata.normalize("NFD", "José.ply")).touch()
    assert Path(read(tmp_path, "path,subject\nJosé.ply,a")[0].path).exists()


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, len(CLEAN)), st.integers(0, 9), st.text(',;"\n\r\0\t\\#~ é1.', max_size=5))
def test_a_mangled_manifest_is_read_or_refused(tmp_path, at, cut, extra):
    try:
        records = read(tmp_path, CLEAN[:at] + extra + CLEAN[at + cut :])
    except FacetorchError as error:
        assert "manifest.csv" in str(error) and "\n" not in str(error)
    else:
        assert all(record.subject and Path(record.path).is_absolute() for record in records)
