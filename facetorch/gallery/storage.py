"""Following a gallery's state while others change it, and changing it all at once or not at all."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from facetorch.errors import FacetorchError
from facetorch.gallery.contents import Contents
from facetorch.gallery.folder import DamagedGallery, Folder

T = TypeVar("T")


class Storage:
    """Reads and commits the states of the gallery at `path`."""

    def __init__(self, path: Path) -> None:
        self.folder = Folder(path)
        self._known: tuple[bytes, Contents] | None = None

    def latest(self) -> Contents | None:
        """What is committed now; the same object while nothing changes. None if there is no gallery."""
        text, known = self.folder.index_text(), self._known
        if text is None:
            self._known = None
            return None
        if known is None or text != known[0]:
            contents = Contents(self.folder, self.folder.parse(text), known[1].loaded if known else {})
            known = self._known = text, contents.forget_others()
        return known[1]

    def existing(self) -> Contents:
        contents = self.latest()
        if contents is None:
            raise FacetorchError(f"{self.folder.path}: there is no gallery here; `facetorch enroll` makes one")
        return contents

    def read(self, work: Callable[[Contents], T]) -> T:
        """Readers take no lock. If a writer deletes files from under one, it starts again on the new state."""
        while True:
            contents = self.existing()
            try:
                return work(contents)
            except DamagedGallery:
                if self.latest() is contents:
                    raise

    @contextmanager
    def writing(self) -> Iterator[None]:
        """However it ends, the files that remain are those of the last commit; so are any that a crash left."""
        self.latest()  # a folder that is not a gallery is refused untouched
        with self.folder.locked():
            try:
                yield
            finally:
                contents = self.latest()
                self.folder.sweep(contents.file_names(self._known[0]) if contents and self._known else ())

    def commit(self, contents: Contents) -> None:
        self._known = self.folder.commit(contents.index), contents.forget_others()
