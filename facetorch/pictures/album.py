"""A folder for pictures of faces. They are personal data, so only their owner can read them."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from facetorch.errors import FacetorchError
from facetorch.report.page import templates
from facetorch.storage import jobs
from facetorch.storage.files import replacing
from facetorch.storage.keys import file_key

INDEX = "index.html"


@dataclass(frozen=True)
class Album:
    """One command's files. Those of its earlier runs are replaced, and nothing else is touched."""

    folder: Path
    command: str
    names: str  # a regular expression for the files that the command writes, besides the index

    def check(self) -> None:
        """Raise if writing would replace a file that this command did not write."""
        if self.folder.exists() and not self.folder.is_dir():
            raise FacetorchError(f"{self.folder}: is a file; --out takes a folder")
        if any((self.folder / name).exists() for name in (jobs.CLAIM, jobs.RESULT)):
            raise FacetorchError(
                f"{self.folder} holds a run; choose another --out, such as {self.folder / self.command}"
            )
        if not self._mark.exists() and (found := self._files()):
            raise FacetorchError(f"{found[0]} is not from `facetorch {self.command}`; choose another --out")
        for digest, _, name in (line.partition(" ") for line in self._watched()):
            if (path := self.folder / name).is_file() and file_key(path) != digest:
                raise FacetorchError(f"{path} has been edited, and would be replaced; rename it or delete it")

    def clear(self) -> None:
        """Make the folder ready, without the files of an earlier run."""
        self.check()
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        self._mark.write_text("")
        for path in [self.folder / INDEX, *self._files(), *self.folder.glob(".????????????????.partial")]:
            path.unlink(missing_ok=True)

    def write(self, name: str, content: bytes) -> None:
        with replacing(self.folder / name, private=True) as file:
            file.write(content)

    def watch(self, name: str) -> None:
        """Keep this file from being replaced if its user edits it."""
        self._mark.write_text("\n".join([*self._watched(), f"{file_key(self.folder / name)} {name}"]))

    def _watched(self) -> list[str]:
        return self._mark.read_text().splitlines() if self._mark.exists() else []

    def write_index(self, **values: Any) -> None:
        """Call this last, so that a folder with an index is complete."""
        self.write(INDEX, templates().get_template(f"{self.command}.html").render(**values).encode())

    @property
    def _mark(self) -> Path:
        return self.folder / f".facetorch-{self.command}"

    def _files(self) -> list[Path]:
        return [path for path in self.folder.glob("*") if path.name == INDEX or re.fullmatch(self.names, path.name)]
