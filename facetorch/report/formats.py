"""A table as terminal text, Markdown or LaTeX. Whatever its cells hold stays text in each."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from facetorch.report.latex import escape
from facetorch.report.tabular import tabulars

UNSUPPORTED, ROW_NORMALIZED = "*", "+"
FOOTNOTES = {
    UNSUPPORTED: "Too few impostor trials to support this rate: it takes 3 / rate of them, such as 3,000 for 0.1%.",
    ROW_NORMALIZED: "Scores are normalised row by row, which distorts every rate but the ranks. "
    "Quote the raw channels beside it.",
}


@dataclass(frozen=True)
class Cell:
    """One entry of a `Table`."""

    text: str
    mark: str = ""  # a key of FOOTNOTES
    aside: str = ""  # such as an interval
    best: bool = False  # in its column, and so in bold


@dataclass(frozen=True)
class Table:
    """Rows under a header, with notes below."""

    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    labels: int  # the first columns hold words, and the rest numbers
    notes: Sequence[str] = ()
    title: str = ""
    columns_each: int = 1  # of the numbers, so many belong together, as a rate and its p-value do

    @property
    def footnotes(self) -> dict[str, str]:
        """Those of `FOOTNOTES` that a cell refers to."""
        marks = {cell.mark for row in self.rows for cell in row}
        return {mark: note for mark, note in FOOTNOTES.items() if mark in marks}


def printable(text: str) -> str:
    """One line, without control characters or the surrogates of undecodable file names."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]", lambda found: ascii(found[0])[1:-1], text)


def setting_text(value: Any) -> str:
    """A setting's value as a user would type it; nothing for None."""
    if value is None:
        return ""
    return f"{value:g}" if isinstance(value, float) else str(value)


def _format(table: Table, style: str, escaped: Callable[[str], str], bold: str) -> list[str]:
    """The title, the table in one of tabulate's styles, and the notes. Cells come escaped; tabulate only pads them."""
    from tabulate import tabulate  # every command imports this module, for `printable`

    def text(words: str) -> str:
        return escaped(printable(words))

    def show(cell: Cell) -> str:
        main = (bold.format(text(cell.text)) if cell.best else text(cell.text)) + text(cell.mark)
        return f"{main} {cell.aside}" if cell.aside else main

    body = tabulate(
        [map(show, row) for row in table.rows],
        list(map(text, table.header)),
        style,
        colalign=["left"] * table.labels + ["right"] * (len(table.header) - table.labels),
        disable_numparse=True,
    )
    footnotes = [text(f"{sign} {note}") for sign, note in table.footnotes.items()]
    return [table.title and bold.format(text(table.title)), body, *map(text, table.notes), *footnotes]


def as_text(table: Table) -> str:
    title, body, *notes = _format(table, "simple", str, "{}")
    return "\n\n".join(filter(None, [title, body, "\n".join(notes)]))


def _markdown(text: str) -> str:
    # An underscore inside a word is plain. Colons and dots are escaped where they would make a link.
    return re.sub(r"[\\`*\[\]<>|&~#+$!@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", r"\\\g<0>", text)


def as_markdown(table: Table) -> str:
    return "\n\n".join(filter(None, _format(table, "pipe", _markdown, "**{}**"))) + "\n"


def as_latex(table: Table) -> str:
    """A `tabular` for `\\input`, or several if one would be too wide, and the notes. It needs the booktabs package."""

    def text(words: str) -> str:
        return escape(printable(words))

    rows = [
        [replace(cell, text=printable(cell.text), aside=printable(cell.aside)) for cell in row] for row in table.rows
    ]
    shown = replace(table, header=list(map(printable, table.header)), rows=rows, title=printable(table.title))
    lines = [r"% Needs \usepackage{booktabs}.", *tabulars(shown), r"\par\smallskip"]
    notes = [*map(text, table.notes), *(f"$^{{{sign}}}$ {text(note)}" for sign, note in table.footnotes.items())]
    return "\n".join([*lines, *(rf"\par{{\footnotesize {note}\par}}" for note in notes)]) + "\n"
