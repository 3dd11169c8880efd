"""One state of a gallery: its index, and the files that it names as faces, features and fitted parts."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import safetensors.torch
import torch
from isal import igzip
from torch import Tensor

from facetorch.face import Faces, Features, Status
from facetorch.gallery.folder import Folder
from facetorch.gallery.schema import FILE_NAME, Derived, File, Index, Roster, StoredScan
from facetorch.methods.method import Method
from facetorch.methods.recognizer import Recognizer

# Format 1 keeps these fields of `Faces`, whatever that class gains later.
FACE_FIELDS = ("depth", "mask", "measured", "colors", "pixel_mm", "pose", "nose", "residual_mm", "view")
MOST_CHECKED_FACES = 500  # in a larger gallery only the sizes of face files are checked, until they are needed
REFIT = "`facetorch enroll GALLERY --refit` makes it again"


@dataclass(frozen=True, eq=False)
class Contents:
    folder: Folder
    index: Index
    loaded: dict[str, Any] = field(default_factory=dict)  # by file name; a file never changes, so states share this

    def changed(self, **fields: Any) -> Self:
        return replace(self, index=self.index.model_copy(update=fields))

    def with_derived(self, **fields: Any) -> Self:
        return self.changed(derived=self.derived.model_copy(update=fields))

    @property
    def derived(self) -> Derived:
        assert self.index.derived is not None
        return self.index.derived

    def roster(self, segment: File) -> tuple[StoredScan, ...]:
        if segment.name not in self.loaded:
            self.loaded[segment.name] = Roster.model_validate_json(self.folder.read(segment)).scans
        return self.loaded[segment.name]

    def write_roster(self, scans: Sequence[StoredScan]) -> File:
        file = self.folder.write("roster.json", Roster(scans=tuple(scans)).model_dump_json().encode())
        self.loaded[file.name] = tuple(scans)
        return file

    @cached_property
    def scans(self) -> list[StoredScan]:
        return [scan for segment in self.index.segments for scan in self.roster(segment)]

    @cached_property
    def enrolled(self) -> list[StoredScan]:
        """The scans that a search compares, in the order of `searched`."""
        return [scan for scan in self.scans if not scan.train]

    @cached_property
    def searched(self) -> list[File]:
        return [segment for segment in self.index.segments if not self.roster(segment)[0].train]

    def faces(self, scans: Sequence[StoredScan]) -> Faces:
        parts = [safetensors.torch.load(igzip.decompress(self._face_file(scan))) for scan in scans]
        return Faces.from_images(
            **{name: torch.stack([part[name] for part in parts]) for name in FACE_FIELDS},
            textured=torch.tensor([scan.textured for scan in scans], device="cpu"),
            status=torch.full((len(scans),), Status.OK, device="cpu"),
            digest=torch.tensor([int(scan.digest, 16) for scan in scans], device="cpu"),
        )

    def _face_file(self, scan: StoredScan) -> bytes:
        return self.folder.read(scan.face, f"restore it from a backup, or remove {scan.subject!r} and enrol them again")

    def write_face(self, faces: Faces, row: int) -> File:
        content = _packed({name: getattr(faces, name)[row] for name in FACE_FIELDS})
        return self.folder.write("face.gz", igzip.compress(content, 1, mtime=0))

    def recognizer(self, method: Method, device: torch.device) -> Recognizer:
        """As it was fitted."""
        recognizer, fitted = Recognizer(method, device), self._groups(self.derived.fitted)
        recognizer.channels = {name: method.channels[name] for name in self.derived.channels}
        recognizer.fitted = {name: fitted.get(name, {}) for name in self.derived.channels}
        recognizer.statistics = dict(self.derived.statistics)
        return recognizer

    def fit(self, recognizer: Recognizer, scans: Sequence[StoredScan]) -> None:
        """Let the recogniser's channels learn from `scans`."""
        faces, train = self.faces(scans), torch.tensor([scan.train for scan in scans], device="cpu")
        recognizer.fit_channels(faces[~train], faces[train], [scan.subject for scan in scans if scan.train])

    def features(self, segment: File) -> dict[str, Features]:
        return {name: Features(**part) for name, part in self._groups(self.derived.features[segment.name]).items()}

    def features_of(self, scans: Sequence[StoredScan]) -> dict[str, Features]:
        """Of any enrolled scans, reading only the segments that hold them."""
        rows = {scan.face.name: row for row, scan in enumerate(scans)}
        parts, order = [], []
        for segment in self.searched:
            names = [scan.face.name for scan in self.roster(segment)]
            if places := [place for place, name in enumerate(names) if name in rows]:
                parts.append({channel: part[places] for channel, part in self.features(segment).items()})
                order += [rows[names[place]] for place in places]
        back = sorted(range(len(order)), key=order.__getitem__)
        return {channel: Features.cat([part[channel] for part in parts])[back] for channel in parts[0]}

    def write_groups(self, suffix: str, channels: Mapping[str, Mapping[str, Tensor]]) -> File:
        tensors = {f"{channel}.{name}": value for channel, part in channels.items() for name, value in part.items()}
        return self.folder.write(suffix, _packed(tensors))

    def write_features(self, features: Mapping[str, Features]) -> File:
        return self.write_groups("features", {channel: part.tensors() for channel, part in features.items()})

    def _groups(self, file: File) -> dict[str, dict[str, Tensor]]:
        if file.name not in self.loaded:
            groups: dict[str, dict[str, Tensor]] = {}
            for key, value in safetensors.torch.load(self.folder.read(file, REFIT)).items():
                channel, _, name = key.partition(".")
                groups.setdefault(channel, {})[name] = value
            self.loaded[file.name] = groups
        return self.loaded[file.name]

    def file_names(self, index_text: bytes) -> set[str]:
        """Every file in use. The text also names the derived files of another release, which `index` leaves out."""
        return {*re.findall(FILE_NAME, index_text.decode()), *(scan.face.name for scan in self.scans)}

    def check(self, thorough: bool = False) -> None:
        """Raise if a file is missing or cut short; in a small gallery, or if `thorough`, if one has changed at all."""
        thorough |= len(self.scans) <= MOST_CHECKED_FACES
        for scan in self.scans:
            if thorough or not self.folder.seems_whole(scan.face):
                self._face_file(scan)
        for file in self._derived_files():
            if thorough or not self.folder.seems_whole(file):
                self.folder.read(file, REFIT)

    def _derived_files(self) -> Iterator[File]:
        if self.index.derived is not None:
            yield from (self.derived.fitted, *self.derived.features.values())

    def forget_others(self) -> Self:
        """The same, holding in memory nothing of files that are no longer in use."""
        names = [file.name for file in (*self.index.segments, *self._derived_files())]
        return replace(self, loaded={name: self.loaded[name] for name in names if name in self.loaded})


def _packed(tensors: Mapping[str, Tensor]) -> bytes:
    """Each is copied, because safetensors refuses tensors that share memory."""
    copies = {
        name: value.detach().cpu().clone(memory_format=torch.contiguous_format) for name, value in tensors.items()
    }
    return safetensors.torch.save(copies)
