import struct

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from facetorch.errors import FacetorchError
from facetorch.evaluation.bee import bee_mask, read_bee, write_bee

MATRIX = b"D2\ntarget.xml\nquery.xml\nMF 2 3 \x78\x56\x34\x12\n" + struct.pack("<6f", 1, 2, 3, 4, 5, 6)


def read(tmp_path, content):
    (tmp_path / "a.mtx").write_bytes(content)
    return read_bee(tmp_path / "a.mtx")


def test_a_matrix_is_written_byte_for_byte(tmp_path):
    values = torch.tensor([[1.0, 4], [2, 5], [3, 6]], dtype=torch.float64).T
    write_bee(tmp_path / "a.mtx", values, target="target.xml", query="query.xml")
    assert (tmp_path / "a.mtx").read_bytes() == MATRIX


def test_a_mask_is_written_byte_for_byte(tmp_path):
    mask = bee_mask(torch.tensor([[True, True, False, False]]), torch.tensor([[True, False, True, False]]))
    write_bee(tmp_path / "a.mask", mask)
    assert (tmp_path / "a.mask").read_bytes().endswith(b"\nMB 1 4 \x78\x56\x34\x12\n\xff\x7f\0\0")


def test_both_byte_orders_and_polarities_are_read(tmp_path):
    little = read(tmp_path, MATRIX)
    big = read(tmp_path, b"S2\nt\nq\nMF 2 3 \x12\x34\x56\x78\n" + struct.pack(">6f", 1, 2, 3, 4, 5, 6))
    assert little.values.tolist() == big.values.tolist() == [[1, 2, 3], [4, 5, 6]]
    assert (little.distance, little.target, little.query, big.distance) == (True, "target.xml", "query.xml", False)


def test_an_old_mask_has_any_header(tmp_path):
    assert read(tmp_path, b"<mask of MB 9 9>\r\nMB 1 2\r\n\xff\x7f").values.tolist() == [[255, 127]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (MATRIX[:-1], "cut short"),
        (MATRIX.replace(b"2 3", b"999999999 999999999"), "cut short"),
        (MATRIX.replace(b"D2", b"X2"), "D2"),
        (b"MB 1 1\n\x01", "only the bytes"),
        (b"", "not a BEE"),
    ],
)
def test_damage_is_named(tmp_path, content, message):
    with pytest.raises(FacetorchError, match=rf"a\.mtx.*{message}"):
        read(tmp_path, content)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, len(MATRIX)), st.integers(0, 4), st.binary(max_size=4))
def test_a_mangled_file_is_refused_or_keeps_its_size(tmp_path, at, cut, extra):
    try:
        assert read(tmp_path, MATRIX[:at] + extra + MATRIX[at + cut :]).values.numel() == 6
    except FacetorchError as error:
        assert "a.mtx" in str(error)
