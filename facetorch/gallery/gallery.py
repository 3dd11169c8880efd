"""The gallery, as Python and the command line use it."""

import logging
import math
import os
from collections import defaultdict
from collections.abc import Collection, Iterable
from difflib import get_close_matches

import torch

from facetorch.checks import checked
from facetorch.datasets import Auto, Dataset
from facetorch.datasets.names import natural
from facetorch.devices import resolve_device
from facetorch.errors import FacetorchError
from facetorch.gallery.admission import admit, matches, with_match
from facetorch.gallery.calibration import measured_tails, usable_templates
from facetorch.gallery.conditions import Defect
from facetorch.gallery.database import DERIVED, Database, StoredScan
from facetorch.gallery.folder import Folder
from facetorch.gallery.inputs import Probe, labelled_items, probe_items, subject_name
from facetorch.gallery.probes import decide_each, decide_together
from facetorch.gallery.recipe import Recipe, Setup
from facetorch.gallery.results import Calibration, Decision, Enrolment, Identification, Person, Verification
from facetorch.gallery.search import Query, Search
from facetorch.gallery.strangers import strangers
from facetorch.gallery.updating import Updater, forget_fit
from facetorch.io import FileReader
from facetorch.methods.channel import Channel
from facetorch.methods.method import Method
from facetorch.normalize import Normalize
from facetorch.pipeline.runtime import Runtime
from facetorch.storage.files import absolute
from facetorch.storage.keys import file_keys

log = logging.getLogger(__name__)

FPIR, FAR, TOP = 0.01, 0.001, 5
LARGE_ENROLMENT = 1000  # scans; more are not held in memory until the commit
MOST_CHECKED_SCANS = 500  # a smaller gallery is checked whole before it is used; a larger one, as it is read


class Gallery:
    """People's faces in a folder. The first `enroll` makes it; any number of processes may use it at once.

    `method`, `normalize` and `reader` default to the stored ones, and for a new gallery to the learned method. Stored
    settings load only facetorch's own classes, those of `method`, and those in the modules that `allow_imports` names.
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
        self._folder = Folder(self.path)
        self._last_updater: tuple[object, Updater] | None = None
        self._last_search: tuple[object, Search | None] = None, None  # the committed state that it is of, if any
        if self._folder.exists() and any(self._given):
            self._folder.read(self._setup)  # refuses settings that contradict the stored ones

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
        setup = self._folder.read(self._setup) if self._folder.exists() else Setup.new(*self._given)
        scans = labelled_items(data, subject, dataset or Auto(reader=setup.reader))
        with self._folder.writing(large=len(scans) > LARGE_ENROLMENT) as database:
            _check_if_small(database)
            updater = self._updater(database)
            outcomes = sorted(admit(database, scans, updater, [accept] if isinstance(accept, str) else accept))
            stored = [scan for *_, scan in outcomes if scan is not None]
            if stored and Recipe.of(database) is None:
                database.put_setting("recipe", updater.setup.recipe(self._method_name, dataset).model_dump())
            enrolled, found = [scan for scan in stored if not scan.train], {}
            updater.update(database, enrolled)
            if enrolled:
                search = Search(database, updater, self._last_search[1], learned_only=True)
                found, self._last_search = matches(database, search, enrolled, FPIR), (None, search)
        return [with_match(each, found[scan.id]) if scan and scan.id in found else each for _, each, scan in outcomes]

    @checked
    def identify(
        self,
        scans: Probe | Iterable[Probe],
        *,
        fpir: float = FPIR,
        top: int = TOP,
        threshold: float | None = None,
        together: bool = False,
    ) -> list[Identification]:
        """Who is in each scan. `fpir` is the share of searches by strangers that may name someone.

        With `together`, the scans are frames of one person, and give one result.
        """
        return self._decide(scans, Query(None, fpir, threshold, top), together)

    @checked
    def verify(
        self, subject: str, scan: Probe | Iterable[Probe], *, far: float = FAR, threshold: float | None = None
    ) -> Verification:
        """Whether a scan, or several frames, show `subject`. `far` is the share of impostors that may be accepted."""
        subject = subject_name(subject)
        [found] = self._decide(scan, Query(subject, far, threshold, 1), together=True)
        shared = {name: getattr(found, name) for name in Decision.__dataclass_fields__}
        distances = vars(found.candidates[0]) if found.candidates else {"subject": subject}
        return Verification(accepted=found.subject is not None, **distances, **shared)

    @checked
    def calibrate(
        self, data: Probe | Iterable[Probe], subject: Iterable[str] | None = None, dataset: Dataset | None = None
    ) -> Calibration:
        """Set the thresholds by scans of ten people or more, labelled as for `enroll`. They need not be enrolled.

        The gallery keeps four numbers of them, and no face.
        """
        updater = self._folder.read(self._updater)
        scans = labelled_items(data, subject, dataset or Auto(reader=updater.setup.reader))
        templates, subjects, failures = usable_templates(scans, updater)
        tails = measured_tails(templates, subjects, updater.own.texture_weight)
        with self._folder.writing() as database:
            if Recipe.of(database) is None:
                raise FacetorchError(f"{self.path}: nobody is enrolled; enrol somebody first, which fixes the method")
            dumped = {name: tail.model_dump() for name, tail in tails.items()}
            database.put_setting("calibration", {"embedder": updater.own.key, "tails": dumped})
            updater.update(database)
        own, shipped = ({name: each[name].at(FAR) for name in tails} for each in (tails, strangers().tails))
        return Calibration(len(set(subjects)), len(subjects), failures, own, shipped)

    def reset_calibration(self) -> None:
        """Go back to the shipped thresholds."""
        self._folder.require()
        with self._folder.writing() as database:
            database.put_setting("calibration", None)
            self._updater(database).update(database)

    def people(self) -> list[Person]:
        scans: dict[str, list[StoredScan]] = defaultdict(list)
        for scan in self._folder.read(lambda database: database.scans):
            scans[scan.subject].append(scan)
        return [Person.of(scans[subject]) for subject in sorted(scans, key=natural)]

    def summary(self) -> str:
        """One line: how many are enrolled, and where the thresholds that searches use come from."""
        scans, thresholds = self._folder.read(lambda database: (database.enrolled, self._thresholds(database)))
        count = len({scan.person for scan in scans})
        people = f"{count:,} {'person' if count == 1 else 'people'}"
        noun = "scan" if len(scans) == 1 else "scans"
        return f"{self.path}: {people}, {len(scans):,} {noun}; thresholds are {thresholds}."

    def remove(self, *subjects: str) -> int:
        """Delete these people's faces and templates, and any fit that learnt from them. Returns how many scans went."""
        names = {subject_name(subject) for subject in subjects}
        self._folder.require()
        with self._folder.writing() as database:
            self._check_known(names, {scan.subject for scan in database.scans})
            removed, fit = database.remove_people(names), database.setting("fit")
            if fit and not {scan.id for scan in removed}.isdisjoint(fit["scans"]):
                forget_fit(database)
        self._last_search = None, None
        try:  # a removal must not wait for disk space, or for a method
            if not self._folder.read(lambda database: self._updater(database).is_current(database)):
                with self._folder.writing() as database:
                    self._updater(database).update(database)
        except (FacetorchError, OSError) as error:
            log.warning("%s: they are removed, but the others' features could not be renewed: %s", self.path, error)
        return len(removed)

    def refit(self) -> None:
        """Make the templates, and any fit and features, again from the stored faces, with the code that runs now."""
        self._folder.require()
        with self._folder.writing() as database:
            database.clear(*DERIVED)
            forget_fit(database)
            self._updater(database).update(database)

    def check(self) -> None:
        """Read everything, and raise if any of it is damaged."""
        self._folder.read(Database.check)

    def _thresholds(self, database: Database) -> str:
        if database.setting("calibration") is None:
            return "calibrated as shipped"
        try:
            updater = self._updater(database)
        except FacetorchError:  # people are listed and removed without the method
            return "calibrated on your own scans, unless the weights have changed (its method could not be loaded)"
        tails = updater.own_tails(database)
        if not tails:
            return "calibrated as shipped, as the weights that you calibrated are missing or have changed"
        has_texture = "texture" in updater.own.recognizer.channels and any(scan.textured for scan in database.enrolled)
        if has_texture and "fused" not in tails:
            return "calibrated on your own scans for shape, and as shipped for shape and texture together"
        return "calibrated on your own scans"

    def _decide(self, scans: Probe | Iterable[Probe], query: Query, together: bool) -> list[Identification]:
        if not 0 < query.rate < 1:
            raise FacetorchError(f"an error rate is a fraction between 0 and 1, such as 0.01 for 1%, not {query.rate}")
        if query.top < 1:
            raise FacetorchError(f"top must be 1 or more, not {query.top}")
        if not math.isfinite(query.threshold or 0):
            raise FacetorchError(f"a threshold must be a finite number, not {query.threshold}")
        search = self._folder.read(self._search)
        if not search.subjects:
            raise FacetorchError(f"{self.path}: nobody is enrolled")
        if query.subject is not None:
            self._check_known([query.subject], search.subjects)
        items = probe_items(scans, search.updater.setup.reader)
        return [decide_together(search, items, query)] if together else decide_each(search, items, query)

    def _search(self, database: Database) -> Search:
        updater, (last_state, last) = self._updater(database), self._last_search
        state = updater, database.setting("revision")
        if last is not None and last_state == state:
            return last
        _check_if_small(database)
        if not updater.is_current(database):
            log.warning(
                "%s: its templates or features are missing or stale, so they are made in memory; "
                "`facetorch enroll GALLERY --refit` brings it up to date",
                self.path,
            )
            database.shadow()
            updater.update(database)
        search = Search(database, updater, last)
        self._last_search = state, search
        return search

    def _setup(self, database: Database) -> Setup:
        recipe = Recipe.of(database)
        if recipe is None:
            return Setup.new(*self._given)
        try:
            return Setup.stored(recipe, *self._given, self._allowed)
        except FacetorchError as error:
            raise FacetorchError(f"{self.path}: {error}") from error

    def _updater(self, database: Database) -> Updater:
        """Kept while nothing changes, because the code of a notebook gets a new hash each time that it is asked for."""
        setup = self._setup(database)
        settings, last = (setup, file_keys(setup.method)), self._last_updater
        if last is None or last[0] != settings:
            last = self._last_updater = settings, Updater(setup, self._runtime)
        return last[1]

    def _check_known(self, subjects: Collection[str], known: Collection[str]) -> None:
        for subject in sorted(subject for subject in subjects if subject not in known):
            spelt = {name.casefold(): name for name in known}
            similar = get_close_matches(subject.casefold(), spelt, 1)
            advice = f"; did you mean {spelt[similar[0]]!r}?" if similar else ""
            raise FacetorchError(f"{self.path}: nobody is enrolled as {subject!r}{advice}")


def _check_if_small(database: Database) -> None:
    if database.scan_count() <= MOST_CHECKED_SCANS:
        database.check()
