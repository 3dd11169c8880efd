"""Keeping what a gallery derives from its faces true to its scans, and to the code that is running."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence

import torch

from facetorch.face import Faces
from facetorch.features.batches import batch_faces
from facetorch.gallery.database import Database, StoredScan, Table, packed_groups, unpacked_groups
from facetorch.gallery.frontal import frontal_settings, renormalized
from facetorch.gallery.recipe import Setup
from facetorch.gallery.strangers import Tail, shared_directions
from facetorch.gallery.templates import TemplateMaker, from_bytes, merged, rows_of, to_bytes
from facetorch.methods.learned import LEARNED
from facetorch.methods.method import Method
from facetorch.methods.recognizer import COHORT_SCANS, MIN_PEOPLE, Recognizer
from facetorch.pipeline.runtime import Runtime
from facetorch.storage.keys import code_versions, key

log = logging.getLogger(__name__)

ENROL_AGAIN = "remove that person and enrol them again, or it can never be matched"
FIT_SCANS, TRAIN_SCANS = 256, 1000  # more teach a method little, so a larger gallery is not refitted for growing
GROWTH = 1.2


def _template_maker(method: Method, device: torch.device, own_weights: bool) -> TemplateMaker:
    """Of the channels that decide: those of `method` if it is the learned one, or else the shipped ones.

    With other weights than the shipped ones, it counts as the learned method only if `own_weights`.
    """
    shipped, channels = LEARNED.channels, method.channels
    if method.primary == "shape" and all(channel == shipped.get(name) for name, channel in channels.items()):
        return TemplateMaker(method, shared_directions(), device)
    is_learned = method.primary == "shape" and all(type(channels[name]) is type(shipped.get(name)) for name in channels)
    if own_weights and is_learned:
        return TemplateMaker(method, {}, device)
    uses_texture = any(channel.needs_texture for channel in channels.values())
    return TemplateMaker(LEARNED if uses_texture else Method(shape=shipped["shape"]), shared_directions(), device)


class Updater:
    """Makes every person's template. For another method than the learned one, it also keeps a fit and features."""

    def __init__(self, setup: Setup, runtime: Runtime) -> None:
        self.setup, self.runtime = setup, runtime
        self.code = key(code_versions(setup.method))
        self.own = _template_maker(setup.method, runtime.device, own_weights=True)
        self._shipped = _template_maker(setup.method, runtime.device, own_weights=False)

    def own_tails(self, database: Database) -> dict[str, Tail]:
        """Those of the user's calibration, if it was made with the weights that are in use."""
        calibration = database.setting("calibration")
        if calibration is None or calibration["embedder"] != self.own.key:
            return {}
        return {name: Tail(**tail) for name, tail in calibration["tails"].items()}

    def maker(self, database: Database) -> TemplateMaker:
        """The shipped thresholds say nothing about other weights, so those decide only once they are calibrated."""
        return self.own if self.own_tails(database) else self._shipped

    def needs_features(self, database: Database) -> bool:
        return self.maker(database).recognizer.method is not self.setup.method

    def is_current(self, database: Database) -> bool:
        has_templates = database.setting("embedder") == self.maker(database).key
        return has_templates and (not self.needs_features(database) or self._fit(database) is not None)

    def recognizer(self, database: Database) -> Recognizer | None:
        """The other method as it was fitted. None if there is no other method, or too few people to fit it."""
        fit = self._fit(database)
        if not fit or not fit["channels"] or not self.needs_features(database):
            return None
        method, fitted = self.setup.method, unpacked_groups(database.get("settings", "fitted"))
        recognizer = Recognizer(method, self.runtime.device)
        recognizer.channels = {name: method.channels[name] for name in fit["channels"]}
        recognizer.fitted = {name: fitted.get(name, {}) for name in fit["channels"]}
        recognizer.statistics = {name: (mean, deviation) for name, mean, deviation in fit["statistics"]}
        return recognizer

    def prepare(self, database: Database) -> TemplateMaker:
        """Delete what was made with other weights, so that new embeddings can be added."""
        maker = self.maker(database)
        if database.setting("calibration") and not self.own_tails(database):
            log.warning("%s: its calibration was for other weights; run `facetorch calibrate` again", database.path)
            database.put_setting("calibration", None)
        if database.setting("embedder") != maker.key:
            database.clear("embeddings", "templates")
            database.put_setting("embedder", maker.key)
        return maker

    def update(self, database: Database, changed: Sequence[StoredScan] = ()) -> None:
        """Make whatever is missing, outgrown or of other code, and the templates of those whose scans `changed`."""
        maker, embedded = self.prepare(database), database.ids("embeddings")
        missing = [scan for scan in database.enrolled if scan.id not in embedded]
        for scans, faces in self._frontal_batches(database, missing):
            templates = maker.embed(faces)
            for row, scan in enumerate(scans):
                database.put("embeddings", scan.id, to_bytes(rows_of(templates, [row])))
                if not templates["shape"].present[row]:
                    log.warning(
                        "%s: the stored face of %s shows too little; %s", database.path, scan.source, ENROL_AGAIN
                    )
        _merge_templates(database, {scan.person for scan in (*missing, *changed)})
        if self.needs_features(database):
            self._refit_if_outgrown(database)
            self._describe(database)
        elif database.setting("fit"):
            database.clear("features")
            forget_fit(database)

    def _fit(self, database: Database) -> dict | None:
        fit = database.setting("fit")
        return fit if fit and fit["code"] == self.code else None

    def _refit_if_outgrown(self, database: Database) -> None:
        """On the scans that an evaluation would take first, as long as those have not grown by a fifth."""
        method, old = self.setup.method, self._fit(database)
        by_content = sorted(database.enrolled, key=lambda scan: (not scan.textured, scan.digest))
        gallery = by_content[: FIT_SCANS if method.learns else COHORT_SCANS]
        train = sorted((scan for scan in database.scans if scan.train), key=lambda scan: (scan.subject, scan.digest))
        train = train[:TRAIN_SCANS]
        people = len({scan.person for scan in gallery})
        textured = sum(scan.textured for scan in gallery)
        counts = [len(gallery), textured, len(train), people > 1, people >= MIN_PEOPLE]
        if old and all(now == then or now < GROWTH * then for now, then in zip(counts, old["counts"], strict=True)):
            return
        recognizer = Recognizer(method, self.runtime.device)
        if people > 1:  # one person gives no scale, and some methods nothing to learn
            train_faces = database.faces(train) if train else None
            subjects, train_subjects = ([scan.subject for scan in scans] for scans in (gallery, train))
            recognizer.fit(database.faces(gallery), subjects, train_faces, train_subjects)
        channels = list(recognizer.fitted)
        describer = None if method.learns else [self.code, channels]  # all that the features depend on, if not a fit
        if method.learns or database.setting("describer") != describer:
            database.clear("features")
            database.put_setting("describer", describer)
        statistics = [[name, *values] for name, values in recognizer.statistics.items()]
        fit = {"code": self.code, "channels": channels, "statistics": statistics, "counts": counts}
        database.put_setting("fit", fit | {"scans": [scan.id for scan in gallery + train]})
        database.put("settings", "fitted", packed_groups(recognizer.fitted))

    def _describe(self, database: Database) -> None:
        recognizer, described = self.recognizer(database), database.ids("features")
        if recognizer is None:
            return
        missing = [scan for scan in database.enrolled if scan.id not in described]
        for scans in self._batches(missing, "describe"):
            features = recognizer.describe(database.faces(scans))
            for row, scan in enumerate(scans):
                groups = {name: part[row : row + 1].tensors() for name, part in features.items()}
                database.put("features", scan.id, packed_groups(groups))

    def _frontal_batches(
        self, database: Database, scans: Sequence[StoredScan]
    ) -> Iterator[tuple[Sequence[StoredScan], Faces]]:
        """Format 1's faces are normalised again, because they still hold covers and blank colour."""
        table: Table = "frontal_faces" if frontal_settings(self.setup.normalize) else "faces"
        for batch in self._batches([scan for scan in scans if scan.format > 1], "embed"):
            yield batch, database.faces(batch, table)
        for batch in self._batches([scan for scan in scans if scan.format == 1], "normalise and embed"):
            yield batch, renormalized(database.faces(batch), self.runtime.device)

    def _batches(self, scans: Sequence[StoredScan], label: str) -> Iterator[Sequence[StoredScan]]:
        size = batch_faces(self.runtime.device)
        with self.runtime.bar(label, len(scans), "scan") as bar:
            for start in range(0, len(scans), size):
                yield scans[start : start + size]
                bar.update(min(size, len(scans) - start))


def _merge_templates(database: Database, people: set[int]) -> None:
    theirs = defaultdict(list)
    for scan in database.enrolled:
        if scan.person in people:
            theirs[scan.person].append(scan)
    for person, scans in theirs.items():
        embeddings = from_bytes([database.get("embeddings", scan.id) for scan in scans])
        database.put_template(person, scans[0].subject, to_bytes(merged(embeddings)))


def forget_fit(database: Database) -> None:
    """Delete another method's fit, and its features if they depend on that."""
    if database.setting("describer") is None:
        database.clear("features")
    database.put_setting("fit", None)
    database.put("settings", "fitted", b"")
