"""Writing into a folder that the user chose, without replacing a file of theirs."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from facetorch.errors import FacetorchError
from facetorch.storage.keys import file_key


@dataclass(frozen=True)
class Outputs:
    """One kind of output in a folder. A hidden list holds the hash and name of each file that was written there."""

    folder: Path
    kind: str  # such as "run" or "export"
    private: bool = False  # the list is for its owner only

    def adopt(self, names: Iterable[str]) -> None:
        """Start the list with these files, which are known to be ours, in a folder from before there were lists."""
        if not self._list.exists():
            self._add([_entry(self.folder, name) for name in names if (self.folder / name).is_file()])

    def check(self, names: Iterable[str]) -> None:
        """Raise if one of these files exists, and is not as it was written."""
        ours = self._entries()
        for name in names:
            if os.path.lexists(self.folder / name) and _entry(self.folder, name) not in ours:
                raise FacetorchError(
                    f"{self.folder / name} would be replaced, and it is from something else or has been edited; "
                    "rename it, or choose another --out"
                )

    @contextmanager
    def writing(self, *, outdated: Iterable[str] = (), last: str = "") -> Iterator[Path]:
        """An empty folder, whose files are moved into ours at the end: all of them, or none if one may not be.

        Our own `outdated` files are removed first. The file named `last` is moved last.
        """
        self.folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(".partial", f".facetorch-{self.kind}-", self.folder) as temporary:
            new = Path(temporary)
            yield new
            names = sorted(path.relative_to(new).as_posix() for path in new.rglob("*") if path.is_file())
            entries = {name: _entry(new, name) for name in names}
            self.check(name for name in names if _entry(self.folder, name) != entries[name])
            self._add(entries.values())
            ours = self._entries()
            for name in outdated:
                if _entry(self.folder, name) in ours:
                    (self.folder / name).unlink(missing_ok=True)
            for name in sorted(names, key=lambda name: name == last):
                (self.folder / name).parent.mkdir(exist_ok=True)
                (new / name).replace(self.folder / name)

    def remove_leftovers(self) -> None:
        """Delete what a killed process had half written. No other may be writing here."""
        for path in self.folder.glob(".????????????????.partial"):
            path.unlink(missing_ok=True)
        for path in self.folder.glob(f".facetorch-{self.kind}-*.partial"):
            shutil.rmtree(path, ignore_errors=True)

    @property
    def _list(self) -> Path:
        return self.folder / f".facetorch-{self.kind}-files"

    def _entries(self) -> set[bytes]:
        return set(self._list.read_bytes().splitlines()) if self._list.exists() else set()

    def _add(self, entries: Iterable[bytes]) -> None:
        """The list only grows, so neither a crash nor a second process makes it forget a file."""
        mode = 0o600 if self.private else 0o666
        with open(self._list, "ab", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(b"".join(entry + b"\n" for entry in entries))


def _entry(folder: Path, name: str) -> bytes:
    path = folder / name
    return os.fsencode(f"{file_key(path) if path.is_file() else 'no file'} {name}")
