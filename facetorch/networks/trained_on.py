"""Whom weights were trained on, kept in their file so that an evaluation on those people can say so."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from facetorch.errors import FacetorchError
from facetorch.networks.weights import read_notes
from facetorch.storage.keys import key

NOTE = "trained_on"


@dataclass(frozen=True)
class TrainedOn:
    digests: frozenset[int] = frozenset()  # `Scan.digest`
    names: frozenset[str] = frozenset()  # a hash of each person's name

    @classmethod
    def read(cls, weights: Path) -> Self:
        note = read_notes(weights).get(NOTE, "[[], []]")
        try:
            digests, names = json.loads(note)
            return cls(frozenset(digests), frozenset(names))
        except (ValueError, TypeError) as error:
            raise FacetorchError(f"{weights}: is damaged: its list of training scans cannot be read") from error

    def notes(self) -> dict[str, str]:
        """For `save_weights`."""
        return {NOTE: json.dumps([sorted(self.digests), sorted(self.names)])}

    def adding(self, subjects: Iterable[str], digests: Iterable[int]) -> "TrainedOn":
        return TrainedOn(self.digests | set(digests), self.names | set(map(key, subjects)))

    def people_among(self, subjects: Sequence[str], digests: Sequence[int]) -> set[str]:
        """Those of whom one of these scans was trained on, under whatever name."""
        return {subject for subject, digest in zip(subjects, digests, strict=True) if digest in self.digests}

    def names_among(self, subjects: Iterable[str]) -> set[str]:
        return {subject for subject in subjects if key(subject) in self.names}
