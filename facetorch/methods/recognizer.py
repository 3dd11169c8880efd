"""The recogniser: a method fitted to a gallery. Evaluations, galleries and explanations all score through it."""

import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Self

import torch
from torch import Tensor

from facetorch.checks import checked
from facetorch.devices import full_precision, in_batches, resolve_device
from facetorch.errors import FacetorchError
from facetorch.face import Faces, Features, numbered
from facetorch.features.batches import batch_faces, joined
from facetorch.matching.fusion import fuse_fixed, impostor_statistics, t_normalize
from facetorch.methods.channel import Channel, Fitted
from facetorch.methods.method import Method
from facetorch.methods.training import Subset, Training

COHORT_SCANS = 100  # the gallery scans whose impostor pairs give the fusion's statistics
MIN_PEOPLE = 20  # whose pairs say enough about a channel


class Recognizer:
    """Faces to distances, in which lower is more alike.

        recognizer = Recognizer(LATTICE).fit(gallery, subjects)
        enrolled, unknown = recognizer.describe(gallery), recognizer.describe(probes)
        distances = recognizer.compare(unknown, enrolled)  # {"shape": [P, G], "texture": [P, G]}
        nearest = recognizer.fuse(distances, unknown, enrolled).argmin(1)

    The steps come first below, and then their parts, which a cache or a gallery can call one at a time.
    """

    def __init__(self, method: Method | Channel, device: torch.device | str = "auto") -> None:
        self.method, self.device = Method.of(method), resolve_device(device)
        self.channels = dict(self.method.channels)  # those in use, the primary one first
        self.fitted: dict[str, Fitted] = {}  # by channel: what it learnt
        self.statistics: dict[str, tuple[float, float]] = {}  # by fused channel: its impostors' mean and deviation
        self.cohort: dict[str, Features] = {}  # by channel: of the scans for `t_norm`

    @checked
    def fit(
        self,
        gallery: Faces,
        subjects: Sequence[Hashable],
        train: Faces | None = None,
        train_subjects: Sequence[Hashable] = (),
    ) -> Self:
        """Let the channels learn from `gallery` and `train`, and measure the gallery's impostors for the fusion."""
        subjects = _labels(subjects, len(gallery), "subjects")
        cohort = cohort_order(gallery, range(len(gallery)))[:COHORT_SCANS]
        if not cohort:
            raise FacetorchError("no scan of the gallery has a face; facetorch.normalize.scan_reports(faces) says why")
        self.choose_channels(textured=bool(gallery.textured.any()))
        self.fit_channels(gallery, train, train_subjects)
        features = self.describe(gallery[cohort])
        people = [subjects[row] for row in cohort]
        self.fit_fusion(self.compare(features, features), people, gallery.digest[cohort])
        places = self.t_norm_cohort(people)
        self.cohort = {name: part[places] for name, part in features.items() if places}
        return self

    @checked
    def describe(self, faces: Faces) -> dict[str, Features]:
        """Each channel's features, on the device."""
        if not len(faces):
            raise FacetorchError("there are no faces to describe")
        return {name: self.describe_channel(name, faces) for name in self.channels}

    @checked
    def prepare_gallery(self, gallery: Mapping[str, Features]) -> dict[str, Features]:
        """The same features on the device, for a gallery that will meet a few probes at a time. No score changes."""
        self._require_channels(gallery)
        return {name: channel.prepare_gallery(gallery[name].to(self.device)) for name, channel in self.channels.items()}

    @checked
    def compare(self, probes: Mapping[str, Features], gallery: Mapping[str, Features]) -> dict[str, Tensor]:
        """Each channel's distances [P, G] on the CPU; NaN where a scan failed, or lacks what the channel needs."""
        self._require_channels(probes.keys() & gallery.keys())
        return {name: self.compare_channel(name, probes[name], gallery[name]) for name in self.channels}

    @checked
    def fuse(
        self,
        distances: Mapping[str, Tensor],
        probes: Mapping[str, Features] | None = None,
        gallery: Mapping[str, Features] | None = None,
    ) -> Tensor:
        """One distance [P, G] from the channels', in standard deviations from that between two people of the gallery.

        A gallery of one person may give no such scale. Then it is the primary channel's distance. The features that
        were compared are needed by a method that weighs scans by their quality, or has `t_norm`.
        """
        if not self.fitted:
            raise FacetorchError("fusion needs the gallery's statistics; call fit(faces, subjects) first")
        self._require_channels(distances)
        if probes is None or gallery is None:
            if self.method.t_norm or any(channel.judges_scans for channel in self.channels.values()):
                raise FacetorchError("this method's fusion needs the features too: fuse(distances, probes, gallery)")
            return self.weighted_sum(distances, {}, {})
        self._require_channels(probes.keys() & gallery.keys())
        of_probes = self._reliabilities(probes)
        fused = self.weighted_sum(distances, of_probes, self._reliabilities(gallery))
        if not self.cohort:
            return fused
        to_cohort = self.weighted_sum(self.compare(probes, self.cohort), of_probes, self._reliabilities(self.cohort))
        return t_normalize(fused, to_cohort)

    def weighted_sum(
        self, distances: Mapping[str, Tensor], probes: Mapping[str, Tensor], gallery: Mapping[str, Tensor]
    ) -> Tensor:
        """`fuse` before any `t_norm`, given `Channel.reliability` of both sides for the channels that define it."""
        if not self.statistics:
            return distances[self.method.primary].clone()
        weights: dict[str, float | Tensor] = {name: self.method.weights.get(name, 1.0) for name in self.statistics}
        for name in weights.keys() & probes.keys():
            if distances[name].shape != (len(probes[name]), len(gallery[name])):
                raise FacetorchError("fuse: the features are not those of these distances")
            weights[name] = weights[name] * probes[name][:, None] * gallery[name]
        channels = [distances[name] for name in self.statistics]
        return fuse_fixed(channels, list(self.statistics.values()), list(weights.values()))

    def t_norm_cohort(self, subjects: Sequence[Hashable]) -> list[int]:
        """Which of the scans that `fit_fusion` got each probe is measured against: one of each person, or none."""
        people = numbered(subjects).tolist()
        places = [people.index(person) for person in dict.fromkeys(people)]
        return places if self.method.t_norm and self.statistics and len(places) >= MIN_PEOPLE else []

    @property
    def fusions(self) -> tuple[str, ...]:
        """Those that an evaluation reports: the method's, if more than one channel is in use."""
        return self.method.fusions if len(self.channels) > 1 else ()

    @property
    def fused_channels(self) -> list[str]:
        """Those that count in `fuse`."""
        return list(self.statistics) or [self.method.primary]

    def choose_channels(self, textured: bool) -> None:
        """Use every channel if some scan is `textured`, and otherwise those that need no texture."""
        channels = self.method.channels
        self.channels = {name: channel for name, channel in channels.items() if textured or not channel.needs_texture}
        if self.method.primary not in self.channels:
            raise FacetorchError(f"{type(channels[self.method.primary]).__name__} needs texture, and no scan has any")

    def fit_channels(self, gallery: Faces, train: Faces | None = None, train_subjects: Sequence[Hashable] = ()) -> Self:
        """The first half of `fit`, which is enough for `describe` and `compare`."""
        train = gallery[:0] if train is None else train
        subjects = _labels(train_subjects, len(train), "train_subjects")
        gallery_rows, train_rows = fit_order(gallery, range(len(gallery))), fit_order(train, range(len(train)))
        people = numbered([subjects[row] for row in train_rows])
        training = Training(Subset(gallery, gallery_rows), Subset(train, train_rows), people, self.device)
        self.fitted = {name: self.fit_channel(name, training) for name in self.channels}
        return self

    def fit_fusion(self, distances: Mapping[str, Tensor], subjects: Sequence[Hashable], digests: Tensor) -> None:
        """The second half of `fit`, from each channel's `distances` among the first scans in `cohort_order`.

        Under `MIN_PEOPLE`, a channel's `typical_impostors` serve if it has them. From there on, a channel that fewer
        people have is left out, because no threshold could be calibrated for it.
        """
        people, digests = numbered(subjects), digests.cpu()
        impostors = (people[:, None] != people) & (digests[:, None] != digests)
        is_small = len(people.unique()) < MIN_PEOPLE
        self.statistics = {}
        for name, channel in self.channels.items():
            statistics = impostor_statistics(distances[name], impostors)
            people_in_channel = len(people[distances[name].isfinite().any(1)].unique())
            if is_small and people_in_channel and channel.typical_impostors:
                statistics = channel.typical_impostors
            is_rare = not is_small and people_in_channel < MIN_PEOPLE and name != self.method.primary
            if not is_rare and not math.isnan(statistics[0]):
                self.statistics[name] = statistics
        if self.method.primary not in self.statistics:
            self.statistics = {}

    @full_precision()
    def fit_channel(self, name: str, training: Training) -> Fitted:
        """What one channel learns, on the CPU."""
        channel = self.channels[name]
        fitted = channel.fit(training)
        if not isinstance(fitted, dict) or not all(isinstance(value, Tensor) for value in fitted.values()):
            raise FacetorchError(f"{type(channel).__name__}.fit must return a dict of tensors")
        return {part: value.detach().to("cpu", copy=True) for part, value in fitted.items()}

    @torch.no_grad()
    @full_precision()
    def describe_channel(self, name: str, faces: Faces) -> Features:
        """One channel's features, in batches that fit the device."""
        channel = self.channels[name]
        if channel.learns and name not in self.fitted:
            raise FacetorchError(f"{type(channel).__name__} learns from a gallery; call fit(faces, subjects) first")
        fitted = {part: value.to(self.device) for part, value in self.fitted.get(name, {}).items()}

        def describe(rows: slice) -> Features:
            batch = faces[rows].to(self.device)
            features = channel.describe(batch, fitted)
            if not isinstance(features, Features) or len(features) != len(batch):
                raise FacetorchError(f"{type(channel).__name__}.describe must return Features, a row for each face")
            return features

        return joined(in_batches(describe, len(faces), batch_faces(self.device)), len(faces))

    @torch.no_grad()
    @full_precision()
    def compare_channel(self, name: str, probes: Features, gallery: Features) -> Tensor:
        """One channel's distances, in as few calls as the device's memory allows."""
        if not probes.mask.any() or not gallery.mask.any():
            return torch.full((len(probes), len(gallery)), torch.nan, dtype=torch.float32, device="cpu")
        channel, columns = self.channels[name], gallery.to(self.device)

        def compare(rows: slice) -> Tensor:
            is_whole_gallery = probes is gallery and rows == slice(0, len(probes))  # a channel may then halve its work
            batch = columns if is_whole_gallery else probes[rows].to(self.device)
            distances = channel.compare(batch, columns)
            if not isinstance(distances, Tensor) or distances.shape != (len(batch), len(columns)):
                raise FacetorchError(f"{type(channel).__name__}.compare must return a tensor [probes, gallery]")
            return distances.float().cpu()

        return torch.cat(list(in_batches(compare, len(probes), len(probes))))

    def _reliabilities(self, features: Mapping[str, Features]) -> dict[str, Tensor]:
        judges = {name: channel for name, channel in self.channels.items() if channel.judges_scans}
        return {name: channel.reliability(features[name]).cpu() for name, channel in judges.items()}

    def _require_channels(self, given: Collection[str]) -> None:
        for name in self.channels:
            if name not in given:
                raise FacetorchError(f"the channel {name!r} is missing; pass on all that describe or compare returned")


def fit_order(faces: Faces, rows: Sequence[int]) -> list[int]:
    """Those of `rows` that have a face, sorted by content, so that no result depends on the order of the scans."""
    ok, digests = faces.ok.tolist(), faces.digest.tolist()
    return sorted((row for row in rows if ok[row]), key=digests.__getitem__)


def cohort_order(faces: Faces, rows: Sequence[int]) -> list[int]:
    """`fit_order`, but with the textured scans first."""
    textured = faces.textured.tolist()
    return sorted(fit_order(faces, rows), key=lambda row: not textured[row])


def _labels(subjects: Sequence[Hashable], count: int, name: str) -> list[Hashable]:
    if len(subjects) != count:
        raise FacetorchError(f"{name}: give one for each of the {count} faces, not {len(subjects)}")
    return subjects.tolist() if isinstance(subjects, Tensor) else list(subjects)
