"""Keeping the fit, the features and the calibration true to a gallery's scans and to the code that is running."""

import logging
import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from facetorch.gallery.calibration import Calibration
from facetorch.gallery.cohorts import GROWTH, MIN_PEOPLE, Census, fit_cohort, worth_refitting
from facetorch.gallery.contents import Contents
from facetorch.gallery.fallback import fallback
from facetorch.gallery.folder import Overlay
from facetorch.gallery.model import Model
from facetorch.gallery.schema import Derived, Entry
from facetorch.gallery.strangers import caution, stranger_distances
from facetorch.methods.method import Method
from facetorch.normalize import Normalize
from facetorch.pipeline.features import learns
from facetorch.pipeline.work import Work
from facetorch.storage.keys import code_key

log = logging.getLogger(__name__)

WITNESSES, AGREEMENT = 8, 1e-3  # faces; the share of their largest distance by which any may differ
UNSET = Calibration(statistics=(), tails=(), calibrated=False)


@dataclass(frozen=True, eq=False)
class Upkeep:
    method: Method
    normalize: Normalize
    work: Work

    @cached_property
    def code(self) -> str:
        return code_key(self.method, modules=[__name__])

    def is_current(self, contents: Contents) -> bool:
        return contents.index.derived is not None and contents.derived.code == self.code

    def for_reading(self, contents: Contents) -> Contents:
        """With features that this code can use, and without writing."""
        if self.is_current(contents):
            return contents
        advice = "`facetorch enroll GALLERY --refit` brings it up to date"
        if self._still_agrees(contents):
            log.warning("%s: other code made its features, which pass a spot check; %s", contents.folder.path, advice)
            return contents
        log.warning(
            "%s: its features are missing or stale, so they are made in memory; %s", contents.folder.path, advice
        )
        return self.updated(Contents(Overlay(contents.folder.path), contents.index))

    def _still_agrees(self, contents: Contents) -> bool:
        """Whether this code, though it is not what made the features, finds the same distances for a few faces.

        Most upgrades change no feature, and making a large gallery's again takes minutes.
        """
        derived = contents.index.derived
        if derived is None or not derived.witnesses:
            return False
        stored = np.array(derived.witnesses, float)
        try:
            found = np.array(self._witnesses(contents), float)
            return np.allclose(found, stored, rtol=0, atol=AGREEMENT * np.nanmax(abs(stored)), equal_nan=True)
        except Exception:  # other code's fitted parts may fail in any way
            return False

    def _witnesses(self, contents: Contents) -> tuple[float | None, ...]:
        """From newly made features to stored ones."""
        if not (scans := _named(contents, contents.derived.calibrated_on[:WITNESSES])):
            return ()
        model = self.model(contents)
        distances = model.compare(model.describe(contents.faces(scans)), contents.features_of(scans))
        return tuple(value if math.isfinite(value) else None for value in distances.flatten().tolist())

    def model(self, contents: Contents) -> Model:
        return Model(self.method, contents.fitted(), self.work.device)

    def updated(self, contents: Contents) -> Contents:
        """With whatever is missing, outgrown or made by other code made anew."""
        if not contents.enrolled:
            return contents.changed(derived=None)
        census = Census.of(contents.enrolled)
        channels = tuple(
            name
            for name, channel in self.method.channels.items()
            if census.textured_people or not channel.needs_texture
        )
        cohort = fit_cohort(contents.scans) if any(learns(self.method.channels[name]) for name in channels) else []
        if (
            not self.is_current(contents)
            or channels != contents.derived.channels
            or worth_refitting(cohort, _named(contents, contents.derived.fitted_on))
        ):
            contents = self._fitted(contents, channels, cohort)
        contents = self._described(contents)
        return self._calibrated(contents, census) if _needs_calibrating(contents, census) else contents

    def _fitted(self, contents: Contents, channels: tuple[str, ...], cohort: list[Entry]) -> Contents:
        fitted = {}
        if cohort:
            train = [scan.subject for scan in cohort if scan.train]
            fitted = dict(Model.fit(self.method, channels, contents.faces(cohort), train, self.work.device).fitted)
        derived = Derived(
            code=self.code,
            channels=channels,
            fitted=contents.write_groups("fitted", fitted),
            fitted_on=tuple(scan.face.name for scan in cohort),
            features={},
            calibration=UNSET,
            calibrated_on=(),
            calibrated_at=(0, 0, 0),
        )
        return contents.changed(derived=derived)

    def _described(self, contents: Contents) -> Contents:
        model, features = self.model(contents), dict(contents.derived.features)
        missing = {
            segment.name: contents.roster(segment) for segment in contents.searched if segment.name not in features
        }
        with self.work.bar("describe", sum(map(len, missing.values())), "scan") as bar:
            for name, scans in missing.items():
                features[name] = contents.write_features(model.describe(contents.faces(scans)))
                bar.update(len(scans))
        return _with(contents, features=features)

    def _calibrated(self, contents: Contents, census: Census) -> Contents:
        model, used = self.model(contents), list[Entry]()
        if census.people < MIN_PEOPLE:
            calibration = fallback(model, self.normalize, census.people)
        else:
            distances, used = stranger_distances(contents, model, _named(contents, contents.derived.fitted_on))
            calibration = Calibration.of(list(distances), caution(census.people))
        names = tuple(scan.face.name for scan in used)
        contents = _with(contents, calibration=calibration, calibrated_on=names, calibrated_at=tuple(census), added=0)
        return _with(contents, witnesses=self._witnesses(contents))


def forgetting(contents: Contents, subjects: Collection[str]) -> Contents:
    """Without the fitted parts and the statistics that these people had a part in."""
    if contents.index.derived is None:
        return contents
    theirs = {scan.face.name for scan in contents.scans if scan.subject in subjects}
    if not theirs.isdisjoint(contents.derived.fitted_on):
        return contents.changed(derived=None)
    if not theirs.isdisjoint(contents.derived.calibrated_on):
        return _with(contents, calibration=UNSET, calibrated_on=(), calibrated_at=(0, 0, 0), witnesses=())
    return contents


def _needs_calibrating(contents: Contents, census: Census) -> bool:
    derived = contents.derived
    then = Census(*derived.calibrated_at)
    enough = [[count >= MIN_PEOPLE for count in (at.people, at.textured_people)] for at in (then, census)]
    return census.outgrows(then) or then.scans + derived.added >= GROWTH * then.scans or enough[0] != enough[1]


def _named(contents: Contents, names: Collection[str]) -> list[Entry]:
    scans = {scan.face.name: scan for scan in contents.scans}
    return [scans[name] for name in names]


def _with(contents: Contents, **fields: object) -> Contents:
    return contents.changed(derived=contents.derived.model_copy(update=fields))
