"""The protocol behind every method. A method is one or more named channels, such as `shape` and `texture`."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from facetorch.face import Faces, Features, Pose
from facetorch.settings import Settings

Fitted = dict[str, Tensor]


@dataclass(frozen=True)
class Training:
    """What a channel may learn from. Failed scans are left out, and the order depends on content alone."""

    gallery: Faces
    train: Faces  # the `role=train` scans; often none
    train_people: Tensor  # [len(train)] int64: equal numbers are one person


class Channel(Settings):
    """Turns faces into distances. Its fields are its settings; its methods run on their inputs' device."""

    default_pose: ClassVar[Pose] = "hotelling"  # the normalisation that Python uses for it when given none
    symmetric: ClassVar[bool] = True  # compare(a, b) is compare(b, a).T, so all-against-all needs half the pairs
    needs_texture: ClassVar[bool] = False  # skipped when no scan has texture
    store_features: ClassVar[bool] = False  # features are dearer to compute than to load from the cache
    unused_by_fit: ClassVar[tuple[str, ...]] = ()  # fields that a sweep can change without fitting again
    unused_by_describe: ClassVar[tuple[str, ...]] = ()  # likewise, without describing again

    def fit(self, training: Training, /) -> Fitted:
        """Learn, once. A channel that keeps this default does not depend on the gallery."""
        return {}

    @abstractmethod
    def describe(self, faces: Faces, fitted: Fitted, /) -> Features:
        """Each face's features, whatever else is in the batch."""

    @abstractmethod
    def compare(self, probes: Features, gallery: Features, /) -> Tensor:
        """Distances [P, G]: lower is more alike, NaN where a face has no features."""
