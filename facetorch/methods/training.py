"""What a channel learns from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor

from facetorch.checks import check
from facetorch.errors import FacetorchError
from facetorch.face import Faces

BATCH_FACES = 64


class FaceSource(Protocol):
    """`Faces`, or anything else that gives them for a list of rows, such as a class that reads them from disk."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: list[int], /) -> Faces: ...


@dataclass(frozen=True, eq=False)
class Subset:
    """Some rows of `faces`, which are not copied until they are asked for."""

    faces: FaceSource
    rows: Sequence[int]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: list[int], /) -> Faces:
        return self.faces[[self.rows[row] for row in rows]]


class Training:
    """The gallery and the `role=train` scans, of which there are often none.

    A `Recognizer` leaves out failed scans and sorts the rest by content. The batches are read, and moved to `device`,
    one at a time; `gallery` and `train` put a whole set there.
    """

    def __init__(
        self, gallery: FaceSource, train: FaceSource, train_people: Tensor, device: torch.device | None = None
    ) -> None:
        check("Training: train_people", train_people, Tensor)
        for name, source in ("gallery", gallery), ("train", train):
            if isinstance(source, list | tuple | str | Tensor) or not hasattr(source, "__getitem__"):
                check(f"Training: {name}", source, Faces)
        if len(train_people) != len(train):
            raise FacetorchError(f"Training: {len(train)} training scans need as many people, not {len(train_people)}")
        self._gallery, self._train = gallery, train
        self.device = device or train_people.device
        self.train_people = train_people.to(self.device)  # [len(train)] int64: equal numbers are one person

    def __len__(self) -> int:
        return len(self._gallery) + len(self._train)

    @cached_property
    def gallery(self) -> Faces:
        return self._gallery[list(range(len(self._gallery)))].to(self.device)

    @cached_property
    def train(self) -> Faces:
        return self._train[list(range(len(self._train)))].to(self.device)

    def gallery_batches(self, size: int = BATCH_FACES) -> Iterator[Faces]:
        """The gallery in order. An empty one gives one empty batch."""
        for rows in torch.arange(len(self._gallery), device="cpu").split(size):
            yield self._gallery[rows.tolist()].to(self.device)

    def train_batches(self, size: int = BATCH_FACES) -> Iterator[tuple[Faces, Tensor]]:
        """The training scans, person by person, with their `train_people`. None at all give one empty batch."""
        for rows in self.train_people.argsort(stable=True).split(size):
            yield self._train[rows.tolist()].to(self.device), self.train_people[rows]
