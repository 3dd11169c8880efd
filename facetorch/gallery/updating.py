"""Keeping the fit, the features and the calibration true to a gallery's scans and to the code that is running."""

import logging
from collections.abc import Collection

import torch

from facetorch.gallery.calibration import Calibration
from facetorch.gallery.cohorts import GROWTH, Counts, first_by_content, fit_cohort, worth_refitting
from facetorch.gallery.contents import Contents
from facetorch.gallery.fallback import FALLBACK_MARGIN, reference_distances
from facetorch.gallery.folder import Overlay
from facetorch.gallery.schema import Derived, StoredScan
from facetorch.gallery.strangers import margin, stranger_distances, usable_people
from facetorch.methods.method import Method
from facetorch.methods.recognizer import COHORT_SCANS, MIN_PEOPLE, Recognizer
from facetorch.normalize import Normalize
from facetorch.pipeline.runtime import Runtime
from facetorch.storage.keys import code_versions, key

log = logging.getLogger(__name__)


class Updater:
    """Makes whatever a gallery derives from its faces."""

    def __init__(self, method: Method, normalize: Normalize, runtime: Runtime) -> None:
        self.method, self.normalize, self.runtime = method, normalize, runtime
        self.code = key(code_versions(method), Calibration.stage_version)

    def is_current(self, contents: Contents) -> bool:
        return contents.index.derived is not None and contents.derived.code == self.code

    def for_reading(self, contents: Contents) -> Contents:
        """With features that this code can use, and without writing."""
        if self.is_current(contents):
            return contents
        log.warning(
            "%s: its features are missing or stale, so they are made in memory; "
            "`facetorch enroll GALLERY --refit` brings it up to date",
            contents.folder.path,
        )
        return self.updated(Contents(Overlay(contents.folder.path), contents.index))

    def updated(self, contents: Contents) -> Contents:
        """With whatever is missing, outgrown or made by other code made anew."""
        if not contents.enrolled:
            return contents.changed(derived=None)
        counts, recognizer = Counts.of(contents.enrolled), Recognizer(self.method, self.runtime.device)
        recognizer.choose_channels(textured=counts.textured_people > 0)
        cohort = fit_cohort(contents.scans) if any(channel.learns for channel in recognizer.channels.values()) else []
        if (
            not self.is_current(contents)
            or tuple(recognizer.channels) != contents.derived.channels
            or worth_refitting(cohort, _fitted_on(contents))
        ):
            if cohort:
                contents.fit(recognizer, cohort)
            fitted, names = contents.write_groups("fitted", recognizer.fitted), tuple(scan.face.name for scan in cohort)
            derived = Derived(code=self.code, channels=tuple(recognizer.channels), fitted=fitted, fitted_on=names)
            contents = contents.changed(derived=derived)
        recognizer = contents.recognizer(self.method, self.runtime.device)
        contents = self._described(contents, recognizer)
        return self._calibrated(contents, recognizer, counts) if _needs_calibrating(contents, counts) else contents

    def _described(self, contents: Contents, recognizer: Recognizer) -> Contents:
        features = dict(contents.derived.features)
        missing = {file.name: contents.roster(file) for file in contents.searched if file.name not in features}
        with self.runtime.bar("describe", sum(map(len, missing.values())), "scan") as bar:
            for name, scans in missing.items():
                features[name] = contents.write_features(recognizer.describe(contents.faces(scans)))
                bar.update(len(scans))
        return contents.with_derived(features=features)

    def _calibrated(self, contents: Contents, recognizer: Recognizer, counts: Counts) -> Contents:
        """With the fusion's statistics, as an evaluation measures them, and thresholds for the distance they give."""
        used = first_by_content(contents.enrolled, COHORT_SCANS)
        features = contents.features_of(used)
        digests = torch.tensor([int(scan.digest, 16) for scan in used], device="cpu")
        recognizer.fit_fusion(recognizer.compare(features, features), [scan.subject for scan in used], digests)
        if usable_people(counts, recognizer) < MIN_PEOPLE:
            strangers = reference_distances(recognizer, self.normalize, counts.people)
            calibration = Calibration.of(recognizer, strangers, FALLBACK_MARGIN, calibrated=False)
        else:
            strangers, compared = stranger_distances(contents, recognizer, _fitted_on(contents))
            calibration = Calibration.of(recognizer, strangers, margin(counts.people))
            used += compared
        return contents.with_derived(
            statistics=recognizer.statistics,
            calibration=calibration,
            calibrated_on=tuple(dict.fromkeys(scan.face.name for scan in used)),
            calibrated_at=tuple(counts),
            added=0,
        )


def forgetting(contents: Contents, subjects: Collection[str]) -> Contents:
    """Without the fitted parts and the statistics that these people had a part in."""
    if contents.index.derived is None:
        return contents
    theirs = {scan.face.name for scan in contents.scans if scan.subject in subjects}
    if not theirs.isdisjoint(contents.derived.fitted_on):
        return contents.changed(derived=None)
    if not theirs.isdisjoint(contents.derived.calibrated_on):
        return contents.with_derived(statistics={}, calibration=None, calibrated_on=(), calibrated_at=(0, 0, 0))
    return contents


def _needs_calibrating(contents: Contents, now: Counts) -> bool:
    then = Counts(*contents.derived.calibrated_at)
    return (
        now.outgrows(then)
        or then.scans + contents.derived.added >= GROWTH * then.scans
        or (then.people >= MIN_PEOPLE) != (now.people >= MIN_PEOPLE)
        or (then.textured_people >= MIN_PEOPLE) != (now.textured_people >= MIN_PEOPLE)
    )


def _fitted_on(contents: Contents) -> list[StoredScan]:
    scans = {scan.face.name: scan for scan in contents.scans}
    return [scans[name] for name in contents.derived.fitted_on]
