"""Labelling score matrices with the records that a protocol compared."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from facetorch.datasets.record import Record
from facetorch.evaluation.split import Split
from facetorch.metrics.scores import Scores

__all__ = ["Scores", "labelled_scores"]


def labelled_scores(channels: Mapping[str, Tensor], records: Sequence[Record], split: Split) -> Scores:
    """The matrices of a split's probes and gallery, with the labels of its records."""
    probes = [records[index] for index in split.probes]
    gallery = [records[index] for index in split.gallery]
    names = dict.fromkeys(name for record in probes for name in record.columns)
    columns = {name: [record.columns.get(name, "") for record in probes] for name in names}
    if any(record.expression for record in probes):
        columns = {"expression": [record.expression for record in probes], **columns}
    return Scores(
        channels,
        split.mask,
        probe_subjects=[record.subject for record in probes],
        gallery_subjects=[record.subject for record in gallery],
        probe_paths=[record.path for record in probes],
        gallery_paths=[record.path for record in gallery],
        probe_columns=columns,
    )
