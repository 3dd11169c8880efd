"""A recogniser's `fit` and `describe`, through the cache."""

from collections.abc import Sequence
from contextlib import nullcontext

from facetorch.devices import in_batches
from facetorch.evaluation.split import Split
from facetorch.face import Features, numbered
from facetorch.features.batches import batch_faces, joined
from facetorch.methods.channel import Channel, Fitted
from facetorch.methods.recognizer import Recognizer, fit_order
from facetorch.methods.training import Subset, Training
from facetorch.pipeline.runtime import Runtime
from facetorch.pipeline.stored import StoredScans
from facetorch.pipeline.workers import write_in_threads
from facetorch.storage.keys import key, settings_key, tensors_key


def fit_cached(recognizer: Recognizer, name: str, scans: StoredScans, split: Split, runtime: Runtime) -> Fitted:
    """What one channel learns from the split's gallery and training scans."""
    channel, faces = recognizer.channels[name], scans.summary
    gallery, train = fit_order(faces, scans.by_key(split.gallery)), fit_order(faces, scans.by_key(split.train))
    people = numbered([scans.records[row].subject for row in train])

    def fit() -> Fitted:
        training = Training(Subset(scans, gallery), Subset(scans, train), people, runtime.device)
        with runtime.timing("fit"):
            return recognizer.fit_channel(name, training)

    inputs = [scans.keys[row] for row in gallery], [scans.keys[row] for row in train], people.tolist()
    return runtime.fetch("fit", key(settings_key(channel, channel.unused_by_fit), inputs), fit)


def features_key(channel: Channel, fitted: Fitted) -> str:
    """By what was learnt, not from what: two fits on the same scans may differ in the sign of an axis."""
    return key(settings_key(channel, channel.unused_by_describe), tensors_key(fitted))


def describe_cached(
    recognizer: Recognizer, name: str, features_key: str, scans: StoredScans, rows: Sequence[int], runtime: Runtime
) -> Features:
    """One channel's features of the scans at `rows`, on the device. `features_key` covers the channel and its fit."""
    cache = runtime.cache

    def computed(batch: Sequence[int]) -> Features:
        runtime.computed["features"] += len(batch)
        return recognizer.describe_channel(name, scans[list(batch)])

    def stored(batch: Sequence[int]) -> Features:
        keys = {row: key(features_key, scans.keys[row]) for row in batch}
        with cache.lock("features", key(list(keys.values()))) or nullcontext():
            found = {row: cache.get("features", keys[row]) for row in batch}
            parts = {row: Features(**tensors) for row, tensors in found.items() if tensors is not None}
            runtime.reused["features"] += len(parts)
            missing = [row for row in batch if row not in parts]
            if missing:
                fresh = computed(missing).to("cpu")
                for place, row in enumerate(missing):
                    parts[row] = Features(fresh.values[place : place + 1], fresh.mask[place : place + 1])
                write_in_threads(lambda row: cache.put("features", keys[row], parts[row].tensors()), missing)
        return Features.cat([parts[row] for row in batch]).to(runtime.device)

    describe = stored if recognizer.channels[name].store_features else computed
    with runtime.timing("describe"):
        batches = in_batches(lambda part: describe(rows[part]), len(rows), batch_faces(runtime.device))
        return joined(batches, len(rows))
