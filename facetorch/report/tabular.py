"""Laying a table out in LaTeX so that it fits the page, with no package but booktabs."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, zip_longest
from typing import TYPE_CHECKING, NamedTuple

from facetorch.report.latex import escape, width_em

if TYPE_CHECKING:
    from facetorch.report.formats import Cell, Table

PAGE_PT = 345  # the text of the article class, at 10 pt
SMALL_PT, ASIDE_PT, BOLD = 9.25, 8.0, 1.15  # an em of \small and of \scriptsize, and how much wider bold is
LINE_LETTERS = (40, 24, 14, 9, 5)  # where names and headings are wrapped, tried in turn
TITLE_LETTERS = 60


class Piece(NamedTuple):
    """One line of one cell."""

    latex: str = ""
    width_pt: float = 0
    spans: bool = False  # all the columns of its rate


Line = tuple[Piece, ...]


def tabulars(table: "Table") -> list[str]:
    """The lines of the first layout that fits: a line a row; several lines a row; or the rates in several tabulars."""
    for letters in None, *LINE_LETTERS:
        if _fits(table, letters):
            return _tabular(table, letters)
    if not _fits(_part(table, table.labels, table.labels + table.columns_each), LINE_LETTERS[-1]):
        return _tabular(table, LINE_LETTERS[0])  # the names alone are too wide, so no split would help
    rates = (len(table.header) - table.labels) // table.columns_each
    middle = table.labels + (rates + 1) // 2 * table.columns_each
    first, second = _part(table, table.labels, middle), _part(table, middle, len(table.header))
    return [*tabulars(first), r"\par\medskip", *tabulars(replace(second, title=""))]


def _fits(table: "Table", letters: int | None) -> bool:
    lines = [*_header(table, letters), *(line for block in _blocks(table, letters) for line in block)]
    return _width_pt(table, lines, _padding_pt(letters)) <= PAGE_PT


def _padding_pt(letters: int | None) -> int:
    return 3 if letters else 4


def _tabular(table: "Table", letters: int | None) -> list[str]:
    count, header, blocks = len(table.header), _header(table, letters), _blocks(table, letters)
    lines = [rf"\noindent{{\small\setlength{{\tabcolsep}}{{{_padding_pt(letters)}pt}}%"]
    lines += [rf"\begin{{tabular}}{{@{{}}{'l' * table.labels}{'r' * (count - table.labels)}@{{}}}}", r"\toprule"]
    for words in textwrap.wrap(table.title, TITLE_LETTERS):
        lines.append(rf"\multicolumn{{{count}}}{{@{{}}l@{{}}}}{{\textbf{{{escape(words)}}}}} \\")
    lines += [*(_latex(table, line) for line in header), r"\midrule"]
    spaced = any(len(block) > 1 for block in blocks)
    for block in blocks:
        if spaced and block is not blocks[0]:
            lines.append(r"\addlinespace")
        lines += [_latex(table, line) for line in block]
    return [*lines, r"\bottomrule", r"\end{tabular}}"]


def _part(table: "Table", start: int, stop: int) -> "Table":
    """The labels, and these columns."""
    columns = [*range(table.labels), *range(start, stop)]
    rows = [[row[column] for column in columns] for row in table.rows]
    return replace(table, header=[table.header[column] for column in columns], rows=rows)


def _header(table: "Table", letters: int | None) -> list[Line]:
    columns = [
        [Piece(escape(words), SMALL_PT * width_em(words)) for words in _wrap(name, letters)] for name in table.header
    ]
    return list(zip_longest(*(column[::-1] for column in columns), fillvalue=Piece()))[::-1]


def _blocks(table: "Table", letters: int | None) -> list[list[Line]]:
    """The lines of each run of rows with one name, which they give once."""
    blocks = []
    for _, rows in groupby(table.rows, lambda row: row[0]):
        block: list[Line] = []
        for row in rows:
            columns = [_pieces(cell, column >= table.labels, letters) for column, cell in enumerate(row)]
            if block and table.labels > 1:
                columns[0] = []
            block += zip_longest(*columns, fillvalue=Piece())
        blocks.append(block)
    return blocks


def _pieces(cell: "Cell", is_number: bool, letters: int | None) -> list[Piece]:
    """One line if `letters` is None. Otherwise names are wrapped, and the aside goes below."""

    def signed(latex: str) -> str:
        return re.sub(r"-(?=\d)", "$-$", latex) if is_number else latex

    pieces = []
    for words in _wrap(cell.text, None if is_number else letters):
        latex, width_pt = signed(escape(words)), SMALL_PT * width_em(words)
        pieces.append(Piece(rf"\textbf{{{latex}}}", BOLD * width_pt) if cell.best else Piece(latex, width_pt))
    if cell.mark:
        pieces[-1] = Piece(f"{pieces[-1].latex}$^{{{cell.mark}}}$", pieces[-1].width_pt + ASIDE_PT * width_em("+"))
    if not cell.aside:
        return pieces
    aside = Piece(rf"{{\scriptsize {signed(cell.aside)}}}", ASIDE_PT * width_em(cell.aside), spans=is_number)
    if letters:
        return [*pieces, aside]
    return [Piece(f"{pieces[0].latex} {aside.latex}", pieces[0].width_pt + SMALL_PT * width_em(" ") + aside.width_pt)]


def _wrap(text: str, letters: int | None) -> list[str]:
    if not letters:
        return [text]
    return textwrap.wrap(text, letters, break_long_words=False, break_on_hyphens=False) or [""]


def _width_pt(table: "Table", lines: Sequence[Line], padding_pt: int) -> float:
    columns = list(zip(*lines, strict=True))
    widths = [max((piece.width_pt for piece in column if not piece.spans), default=0) for column in columns]
    for start in range(table.labels, len(columns), table.columns_each):
        room = sum(widths[start : start + table.columns_each]) + 2 * padding_pt * (table.columns_each - 1)
        widths[start] += max(0, *(piece.width_pt - room for piece in columns[start]))
    return sum(widths) + 2 * padding_pt * (len(widths) - 1)


def _latex(table: "Table", line: Line) -> str:
    cells = [piece.latex for piece in line[: table.labels]]
    for start in range(table.labels, len(line), table.columns_each):
        if line[start].spans and table.columns_each > 1:
            align = "r@{}" if start + table.columns_each == len(line) else "r"
            cells.append(rf"\multicolumn{{{table.columns_each}}}{{{align}}}{{{line[start].latex}}}")
        else:
            cells += [piece.latex for piece in line[start : start + table.columns_each]]
    return " & ".join(cells) + r" \\"
