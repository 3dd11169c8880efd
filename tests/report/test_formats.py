from dataclasses import replace

import pytest

from facetorch.evaluation.run import Run
from facetorch.report.formats import Cell, Table, as_latex, as_markdown, as_text
from facetorch.report.tables import closing_table, percent
from tests.evaluation.cases import gaussian, with_row_normalized


def table_of(text):
    return Table(["Name", "Rate"], [[Cell(text), Cell("1.0", "*", "[0.5, 2.0]")]], 1, [text])


def test_latex_keeps_text_as_text():
    escaped = r"{[}a{]} \textbackslash{}input\{x\} 5\% \& \$a\_b\textasciicircum{}c\$ \#\textasciitilde{}"
    latex = as_latex(table_of(r"[a] \input{x} 5% & $a_b^c$ #~"))
    assert rf"{escaped} & 1.0$^{{*}}$ {{\scriptsize [0.5, 2.0]}} \\" in latex
    assert latex.count(escaped) == 2


def test_markdown_keeps_text_as_text():
    row = as_markdown(table_of("a|b <i> [c](http://d) *e* _f_ g_h\ni")).splitlines()[2]
    assert row == r"| a\|b \<i\> \[c\](http\://d) \*e\* \_f\_ g_h\\ni | 1.0\* [0.5, 2.0] |"


def test_a_terminal_gets_no_control_characters():
    assert as_text(table_of("\x1b[2J\udce9")).splitlines()[2].startswith(r"\x1b[2J\udce9")


@pytest.mark.parametrize(
    ("rate", "text"), [(1, "100.0"), (0, "0.0"), (0.9996, "99.96"), (2e-5, "0.002"), (0.5, "50.0")]
)
def test_a_rate_is_never_rounded_to_perfection(rate, text):
    assert percent(rate) == text


def test_the_closing_table_marks_what_needs_care():
    scores = gaussian(people=45, each=2)
    scores = with_row_normalized(scores)
    metrics = Run(scores, info={"synthetic": True, "notes": ["Fitted on its test data."]}).metrics
    text = closing_table(metrics)
    rows = {tuple(line.split()[:2]): line for line in text.splitlines()}
    assert f"{100 * metrics['scores']['shape']['all']['rank1']:.1f} [" in rows["shape", "all"]
    assert "*" not in rows["shape", "all"] and "*" in rows["shape", "neutral"]  # 3,960 and 1,980 impostor pairs
    assert ("fused_paper+", "all") in rows
    assert all(words in text for words in ("synthetic", "Fitted on its test data.", "* Too few", "+ Scores are"))


def test_the_closing_table_says_which_channel_lacks_scores():
    scores = gaussian(people=5, each=2)
    texture = scores.channels["shape"].clone()
    texture[:3] = float("nan")
    text = closing_table(Run(replace(scores, channels={**scores.channels, "texture": texture})).metrics)
    assert "texture has no score for 3 of 10 genuine pairs" in text and "shape has no" not in text


@pytest.mark.parametrize("style", [as_text, as_markdown, as_latex])
def test_a_name_that_looks_like_a_number_stays_as_written_and_a_table_may_be_empty(style):
    assert "007" in style(table_of("007")).split("1.0")[0]
    assert "Name" in style(Table(["Name", "Rate"], [], 1))
