"""The protocol behind every method. A method is one or more named channels, such as `shape` and `texture`."""

from abc import abstractmethod
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, ClassVar

import torch
from torch import Tensor

from facetorch.devices import resolve_device
from facetorch.errors import FacetorchError
from facetorch.face import Faces, Features, Pose
from facetorch.methods.training import Training
from facetorch.networks.trained_on import TrainedOn
from facetorch.settings import Settings
from facetorch.storage.keys import file_keys, key, plain

Fitted = dict[str, Tensor]

MOST_NETWORKS = 8  # kept loaded, so that a sweep over weights does not fill the device


class Channel(Settings):
    """Turns faces into distances. Its fields are its settings; its methods run on their inputs' device."""

    default_pose: ClassVar[Pose] = "hotelling"  # the normalisation that Python uses for it when given none
    symmetric: ClassVar[bool] = True  # compare(a, b) is compare(b, a).T, so all-against-all needs half the pairs
    needs_texture: ClassVar[bool] = False  # skipped when no scan has texture
    store_features: ClassVar[bool] = False  # features are dearer to compute than to load from the cache
    unused_by_fit: ClassVar[tuple[str, ...]] = ()  # fields that a sweep can change without fitting again
    unused_by_describe: ClassVar[tuple[str, ...]] = ()  # likewise, without describing again
    # The mean and deviation of distances between people, for fusion in a gallery too small to measure them.
    typical_impostors: ClassVar[tuple[float, float] | None] = None

    def fit(self, training: Training, /) -> Fitted:
        """Learn, once. A channel that keeps this default does not depend on the gallery."""
        return {}

    @abstractmethod
    def describe(self, faces: Faces, fitted: Fitted, /) -> Features:
        """Each face's features, whatever else is in the batch."""

    @abstractmethod
    def compare(self, probes: Features, gallery: Features, /) -> Tensor:
        """Distances [P, G]: lower is more alike, NaN where a face has no features."""

    def prepare_gallery(self, gallery: Features, /) -> Features:
        """The same features, in whatever form `compare` takes fastest for one probe after another."""
        return gallery

    def reliability(self, features: Features, /) -> Tensor:
        """[B]: how far each scan can be trusted, 1 for an ordinary one. In `fused`, a pair counts by their product."""
        return torch.ones(len(features), device=features.device)

    def trained_on(self) -> TrainedOn:
        """The real people whom the channel has seen before any evaluation."""
        return TrainedOn()

    def load(self, device: torch.device, /) -> Any:
        """Read a network, or anything else that is slow to load, onto `device`. Get it with `network`."""
        raise FacetorchError(f"{type(self).__name__} has no network; give it a method load(self, device)")

    def network(self, device: torch.device | str, /) -> Any:
        """What `load` returns, loaded once for each device, and again when a file that a `Path` field names changes."""
        device = torch.empty(0, device=resolve_device(device)).device  # `cuda` and `cuda:0` share one
        loaded = _loaded_networks(type(self), key(plain(self), file_keys(self)), device)
        if not loaded:
            loaded.append(self.load(device))
        return loaded[0]

    @property
    def learns(self) -> bool:
        return type(self).fit is not Channel.fit

    @property
    def has_network(self) -> bool:
        return type(self).load is not Channel.load

    @property
    def judges_scans(self) -> bool:
        return type(self).reliability is not Channel.reliability

    def require_fitted(self, fitted: Fitted, names: Iterable[str]) -> None:
        """For `describe` to call: raise unless `fitted` has these tensors."""
        if not fitted.keys() >= set(names):
            raise FacetorchError(
                f"{type(self).__name__} learns from a gallery, so it needs what its fit(training) returned; "
                "facetorch.Recognizer(channel).fit(faces, subjects) does that for you"
            )


@lru_cache(maxsize=MOST_NETWORKS)
def _loaded_networks(kind: type, settings: str, device: torch.device) -> list[Any]:
    """A list that holds the network once it is loaded. It lives outside the channel, so it is never pickled with it."""
    return []
