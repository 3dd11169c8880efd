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
from facetorch.storage.outputs import Outputs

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
        marker = self.path / f".facetorch-{self.command}"  # release 0.1.0 left this, with the hash of at most one file
        if marker.exists():
            digest, _, hashed = marker.read_text().partition(" ")
            self.outputs.adopt(name for name in self._files() if name != hashed or file_key(self.path / name) == digest)
        self.outputs.check(self._files())

    def clear(self) -> None:
        """Make the folder ready, without the files of an earlier run."""
        self.check()
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        for name in INDEX, *self._files():
            (self.path / name).unlink(missing_ok=True)
        self.outputs.remove_leftovers()

    def write(self, name: str, content: bytes) -> None:
        with self.outputs.writing() as new, replacing(new / name, private=True) as file:
            file.write(content)

    def write_index(self, **values: Any) -> None:
        """Call this last, so that a folder with an index is complete."""
        self.write(INDEX, templates().get_template(f"{self.command}.html").render(**values).encode())

    @property
    def outputs(self) -> Outputs:
        return Outputs(self.path, self.command, private=True)

    def _files(self) -> list[str]:
        return [path.name for path in self.path.glob("*") if path.name == INDEX or re.fullmatch(self.names, path.name)]
