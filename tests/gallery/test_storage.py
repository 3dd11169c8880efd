import errno
import itertools
import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from facetorch import FacetorchError
from facetorch.gallery import Gallery, contents, folder
from facetorch.gallery.schema import FORMAT, checksum
from facetorch.methods.method import Method
from tests.gallery.toys import TOY, Sketch, add, faces_of, found, names, stored, toy_gallery


@pytest.fixture
def gallery(tmp_path):
    return toy_gallery(tmp_path / "g", range(3))


def nearest(gallery, people):
    return [result.candidates[0].subject for result in gallery.identify(faces_of(people, 1))]


def subjects(path):
    return [person.subject for person in Gallery(path).people()]


def edit_index(path, change):
    """As another release would have written it."""
    whole = json.loads((path / "index.json").read_text())
    change(whole["index"])
    (path / "index.json").write_text(json.dumps(whole | {"crc32": checksum(whole["index"])}))


def before_each_write(monkeypatch, action):
    original = folder.replacing

    def replacing(path, **options):
        action(path)
        return original(path, **options)

    monkeypatch.setattr(folder, "replacing", replacing)


@pytest.mark.parametrize(
    ("change", "after"), [(lambda g: add(g, [3]), range(4)), (lambda g: g.remove("person 2"), range(2))]
)
def test_a_crash_at_any_step_leaves_the_old_gallery_or_the_new(gallery, tmp_path, monkeypatch, change, after):
    copies = []

    def crash(*_):
        copies.append(shutil.copytree(gallery.path, tmp_path / f"crash {len(copies)}"))
        (copies[-1] / "data" / ".0123456789abcdef.partial").write_bytes(b"half")

    with monkeypatch.context() as patch:
        before_each_write(patch, crash)
        sweep = folder.Folder.sweep
        patch.setattr(folder.Folder, "sweep", lambda *args: (crash(), sweep(*args)))
        change(gallery)
    assert [subjects(copy) for copy in copies] == [names(range(3))] * (len(copies) - 1) + [names(after)]
    for copy in copies:
        survivor = toy_gallery(copy)
        assert nearest(survivor, [0, 1]) == names([0, 1])
        add(survivor, [0])  # any write clears up
        assert sum(name.endswith("face.gz") for name in stored(survivor)) == len(subjects(copy))
        assert not any(name.endswith("partial") for name in stored(survivor))


def test_a_full_disk_at_any_step_changes_nothing(gallery, monkeypatch):
    before = stored(gallery)
    for room in itertools.count():
        writes = itertools.count()

        def fill(path, writes=writes, room=room):
            if next(writes) >= room:
                raise OSError(errno.ENOSPC, "No space left on device", str(path))

        with monkeypatch.context() as patch:
            before_each_write(patch, fill)
            try:
                add(gallery, [3])
                break
            except OSError:
                assert stored(gallery) == before
        assert nearest(gallery, [1]) == ["person 1"]
    assert room >= 5
    assert subjects(gallery.path) == names(range(4))


def test_removal_needs_no_room_for_new_features(gallery, monkeypatch):
    def fill(path):
        if path.suffix == ".features":
            raise OSError(errno.ENOSPC, "No space left on device", str(path))

    before_each_write(monkeypatch, fill)
    gallery.remove("person 2")
    assert sorted(name.partition(".")[2] for name in stored(gallery)) == ["face.gz", "face.gz", "json", "roster.json"]
    assert nearest(gallery, [0, 1]) == names([0, 1])


def test_concurrent_enrolments_and_searches(tmp_path):
    def work(start):
        gallery = toy_gallery(tmp_path / "g")
        for person in range(start, start + 4):
            add(gallery, [person])
            assert nearest(gallery, [person]) == names([person])

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, (0, 4, 8)))
    assert subjects(tmp_path / "g") == names(range(12))
    Gallery(tmp_path / "g").check()


def test_a_reader_whose_files_are_deleted_starts_again(gallery, monkeypatch):
    reader, check = toy_gallery(gallery.path), contents.Contents.check

    def overtaken(self):
        monkeypatch.setattr(contents.Contents, "check", check)
        gallery.remove("person 0")
        check(self)

    monkeypatch.setattr(contents.Contents, "check", overtaken)
    assert {c.subject for c in reader.identify(faces_of([0], 1))[0].candidates} == set(names([1, 2]))


@pytest.mark.parametrize("harm", ["flip", "cut", "delete"])
def test_damage_to_any_file_is_refused_and_nothing_more_is_lost(gallery, harm):
    for name, content in stored(gallery).items():
        middle, file = len(content) // 2, gallery.path / name
        file.write_bytes(content[:middle] + (bytes([content[middle] ^ 1]) + content[middle + 1 :]) * (harm == "flip"))
        if harm == "delete":
            file.unlink()
        damaged = stored(gallery)
        for use in found, add:
            with pytest.raises(FacetorchError, match="this gallery is damaged"):
                use(toy_gallery(gallery.path), [5])
        assert stored(gallery) == damaged
        file.write_bytes(content)


def test_a_large_gallery_checks_its_faces_by_size_until_asked(gallery, monkeypatch):
    monkeypatch.setattr(contents, "MOST_CHECKED_FACES", 2)
    file = next(gallery.path.glob("data/*.face.gz"))
    file.write_bytes(file.read_bytes()[::-1])
    assert nearest(gallery, [1]) == ["person 1"]
    with pytest.raises(FacetorchError, match="checksum"):
        gallery.check()
    file.unlink()
    with pytest.raises(FacetorchError, match="missing"):
        found(toy_gallery(gallery.path), [1])


def test_the_advice_mends_a_damaged_gallery(gallery):
    next(gallery.path.glob("data/*.features")).write_bytes(b"")
    gallery.refit()
    next(gallery.path.glob("data/*.face.gz")).unlink()
    with pytest.raises(FacetorchError, match=r"remove 'person \d'") as caught:
        gallery.check()
    gallery.remove(str(caught.value).split("'")[-2])
    gallery.check()
    assert len(gallery.identify(faces_of([0]))[0].candidates) == 2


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
        toy_gallery(tmp_path, [0])
    with pytest.raises(FacetorchError, match="is a file"):
        toy_gallery(tmp_path / "notes.txt", [0])
    for use in Gallery.people, Gallery.refit, lambda g: g.remove("x"), lambda g: found(g, [0]):
        with pytest.raises(FacetorchError, match="no gallery here"):
            use(Gallery(tmp_path / "none"))
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_features_of_other_code_are_never_used(gallery, monkeypatch, caplog):
    monkeypatch.setattr(Sketch, "pictures", lambda self, faces: faces.depth.flip(1))
    edit_index(gallery.path, lambda index: index["derived"].update(something_new=1))
    before, later = stored(gallery), toy_gallery(gallery.path)
    assert nearest(later, range(3)) == names(range(3))
    assert "--refit" in caplog.text
    assert stored(later) == before
    add(later, [3])
    caplog.clear()
    assert nearest(toy_gallery(gallery.path), range(4)) == names(range(4))
    assert not caplog.text


def test_a_new_stage_version_makes_the_features_again(tmp_path, monkeypatch, caplog):
    path = toy_gallery(tmp_path / "g", range(20)).path
    monkeypatch.setattr(Sketch, "pictures", lambda self, faces: -faces.depth)
    monkeypatch.setattr(Method, "stage_version", Method.stage_version + 1)
    assert found(toy_gallery(path), [1, 2, 50], textured=False) == [*names([1, 2]), None]
    assert "made in memory" in caplog.text


def test_a_gallery_imports_only_what_the_user_allows(gallery, tmp_path, monkeypatch):
    (tmp_path / "my_method.py").write_text("from tests.gallery.toys import Sketch\nclass Mine(Sketch): pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    for target in "facetorch.__main__.Mine", "my_method.Mine":
        edit_index(gallery.path, lambda index, t=target: index["recipe"]["method"]["shape"].update(_target_=t))
        for method in None, TOY:
            with pytest.raises(FacetorchError, match="--allow-import"):
                found(Gallery(gallery.path, method), [0])
    assert subjects(gallery.path) == names(range(3))
    assert "my_method" not in sys.modules
    assert nearest(Gallery(gallery.path, allow_imports=["my_method", "tests.gallery.toys"]), [1]) == ["person 1"]
    del sys.modules["my_method"]
