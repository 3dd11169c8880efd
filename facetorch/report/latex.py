"""Any text as LaTeX that prints it, with no package, under pdfLaTeX, XeLaTeX and LuaLaTeX."""

import re
import unicodedata

ESCAPES = (
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*"}  # after a line break they would be read as its options
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\textasciigrave{}"}
    | {'"': r"\texttt{\char34}"}
)
# What pdfLaTeX's default fonts have besides ASCII.
ACCENTS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327"
SIGNS = "ßæÆœŒøØłŁ°±µ\u00a0\u00d7\u2013\u2014\u2018\u2019\u201c\u201d"
WIDTHS_EM = {" ": 0.34} | dict.fromkeys(".,:;[]'il", 0.28) | dict.fromkeys("()_fjrstI", 0.4)
WIDTHS_EM |= dict.fromkeys("0123456789/agocez", 0.5) | dict.fromkeys("+-<>=&w", 0.78) | dict.fromkeys("%mMW", 0.92)


def width_em(text: str) -> float:
    """In LaTeX's default font; a little too much rather than too little. A hyphen counts as a minus."""
    return sum(WIDTHS_EM.get(letter, 0.76 if letter.isupper() else 0.56) if _has_font(letter) else 5 for letter in text)


def escape(text: str) -> str:
    """A letter that pdfLaTeX has no font for shows there as its code, such as [U+9854], and does not stop it."""
    letters = "".join(map(_letter, unicodedata.normalize("NFC", text)))
    return re.sub(r"([-',])(?=\1)", r"\1{}", letters)  # or two would become one dash or quotation mark


def _has_font(letter: str) -> bool:
    is_accented = ord(letter) < 0x180 and re.fullmatch(f"[A-Za-z][{ACCENTS}]", unicodedata.normalize("NFD", letter))
    return letter.isascii() or bool(is_accented) or letter in SIGNS


def _letter(letter: str) -> str:
    if letter.isascii():
        return ESCAPES.get(letter, letter)
    if _has_font(letter):
        return letter
    return rf"\ifdefined\Umathcode{{}}{letter}\else{{[U+{ord(letter):04X}]}}\fi{{}}"
