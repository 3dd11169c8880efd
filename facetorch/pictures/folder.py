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
class PictureFolder:
    """One command's files. Those of its earlier runs are replaced, and nothing else is touched."""

    path: Path
    command: str
    names: str  # a regular expression for the files that the command writes, besides the index

    def check(self) -> None:
        """Raise if writing would replace a file that this command did not write."""
        if self.path.exists() and not self.path.is_dir():
            raise FacetorchError(f"{self.path}: is a file; --out takes a folder")
        if any((self.path / name).exists() for name in (jobs.CLAIM, jobs.RESULT)):
            raise FacetorchError(f"{self.path} holds a run; choose another --out, such as {self.path / self.command}")
        if self._marker.exists():
            digest, _, name = self._marker.read_text().partition(" ")
            if (self.path / name).is_file() and file_key(self.path / name) != digest:
                raise FacetorchError(f"{self.path / name} has been edited, and would be replaced; rename or delete it")
        elif self._files():
            raise FacetorchError(f"{self._files()[0]} is not from `facetorch {self.command}`; choose another --out")

    def clear(self) -> None:
        """Make the folder ready, without the files of an earlier run."""
        self.check()
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        self._marker.write_text("")
        for path in [self.path / INDEX, *self._files(), *self.path.glob(".????????????????.partial")]:
            path.unlink(missing_ok=True)

    def write(self, name: str, content: bytes) -> None:
        with replacing(self.path / name, private=True) as file:
            file.write(content)

    def protect(self, name: str) -> None:
        """Keep this one file from being replaced if its user edits it."""
        self._marker.write_text(f"{file_key(self.path / name)} {name}")

    def write_index(self, **values: Any) -> None:
        """Call this last, so that a folder with an index is complete."""
        self.write(INDEX, templates().get_template(f"{self.command}.html").render(**values).encode())

    @property
    def _marker(self) -> Path:
        """Says that the command has written here, and holds the digest of the protected file."""
        return self.path / f".facetorch-{self.command}"

    def _files(self) -> list[Path]:
        return [path for path in self.path.glob("*") if path.name == INDEX or re.fullmatch(self.names, path.name)]
