"""One channel at work on a run's faces: fitting it once, and describing any tile of them, through the cache."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import cached_property

import torch

from facetorch.devices import in_batches
from facetorch.errors import FacetorchError
from facetorch.face import Features, numbered
from facetorch.features.batches import joined
from facetorch.methods.channel import Channel, Fitted, Training
from facetorch.pipeline.faces import Loaded
from facetorch.pipeline.work import Work
from facetorch.storage.keys import key, settings_key, tensors_key

BATCH_FACES = {"cpu": 32, "cuda": 1024}


def learns(channel: Channel) -> bool:
    return type(channel).fit is not Channel.fit


def usable(loaded: Loaded, indices: Sequence[int]) -> list[int]:
    """Those of `indices` that have a face, in an order that depends on content alone."""
    ok, digests = loaded.faces.ok.tolist(), loaded.faces.digest.tolist()
    return sorted((i for i in indices if ok[i]), key=lambda i: (digests[i], loaded.keys[i]))


def fit(
    channel: Channel, loaded: Loaded, gallery: Sequence[int], train: Sequence[int], subjects: Sequence[str], work: Work
) -> Fitted:
    """What `channel` learns from the faces at `gallery` and `train`, on the CPU. `subjects` has every face's."""
    if not learns(channel):
        return {}
    gallery, train = usable(loaded, gallery), usable(loaded, train)
    people = numbered([subjects[i] for i in train]).tolist()

    def compute() -> Fitted:
        with work.timing("fit"):
            enrolled, others = (loaded.faces[indices].to(work.device) for indices in (gallery, train))
            labels = torch.tensor(people, dtype=torch.int64, device=work.device)
            fitted = channel.fit(Training(enrolled, others, labels))
        if not isinstance(fitted, dict) or not all(isinstance(value, torch.Tensor) for value in fitted.values()):
            raise FacetorchError(f"{type(channel).__name__}.fit must return a dict of tensors")
        return fitted

    scans = [[loaded.keys[i] for i in indices] for indices in (gallery, train)]
    return work.fetch("fit", key(settings_key(channel, channel.unused_by_fit), scans, people), compute)


class Describer:
    """Features of any of the loaded faces, on the device."""

    def __init__(self, channel: Channel, fitted: Fitted, loaded: Loaded, work: Work) -> None:
        self.channel, self.loaded, self.work, self._fitted = channel, loaded, work, fitted
        # By what was learnt, not from what: two fits on the same scans may differ in the sign of an axis.
        self.key = key(settings_key(channel, channel.unused_by_describe), tensors_key(fitted))

    @cached_property
    def fitted(self) -> Fitted:
        return {name: tensor.to(self.work.device) for name, tensor in self._fitted.items()}

    def face_bytes(self, index: int) -> int:
        """The size of a face's features, which is the same for every face."""

        def measure() -> dict[str, torch.Tensor]:
            return {"bytes": torch.tensor(self([index]).nbytes, device="cpu")}

        return int(self.work.fetch("sizes", key(self.key, self.loaded.faces.depth.shape[1:]), measure)["bytes"])

    def __call__(self, indices: Sequence[int]) -> Features:
        describe = self._stored if self.channel.store_features else self._computed
        size = BATCH_FACES[self.work.device.type]
        with self.work.timing("describe"):
            return joined(in_batches(lambda rows: describe(list(indices[rows])), len(indices), size), len(indices))

    @torch.no_grad()
    def _computed(self, indices: list[int]) -> Features:
        features = self.channel.describe(self.loaded.faces[indices].to(self.work.device), self.fitted)
        if not isinstance(features, Features) or len(features) != len(indices):
            raise FacetorchError(f"{type(self.channel).__name__}.describe must return Features, a row for each face")
        self.work.computed["features"] += len(indices)
        return features

    def _stored(self, indices: list[int]) -> Features:
        cache, keys = self.work.cache, {i: key(self.key, self.loaded.keys[i]) for i in indices}
        with cache.lock("features", key(list(keys.values()))) or nullcontext():
            parts = {i: Features(**found) for i in indices if (found := cache.get("features", keys[i])) is not None}
            self.work.reused["features"] += len(parts)
            if new := [i for i in indices if i not in parts]:
                fresh = self._computed(new).to("cpu")
                for row, i in enumerate(new):
                    parts[i] = Features(fresh.values[row : row + 1], fresh.mask[row : row + 1])
                    cache.put("features", keys[i], parts[i].tensors())
        return Features.cat([parts[i] for i in indices]).to(self.work.device)
