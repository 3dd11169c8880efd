import stat
from dataclasses import replace
from unittest.mock import Mock

import pytest
import torch

from facetorch import FacetorchError, Method
from facetorch.datasets import Auto
from facetorch.gallery import Gallery, database, updating
from facetorch.gallery.updating import Updater
from facetorch.methods import mian
from facetorch.methods.gervei import TwoDPCA
from facetorch.methods.learned import LEARNED
from facetorch.methods.mian import PatchChannel
from facetorch.normalize import Normalize
from tests.gallery.people import FRONTAL, add, contents, faces_of, found, gallery_of, names, scan_of, sql, stored
from tests.gallery.toys import TOY, ByParity, ColorSketch, Sketch
from tests.pretend_gpu import pretend_gpu


def distances(gallery, people=range(3)):
    results = gallery.identify(faces_of(people, 1), top=1000)
    return [{candidate.subject: candidate.distance for candidate in result.candidates} for result in results]


def assert_same_answers(gallery, other):
    for ours, theirs in zip(distances(gallery), distances(other), strict=True):
        assert ours == pytest.approx(theirs, abs=0.02)


def test_identifies_and_verifies(tmp_path, device):
    gallery = gallery_of(tmp_path / "g", range(12), device=device)
    known, stranger = gallery.identify(faces_of([3, 20], 1), top=4)
    assert (known.subject, stranger.subject) == ("person 3", None)
    assert [c.distance for c in stranger.candidates] == sorted(c.distance for c in stranger.candidates)
    assert len(known.candidates) == 4
    assert (known.threshold_basis, known.error_rate, known.channels) == ("calibrated", 0.01, ("shape", "texture"))
    claim = gallery.verify("person 3", faces_of([3], 1))
    assert claim
    assert (claim.distance, claim.error_rate) == (pytest.approx(known.candidates[0].distance, abs=0.02), 0.001)
    assert not gallery.verify("person 4", faces_of([3], 1))
    given = gallery.identify(faces_of([20], 1), threshold=100)[0]
    assert (given.subject, given.threshold_basis, given.error_rate) == (stranger.candidates[0].subject, "given", None)


def test_features_are_prepared_only_for_repeated_searches_and_score_the_same(tmp_path, monkeypatch):
    gallery, probe = gallery_of(tmp_path / "g", range(3), PatchChannel()), faces_of([1], 1)
    monkeypatch.setattr(mian, "prepare_gallery", prepare := Mock(wraps=mian.prepare_gallery))
    first = gallery.identify(probe)
    assert gallery.verify("person 1", probe) == gallery.verify("person 1", probe) and not prepare.called
    assert gallery.identify(probe) == gallery.identify(probe) == first and prepare.call_count == 1


@pytest.mark.parametrize("method", [None, TwoDPCA(components=20)])
def test_no_tensor_strays_from_a_gpu(tmp_path, method):
    faces, probes = faces_of(range(4)), faces_of([3], 1)
    with pretend_gpu() as device:
        gallery = gallery_of(tmp_path / "g", method=method, device=device)
        gallery.enroll(faces, names(range(4)))
        assert gallery.identify(probes)[0].subject == "person 3"
        assert gallery.verify("person 3", [probes, probes])


@pytest.mark.parametrize("method", [None, TOY])
def test_the_shapes_distance_does_not_depend_on_who_else_is_enrolled(tmp_path, method):
    alone, crowd = gallery_of(tmp_path / "alone", [0], method), gallery_of(tmp_path / "crowd", range(12), method)
    for probe in faces_of([0], 1), faces_of([20]):
        ours, theirs = (each.verify("person 0", probe).shape_distance for each in (alone, crowd))
        assert ours == pytest.approx(theirs, abs=0.02)


def test_more_scans_and_more_frames_each_bring_a_person_nearer(tmp_path):
    noisy = {"sensor": "time_of_flight", "noise_mm": 3}
    gallery = gallery_of(tmp_path / "g", range(3), **noisy)

    def distance(takes):
        frames = [[faces_of([person], take, **noisy) for take in takes] for person in range(3)]
        return sum(gallery.verify(name, each).distance for name, each in zip(names(range(3)), frames, strict=True))

    single, three_frames = sum(distance([take]) for take in (1, 2, 3)) / 3, distance([1, 2, 3])
    add(gallery, range(3), take=4, **noisy)
    add(gallery, range(3), take=5, **noisy)
    assert distance([1, 2, 3]) < three_frames < single


def test_frames_give_one_answer_without_copies_and_failures(tmp_path):
    gallery, frames = gallery_of(tmp_path / "g", range(3)), [faces_of([1], 1), faces_of([1], 0)]
    [both] = gallery.identify(frames, together=True)
    [more] = gallery.identify([*frames, frames[0], tmp_path / "missing.ply"], together=True)
    assert (both.subject, both.frames, both.warning, more.frames) == ("person 1", 2, "", 2)
    assert more.candidates[0].distance == pytest.approx(both.candidates[0].distance, abs=0.02)
    assert "frame 4 is left out" in more.warning
    assert gallery.verify("person 1", [tmp_path / "a.ply", tmp_path / "b.ply"]).status == "failed"
    warnings = [gallery.verify("person 1", [frames[0], faces_of([other])]).warning for other in range(2, 12)]
    assert any("different people" in warning for warning in warnings)


def test_enrolment_warns_of_somebody_under_another_name(tmp_path):
    gallery = gallery_of(tmp_path / "g")
    assert {result.matches for result in add(gallery, range(12)) + add(gallery, [3], take=1)} == {None}
    [twin] = gallery.enroll(faces_of([4], 1), "alias")
    assert (twin.status, twin.matches) == ("enrolled", "person 4") and "matches 'person 4'" in twin.warning
    at_once = gallery.enroll([faces_of([20]), faces_of([20], 1)], ["one", "other"])
    assert [result.matches for result in at_once] == ["other", "one"]


def test_an_open_gallery_loads_again_only_the_block_that_changed(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "BLOCK", 4)
    gallery, loaded, load = gallery_of(tmp_path / "g", range(10)), [], database.Database.templates
    reader, whole = gallery_of(gallery.path), distances(gallery)
    assert distances(reader) == whole
    before = contents(gallery, "templates")
    gallery.remove("person 4")
    add(gallery, [5], take=2)
    assert {key for key, content in before.items() if contents(gallery, "templates").get(key) != content} == {5, 6}
    monkeypatch.setattr("facetorch.gallery.gallery.MOST_CHECKED_SCANS", 0)
    monkeypatch.setattr(database.Database, "templates", lambda self, block: loaded.append(block) or load(self, block))
    assert found(reader, [0, 4, 5, 9]) == ["person 0", None, "person 5", "person 9"]
    assert loaded == [1]


@pytest.mark.parametrize("method", [None, TOY])
def test_one_at_a_time_ends_as_at_once(tmp_path, method):
    grown = gallery_of(tmp_path / "grown", method=method)
    for person in range(8):  # the fits come at 1 to 6, and at 8
        add(grown, [person])
    assert_same_answers(grown, gallery_of(tmp_path / "whole", range(7, -1, -1), method))


@pytest.mark.parametrize("method", [None, TOY])
def test_removal_leaves_what_never_enrolling_would(tmp_path, method):
    gallery = gallery_of(tmp_path / "g", range(6), method)
    add(gallery, [4], take=2)
    reader = gallery_of(gallery.path, method=method)
    assert found(reader, [4]) == ["person 4"]
    before = [value for table in ("faces", "embeddings", "templates") for value in contents(gallery, table).values()]
    assert gallery.remove("person 4", "person 5") == 3
    never = gallery_of(tmp_path / "never", range(4), method)
    assert_same_answers(gallery, never)
    assert found(reader, [4]) == [None]
    assert contents(gallery, "settings").get("fitted") == contents(never, "settings").get("fitted")

    left = b"".join(stored(gallery).values())
    traces = [any(value[at : at + 40] in left for at in range(100, 1000, 100)) for value in before]
    assert sum(traces) == 3 * 4 and b"person 4" not in left


def test_another_method_is_fitted_again_only_without_somebody_it_learnt_from(tmp_path, monkeypatch):
    monkeypatch.setattr(updating, "FIT_SCANS", 4)
    gallery = gallery_of(tmp_path / "g", range(8), TOY)
    by_digest = [subject for (subject,) in sql(gallery, "SELECT subject FROM scans ORDER BY digest")]
    fitted, features = contents(gallery, "settings")["fitted"], contents(gallery, "features")
    gallery.remove(by_digest[-1])
    assert contents(gallery, "features").items() < features.items()
    gallery.remove(by_digest[0])
    assert contents(gallery, "settings")["fitted"] != fitted
    assert set(contents(gallery, "features").values()).isdisjoint(features.values())


def test_a_method_that_learns_nothing_keeps_the_others_features(tmp_path, monkeypatch):
    gallery = gallery_of(tmp_path / "g", range(3), ByParity())
    before = contents(gallery, "features")
    monkeypatch.setattr(Updater, "_describe", lambda *_: None)
    gallery.remove("person 2")
    assert contents(gallery, "features") == {1: before[1], 2: before[2]}


def test_somebody_under_several_names_is_still_named(tmp_path):
    gallery = gallery_of(tmp_path / "g")
    for take in range(1, 6):
        gallery.enroll(faces_of([0], take), f"name {take}")
        assert gallery.identify(faces_of([0]))[0].subject is not None


def test_training_scans_are_learnt_from_and_never_named(tmp_path, monkeypatch):
    sizes, fit = [], Sketch.fit
    monkeypatch.setattr(Sketch, "fit", lambda self, data: sizes.append(len(data.train)) or fit(self, data))
    records = Auto(people=1, train_people=2, scans_per_person=2, resolution=200).records(None)[2:]
    gallery = gallery_of(tmp_path / "g", range(3), TOY)
    assert [result.status for result in gallery.enroll(records)] == ["training"] * 4
    assert sizes[-1] == 4
    assert len(gallery.identify(records[0], top=99)[0].candidates) == 3
    gallery.remove(records[0].subject)
    assert sizes[-1] == 2
    assert {result.status for result in gallery_of(tmp_path / "learned").enroll(records)} == {"skipped"}


def test_removing_everyone(tmp_path):
    gallery = gallery_of(tmp_path / "g", range(2), TOY)
    gallery.remove(*names(range(2)))
    assert sum(map(len, stored(gallery).values())) < 30_000
    with pytest.raises(FacetorchError, match="nobody is enrolled"):
        found(gallery, [0])


def test_unknown_subjects_change_nothing(tmp_path):
    gallery = gallery_of(tmp_path / "g", range(2))
    before = stored(gallery)
    with pytest.raises(FacetorchError, match="did you mean 'person 1'"):
        gallery.remove("person 0", "Person 1")
    with pytest.raises(FacetorchError, match="nobody is enrolled as 'x'"):
        gallery.verify("x", faces_of([0]))
    assert stored(gallery) == before


def test_a_scan_is_enrolled_once(tmp_path):
    gallery = gallery_of(tmp_path / "g")
    assert [result.status for result in add(gallery, [0, 1, 0])] == ["enrolled", "enrolled", "duplicate"]
    before = stored(gallery)
    assert add(gallery, [1])[0].status == "duplicate"
    [other] = gallery.enroll(faces_of([1]), "somebody else")
    assert (other.status, other.reason) == ("failed", "this scan is already enrolled as 'person 1'")
    assert stored(gallery) == before


def test_subjects_are_text(tmp_path):
    gallery = gallery_of(tmp_path / "g?mode=ro #%41")
    subjects = ["../up", "007", "7", "a'; --", "${x}", "index.json", "Zoe\u0308", "null"]
    gallery.enroll(faces_of(range(8)), subjects)
    assert {person.subject for person in gallery.people()} == {*subjects[:6], "Zo\u00eb", "null"}
    assert list(tmp_path.iterdir()) == [gallery.path]
    assert gallery.remove(" Zoe\u0308 ") == 1
    for bad, message in ("", "one line"), ("a\nb", "one line"), ([7], "is text"), ("NULL", "letter case"):
        with pytest.raises(FacetorchError, match=message):
            gallery.enroll(faces_of([9]), bad)


def test_texture_counts_where_both_sides_have_it_and_the_method_uses_it(tmp_path):
    gallery = gallery_of(tmp_path / "g", [0], textured=False)
    add(gallery, [1])
    results = gallery.identify([faces_of([0, 1], 1), faces_of([1], 1, textured=False)])
    assert [result.channels for result in results] == [("shape",), ("shape", "texture"), ("shape",)]
    assert [result.subject for result in results] == names([0, 1, 1])
    for at, method in enumerate([Method(shape=LEARNED.shape), Sketch()]):
        assert gallery_of(tmp_path / str(at), [0], method).verify("person 0", faces_of([0], 1)).channels == ("shape",)


def test_a_method_that_needs_texture_refuses_scans_without(tmp_path):
    gallery = gallery_of(tmp_path / "g", range(2), method=ColorSketch())
    assert "no texture" in add(gallery, [2], textured=False)[0].reason
    [result] = gallery.identify(faces_of([0], 1, textured=False))
    assert (result.status, result.subject) == ("failed", None)


@pytest.mark.parametrize("pose", ["hotelling", "otsu"])
def test_any_normalisation_gives_the_same_evidence_from_one_person_up(tmp_path, pose):
    gallery, frontal = Gallery(tmp_path / pose, TwoDPCA(), normalize=Normalize(pose=pose)), gallery_of(tmp_path / "g")
    for person in 0, 1:
        for each in gallery, frontal:
            each.enroll(scan_of(person), f"person {person}")
        gallery.refit()
        ours, theirs = (each.verify("person 0", scan_of(0, 1)) for each in (gallery, frontal))
        assert ours.shape_distance == pytest.approx(theirs.shape_distance, abs=0.02)
        assert (ours.method_distance is None) == (person == 0)


def test_contradicting_settings_are_refused(tmp_path):
    path = gallery_of(tmp_path / "g", range(2), TOY).path
    with pytest.raises(FacetorchError, match=r"made with method\.shape\.stretch=1\.0, not 2\.0"):
        Gallery(path, TOY.model_copy(update={"shape": Sketch(stretch=2)}))
    with pytest.raises(FacetorchError, match=r"made with normalize\.pose=template, not otsu"):
        Gallery(path, TOY, normalize=Normalize(pose="otsu"))
    gallery = Gallery(path, TOY, normalize=FRONTAL.model_copy(update={"units": "m"}))
    with pytest.raises(FacetorchError, match="221x221 pixels of 2 mm"):
        gallery.enroll(replace(faces_of([5]), pixel_mm=torch.tensor([2.0])), "x")
    for bad in {"fpir": 1}, {"fpir": 0}, {"fpir": torch.nan}, {"top": 0}, {"threshold": torch.inf}:
        with pytest.raises(FacetorchError):
            gallery.identify(faces_of([0]), **bad)


def test_only_the_owner_can_read(tmp_path):
    (tmp_path / "g").mkdir(mode=0o755)
    gallery = gallery_of(tmp_path / "g", range(2))
    assert {stat.S_IMODE(path.stat().st_mode) for path in (gallery.path, *gallery.path.rglob("*"))} == {0o700, 0o600}


@pytest.mark.parametrize(
    "slip",
    [
        lambda gallery: Gallery(7),
        lambda gallery: Gallery(gallery.path, "lattice"),
        lambda gallery: Gallery(gallery.path, normalize="template"),
        lambda gallery: gallery.enroll(None),
        lambda gallery: gallery.enroll(torch.zeros(9, 3), "ann"),
        lambda gallery: gallery.enroll(faces_of([9]), 7),
        lambda gallery: gallery.enroll("scans", dataset="frgc"),
        lambda gallery: gallery.identify(7),
        lambda gallery: gallery.identify(faces_of([0]), fpir="1%"),
        lambda gallery: gallery.identify(faces_of([0]), top=1.5),
        lambda gallery: gallery.verify(faces_of([0]), "person 0"),
        lambda gallery: gallery.remove(["person 0"]),
        lambda gallery: gallery.verify("person 0", []),
        lambda gallery: gallery.calibrate(7),
    ],
)
def test_slips_raise_facetorch_errors(tmp_path, slip):
    gallery = gallery_of(tmp_path / "g", range(2))
    with pytest.raises(FacetorchError):
        slip(gallery)
