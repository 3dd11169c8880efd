"""Reading format 1, which release 0.1.0 wrote: an index, rosters of scans, and a file for each face."""

import json
import re
import sqlite3
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from facetorch.datasets.names import subject_text
from facetorch.gallery.database import BACKUP, Database, StoredScan, Table, damaged

DATA = "data"
FILE_NAME = re.compile(r"[0-9a-f]{16}\.(?:face\.gz|roster\.json|features|fitted)|\.[0-9a-f]{16}\.partial")


class Format1(Database):
    """New tables in `connection`, filled from the `index`. Faces stay in their files until `copy_faces`."""

    def __init__(self, connection: sqlite3.Connection, path: Path, index: dict[str, Any]) -> None:
        super().__init__(connection, path)
        self.create()
        self._files: dict[int, dict[str, Any]] = {}
        try:
            content = index["index"]
            if index["crc32"] != zlib.crc32(json.dumps(content, sort_keys=True, separators=(",", ":")).encode()):
                raise damaged(path, "index.json does not match its checksum")
            self.put_setting("recipe", content["recipe"])
            self.put_setting("revision", index["crc32"])
            for roster in content["segments"]:
                for entry in json.loads(self._read(roster, BACKUP))["scans"]:
                    subject, digest = subject_text(entry["subject"]), int(entry["digest"], 16)
                    scan = self.add_scan(subject, entry["train"], entry["source"], digest, entry["textured"], 1)
                    self._files[scan.id] = entry["face"]
        except (LookupError, TypeError, json.JSONDecodeError) as error:
            raise damaged(path, "index.json is not a gallery's index") from error

    def face_file(self, scan: StoredScan, table: Table = "faces") -> bytes:
        return self._read(self._files[scan.id], scan.advice) if scan.format == 1 else super().face_file(scan, table)

    def copy_faces(self) -> None:
        """This comes last, so that somebody whose file is damaged can be removed."""
        for scan in self.scans:
            if scan.format == 1:
                self.put("faces", scan.id, self.face_file(scan))

    def _read(self, file: dict[str, Any], advice: str) -> bytes:
        name = file["name"]
        if not FILE_NAME.fullmatch(name) or not (self.path / DATA / name).is_file():
            raise damaged(self.path, f"{DATA}/{name} is missing", advice)
        content = (self.path / DATA / name).read_bytes()
        if zlib.crc32(content) != file["crc32"]:
            raise damaged(self.path, f"{DATA}/{name} does not match its checksum", advice)
        return content


def files_of(path: Path) -> list[Path]:
    """Format 1's own files in the gallery at `path`, but for the index."""
    return [file for file in (path / DATA).glob("*") if FILE_NAME.fullmatch(file.name)]


def delete_files(path: Path) -> None:
    for file in files_of(path):
        file.unlink()
    (path / ".lock").unlink(missing_ok=True)
    with suppress(OSError):  # there is none, or the user keeps other files in it
        (path / DATA).rmdir()
