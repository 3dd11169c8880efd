"""The LaTeX of a table, compiled if there is a compiler."""

import shutil
import subprocess

import pytest

from facetorch.report.formats import Cell, Table, as_latex
from facetorch.report.latex import escape

NAMES = [r"[a] \input{x} 5% & $a^c$ #~", "* <a|b> --c ''d'' \"e\" !`f", "José Łoś", "顔 😀 Ж"]


def test_letters_without_a_font_and_ligatures_are_guarded():
    assert escape("é--ж") == r"é-{}-\ifdefined\Umathcode{}ж\else{[U+0436]}\fi{}"


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs TeX Live and Poppler")
def test_it_compiles_with_booktabs_alone_and_prints_what_was_given(tmp_path):
    rows = [[Cell(name), Cell("-1.0", "*", "[-2.0, 0.5]", best=True)] for name in NAMES]
    every_letter = " ".join(map(chr, [*range(0x600), *range(0x2000, 0x2070), 0xDCE9]))
    table = Table([NAMES[0], "Rate"], rows, 1, [every_letter], title=NAMES[1])
    (tmp_path / "table.tex").write_text(as_latex(table), encoding="utf-8")
    document = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    (tmp_path / "paper.tex").write_text(document)
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stdout[-1000:]
    text = subprocess.run(["pdftotext", "paper.pdf", "-"], cwd=tmp_path, capture_output=True, text=True).stdout
    assert all(words in text for words in (r"[a] \input{x} 5% & $a", "* <a|b> --c", '"e"', "[U+9854] [U+1F600]"))
