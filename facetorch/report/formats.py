"""A table as terminal text, Markdown or LaTeX. Whatever its cells hold stays text in each."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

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


@dataclass(frozen=True)
class Table:
    """Rows under a header, with notes below."""

    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    labels: int  # the first columns hold words, and the rest numbers
    notes: Sequence[str] = ()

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


def _format(table: Table, style: str, escape: Callable[[str], str], mark: Callable[[str], str]) -> list[str]:
    """The table in one of tabulate's styles, and then its notes. Cells come escaped, so tabulate only pads them."""
    from tabulate import simple_separated_format, tabulate  # every command imports this module, for `printable`

    def show(cell: Cell) -> str:
        text = escape(printable(cell.text)) + (mark(cell.mark) if cell.mark else "")
        return f"{text} {cell.aside}" if cell.aside else text

    body = tabulate(
        [map(show, row) for row in table.rows],
        [escape(printable(name)) for name in table.header],
        simple_separated_format(" & ") if style == "latex" else style,
        colalign=["left"] * table.labels + ["right"] * (len(table.header) - table.labels),
        disable_numparse=True,
    )
    footnotes = [f"{mark(sign)} {escape(note)}" for sign, note in table.footnotes.items()]
    return [body, *(escape(printable(note)) for note in table.notes), *footnotes]


def as_text(table: Table) -> str:
    body, *notes = _format(table, "simple", str, str)
    return "\n".join([body, "", *notes]).rstrip()


def _markdown(text: str) -> str:
    # An underscore inside a word is plain. Colons and dots are escaped where they would make a link.
    return re.sub(r"[\\`*\[\]<>|&~#+$!@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", r"\\\g<0>", text)


def as_markdown(table: Table) -> str:
    return "\n\n".join(_format(table, "pipe", _markdown, _markdown)) + "\n"


_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*"}  # after a line break they would be read as its options
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


def as_latex(table: Table) -> str:
    """A `tabular` for `\\input`, with its notes below. It needs the booktabs package."""
    body, *notes = _format(table, "latex", lambda text: text.translate(_LATEX), lambda sign: f"$^{{{sign}}}$")
    header, *rows = (rf"{line} \\" for line in body.splitlines())
    columns = "l" * table.labels + "r" * (len(table.header) - table.labels)
    lines = [r"% Needs \usepackage{booktabs}.", rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule"]
    lines += [*rows, r"\bottomrule", r"\end{tabular}", r"\par\smallskip"]
    return "\n".join([*lines, *(rf"\par{{\footnotesize {note}\par}}" for note in notes)]) + "\n"
