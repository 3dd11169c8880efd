import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from facetorch.storage.spreadsheet import cell, read_csv, write_csv


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1", "\r=1", "a;=1", 'a;"=1"'])
def test_a_formula_gets_an_apostrophe_wherever_a_cell_could_start(text):
    assert cell(text).replace("'", "") == text
    for separator in ";\t\r":
        assert not cell(text).split(separator)[-1].lstrip(' "').startswith(tuple("=+-@"))


@pytest.mark.parametrize("value", [-1.5, "-1.5", "+3", -2e-9, "007", "/data/a-b/=c.ply", "C:\\x, y", "O'Neil", "é", 0])
def test_numbers_and_ordinary_text_are_unchanged(value):
    assert cell(value) == str(value)


def test_rows_with_different_keys_share_one_header(tmp_path):
    write_csv(tmp_path / "t.csv", [{"a": 1, "=b": None}, {"c": "x,\ny", "a": float("nan")}], ["a", "d"])
    with (tmp_path / "t.csv").open(newline="") as file:
        assert list(csv.reader(file)) == [["a", "'=b", "c", "d"], ["1", "", "", ""], ["", "", "x,\ny", ""]]


@given(st.lists(st.text("='+-@;, \t\r\n\"1a", max_size=6), min_size=1, max_size=8))
def test_reading_undoes_writing(tmp_path_factory, texts):
    path, rows = tmp_path_factory.getbasetemp() / "round.csv", [{"text": text} for text in texts]
    write_csv(path, rows)
    assert read_csv(path) == rows
