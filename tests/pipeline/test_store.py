import errno
import os
import stat
import threading

import pytest
import torch

from facetorch.storage import cache as module
from facetorch.storage.cache import Cache, Store
from facetorch.storage.keys import key

VALUE = {"a": torch.arange(6.0).view(2, 3).T, "b": torch.tensor([True, False])}


def test_an_entry_comes_back_and_is_private(tmp_path):
    store = Cache(dir=tmp_path / "new" / "cache").open()
    with store.lock("faces", key(1)):
        store.put("faces", key(1), VALUE)
    torch.testing.assert_close(store.get("faces", key(1)), VALUE)
    assert store.get("faces", key(2)) is None and store.get("scores", key(1)) is None
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob("new/**/*")} == {0o700, 0o600}


def test_every_flipped_byte_and_every_truncation_is_noticed(tmp_path):
    store = Store(tmp_path)
    store.put("faces", key(1), VALUE)
    [entry] = store.entries()
    sound = entry.path.read_bytes()
    for at in range(len(sound)):
        for damaged in sound[:at], sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1 :]:
            entry.path.write_bytes(damaged)
            assert store.get("faces", key(1)) is None


def test_an_entry_under_the_wrong_name_is_noticed(tmp_path):
    store = Store(tmp_path)
    for name in key(1), key(2):
        store.put("faces", name, VALUE)
    first, second = (entry.path for entry in store.entries())
    first.replace(second)
    assert store.get("faces", second.name) is None


def test_the_bound_holds_across_jobs_and_spares_what_is_in_use(tmp_path):
    cache = Cache(dir=tmp_path, max_gb=100e3 / 1e9)
    for number in range(60):
        store = cache.open()
        store.put("faces", key(number), {"a": torch.zeros(1000)})
        for entry in store.entries():  # time passes
            os.utime(entry.path, (entry.used - 1, entry.used - 1))
        assert store.get("faces", key(0)) is not None
        store.trim()
        assert sum(entry.size for entry in store.entries()) <= 100e3
    assert store.has("faces", key(59)) and not store.has("faces", key(1))
    store.put("faces", key("huge"), {"a": torch.zeros(100_000)})
    assert store.has("faces", key(59)) and not store.has("faces", key("huge"))


def test_a_cache_within_its_bound_is_not_listed(tmp_path, monkeypatch):
    store = Cache(dir=tmp_path).open()
    store.put("faces", key(1), VALUE)
    monkeypatch.setattr(Store, "entries", lambda self: pytest.fail("listed"))
    store.trim()
    assert store.has("faces", key(1))


def test_clearing_spares_other_files(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    store = Cache(dir=tmp_path).open()
    store.put("faces", key(1), VALUE)
    store.clear()
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_a_full_disk_turns_the_cache_off_but_stops_a_journal(tmp_path, monkeypatch, caplog):
    def full(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(module, "replacing", full)
    store = Cache(dir=tmp_path).open()
    for number in range(3):
        store.put("faces", key(number), VALUE)
    assert caplog.text.count("No space left") == 1
    with pytest.raises(OSError, match="No space left"):
        Store(tmp_path).put("scores", key(1), VALUE)


def test_a_lock_keeps_others_out_until_it_is_closed(tmp_path):
    def free():
        found = []

        def attempt():
            found.append(lock := Store(tmp_path).lock("faces", key(1), wait=False))
            lock and lock.close()

        (thread := threading.Thread(target=attempt)).start()
        thread.join()
        return found != [None]

    with Store(tmp_path).lock("faces", key(1)):
        assert not free()
    assert free()
