"""The number parser, against Python's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from facetorch.errors import ScanError
from facetorch.io.text import may_be_cut, numbers

FORMS = st.sampled_from(["%r", "%.6f", "%g", "%+.3E", "%.25f", "%d", "%.17e"])
WORDS = st.builds(lambda form, value: form % value, FORMS, st.floats(-1e30, 1e30).filter(lambda v: abs(v) > 1e-200))


def parse(text):
    return numbers(text.encode(), 0, len(text), 10_000)


@given(st.lists(st.tuples(WORDS, st.sampled_from([" ", ", ", "\r\n", "\t", "#1 ]\n"]), st.integers(1, 20))))
def test_numbers_and_runs_of_them_equal_float(runs):
    text = "".join((word + gap) * count for word, gap, count in runs)
    expected = [float(word) for word, _, count in runs for _ in range(count)]
    np.testing.assert_allclose(parse(text), expected, rtol=1e-15)


@given(st.lists(st.sampled_from(["1", "11", "111", "1.1", "-1"]), max_size=60))
def test_numbers_that_begin_alike_are_no_run(words):
    assert parse(" ".join(words)).tolist() == [float(word) for word in words]


def test_spellings():
    assert parse(".5 5. -.5e+1 007 1E2").tolist() == [0.5, 5, -5, 7, 100]
    assert np.isnan(parse("nan -Infinity 1.#QNAN0 -1.#IND00 -nan(ind)")).tolist() == [True] * 5


@pytest.mark.parametrize("word", ["-", ".", "1e", "1-2", "1.2.3", "0x10", "five"])
def test_what_is_no_number_is_named_with_its_line(word):
    with pytest.raises(ScanError, match=f"line 2 has '{word}'"):
        parse(f"1 2\n3 {word}\n")


def test_a_run_does_not_pass_the_room_for_it():
    with pytest.raises(ScanError, match="after the 5 numbers"):
        numbers(b"7 " * 50, 0, 100, 5)


@pytest.mark.parametrize(("end", "cut"), [("3.25", False), ("3.2", True), ("3", True), ("3\n", False), ("3 ", False)])
def test_a_last_number_is_trusted_if_it_is_as_long_as_the_others(end, cut):
    assert may_be_cut(("1.00 2.00 3.75\n" * 5 + "1.00 2.00 " + end).encode()) == cut
