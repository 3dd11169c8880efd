"""A gallery's folder: opening its database to read, and changing it all at once or not at all.

A change is one SQLite transaction. It is made in a copy, which then takes the database's place, if the gallery is new
or of format 1, if the change is so large that it would keep readers out, or if the file system has no working locks.
"""

import errno
import fcntl
import json
import os
import secrets
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from facetorch.errors import FacetorchError
from facetorch.gallery import format1
from facetorch.gallery.database import FORMAT, PAGE_BYTES, DamagedGallery, Database, damaged
from facetorch.storage.files import replacing
from facetorch.storage.keys import Stamp
from facetorch.storage.locks import Lock, locked

T = TypeVar("T")

INDEX, DATABASE = "index.json", "gallery.sqlite"  # the index only gives the format, in a way that every release reads
BUSY_S = 300  # how long a commit and a reader wait for each other
CUT_SHORT = "a change was cut short, and only writing undoes it; run `facetorch people` on it where it is writable"
SYSTEM_ERRORS = {  # SQLite's other errors mean damage
    sqlite3.SQLITE_FULL: errno.ENOSPC,
    sqlite3.SQLITE_IOERR: errno.EIO,
    sqlite3.SQLITE_BUSY: errno.EBUSY,
    sqlite3.SQLITE_READONLY: errno.EROFS,
    sqlite3.SQLITE_CANTOPEN: errno.EACCES,
}


class _UnfinishedCommit(FacetorchError):
    """The database is half written, by a writer that was killed or whose locks do not show from here."""


class Folder:
    def __init__(self, path: Path) -> None:
        self.path, self.file, self.journal = path, path / DATABASE, path / f"{DATABASE}-journal"

    def exists(self) -> bool:
        return self._index() is not None

    def require(self) -> None:
        if not self.exists():
            raise FacetorchError(f"{self.path}: there is no gallery here; `facetorch enroll` makes one")

    def read(self, work: Callable[[Database], T]) -> T:
        """Do `work` on one committed state. If a writer replaces files under it, it starts again on the new state."""
        while True:
            before = self._stamps()
            try:
                with self._reading() as database:
                    return work(database)
            except _UnfinishedCommit:
                if not os.access(self.path, os.W_OK):
                    raise
                with locked(self.path):
                    self._clear_up()
            except (DamagedGallery, OSError):
                if self._stamps() == before:
                    raise

    @contextmanager
    def writing(self, large: bool = False) -> Iterator[Database]:
        """One writer at a time. Nothing is stored if the block raises. It makes the gallery if there is none."""
        self._index()  # a folder that is not a gallery is refused untouched
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self.path.stat().st_mode & 0o077:
            self.path.chmod(0o700)
        with locked(self.path) as lock:
            self._clear_up()
            if not self.exists():  # empty at first, so that `remove` finds it and clears up after a kill
                with self._in_a_copy(None, lock):
                    pass
            index = self._index()
            is_current = index is not None and index["facetorch_gallery"] == FORMAT
            in_place = is_current and not large and self._has_locks()
            with self._in_place() if in_place else self._in_a_copy(index, lock) as database:
                changes = database.sql.total_changes
                yield database
                if database.sql.total_changes > changes:
                    database.put_setting("revision", secrets.token_hex(8))
                lock.check()

    def _index(self) -> dict[str, Any] | None:
        """None where there is no gallery yet, and room for one."""
        if self.path.exists() and not self.path.is_dir():
            raise FacetorchError(f"{self.path}: is a file, and a gallery is a folder; GALLERY comes first")
        entries = self.path.iterdir() if self.path.exists() else ()  # unlike `glob`, it raises if that is forbidden
        found = {path.name for path in entries if not path.name.startswith(".")}
        if INDEX in found:
            try:
                index = json.loads((self.path / INDEX).read_bytes())
                self._check_format(index["facetorch_gallery"])
            except FacetorchError:
                raise
            except (ValueError, LookupError, TypeError, RecursionError) as error:
                raise damaged(self.path, f"{INDEX} is not a gallery's index") from error
            return index
        if format1.files_of(self.path):
            raise damaged(self.path, f"{INDEX} is missing")
        if DATABASE in found:  # a new gallery gets its index last
            return {"facetorch_gallery": FORMAT}
        if found:
            raise FacetorchError(
                f"{self.path}: is not a gallery, and holds other files; a new one needs its own folder"
            )
        return None

    def _check_format(self, version: int) -> None:
        if version > FORMAT:
            raise FacetorchError(
                f"{self.path}: this gallery has format {version}, and this release reads up to {FORMAT}; "
                "upgrade facetorch"
            )
        if version < 1:
            raise damaged(self.path, "it does not say which format it has")

    def _stamps(self) -> list[Stamp]:
        return [Stamp.of(self.path / INDEX), Stamp.of(self.file)]

    def _has_locks(self) -> bool:
        """Whether SQLite's locks work here. Closing the database's own file would free those of other threads."""
        try:
            with (self.path / INDEX).open("rb") as file:
                fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError:
            return False
        return True

    @contextmanager
    def _connection(self, file: Path | None, options: str = "") -> Iterator[sqlite3.Connection]:
        """To `file`, or to a new database in memory. SQLite's errors become ours, or the system's."""
        if file is not None and not file.exists():
            raise damaged(self.path, f"{file.name} is missing")
        address = ":memory:" if file is None else f"{file.as_uri()}?{options}"
        try:
            with closing(sqlite3.connect(address, BUSY_S, uri=True, isolation_level=None)) as sql:
                sql.executescript("PRAGMA trusted_schema = OFF; PRAGMA temp_store = MEMORY; PRAGMA secure_delete = ON")
                yield sql
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", 0)
            if code == sqlite3.SQLITE_READONLY_ROLLBACK:
                raise _UnfinishedCommit(f"{self.path}: {CUT_SHORT}") from error
            if code % 256 in SYSTEM_ERRORS:
                raise OSError(SYSTEM_ERRORS[code % 256], str(error), str(self.file)) from error
            raise damaged(self.path, str(error)) from error

    def _opened(self, sql: sqlite3.Connection) -> Database:
        self._check_format(sql.execute("PRAGMA user_version").fetchone()[0])
        return Database(sql, self.path)

    @contextmanager
    def _reading(self) -> Iterator[Database]:
        self.require()
        index = self._index()
        if index is not None and index["facetorch_gallery"] == 1:
            with self._connection(None) as sql:
                yield format1.Format1(sql, self.path, index)
            return
        has_locks = self._has_locks()
        if not has_locks and self.journal.exists():
            raise _UnfinishedCommit(f"{self.path}: {CUT_SHORT}")
        with self._connection(self.file, "mode=ro" if has_locks else "immutable=1") as sql:
            sql.execute("BEGIN")
            yield self._opened(sql)

    @contextmanager
    def _in_place(self) -> Iterator[Database]:
        """Changes stay in memory until the commit, so readers go on until then."""
        with self._connection(self.file, "mode=rw") as sql:
            sql.executescript("PRAGMA synchronous = EXTRA; PRAGMA cache_spill = OFF; BEGIN IMMEDIATE")
            yield self._opened(sql)
            sql.execute("COMMIT")

    @contextmanager
    def _in_a_copy(self, index: dict[str, Any] | None, lock: Lock) -> Iterator[Database]:
        version = index and index["facetorch_gallery"]
        with replacing(self.file, private=True, durable=True) as copy:
            if version == FORMAT:
                self._copy_to(Path(copy.name))
            with self._connection(Path(copy.name), "nolock=1") as sql:
                sql.executescript(f"PRAGMA page_size = {PAGE_BYTES}; PRAGMA journal_mode = OFF")
                sql.executescript("PRAGMA auto_vacuum = FULL; BEGIN")
                if index is None:
                    database = Database(sql, self.path)
                    database.create()
                else:
                    database = format1.Format1(sql, self.path, index) if version == 1 else self._opened(sql)
                yield database
                if isinstance(database, format1.Format1):
                    database.copy_faces()
                sql.execute("COMMIT")
            lock.check()
        _flush(self.path)
        with replacing(self.path / INDEX, private=True, durable=True) as file:  # this commits a migration
            file.write(json.dumps({"facetorch_gallery": FORMAT}).encode())
        _flush(self.path)
        format1.delete_files(self.path)

    def _copy_to(self, copy: Path) -> None:
        with self._connection(self.file, "immutable=1") as source, self._connection(copy, "nolock=1") as target:
            target.execute("PRAGMA journal_mode = OFF")
            source.backup(target)

    def _clear_up(self) -> None:
        """Undo or delete what a killed writer left. Only the holder of the folder's lock may."""
        for file in self.path.glob(f".{'[0-9a-f]' * 16}.partial"):
            file.unlink()
        index = self._index()
        if index is None or index["facetorch_gallery"] != FORMAT:
            return
        if self.journal.exists():
            with self._connection(self.file, "mode=rw" if self._has_locks() else "nolock=1") as sql:
                self._opened(sql)  # the first read rolls the journal back
            self.journal.unlink(missing_ok=True)  # it stays if nothing had been written yet
        if self.file.exists():
            format1.delete_files(self.path)


def _flush(folder: Path) -> None:
    """Make the names in a folder survive a power cut, where the system can."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
