import errno
import fcntl
import json
import random
import re
import shutil
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from facetorch import FacetorchError
from facetorch.gallery import Gallery
from facetorch.gallery.database import FORMAT
from facetorch.gallery.folder import Folder
from facetorch.gallery.templates import TemplateMaker
from tests.gallery.people import add, contents, faces_of, found, gallery_of, names, sql, stored
from tests.gallery.toys import TOY, Sketch


@pytest.fixture
def gallery(tmp_path):
    return gallery_of(tmp_path / "g", range(3))


@pytest.fixture(params=[None, errno.ENOLCK, 524])
def locks(request, monkeypatch):
    """Working ones, and the errors of NFS and of Cray's DVS. SQLite must then not be asked to lock."""
    connect = sqlite3.connect

    def refuse(*_):
        raise OSError(request.param, "no locks")

    def connect_without_locks(address, *args, **options):
        assert address.endswith((":memory:", "nolock=1", "immutable=1"))
        return connect(address, *args, **options)

    if request.param:
        monkeypatch.setattr(fcntl, "lockf", refuse)
        monkeypatch.setattr(sqlite3, "connect", connect_without_locks)


def subjects(path):
    return [person.subject for person in Gallery(path).people()]


def on_connecting(monkeypatch, prepare):
    connect = sqlite3.connect

    def prepared(*args, **options):
        prepare(connection := connect(*args, **options))
        return connection

    monkeypatch.setattr(sqlite3, "connect", prepared)


@pytest.mark.parametrize(
    ("change", "after"), [(lambda g: add(g, [3]), range(4)), (lambda g: g.remove("person 2"), range(2))]
)
def test_a_crash_at_any_step_leaves_the_old_gallery_or_the_new(gallery, tmp_path, monkeypatch, locks, change, after):
    copies = []

    def crash(statement):
        if statement.startswith(("DELETE", "REPLACE", "INSERT", "COMMIT")):
            copy = tmp_path / f"crash {len(copies)}"
            copies.append(shutil.copytree(gallery.path, copy, ignore=shutil.ignore_patterns(".lease*")))

    with monkeypatch.context() as patch:
        on_connecting(patch, lambda connection: connection.set_trace_callback(crash))
        change(gallery)
    assert len(copies) > 4 and subjects(gallery.path) == names(after)
    for copy in copies:
        survivor = gallery_of(copy)
        assert subjects(copy) == names(range(3))
        assert found(survivor, [2]) == ["person 2"]
        survivor.remove("person 0")  # any write clears up
        assert set(stored(survivor)) == {"index.json", "gallery.sqlite"}


def test_a_removal_deletes_what_a_crash_in_the_first_enrolment_left(tmp_path):
    with Folder(tmp_path / "g").writing(large=True):
        copy = shutil.copytree(tmp_path / "g", tmp_path / "killed", ignore=shutil.ignore_patterns(".lease*"))
    assert list(copy.glob(".*.partial"))
    with pytest.raises(FacetorchError, match="nobody is enrolled as"):
        Gallery(copy).remove("person 0")
    assert set(stored(Gallery(copy))) == {"index.json", "gallery.sqlite"}


@pytest.fixture
def half_written(gallery, tmp_path):
    """As a writer leaves it who is killed during the commit: the database has changed, and the journal undoes that."""
    before = stored(gallery)["gallery.sqlite"]
    connection = sqlite3.connect(gallery.path / "gallery.sqlite")
    connection.executescript(
        "PRAGMA cache_size = 5; BEGIN; DELETE FROM scans; UPDATE faces SET content = zeroblob(9999)"
    )
    copy = shutil.copytree(gallery.path, tmp_path / "killed")
    connection.close()
    assert (copy / "gallery.sqlite").read_bytes() != before
    return copy


def test_a_reader_undoes_a_commit_that_was_cut_short(half_written, locks):
    assert found(gallery_of(half_written), range(3)) == names(range(3))
    assert set(stored(Gallery(half_written))) == {"index.json", "gallery.sqlite"}


def test_a_reader_who_cannot_write_says_so(half_written, monkeypatch):
    monkeypatch.setattr("os.access", lambda *_: False)
    with pytest.raises(FacetorchError, match="cut short"):
        subjects(half_written)


def test_a_database_that_is_read_only_after_a_cut_short_commit_says_so(half_written, monkeypatch):
    connect = sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda at, *a, **k: connect(at.replace("=rw", "=ro"), *a, **k))
    for use in Gallery.people, Gallery.refit:
        with pytest.raises(FacetorchError, match="cut short"):
            use(Gallery(half_written))


def test_a_database_that_cannot_grow_refuses_an_enrolment_whole_and_allows_a_removal(gallery, monkeypatch):
    before = stored(gallery)
    pages = len(before["gallery.sqlite"]) // 1024
    on_connecting(monkeypatch, lambda connection: connection.execute(f"PRAGMA max_page_count = {pages + 20}"))
    with pytest.raises(OSError, match="disk is full"):
        add(gallery, [3])
    assert stored(gallery) == before
    assert found(gallery, [1, 3]) == ["person 1", None]
    assert gallery.remove("person 2") == 1


def test_removal_needs_no_method(tmp_path, caplog):
    path = gallery_of(tmp_path / "g", range(3), TOY).path
    Gallery(path).remove("person 2")
    assert "could not be renewed" in caplog.text
    assert contents(Gallery(path), "features") == {} and contents(Gallery(path), "settings")["fitted"] == b""
    assert found(gallery_of(path, method=TOY), range(3)) == [*names(range(2)), None]


def test_no_removed_row_leaves_a_trace_however_the_rows_have_moved(tmp_path):
    """With `secure_delete` alone, a few names and templates stay in the unused parts of pages."""
    choose, folder, present = random.Random(0), Folder(tmp_path), []
    with folder.writing() as database:
        for number in range(3000):
            if present and choose.random() < 0.4:
                database.remove_people([present.pop(choose.randrange(len(present)))])
                continue
            present.append(f"<{number:04}>")
            scan = database.add_scan(present[-1], False, present[-1] + "/" * choose.randrange(60), number, True)
            database.put_template(scan.person, scan.subject, present[-1].encode() * choose.randrange(20))
    assert set(re.findall(r"<\d{4}>", folder.file.read_bytes().decode("latin-1"))) <= set(present)


def test_concurrent_enrolments_and_searches(tmp_path, locks):
    faces_of(range(9)), faces_of(range(9), 1)

    def work(start):
        gallery = gallery_of(tmp_path / "g")
        for person in range(start, start + 3):
            add(gallery, [person])
            assert found(gallery, [person]) == names([person])

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, (0, 3, 6)))
    assert subjects(tmp_path / "g") == names(range(9))
    Gallery(tmp_path / "g").check()


@pytest.mark.parametrize("large", [False, True])
def test_readers_go_on_during_a_change(gallery, large):
    with Folder(gallery.path).writing(large) as database:
        database.remove_people(["person 0"])
        database.put("features", 1, bytes(5_000_000))  # more than SQLite's cache holds
        assert found(gallery_of(gallery.path), [0]) == ["person 0"]
    assert found(gallery, [0]) == [None]


@pytest.mark.parametrize(
    "harm",
    [
        "UPDATE scans SET subject = 'person 9' WHERE id = 2",
        "UPDATE templates SET subject = 'person 9' WHERE id = 2",
        "UPDATE templates SET content = substr(content, 2)",
        "UPDATE embeddings SET content = 'x' WHERE id = 1",
        "UPDATE faces SET content = zeroblob(length(content)) WHERE id = 3",
        "UPDATE settings SET content = x'00' WHERE id = 'recipe'",
        "DELETE FROM faces WHERE id = 1",
        "DELETE FROM scans WHERE id = 2",
        "DELETE FROM templates WHERE id = 2",
        "DROP TABLE templates",
        lambda content: content[: len(content) // 2],
        lambda content: content[::-1],
        lambda content: b"",
        None,
    ],
)
def test_damage_is_refused_and_nothing_more_is_lost(gallery, harm):
    file = gallery.path / "gallery.sqlite"
    if isinstance(harm, str):
        sql(gallery, harm)
    elif harm:
        file.write_bytes(harm(file.read_bytes()))
    else:
        file.unlink()
    damaged = stored(gallery)
    for use in found, add:
        with pytest.raises(FacetorchError, match="this gallery is damaged"):
            use(Gallery(gallery.path), [5])
    assert stored(gallery) == damaged


def test_a_large_gallery_checks_what_it_reads_until_asked_for_more(gallery, monkeypatch):
    monkeypatch.setattr("facetorch.gallery.gallery.MOST_CHECKED_SCANS", 2)
    sql(gallery, "UPDATE faces SET content = x'00' WHERE id = 1")
    assert found(gallery, [1]) == ["person 1"]
    with pytest.raises(FacetorchError, match="checksum"):
        gallery.check()
    sql(gallery, "UPDATE templates SET subject = 'x' WHERE id = 1")
    with pytest.raises(FacetorchError, match="checksum"):
        found(gallery_of(gallery.path), [1])


def test_the_advice_mends_a_damaged_gallery(gallery):
    sql(gallery, "UPDATE templates SET content = x'00'")
    gallery.refit()
    sql(gallery, "DELETE FROM faces WHERE id = 2")
    with pytest.raises(FacetorchError, match="remove 'person 1'"):
        gallery.check()
    gallery.remove("person 1")
    gallery.check()
    assert found(gallery, range(3)) == ["person 0", None, "person 2"]


def test_a_newer_format_is_refused_untouched(gallery):
    (gallery.path / "index.json").write_text(json.dumps({"facetorch_gallery": FORMAT + 1}))
    before = stored(gallery)
    for use in lambda: add(gallery, [4]), gallery.people, lambda: gallery.remove("person 0"):
        with pytest.raises(FacetorchError, match="upgrade facetorch"):
            use()
    assert stored(gallery) == before


def test_other_folders_are_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(FacetorchError, match="holds other files"):
        gallery_of(tmp_path, [0])
    with pytest.raises(FacetorchError, match="is a file"):
        gallery_of(tmp_path / "notes.txt", [0])
    uses = Gallery.people, Gallery.refit, Gallery.reset_calibration, lambda g: g.remove("x"), lambda g: found(g, [0])
    for use in uses:
        with pytest.raises(FacetorchError, match="no gallery here"):
            use(Gallery(tmp_path / "none"))
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_templates_of_other_code_are_never_used(gallery, monkeypatch, caplog):
    embed = TemplateMaker.embed

    def flipped(self, faces):
        return {
            name: type(part)(**part.tensors() | {"vectors": -part.vectors}) for name, part in embed(self, faces).items()
        }

    monkeypatch.setattr(TemplateMaker, "embed", flipped)
    monkeypatch.setattr(TemplateMaker, "stage_version", TemplateMaker.stage_version + 1)
    before, later = stored(gallery), gallery_of(gallery.path)
    assert found(later, range(3)) == names(range(3))
    assert "--refit" in caplog.text
    assert stored(later) == before
    add(later, [3])
    caplog.clear()
    assert found(gallery_of(gallery.path), range(4)) == names(range(4))
    assert not caplog.text


def test_features_of_other_code_are_never_used(tmp_path, monkeypatch, caplog):
    path = gallery_of(tmp_path / "g", range(4), TOY).path
    monkeypatch.setattr(Sketch, "pictures", lambda self, faces: -faces.depth)
    monkeypatch.setattr(type(TOY), "stage_version", TOY.stage_version + 1)
    stale, fresh = gallery_of(path, method=TOY), gallery_of(tmp_path / "new", range(4), TOY)
    ours, theirs = (each.verify("person 1", faces_of([1], 1)).method_distance for each in (stale, fresh))
    assert ours == pytest.approx(theirs, abs=1e-3)
    assert "made in memory" in caplog.text


def test_a_gallery_imports_only_what_the_user_allows(tmp_path, monkeypatch):
    gallery = gallery_of(tmp_path / "g", range(3), TOY)
    (tmp_path / "my_method.py").write_text("from tests.gallery.toys import Sketch\nclass Mine(Sketch): pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    for target in "facetorch.__main__.Mine", "my_method.Mine":
        with Folder(gallery.path).writing() as database:
            recipe = database.setting("recipe")
            recipe["method"]["shape"]["_target_"] = target
            database.put_setting("recipe", recipe)
        for method in None, TOY:
            with pytest.raises(FacetorchError, match="--allow-import"):
                found(Gallery(gallery.path, method), [0])
    assert subjects(gallery.path) == names(range(3))
    assert "my_method" not in sys.modules
    assert found(Gallery(gallery.path, allow_imports=["my_method", "tests.gallery.toys"]), [1]) == ["person 1"]
    del sys.modules["my_method"]
