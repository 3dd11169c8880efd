"""A gallery's SQLite tables. Every row has a checksum, which is checked whenever the row is read.

The scans, their faces and the recipe are the gallery, and every later release must read them. The other tables are made
from those, so any release may change what their rows hold.
"""

import json
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import safetensors.torch
import torch
from isal import igzip, isal_zlib
from torch import Tensor

from facetorch.errors import FacetorchError
from facetorch.face import Faces, Status

FORMAT = 2
Table = Literal["settings", "faces", "frontal_faces", "embeddings", "features", "templates"]
DERIVED: tuple[Table, ...] = ("embeddings", "features", "templates")

# `secure_delete` zeroes a row where it lies, but SQLite can leave copies behind when it moves rows between the pages of
# a tree. It never copies what overflows a page, so a page of padding goes before anything personal, and no index
# holds anything personal.
PAGE_BYTES = 1024
_ROW = f"checksum INTEGER, padding BLOB DEFAULT (zeroblob({PAGE_BYTES}))"
COLUMNS = {
    "settings": f"id TEXT PRIMARY KEY, {_ROW}, content BLOB",
    "scans": f"id INTEGER PRIMARY KEY, person INTEGER, {_ROW}, "
    "subject TEXT, train INTEGER, source TEXT, digest INTEGER, textured INTEGER, format INTEGER",
    "faces": f"id INTEGER PRIMARY KEY, {_ROW}, content BLOB",
    "frontal_faces": f"id INTEGER PRIMARY KEY, {_ROW}, content BLOB",  # where `faces` are not `normalize=template`'s
    "embeddings": f"id INTEGER PRIMARY KEY, {_ROW}, content BLOB",
    "features": f"id INTEGER PRIMARY KEY, {_ROW}, content BLOB",
    "templates": f"id INTEGER PRIMARY KEY, {_ROW}, subject TEXT, content BLOB",  # by person
}
# Those of `Faces` that are stored, whatever that class gains later. Format 1 has only those of the first line.
FACE_FIELDS = (
    *("depth", "mask", "measured", "colors", "pixel_mm", "pose", "nose", "residual_mm", "view"),
    *("textured", "covered", "angles_deg", "size", "confidence", "count", "flaws"),
)

BLOCK = 1024  # of people's numbers; a search loads a block again when somebody in it changes
BACKUP, REFIT = "restore it from a backup", "`facetorch enroll GALLERY --refit` makes it again"


class DamagedGallery(FacetorchError):
    """Something is missing, or is not what was written."""


def damaged(path: Path, what: str, advice: str = BACKUP) -> DamagedGallery:
    return DamagedGallery(f"{path}: this gallery is damaged: {what}; {advice}")


class StoredScan(NamedTuple):
    """A row of `scans`."""

    id: int
    person: int  # the `id` of their first scan
    subject: str
    train: int  # 1 if it is only learnt from, and never a candidate
    source: str  # the path that it was read from
    digest: int  # `Scan.digest`
    textured: int
    format: int  # of the gallery when it was enrolled

    @property
    def advice(self) -> str:
        """For when its face is damaged."""
        return f"{BACKUP}, or remove {self.subject!r} and enrol them again"


class Database:
    """The tables of the gallery at `path`, within one transaction."""

    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        self.sql, self.path = connection, path

    def create(self) -> None:
        self.sql.execute(f"PRAGMA user_version = {FORMAT}")
        for table, columns in COLUMNS.items():
            self.sql.execute(f"CREATE TABLE {table} ({columns})")

    def shadow(self) -> None:
        """From now on, keep changes to the settings and the derived tables in memory. A reader may then make them."""
        for table in ("settings", *DERIVED):
            self.sql.execute(f"CREATE TEMP TABLE {table} ({COLUMNS[table]})")
            self.sql.execute(f"INSERT INTO temp.{table} SELECT * FROM main.{table}")

    def get(self, table: Table, key: int | str, advice: str = REFIT) -> bytes:
        row = self.sql.execute(f"SELECT checksum, content FROM {table} WHERE id = ?", [key]).fetchone()
        if row is None or row[0] != _checksum(key, row[1]):
            fault = "is missing" if row is None else "does not match its checksum"
            raise damaged(self.path, f"row {key} of its {table} {fault}", advice)
        return row[1]

    def put(self, table: Table, key: int | str, content: bytes) -> None:
        statement = f"REPLACE INTO {table} (id, checksum, content) VALUES (?, ?, ?)"
        self.sql.execute(statement, [key, _checksum(key, content), content])

    def ids(self, table: Table) -> set[Any]:
        return {key for (key,) in self.sql.execute(f"SELECT id FROM {table}")}

    def clear(self, *tables: Table) -> None:
        for table in tables:
            self.sql.execute(f"DELETE FROM {table}")

    def setting(self, name: str) -> Any:
        """A JSON value, or None."""
        return json.loads(self.get("settings", name, BACKUP)) if name in self.ids("settings") else None

    def put_setting(self, name: str, value: Any) -> None:
        self.put("settings", name, json.dumps(value).encode())

    @cached_property
    def scans(self) -> list[StoredScan]:
        scans = []
        for checksum, *values in self.sql.execute(f"SELECT checksum, {', '.join(StoredScan._fields)} FROM scans"):
            if checksum != _checksum(*values):
                raise damaged(self.path, f"row {values[0]} of its scans does not match its checksum")
            scans.append(StoredScan(*values))
        return scans

    @property
    def enrolled(self) -> list[StoredScan]:
        """The scans that a search compares."""
        return [scan for scan in self.scans if not scan.train]

    @cached_property
    def _people(self) -> dict[str, int]:
        return {scan.subject: scan.person for scan in self.scans}

    def add_scan(
        self, subject: str, train: bool, source: str, digest: int, textured: bool, version: int = FORMAT
    ) -> StoredScan:
        number = self.scans[-1].id + 1 if self.scans else 1
        person = self._people.setdefault(subject, number)
        scan = StoredScan(number, person, subject, int(train), source, digest, int(textured), version)
        statement = f"INSERT INTO scans (checksum, {', '.join(scan._fields)}) VALUES (?{', ?' * len(scan)})"
        self.sql.execute(statement, [_checksum(*scan), *scan])
        self.scans.append(scan)
        return scan

    def remove_people(self, subjects: Iterable[str]) -> list[StoredScan]:
        """Delete all their rows, and return what were their scans."""
        people = {self._people.pop(subject) for subject in subjects}
        theirs = [scan for scan in self.scans if scan.person in people]
        for table in "scans", "faces", "frontal_faces", *DERIVED:
            self.sql.executemany(f"DELETE FROM {table} WHERE id = ?", [[scan.id] for scan in theirs])
        self.scans[:] = [scan for scan in self.scans if scan.person not in people]
        return theirs

    def put_face(self, scan: StoredScan, face: Faces, table: Table = "faces") -> None:
        content = packed({name: getattr(face, name)[0] for name in FACE_FIELDS})
        self.put(table, scan.id, igzip.compress(content, 1, mtime=0))

    def face_file(self, scan: StoredScan, table: Table = "faces") -> bytes:
        return self.get(table, scan.id, scan.advice)

    def faces(self, scans: Sequence[StoredScan], table: Table = "faces") -> Faces:
        def face(scan: StoredScan) -> Faces:
            known = {"textured": bool(scan.textured), "status": Status.OK, "digest": scan.digest}
            fields = {name: torch.tensor(value, device="cpu") for name, value in known.items()}
            fields |= safetensors.torch.load(igzip.decompress(self.face_file(scan, table)))
            return Faces.from_images(**{name: value[None] for name, value in fields.items()})

        return Faces.cat([face(scan) for scan in scans])

    def put_template(self, person: int, subject: str, content: bytes) -> None:
        statement = "REPLACE INTO templates (id, checksum, subject, content) VALUES (?, ?, ?, ?)"
        self.sql.execute(statement, [person, _checksum(person, subject, content), subject, content])

    def blocks(self) -> dict[int, int]:
        """For each block that has templates, a number that changes with them."""
        return dict(self.sql.execute(f"SELECT id / {BLOCK}, sum(checksum) FROM templates GROUP BY 1"))

    def templates(self, block: int) -> list[tuple[int, str, bytes]]:
        """Each person's number, subject and template."""
        query = "SELECT checksum, id, subject, content FROM templates WHERE id >= ? AND id < ?"
        rows = self.sql.execute(query, [block * BLOCK, (block + 1) * BLOCK]).fetchall()
        if any(row[0] != _checksum(*row[1:]) for row in rows):
            raise damaged(self.path, "a row of its templates does not match its checksum", REFIT)
        return [row[1:] for row in rows]

    def scan_count(self) -> int:
        return self.sql.execute("SELECT count(*) FROM scans").fetchone()[0]

    def check(self) -> None:
        """Read everything, and raise if any of it is damaged."""
        [finding] = self.sql.execute("PRAGMA integrity_check(1)").fetchone()
        if finding != "ok":
            raise damaged(self.path, " ".join(finding.split()))
        for scan in self.scans:
            self.face_file(scan)
        if self.ids("faces") - {scan.id for scan in self.scans}:
            raise damaged(self.path, "a row of its scans is missing")
        if self.setting("embedder") and self.ids("templates") != {scan.person for scan in self.enrolled}:
            raise damaged(self.path, "its templates are not those of its people", REFIT)
        tables: dict[Table, str] = {"settings": BACKUP, "frontal_faces": BACKUP, "embeddings": REFIT, "features": REFIT}
        for table, advice in tables.items():
            for key in self.ids(table):
                self.get(table, key, advice)
        for block in self.blocks():
            self.templates(block)


def _checksum(*values: Any) -> int:
    """The CRC-32 of a row: of its blobs as they are, and of its other values as text, one after another."""
    checksum = 0
    for value in values:
        checksum = isal_zlib.crc32(value if isinstance(value, bytes) else str(value).encode(), checksum)
    return checksum


def packed(tensors: Mapping[str, Tensor]) -> bytes:
    """As safetensors. Each is copied, because that refuses tensors that share memory."""
    copies = {
        name: value.detach().cpu().clone(memory_format=torch.contiguous_format) for name, value in tensors.items()
    }
    return safetensors.torch.save(copies)


def packed_groups(groups: Mapping[str, Mapping[str, Tensor]]) -> bytes:
    return packed({f"{group}.{name}": value for group, part in groups.items() for name, value in part.items()})


def unpacked_groups(content: bytes) -> dict[str, dict[str, Tensor]]:
    groups: dict[str, dict[str, Tensor]] = {}
    for key, value in safetensors.torch.load(content).items():
        group, _, name = key.partition(".")
        groups.setdefault(group, {})[name] = value
    return groups
