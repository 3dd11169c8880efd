"""Which scans are compared with which."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import PurePath

import numpy as np
from torch import Tensor

from facetorch.datasets.record import Record
from facetorch.face import numbered
from facetorch.metrics.scores import Scores


@dataclass(frozen=True, eq=False)
class Split:
    """Indices into a list of records."""

    probes: list[int]
    gallery: list[int]
    train: list[int]
    mask: Tensor  # [P, G] bool: the pairs that count
    copies: Mapping[int, int] = field(default_factory=dict)  # a probe or training scan -> the scan that it repeats
    digests: Sequence[int] = ()  # `Scan.digest` of each record once it is read, and before it is degraded

    def without_copies(self, records: Sequence[Record], contents: Sequence[int | None]) -> "Split":
        """No pair of identical scans counts, and no copy of a probe is trained on.

        `contents` has a number for each record that its copies share, or None if it was not read.
        """
        keys = [record.path if each is None else each for record, each in zip(records, contents, strict=True)]
        ids, tested = numbered(keys), {keys[index]: index for index in self.probes}
        train = [index for index in self.train if keys[index] not in tested]
        copied = self.mask & (ids[self.probes, None] == ids[self.gallery])
        copies = {self.probes[row]: self.gallery[column] for row, column in copied.nonzero().tolist()}
        copies |= {index: tested[keys[index]] for index in self.train if keys[index] in tested}
        return replace(self, train=train, mask=self.mask & ~copied, copies=copies)

    def leaks(self, records: Sequence[Record]) -> dict[str, dict[int, str]]:
        """The scans that could flatter the rates, each with a warning, by their finding in metrics.json."""
        tested = {records[index].subject for index in (*self.probes, *self.gallery)}
        trained = [index for index in self.train if records[index].subject in tested]
        return {
            "copies": {index: f"it is a copy of {records[other].path}" for index, other in self.copies.items()},
            "trained_on_test_people": dict.fromkeys(trained, "it is trained on, and its person is tested"),
        }

    def scores(self, channels: Mapping[str, Tensor], records: Sequence[Record]) -> Scores:
        """The matrices of the probes and gallery, with the labels of their records."""
        probes = [records[index] for index in self.probes]
        gallery = [records[index] for index in self.gallery]
        names = dict.fromkeys(name for record in probes for name in record.columns)
        columns = {name: [record.columns.get(name, "") for record in probes] for name in names}
        if any(record.expression for record in probes):
            columns = {"expression": [record.expression for record in probes], **columns}
        return Scores(
            channels,
            self.mask,
            probe_subjects=[record.subject for record in probes],
            gallery_subjects=[record.subject for record in gallery],
            probe_paths=[record.path for record in probes],
            gallery_paths=[record.path for record in gallery],
            probe_columns=columns,
        )

    def hash(self, records: Sequence[Record]) -> str:
        """Equal for runs that compare the same pairs under the same labels, in any order and from any folder."""
        paths = {index: records[index].path for index in (*self.probes, *self.gallery, *self.train)}
        folders = zip(*(PurePath(path).parent.parts for path in paths.values()), strict=False)
        shared = sum(1 for _ in takewhile(lambda names: len(set(names)) == 1, folders))
        ends = {index: PurePath(path).parts[shared:] for index, path in paths.items()}
        labels, orders = [], []
        for indices in self.probes, self.gallery, self.train:
            names = [(ends[index], records[index].subject, records[index].expression) for index in indices]
            orders.append(sorted(range(len(names)), key=names.__getitem__))
            labels.append(sorted(names))
        mask = self.mask.numpy().take(orders[0], 0).take(orders[1], 1)
        return hashlib.sha256(json.dumps(labels).encode() + np.packbits(mask).tobytes()).hexdigest()[:16]
