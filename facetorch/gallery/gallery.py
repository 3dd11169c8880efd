"""The gallery, as Python and the command line use it."""

import logging
import math
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches

import torch

from facetorch.checks import checked
from facetorch.datasets import Auto, Dataset
from facetorch.datasets.names import natural
from facetorch.devices import resolve_device
from facetorch.errors import FacetorchError
from facetorch.gallery import segments
from facetorch.gallery.admission import Defect, admit
from facetorch.gallery.cohorts import Counts
from facetorch.gallery.contents import Contents
from facetorch.gallery.inputs import Probe, labelled_items, normalized, path_of, probe_items, subject_name
from facetorch.gallery.recipe import Setup
from facetorch.gallery.results import Decision, Enrolment, Identification, Person, Verification, findings_of
from facetorch.gallery.schema import Index, StoredScan
from facetorch.gallery.search import Search
from facetorch.gallery.storage import Storage
from facetorch.gallery.updating import Updater, forgetting
from facetorch.io import FileReader
from facetorch.methods.channel import Channel
from facetorch.methods.method import Method
from facetorch.methods.recognizer import MIN_PEOPLE
from facetorch.normalize import Normalize
from facetorch.pipeline.runtime import Runtime
from facetorch.storage.files import absolute
from facetorch.storage.keys import file_keys

log = logging.getLogger(__name__)

FPIR, FAR, TOP = 0.01, 0.001, 5


@dataclass(eq=False)
class _Ready:
    """A committed state, checked and fit to be searched."""

    stored: Contents
    current: Contents  # the same, unless other code made its features
    everyone: Search | None = None


class Gallery:
    """People's faces in a folder. The first `enroll` makes it; any number of processes may use it at once.

    `method`, `normalize` and `reader` default to the stored ones, and for a new gallery to the lattice. Stored settings
    load only facetorch's own classes, those of `method`, and those in the modules that `allow_imports` names.
    """

    @checked
    def __init__(
        self,
        path: str | os.PathLike[str],
        method: Method | Channel | None = None,
        *,
        normalize: Normalize | None = None,
        reader: FileReader | None = None,
        device: str | torch.device = "auto",
        allow_imports: str | Iterable[str] = (),
        progress: bool = False,
        method_name: str = "",
    ) -> None:
        self.path = absolute(path)
        self._given = None if method is None else Method.of(method), normalize, reader
        self._allowed = [allow_imports] if isinstance(allow_imports, str) else list(allow_imports)
        self._method_name = method_name
        self._runtime = Runtime(resolve_device(device), progress=progress)
        self._storage = Storage(self.path)
        self._last_updater: tuple[object, Updater] | None = None
        self._ready: _Ready | None = None
        contents = self._storage.latest()
        if any(self._given):
            self._setup(contents)  # refuses settings that contradict the stored ones

    @checked
    def enroll(
        self,
        data: Probe | Iterable[Probe],
        subject: str | Iterable[str] | None = None,
        dataset: Dataset | None = None,
        *,
        accept: Defect | Collection[Defect] = (),
    ) -> list[Enrolment]:
        """Add the scans in files, folders or manifests, or given as objects. A scan that fails does not stop the rest.

        `subject` names the person in them all, or in each. Nothing changes unless the whole enrolment is stored.
        A scan fails if its face is "doubtful", "covered", of an unusual "size" (as a child's is) or one of "several",
        unless `accept` names that.
        """
        accepted = [accept] if isinstance(accept, str) else accept
        setup = self._setup(self._storage.latest())
        scans = labelled_items(data, subject, dataset or Auto(reader=setup.reader))
        with self._storage.writing():
            before = self._storage.latest()
            setup = self._setup(before)
            if before is None:  # first, so that files without an index are never taken for a crash's leftovers
                before = Contents(self._storage.folder, Index())
                self._storage.commit(before)
            before.check()
            outcomes = sorted(admit(before, scans, setup.method, setup.normalize, self._runtime, accepted))
            if new := [entry for *_, entry in outcomes if entry is not None]:
                recipe = before.index.recipe or setup.recipe(self._method_name, dataset)
                self._storage.commit(self._enrolled(segments.with_scans(before.changed(recipe=recipe), new), setup))
        return [outcome for _, outcome, _ in outcomes]

    def _enrolled(self, contents: Contents, setup: Setup) -> Contents:
        try:
            return segments.merged(self._updater(setup).updated(contents))
        except FacetorchError as error:
            if Counts.of(contents.enrolled).people > 1:
                raise
            log.warning("%s: enrolled, but it cannot be searched yet: %s", self.path, error)
            return contents.changed(derived=None)

    @checked
    def identify(
        self, scans: Probe | Iterable[Probe], *, fpir: float = FPIR, top: int = TOP, threshold: float | None = None
    ) -> list[Identification]:
        """Who is in each scan. `fpir` is the share of searches by strangers that may name someone."""
        return self._decide(scans, None, fpir, threshold, top)

    @checked
    def verify(
        self, subject: str, scan: Probe | Iterable[Probe], *, far: float = FAR, threshold: float | None = None
    ) -> Verification:
        """Whether `scan` shows `subject`. `far` is the share of impostors' claims that may be accepted."""
        subject = subject_name(subject)
        found = self._decide(scan, subject, far, threshold, 1)
        if len(found) != 1:
            raise FacetorchError(f"verify takes one scan, not {len(found)}")
        shared = {name: getattr(found[0], name) for name in Decision.__dataclass_fields__}
        distance = next((candidate.distance for candidate in found[0].candidates), None)
        return Verification(subject=subject, accepted=found[0].subject is not None, distance=distance, **shared)

    def people(self) -> list[Person]:
        scans: dict[str, list[StoredScan]] = defaultdict(list)
        for scan in self._storage.read(lambda contents: contents.scans):
            scans[scan.subject].append(scan)
        return [Person.of(scans[subject]) for subject in sorted(scans, key=natural)]

    def summary(self) -> str:
        """One line: how many are enrolled, and where the thresholds come from."""
        scans, derived = self._storage.read(lambda contents: (contents.enrolled, contents.index.derived))
        counts, thresholds = Counts.of(scans), f"the fallback until {MIN_PEOPLE} people are enrolled"
        if derived is None:
            thresholds = "out of date until `facetorch enroll GALLERY --refit`" if scans else "not made yet"
        elif derived.calibration and derived.calibration.calibrated:
            thresholds = "calibrated"
        people = f"{counts.people:,} {'person' if counts.people == 1 else 'people'}"
        noun = "scan" if counts.scans == 1 else "scans"
        return f"{self.path}: {people}, {counts.scans:,} {noun}; thresholds are {thresholds}."

    def remove(self, *subjects: str) -> int:
        """Delete these people's faces and features, and fit and calibrate without them. Returns how many scans went."""
        names = {subject_name(subject) for subject in subjects}
        self._storage.existing()
        with self._storage.writing():
            before = self._storage.existing()
            self._check_known(names, before.scans)
            try:
                updater = self._updater(self._setup(before))
                after = forgetting(before if updater.is_current(before) else before.changed(derived=None), names)
                after = updater.updated(segments.without_people(after, names))
            except (FacetorchError, OSError) as error:  # a removal must not wait for disk space, or for a method
                self._storage.folder.sweep(before.file_names(self._storage.folder.index_text() or b""))
                after = segments.without_people(before.changed(derived=None), names)
                log.warning("%s: the features were deleted too, and could not be made again: %s", self.path, error)
            self._storage.commit(after)
            self._ready = None
        return len(before.scans) - len(after.scans)

    def refit(self) -> None:
        """Make the fit, the features and the calibration again from the stored faces, with the code that runs now."""
        self._storage.existing()
        with self._storage.writing():
            contents = self._storage.existing()
            self._storage.commit(self._updater(self._setup(contents)).updated(contents.changed(derived=None)))

    def check(self) -> None:
        """Read every file, and raise if one is damaged."""
        self._storage.read(lambda contents: contents.check(thorough=True))

    def _decide(
        self, scans: Probe | Iterable[Probe], subject: str | None, rate: float, threshold: float | None, top: int
    ) -> list[Identification]:
        if not 0 < rate < 1:
            raise FacetorchError(f"an error rate is a fraction between 0 and 1, such as 0.01 for 1%, not {rate}")
        if top < 1:
            raise FacetorchError(f"top must be 1 or more, not {top}")
        if not math.isfinite(threshold or 0):
            raise FacetorchError(f"a threshold must be a finite number, not {threshold}")
        search, setup = self._storage.read(lambda contents: self._search(contents, subject))
        items, results = probe_items(scans, setup.reader), {}
        for batch in normalized(items, setup.normalize, self._runtime):
            good = [row for row, report in enumerate(batch.reports) if not report["reason"]]
            distances = iter(search.distances(batch.faces[good]) if good else ())
            for place, report in zip(batch.places, batch.reports, strict=True):
                path = path_of(items[place])
                if report["reason"]:
                    result = Identification(path=path, status="failed", reason=report["reason"])
                else:
                    result = search.decide(path, *next(distances), rate, threshold, top)
                results[place] = replace(result, **findings_of(report))
        return [results[place] for place in range(len(items))]

    def _search(self, contents: Contents, subject: str | None) -> tuple[Search, Setup]:
        if not contents.enrolled:
            raise FacetorchError(f"{self.path}: nobody is enrolled")
        if subject is not None:
            self._check_known([subject], contents.enrolled)
        setup = self._setup(contents)
        updater, ready = self._updater(setup), self._ready
        if ready is None or ready.stored is not contents or not updater.is_current(ready.current):
            contents.check()
            ready = self._ready = _Ready(contents, updater.for_reading(contents))
        recognizer = ready.current.recognizer(setup.method, self._runtime.device)
        if subject is not None:
            return Search(ready.current, recognizer, subject), setup
        ready.everyone = ready.everyone or Search(ready.current, recognizer)
        return ready.everyone, setup

    def _setup(self, contents: Contents | None) -> Setup:
        if contents is None or contents.index.recipe is None:
            return Setup.new(*self._given)
        try:
            return Setup.stored(contents.index.recipe, *self._given, self._allowed)
        except FacetorchError as error:
            raise FacetorchError(f"{self.path}: {error}") from error

    def _updater(self, setup: Setup) -> Updater:
        """Kept while nothing changes, because the code of a notebook gets a new hash each time that it is asked for."""
        settings = setup.method, setup.normalize, file_keys(setup.method)
        if self._last_updater is None or self._last_updater[0] != settings:
            self._last_updater = settings, Updater(setup.method, setup.normalize, self._runtime)
        return self._last_updater[1]

    def _check_known(self, subjects: Collection[str], scans: Sequence[StoredScan]) -> None:
        known = {scan.subject for scan in scans}
        for subject in sorted(set(subjects) - known):
            spelt = {name.casefold(): name for name in known}
            similar = get_close_matches(subject.casefold(), spelt, 1)
            advice = f"; did you mean {spelt[similar[0]]!r}?" if similar else ""
            raise FacetorchError(f"{self.path}: nobody is enrolled as {subject!r}{advice}")
