"""The LaTeX of a table, compiled if there is a compiler."""

import re
import shutil
import subprocess

import pytest

from facetorch import compare
from facetorch.evaluation.run import Run
from facetorch.report.formats import Cell, Table, as_latex
from facetorch.report.latex import escape
from facetorch.report.tables import headline_table
from tests.evaluation.cases import gaussian

NAMES = [r"[a] \input{x} 5% & $a^c$ #~", "* <a|b> --c ''d'' \"e\" !`f", "José Łoś", "顔 😀 Ж"]


def test_letters_without_a_font_and_ligatures_are_guarded():
    assert escape("é--ж") == r"é-{}-\ifdefined\Umathcode{}ж\else{[U+0436]}\fi{}"


def compiled(tmp_path, *tables):
    """pdfLaTeX's messages, and the text on the pages."""
    if not (shutil.which("pdflatex") and shutil.which("pdftotext")):
        pytest.skip("needs TeX Live and Poppler")
    (tmp_path / "table.tex").write_text("".join(map(as_latex, tables)), encoding="utf-8")
    document = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    (tmp_path / "paper.tex").write_text(document)
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stdout[-1000:]
    text = subprocess.run(["pdftotext", "paper.pdf", "-"], cwd=tmp_path, capture_output=True, text=True).stdout
    return done.stdout.decode(errors="replace"), text


def test_it_compiles_with_booktabs_alone_and_prints_what_was_given(tmp_path):
    rows = [[Cell(name), Cell("-1.0", "*", "[-2.0, 0.5]", best=True)] for name in NAMES]
    every_letter = " ".join(map(chr, [*range(0x600), *range(0x2000, 0x2070), 0xDCE9]))
    _, text = compiled(tmp_path, Table([NAMES[0], "Rate"], rows, 1, [every_letter], title=NAMES[1]))
    assert all(words in text for words in (r"[a] \input{x} 5% & $a", "* <a|b> --c", '"e"', "[U+9854] [U+1F600]"))


@pytest.mark.parametrize("names", [["a", "b"], ["gervei_2dpca, normalisation hotelling", "Ours, WITH MORE DATA"]])
def test_tables_fit_an_article_and_lose_no_number(tmp_path, names):
    runs = [Run(gaussian(people=20, separation=separation)) for separation in (4, 1)]
    tables = [headline_table(runs[0].metrics)]
    for options in (
        {},
        {"metrics": ["eer"]},
        {"metrics": ["rank1", "rank5", "eer", "vr_at_far_0.01", "vr_at_far_0.001"]},
    ):
        for groups in ["all"], ["all", "neutral"]:
            comparison = compare(*runs, labels=names, groups=groups, **options)
            tables += [comparison.table(), comparison.differences()]
    for table in tables:
        given = " ".join(f"{cell.text} {cell.aside}" for row in table.rows for cell in row[table.labels :])
        bodies = " ".join(re.findall(r"midrule(.*?)bottomrule", as_latex(table), re.DOTALL))
        assert sorted(re.findall(r"\d+\.\d+", bodies)) == sorted(re.findall(r"\d+\.\d+", given))
    messages, _ = compiled(tmp_path, *tables)  # which skips the rest without LaTeX
    assert r"Overfull \hbox" not in messages


def test_a_name_too_wide_for_the_page_does_not_break_the_table_up():
    latex = as_latex(Table(["Run", "A", "B"], [[Cell("x" * 120 + " the seed 1"), Cell("1.0 ± 0.2"), Cell("3.0")]], 1))
    assert latex.count(r"\begin{tabular}") == 1 and "the seed 1" in latex
    assert re.search(r"1\.0.*0\.2 & 3\.0", latex)
