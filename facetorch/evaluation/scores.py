"""Score matrices with the labels that give them meaning."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from torch import Tensor

if TYPE_CHECKING:
    from facetorch.datasets.record import Record
    from facetorch.evaluation.split import Split


@dataclass(frozen=True, eq=False)
class Scores:
    """Distances from P probes to G gallery scans. A failed scan keeps its row or column, as NaN."""

    channels: Mapping[str, Tensor]  # name -> [P, G] float32
    mask: Tensor  # [P, G] bool: the pairs that count
    probe_subjects: Sequence[str]
    gallery_subjects: Sequence[str]
    probe_paths: Sequence[str]
    gallery_paths: Sequence[str]
    probe_columns: Mapping[str, Sequence[str]] = field(default_factory=dict)  # `expression` and other labels

    @classmethod
    def of(cls, channels: Mapping[str, Tensor], records: Sequence["Record"], split: "Split") -> "Scores":
        """The matrices of a split's probes and gallery, with the labels of its records."""
        probes, gallery = ([records[index] for index in side] for side in (split.probes, split.gallery))
        names = dict.fromkeys(name for record in probes for name in record.columns)
        columns = {name: [record.columns.get(name, "") for record in probes] for name in names}
        if any(record.expression for record in probes):
            columns = {"expression": [record.expression for record in probes], **columns}
        return cls(
            channels,
            split.mask,
            probe_subjects=[record.subject for record in probes],
            gallery_subjects=[record.subject for record in gallery],
            probe_paths=[record.path for record in probes],
            gallery_paths=[record.path for record in gallery],
            probe_columns=columns,
        )
