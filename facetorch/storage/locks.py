"""Locks between processes, on any file system and across the nodes of a cluster.

A lock is a folder with one file in it, named after its holder, who touches it from a thread. It is taken by renaming a
new folder onto its name, which fails while that holds a file. It is broken by removing the file of a dead holder, whose
name nobody else has, so two who break it at once cannot both get it.

`flock` is not used: cluster file systems refuse it, or honour it only within one node. filelock's leases are not
either: to break one it needs an atomic exchange of names, which NFS lacks.
"""

import errno
import logging
import os
import shutil
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import inf
from pathlib import Path

import psutil

from facetorch.errors import FacetorchError

log = logging.getLogger(__name__)

NAME = ".lease"  # of the lock in a folder
LEASE_S = 60.0  # a lock that is untouched for this long is broken; that of a dead process on this node, at once
QUIET_S = 3.0  # a shorter wait is not worth a message
POLL_S = 0.01, 1.0  # the first and the longest pause between attempts


class Lock:
    """The lock at `path`, whose parent folder must exist. Any thread may release it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._holder = f"{_node()}_{os.getpid()}_{os.urandom(8).hex()}"
        self._released = threading.Event()

    def acquire(self, timeout_s: float = inf) -> bool:
        """False if someone else still holds it after `timeout_s`."""
        deadline, pause = time.monotonic() + timeout_s, POLL_S[0]
        while not self._take():
            if time.monotonic() >= deadline:
                return False
            time.sleep(pause)
            pause = min(1.5 * pause, POLL_S[1])
        self._released = threading.Event()
        threading.Thread(target=self._renew, args=[self._released], daemon=True).start()
        return True

    def release(self) -> None:
        self._released.set()
        _remove(self.path / self._holder)

    def check(self) -> None:
        """Raise if the lock was broken, as when this process was suspended. If not, it holds for another lease."""
        try:
            os.utime(self.path / self._holder)
        except FileNotFoundError:
            message = "another process took over while this one was suspended; run it again"
            raise FacetorchError(f"{self.path.parent}: {message}") from None

    def _take(self) -> bool:
        new = self.path.with_name(f"{self.path.name}.{self._holder}")
        new.mkdir()
        try:
            (new / self._holder).touch()
            now = (new / self._holder).stat().st_mtime  # by the file server's clock, as the holder's time is
            with suppress(FileNotFoundError):
                for holder in self.path.iterdir():
                    if _is_dead(holder, now):
                        _remove(holder)
            new.rename(self.path)
        except BaseException as error:
            shutil.rmtree(new, ignore_errors=True)
            if isinstance(error, OSError) and error.errno in (errno.ENOTEMPTY, errno.EEXIST, errno.ESTALE):
                return False
            raise
        return True

    def _renew(self, released: threading.Event) -> None:
        while not released.wait(LEASE_S / 6):
            with suppress(OSError):  # the server may be back for the next one
                os.utime(self.path / self._holder)


@contextmanager
def locked(folder: Path) -> Iterator[Lock]:
    """Wait until no other process or thread works in `folder`, which must exist, and keep them out."""
    lock = Lock(folder / NAME)
    if not lock.acquire(QUIET_S):
        log.warning("waiting for another process that works in %s; if it was killed, for %.0f s", folder, LEASE_S)
        lock.acquire()
    try:
        yield lock
    finally:
        lock.release()


def _node() -> str:
    """Where a process id means one process: containers can share a host's name and number their processes apart."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()}_{namespace.stat().st_ino if namespace.exists() else 0}"


def _is_dead(holder: Path, now: float) -> bool:
    node, _, pid = holder.name.rpartition("_")[0].rpartition("_")
    if node == _node() and not _is_running(int(pid)):
        return True
    with holder.open("rb") as file:  # opening it makes NFS ask the server for the time
        return now - os.fstat(file.fileno()).st_mtime > LEASE_S


def _is_running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return psutil.pid_exists(pid)  # another user's may be hidden


def _remove(holder: Path) -> None:
    with suppress(OSError):  # it is gone, or the folder already has its next holder
        holder.unlink()
        holder.parent.rmdir()
