"""Forked readers give what threads give, and end with their parent."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import nullcontext

import pytest
import torch

from facetorch import FacetorchError
from facetorch.datasets import Auto, Record
from facetorch.pipeline import Cache, Execution, faces, load_faces, workers
from tests.pretend_gpu import pretend_gpu

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]


@pytest.fixture
def forking(monkeypatch):
    """Small batches on two cores, so that nine scans are enough to fork and to use each slot of memory again."""
    monkeypatch.setattr(faces, "BATCH_SCANS", {"cpu": 1, "cuda": 2})
    monkeypatch.setattr(faces, "usable_cores", lambda: 2)
    monkeypatch.setattr(faces, "TASK_SCANS", 1)
    monkeypatch.setattr(faces, "FORK_SCANS", 2)


@pytest.fixture
def readers(monkeypatch, tmp_path):
    """The ids of the processes that have read a scan."""
    read, log = Record.read, tmp_path / "readers"

    def noted(record):
        with log.open("a") as file:
            print(os.getpid(), file=file)
        return read(record)

    monkeypatch.setattr(Record, "read", noted)
    return lambda: set(map(int, log.read_text().split()))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_processes_give_and_cache_what_threads_do(data, forking, readers, monkeypatch, device):
    (data / "11.ply").write_bytes(b"junk")
    records = Auto().records(data)
    with pretend_gpu() if device == "cuda" else nullcontext():
        runtime = Execution(device=device).start()
        load_faces(records[7:8], runtime=runtime)
        loaded = load_faces(records, runtime=runtime)
        assert readers() - {os.getpid()}
        assert (runtime.computed["faces"], runtime.reused["faces"]) == (8, 1)
        cached = load_faces(records, runtime=runtime)
        assert runtime.computed["faces"] == 8
        monkeypatch.setattr(faces, "FORK_SCANS", 99)
        expected = load_faces(records, runtime=Execution(device=device, cache=Cache(dir=None)).start())
    for result in loaded, cached:
        torch.testing.assert_close(result.faces.tensors(), expected.faces.tensors(), equal_nan=True)
        assert (result.rows, result.records, result.moments) == (expected.rows, records, expected.moments)


def test_nothing_is_forked_while_another_thread_works(people, forking, readers):
    done = threading.Event()
    (thread := threading.Thread(target=done.wait)).start()
    try:
        load_faces(Auto().records(people)[:3])
    finally:
        done.set()
        thread.join()
    assert readers() == {os.getpid()}


def test_results_that_do_not_fit_their_slot_arrive_too(monkeypatch):
    def work(sizes):
        return [torch.arange(2 * size).view(2, -1).T for size in sizes] + [torch.arange(5000)[::2]]

    monkeypatch.setattr(workers, "SLOT_BYTES", 50_000)
    with workers.forked(work, 1, 1) as submit:
        torch.testing.assert_close(submit([1, 2001, 9000, 999, 2000])(), work([1, 2001, 9000, 999, 2000]))


def test_a_killed_reader_is_one_clear_error(people, forking, monkeypatch):
    parent, read = os.getpid(), Record.read
    monkeypatch.setattr(
        Record, "read", lambda record: read(record) if os.getpid() == parent else os.kill(os.getpid(), signal.SIGKILL)
    )
    with pytest.raises(FacetorchError, match="was killed"):
        load_faces(Auto().records(people))
    assert not any((Cache().open().folder / ".locks").iterdir())


def test_workers_end_when_their_parent_is_killed():
    code = """
import os
from facetorch.pipeline.workers import forked
with forked(len, 3, 1) as submit:
    print(submit([1, 2])(), flush=True)
    os.kill(os.getpid(), 9)
"""
    # The output ends only once every process that inherited the pipe has gone.
    assert subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE, timeout=300).stdout == b"2\n"
