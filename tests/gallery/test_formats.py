"""Every format that was ever released must open whole. The fixtures hold synthetic faces."""

import json
import os
import shutil
import zlib
from pathlib import Path

import pytest

from facetorch import FacetorchError, Method
from facetorch.gallery import Gallery, format1
from facetorch.gallery.database import FORMAT
from facetorch.gallery.recipe import Recipe, Setup
from facetorch.methods.gervei import TwoDPCA
from facetorch.storage.keys import plain
from tests.gallery.people import FRONTAL, contents, scan_of, stored

ZOE = "Zo\u00eb / no texture"


def fixture(version, folder):
    shutil.copytree(Path(__file__).with_name("fixtures") / f"format-{version}", folder)
    return Gallery(folder / "gallery"), folder / "007.npy"


def listing(gallery):
    return [(p.subject, p.scans, p.textured_scans, p.training_scans) for p in gallery.people()]


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_gallery_of_each_format_opens_whole_without_writing(version, tmp_path):
    gallery, probe = fixture(version, tmp_path / "copy")
    os.utime(gallery.path, ns=(0, 0))  # any file that came or went would change this
    before = stored(gallery)
    gallery.check()
    assert listing(gallery) == [("007", 1, 1, 0), (ZOE, 1, 0, 0)]
    # The probe is a raw scan, so this also fails if normalisation drifts away from the stored faces.
    assert gallery.verify("007", probe)
    assert not gallery.verify(ZOE, probe)
    assert (stored(gallery), gallery.path.stat().st_mtime_ns) == (before, 0)

    gallery.enroll(scan_of(0), "new")
    gallery.remove(ZOE)
    assert Gallery(gallery.path).identify(probe)[0].subject == "007"
    assert set(stored(gallery)) == {"index.json", "gallery.sqlite"}


def test_migration_keeps_every_face_and_survives_a_kill_at_any_step(tmp_path, monkeypatch):
    gallery, probe = fixture(1, tmp_path / "copy")
    people, claim, copies = gallery.people(), gallery.verify("007", probe), []
    faces = {content for name, content in stored(gallery).items() if name.endswith("face.gz")}

    def after_a_copy(step):
        def copy_first(*args, **options):
            copy = tmp_path / f"killed {len(copies)}"
            copies.append(shutil.copytree(gallery.path, copy, ignore=shutil.ignore_patterns(".lease*")))
            return step(*args, **options)

        return copy_first

    with monkeypatch.context() as patch:
        for owner, name in (format1.Format1, "copy_faces"), (Path, "replace"), (Path, "unlink"):
            patch.setattr(owner, name, after_a_copy(getattr(owner, name)))
        gallery.refit()
    assert set(contents(gallery, "faces").values()) == faces
    assert gallery.verify("007", probe).distance == pytest.approx(claim.distance, abs=0.01)
    assert {json.loads((copy / "index.json").read_text())["facetorch_gallery"] for copy in copies} == {1, 2}
    for survivor in map(Gallery, copies):
        survivor.check()
        assert survivor.people() == people
        survivor.remove(ZOE)
        assert set(stored(survivor)) == {"index.json", "gallery.sqlite"}
        assert listing(survivor) == [("007", 1, 1, 0)]


def test_a_damaged_face_stops_the_migration_until_its_person_is_removed(tmp_path):
    gallery, _ = fixture(1, tmp_path / "copy")
    next(gallery.path.glob("data/*.face.gz")).write_bytes(b"")
    before = stored(gallery)
    with pytest.raises(FacetorchError, match="damaged") as caught:
        gallery.refit()
    assert stored(gallery) == before
    gallery.remove(str(caught.value).split("'")[-2])
    gallery.check()


def test_a_reader_starts_again_if_the_gallery_is_migrated_under_it(tmp_path, monkeypatch):
    gallery, probe = fixture(1, tmp_path / "copy")
    face_file = format1.Format1.face_file

    def overtaken(*args):
        monkeypatch.setattr(format1.Format1, "face_file", face_file)
        Gallery(gallery.path).remove(ZOE)
        return face_file(*args)

    monkeypatch.setattr(format1.Format1, "face_file", overtaken)
    assert [candidate.subject for candidate in gallery.identify(probe)[0].candidates] == ["007"]


def test_names_that_format_1_stored_with_other_spaces_are_one_person(tmp_path):
    gallery, _ = fixture(1, tmp_path / "copy")
    whole = json.loads((gallery.path / "index.json").read_text())
    for roster, subject in zip(whole["index"]["segments"], ["Ann\u00a0B", "Ann  B"], strict=True):
        file = gallery.path / "data" / roster["name"]
        file.write_text(json.dumps({"scans": [json.loads(file.read_text())["scans"][0] | {"subject": subject}]}))
        roster["crc32"] = zlib.crc32(file.read_bytes())
    whole["crc32"] = zlib.crc32(json.dumps(whole["index"], sort_keys=True, separators=(",", ":")).encode())
    (gallery.path / "index.json").write_text(json.dumps(whole))
    assert listing(gallery) == [("Ann B", 2, 1, 0)]
    assert gallery.remove("Ann\u202fB") == 2


def test_a_method_of_one_channel_agrees_with_itself_as_format_1_stored_it():
    method = Method(shape=TwoDPCA())
    then = {"_target_": "facetorch.methods.method.Method", "shape": plain(method.shape), "texture": None}
    recipe = Setup.new(method, FRONTAL, None).recipe("", None)
    recipe = Recipe(**recipe.model_dump() | {"method": then | {"fusions": ["fused"]}})
    assert Setup.stored(recipe, method).method is method
    with pytest.raises(FacetorchError, match=r"made with method.*texture"):
        Setup.stored(recipe, Method(shape=TwoDPCA(), texture=TwoDPCA()))
