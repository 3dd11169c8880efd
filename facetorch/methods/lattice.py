"""The lattice: local features at the same places on every face, compared place by place.

Each feature says how the face differs from the gallery's average there. Two scans of one person differ from it in the
same way wherever the expression leaves them alone; two people agree only by chance.
"""

from collections.abc import Iterable
from typing import ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize as unit

from facetorch.assets import lattice_prior
from facetorch.checks import checked
from facetorch.devices import batch_size, full_precision, in_batches
from facetorch.face import Faces, Features, Pose
from facetorch.features.batches import by_parts
from facetorch.features.lattice import BANDS, describe_band, lattice, seen_share
from facetorch.features.points import Points, pixel_size_mm
from facetorch.features.whitening import point_covariances, principal_axes, whitening
from facetorch.methods.channel import Channel, Fitted, Training
from facetorch.methods.method import Method

FIT_FACES, SHIFTED_FACES, TRAIN_FACES = 256, 48, 768  # these bound the fit's time and memory
SHIFTS_MM = ((1.5, 0.0), (0.0, 1.5))  # the error of registration
SMALL_GALLERY = 32  # below this, synthetic faces help to say what is average
PRIOR_WEIGHT = 0.8  # in faces
LEVELS = 127  # features are stored as int8
TRAIN_PAIRS = 30  # within-person differences from which they count as much as the shifts


class LatticeChannel(Channel):
    """Shape."""

    bands: tuple[Literal["fine", "coarse", "broad"], ...] = Field(default=("fine", "coarse", "broad"), min_length=1)
    spacing_mm: float = Field(default=8.0, ge=3, le=40)
    dimensions: int = Field(default=20, ge=2, le=128)  # of each band at each point
    local: float = Field(default=0.5, ge=0, le=1)  # how far each point is whitened on its own
    power: float = Field(default=3.0, ge=1, le=16)  # the higher, the more the best-matching points decide
    skip_unseen: bool = True  # leave out what was filled in or mirrored

    stage_version: ClassVar[int] = 1
    default_pose: ClassVar[Pose] = "template"
    store_features: ClassVar[bool] = True
    typical_impostors: ClassVar[tuple[float, float] | None] = (0.68, 0.07)  # measured on 48 synthetic people

    @checked
    @full_precision()
    def fit(self, training: Training, /) -> Fitted:
        train, people = self._first_usable(training.train_batches(), TRAIN_FACES)
        faces, _ = self._first_usable(((batch, batch.digest) for batch in training.gallery_batches()), FIT_FACES)
        faces = Faces.cat([faces, train[: FIT_FACES - len(faces)]])
        return {
            f"{band}.{name}": value
            for band in self.bands
            for name, value in self._fit_band(band, faces, train, people).items()
        }

    def _first_usable(self, batches: Iterable[tuple[Faces, Tensor]], count: int) -> tuple[Faces, Tensor]:
        """Up to `count` faces with their labels. Later batches are never read."""
        faces, labels = [], []
        for batch, batch_labels in batches:
            usable = self._usable(batch)
            faces.append(batch[usable])
            labels.append(batch_labels[usable])
            if sum(map(len, faces)) >= count:
                break
        return Faces.cat(faces)[:count], torch.cat(labels)[:count]

    def _fit_band(self, band: str, faces: Faces, train: Faces, people: Tensor) -> Fitted:
        raw = self._raw(faces, band)  # [N, K, D]
        total, count, shifted = raw.sum(0), float(len(faces)), faces[:SHIFTED_FACES]
        if len(faces) < SMALL_GALLERY:
            synthetic = lattice_prior().to(faces.device)
            prior, weight = self._raw(synthetic, band), PRIOR_WEIGHT * (1 - count / SMALL_GALLERY)
            total, count, raw = total + weight * prior.mean(0), count + weight, torch.cat([raw, prior])
            shifted = shifted if len(shifted) else synthetic
        mean = total / count
        axes = principal_axes(raw - mean, self.dimensions)
        unmoved = raw[: len(shifted)] @ axes
        nuisance = point_covariances(torch.cat([self._raw(shifted, band, by) @ axes - unmoved for by in SHIFTS_MM]))
        alike = (people[1:] == people[:-1]).nonzero()[:, 0]  # neighbours in `train` that are one person
        if len(alike):
            reduced = (self._raw(train, band) - mean) @ axes
            within = point_covariances(reduced[alike + 1] - reduced[alike])
            same_size = nuisance.mean(0).trace() / within.mean(0).trace().clamp(min=1e-20)
            nuisance += within * same_size * len(alike) / TRAIN_PAIRS
        return {"mean": mean, "axes": axes, "whitening": whitening(nuisance, self.local).to(mean).contiguous()}

    @checked
    @full_precision()
    def describe(self, faces: Faces, fitted: Fitted, /) -> Features:
        """int8 vectors [B, bands x points, dimensions], as long as the point counts in a comparison."""
        self.require_fitted(fitted, [f"{band}.mean" for band in self.bands])
        xy_mm, pixel_mm = lattice(self.spacing_mm, faces.device), pixel_size_mm(faces)
        weights = faces.depth.new_tensor([BANDS[band].weight for band in self.bands])
        lengths = (weights / weights.max()) ** (1 / (2 * self.power)) * LEVELS

        def describe(rows: slice) -> Features:
            part, vectors = faces[rows], []
            for band in self.bands:
                reduced = (self._raw(part, band) - fitted[f"{band}.mean"]) @ fitted[f"{band}.axes"]
                vectors.append((reduced.transpose(0, 1) @ fitted[f"{band}.whitening"]).transpose(0, 1))
            seen = seen_share(part, xy_mm, pixel_mm) if self.skip_unseen else torch.ones_like(vectors[0][..., 0])
            length = (lengths[:, None] * (seen * self._usable(part)[:, None])[:, None]).flatten(1)
            values = unit(torch.cat(vectors, 1), dim=2).mul_(length[..., None]).round_().to(torch.int8)
            return Features(values, values.any(2))

        return by_parts(describe, faces, 4096 * len(xy_mm) + 32 * faces.depth.shape[1:].numel())

    @checked
    @full_precision()
    def compare(self, probes: Features, gallery: Features, /) -> Tensor:
        """1 minus the weighted power mean, over the points, of the positive cosines."""
        if len(probes) > len(gallery):
            return self.compare(gallery, probes).T
        _, points, dimensions = probes.values.shape
        weights = [BANDS[band].weight for band in self.bands]
        full = points * sum(weights) / len(weights) / max(weights)
        sums = torch.empty(len(probes), len(gallery), device=probes.device)
        rows_each = 64 if probes.device.type == "cpu" else 1024
        for top in range(0, len(probes), rows_each):
            left = _by_point(probes.values[top : top + rows_each]).div_(128**2)  # exact, and keeps the powers finite

            def strip(columns: slice, left: Tensor = left, top: int = top) -> None:
                cosines = left @ _by_point(gallery.values[columns]).mT  # [K, P, G]; 8-bit factors, so exact
                sums[top : top + rows_each, columns] = cosines.clamp_(min=0).pow_(self.power).sum(0)

            size = batch_size(probes.device, 16 * points * (left.shape[1] + dimensions))
            list(in_batches(strip, len(gallery), size))
        distances = 1 - (sums / full) ** (1 / self.power) * (128 / LEVELS) ** 2
        return distances.where(probes.mask.any(1)[:, None] & gallery.mask.any(1), torch.nan)

    def locate(self, faces: Faces, /) -> Points:
        """The lattice's points, which every band shares."""
        xy_mm = lattice(self.spacing_mm, faces.device)
        return Points(xy_mm.expand(len(faces), -1, -1), self._usable(faces)[:, None].expand(-1, len(xy_mm)))

    def point_distances(self, a: Features, b: Features) -> Tensor:
        """For one face in each, 1 minus the bands' mean cosine at each point of `locate`; NaN where one is unseen."""
        cosines = (unit(a.values[0].float(), dim=1) * unit(b.values[0].float(), dim=1)).sum(1)
        return 1 - cosines.where(a.mask[0] & b.mask[0], torch.nan).unflatten(0, (len(self.bands), -1)).mean(0)

    def _usable(self, faces: Faces) -> Tensor:
        return faces.ok & faces.textured if self.needs_texture else faces.ok

    def _raw(self, faces: Faces, band: str, shift_mm: tuple[float, float] = (0, 0)) -> Tensor:
        xy_mm = lattice(self.spacing_mm, faces.device)
        return describe_band(faces, BANDS[band], xy_mm + xy_mm.new_tensor(shift_mm), pixel_size_mm(faces))


class LatticeTextureChannel(LatticeChannel):
    """Texture."""

    bands: tuple[Literal["skin"], ...] = Field(default=("skin",), min_length=1)  # type: ignore[assignment]
    dimensions: int = Field(default=32, ge=2, le=128)

    needs_texture: ClassVar[bool] = True
    typical_impostors: ClassVar[tuple[float, float] | None] = (0.79, 0.04)


LATTICE = Method(shape=LatticeChannel(), texture=LatticeTextureChannel())


def _by_point(values: Tensor) -> Tensor:
    return values.transpose(0, 1).to(torch.float32, memory_format=torch.contiguous_format)
