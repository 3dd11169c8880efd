"""Locks, on file systems without `flock` and with holders on other nodes."""

import errno
import fcntl
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from facetorch.errors import FacetorchError
from facetorch.storage import locks
from facetorch.storage.locks import Lock, locked

KILLED_HOLDER = """
import os, pathlib, socket, sys
from facetorch.storage.locks import locked
if sys.argv[2]:
    socket.gethostname = lambda: sys.argv[2]
with locked(pathlib.Path(sys.argv[1])):
    os._exit(9)
"""


def kill_a_holder(folder, node=""):
    assert subprocess.run([sys.executable, "-c", KILLED_HOLDER, folder, node], check=False).returncode == 9


def let_the_lease_end(folder):
    (holder,) = (folder / locks.NAME).iterdir()
    os.utime(holder, (0, holder.stat().st_mtime - locks.LEASE_S - 1))
    return holder


def test_writers_take_turns_where_flock_is_refused_and_all_find_a_dead_holder(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "no locks")

    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr(fcntl, "lockf", refuse)
    (counter := tmp_path / "counter").write_text("0")
    kill_a_holder(tmp_path)

    def add(_):
        with locked(tmp_path) as lock:
            count = int(counter.read_text())
            time.sleep(0.001)
            lock.check()
            counter.write_text(str(count + 1))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add, range(40)))
    assert counter.read_text() == "40"
    assert list(tmp_path.iterdir()) == [counter]


def test_the_lock_of_a_job_killed_on_this_node_is_free_at_once(tmp_path):
    kill_a_holder(tmp_path)
    lock = Lock(tmp_path / locks.NAME)
    assert lock.acquire(0)
    lock.release()


def test_the_lock_of_a_job_killed_on_another_node_is_free_when_its_lease_ends(tmp_path):
    kill_a_holder(tmp_path, "another_node")
    lock = Lock(tmp_path / locks.NAME)
    assert not lock.acquire(0)
    let_the_lease_end(tmp_path)
    assert lock.acquire(0)
    lock.release()


def test_a_holder_renews_its_lease(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_S", 0.06)
    with locked(tmp_path):
        (holder,) = (tmp_path / locks.NAME).iterdir()
        os.utime(holder, (0, 0))
        deadline = time.monotonic() + 60
        while holder.stat().st_mtime == 0:
            assert time.monotonic() < deadline
            time.sleep(0.01)


def test_a_suspended_holder_learns_that_it_lost_the_lock_and_leaves_the_new_one_alone(tmp_path):
    with locked(tmp_path) as first:
        let_the_lease_end(tmp_path)
        second = Lock(first.path)
        assert second.acquire(0)
        with pytest.raises(FacetorchError, match="another process took over"):
            first.check()
    second.check()
    assert not Lock(first.path).acquire(0)
    second.release()
