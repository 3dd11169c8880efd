"""A table as terminal text, Markdown or LaTeX. Whatever its cells hold stays text in each."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Cell:
    text: str
    mark: str = ""  # refers to a footnote
    aside: str = ""  # such as an interval


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    labels: int  # the first columns hold words, and the rest numbers
    footnotes: Mapping[str, str] = field(default_factory=dict)  # by mark
    notes: Sequence[str] = ()


def printable(text: str) -> str:
    """One line, without control characters or the surrogates of undecodable file names."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]", lambda found: ascii(found[0])[1:-1], text)


def _lines(table: Table, escape: Callable[[str], str], mark: Callable[[str], str]) -> list[list[str]]:
    """The header and the rows, padded into columns."""

    def show(cell: Cell) -> str:
        return escape(printable(cell.text)) + (cell.mark and mark(cell.mark)) + (cell.aside and f" {cell.aside}")

    lines = [[show(cell) for cell in row] for row in [[*map(Cell, table.header)], *table.rows]]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    pads = [str.ljust if column < table.labels else str.rjust for column in range(len(widths))]
    return [[pad(text, width) for pad, text, width in zip(pads, line, widths, strict=True)] for line in lines]


def _notes(table: Table, escape: Callable[[str], str], mark: Callable[[str], str]) -> list[str]:
    footnotes = [f"{mark(sign)} {escape(note)}" for sign, note in table.footnotes.items()]
    return [*(escape(printable(note)) for note in table.notes), *footnotes]


def as_text(table: Table) -> str:
    header, *rows = ("  ".join(line) for line in _lines(table, str, str))
    return "\n".join([header, "-" * len(header), *rows, "", *_notes(table, str, str)]).rstrip()


def _markdown(text: str) -> str:
    # An underscore inside a word is plain. Colons and dots are escaped where they would make a link.
    return re.sub(r"[\\`*\[\]<>|&~#+$!@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", r"\\\g<0>", text)


def as_markdown(table: Table) -> str:
    header, *rows = _lines(table, _markdown, _markdown)
    dashes = ["-" * max(len(text) - 1, 1) for text in header]
    rule = [f":{line}" if column < table.labels else f"{line}:" for column, line in enumerate(dashes)]
    body = "\n".join(f"| {' | '.join(line)} |" for line in [header, rule, *rows])
    return "\n\n".join([body, *_notes(table, _markdown, _markdown)]) + "\n"


_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*"}  # after a line break they would be read as its options
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


def as_latex(table: Table) -> str:
    """A `tabular` for `\\input`, with its notes below. It needs the booktabs package."""
    styles = (lambda text: text.translate(_LATEX)), (lambda sign: f"$^{{{sign}}}$")
    header, *rows = (" & ".join(line) + r" \\" for line in _lines(table, *styles))
    columns = "l" * table.labels + "r" * (len(table.header) - table.labels)
    lines = [r"% Needs \usepackage{booktabs}.", rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule"]
    lines += [*rows, r"\bottomrule", r"\end{tabular}", r"\par\smallskip"]
    return "\n".join([*lines, *(rf"\par{{\footnotesize {note}\par}}" for note in _notes(table, *styles))]) + "\n"
