"""The `data` argument of `evaluate`, `inspect` and `explain_errors`."""

from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path

from facetorch.checks import check
from facetorch.datasets import Auto, Dataset, Record
from facetorch.storage.files import absolute

Data = Sequence[Record] | str | PathLike[str] | None


def records_of(data: Data, dataset: Dataset | None) -> tuple[list[Record], Path | None]:
    """Records as they are, or those that `dataset` lists at a path, with that path. None is the synthetic faces."""
    if data is None or isinstance(data, str | PathLike):
        path = None if data is None else absolute(data)
        return (dataset or Auto()).records(path), path
    records = list(data) if isinstance(data, Iterable) else data
    check("data, unless it is a path,", records, Sequence[Record])
    return records, None
