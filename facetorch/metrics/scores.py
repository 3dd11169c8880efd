"""Score matrices with the labels that give them meaning."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from torch import Tensor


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
