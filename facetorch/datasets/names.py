"""Listing files, and comparing their names."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

from facetorch.datasets.record import Record
from facetorch.errors import FacetorchError

_INVISIBLE = re.compile("[\N{ZERO WIDTH SPACE}\N{WORD JOINER}\N{ZERO WIDTH NO-BREAK SPACE}\N{SOFT HYPHEN}]")
_TOTAL = re.compile(r"((.+ )?(sub-?)?total[es]?( .+)?|sum|summe|gesamt\w*|mean|average|avg|count|overall)[:.]?", re.I)


def natural(text: str | PurePath) -> tuple[list[str | int], str]:
    """A sort key that ignores case and puts scan2 before scan10."""
    parts = re.split(r"([0-9]{1,100})", str(text).casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], str(text)


def composed(text: str) -> str:
    """Accents in one form: macOS stores them in names as separate characters."""
    return unicodedata.normalize("NFC", text)


def subject_text(text: str) -> str:
    """A person's name in one spelling: any run of spaces, no-break or not, is one space, and invisible ones go."""
    return " ".join(composed(_INVISIBLE.sub("", text)).split()) or text.strip()


def is_total(label: str) -> bool:
    """Whether a spreadsheet might label a row of totals so."""
    return bool(_TOTAL.fullmatch(label))


def files_under(folder: Path) -> list[Path]:
    """Every visible file at any depth, in natural order. Links are followed, except back up into themselves."""

    def walk(here: Path, above: frozenset[Path]) -> Iterator[Path]:
        real = here.resolve()
        if real in above:
            return
        try:
            entries = [entry for entry in os.scandir(here) if not entry.name.startswith((".", "__MACOSX"))]
        except OSError as error:
            raise FacetorchError(f"{here}: cannot list this folder: {error.strerror}") from error
        for entry in sorted(entries, key=lambda entry: natural(entry.name)):
            if entry.is_dir():
                yield from walk(Path(entry), above | {real})
            else:
                yield Path(entry)

    return list(walk(folder, frozenset()))


def stem(name: str) -> str:
    """A file's name without its extension, which may be a double one such as `.abs.gz`."""
    return re.sub(r"\.[a-z][a-z0-9]{1,5}(\.gz)?$", "", name, flags=re.IGNORECASE)


class ScanIndex:
    """Finds scans by the end of their paths, whatever the extension, letter case or kind of slash."""

    def __init__(self, records: Sequence[Record]) -> None:
        self._by_name: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for index, record in enumerate(records):
            for parts in {_parts(record.path), _parts(stem(record.path))}:
                for start in range(len(parts)):
                    self._by_name[parts[start:]].append(index)

    def find(self, name: str) -> list[int]:
        """The records whose paths end in `name`: one, unless it is ambiguous or unknown.

        The name as written comes first: its extension may tell two scans apart, or be no extension (`ann.lee`).
        """
        return self._by_name.get(_parts(name)) or self._by_name.get(_parts(stem(name)), [])


def _parts(path: str) -> tuple[str, ...]:
    return tuple(part for part in re.split(r"[\\/]", composed(path).casefold()) if part != ".")
