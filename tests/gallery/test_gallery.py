import stat
from dataclasses import replace

import pytest
import torch

from facetorch import FacetorchError
from facetorch.datasets import Auto
from facetorch.gallery import Gallery, cohorts, strangers, updating
from facetorch.gallery.storage import Storage
from facetorch.methods.gervei import TwoDPCA
from facetorch.normalize import Normalize
from tests.gallery.toys import SMALL, TOY, ColorSketch, Sketch, add, faces_of, found, names, stored, toy_gallery
from tests.pretend_gpu import pretend_gpu


def distances(gallery, people=range(3)):
    results = gallery.identify(faces_of(people, 1), top=1000)
    return [{candidate.subject: candidate.distance for candidate in result.candidates} for result in results]


def assert_same_answers(gallery, other):
    for ours, theirs in zip(distances(gallery), distances(other), strict=True):
        assert ours == pytest.approx(theirs, abs=1e-3)


@pytest.fixture
def small_cohort(monkeypatch):
    """Makes 40 people a large gallery."""
    monkeypatch.setattr(cohorts, "FIT_SCANS", 10)
    monkeypatch.setattr(updating, "COHORT_SCANS", 20)
    monkeypatch.setattr(strangers, "MIN_UNSEEN", 20)
    monkeypatch.setattr(strangers, "PROBES", 15)
    monkeypatch.setattr(strangers, "COLUMNS", 20)


def test_identifies_and_verifies(tmp_path, device):
    gallery = toy_gallery(tmp_path / "g", range(25), device=device)
    known, stranger = gallery.identify(faces_of([3, 99], 1), top=4)
    assert (known.subject, stranger.subject) == ("person 3", None)
    assert [c.distance for c in stranger.candidates] == sorted(c.distance for c in stranger.candidates)
    assert len(known.candidates) == 4
    assert (known.threshold_basis, known.error_rate, known.channels) == ("calibrated", 0.01, ("shape", "texture"))
    claim = gallery.verify("person 3", faces_of([3], 1))
    assert claim
    assert claim.distance == pytest.approx(known.candidates[0].distance, abs=1e-3)
    assert (claim.error_rate, claim.threshold > known.threshold) == (0.001, True)
    assert not gallery.verify("person 4", faces_of([3], 1))
    given = gallery.identify(faces_of([99], 1), threshold=100)[0]
    assert (given.subject, given.threshold_basis, given.error_rate) == (stranger.candidates[0].subject, "given", None)


def test_no_tensor_strays_from_a_gpu(tmp_path):
    faces, probes, method = faces_of(range(21)), faces_of([3], 1), TwoDPCA(components=20)
    with pretend_gpu() as device:
        gallery = toy_gallery(tmp_path / "g", method=method, device=device)
        gallery.enroll(faces, names(range(21)))
        assert gallery.identify(probes)[0].subject == "person 3"
        assert gallery.verify("person 3", probes)


def test_few_people_use_the_fallback(tmp_path):
    gallery = toy_gallery(tmp_path / "g", range(cohorts.MIN_PEOPLE - 1))

    def basis():
        result = gallery.identify(faces_of([0], 1))[0]
        return result.threshold_basis, result.error_rate

    assert basis() == ("fallback", None)
    add(gallery, [50])
    assert basis() == ("calibrated", 0.01)
    gallery.remove("person 50")
    assert basis() == ("fallback", None)


def test_many_scans_of_one_person_do_not_tilt_the_fit(tmp_path):
    lopsided, even = (toy_gallery(tmp_path / name, range(2)) for name in "ab")
    for take in range(2, 8):
        add(lopsided, [0], take=take)
    fits = [[content for name, content in stored(each).items() if name.endswith("fitted")] for each in (lopsided, even)]
    assert fits[0] == fits[1]
    assert found(lopsided, [9]) == [None]


def test_training_scans_are_learnt_from_once_there_is_a_calibration(tmp_path, monkeypatch):
    sizes, fit = [], Sketch.fit
    monkeypatch.setattr(Sketch, "fit", lambda self, data: sizes.append(len(data.train)) or fit(self, data))
    records = Auto(people=1, train_people=2, scans_per_person=2).records(None)[2:]
    gallery = toy_gallery(tmp_path / "g", range(19))
    assert [result.status for result in gallery.enroll(records)] == ["training"] * 4
    assert set(sizes) == {0}
    add(gallery, [19])
    assert sizes[-1] == 4
    assert len(gallery.identify(records[0], top=99)[0].candidates) == 20
    gallery.remove(records[0].subject)
    assert sizes[-1] == 2


def test_one_at_a_time_ends_as_at_once(tmp_path):
    grown = toy_gallery(tmp_path / "grown")
    for person in range(27):  # the fits come at 1 to 6, 8, 10, 12, 15, 18, 22 and 27
        add(grown, [person])
    assert_same_answers(grown, toy_gallery(tmp_path / "whole", range(26, -1, -1)))
    assert sum(name.endswith("roster.json") for name in stored(grown)) == 3 + 3


def test_one_more_leaves_the_rest_alone(tmp_path, small_cohort):
    gallery = toy_gallery(tmp_path / "g", range(40))
    before = stored(gallery)
    add(gallery, [40])
    after = stored(gallery)
    assert {name for name in before if after.get(name) != before[name]} == {"index.json"}
    assert len(after) == len(before) + 3
    assert found(gallery, [40, 0, 77]) == ["person 40", "person 0", None]


def test_growth_recalibrates_without_refitting(tmp_path, small_cohort):
    gallery = toy_gallery(tmp_path / "g", range(40))
    files, before = set(stored(gallery)), gallery.verify("person 0", faces_of([0], 1)).threshold
    add(gallery, range(40, 48))
    assert files <= set(stored(gallery))
    assert gallery.verify("person 0", faces_of([0], 1)).threshold != pytest.approx(before, abs=1e-3)


def test_removal_leaves_what_never_enrolling_would(tmp_path):
    gallery = toy_gallery(tmp_path / "g", range(23))
    add(gallery, [7], take=2)
    reader = toy_gallery(gallery.path)
    assert found(reader, [7]) == ["person 7"]
    assert gallery.remove("person 7", "person 8") == 3
    never = toy_gallery(tmp_path / "never", [person for person in range(23) if person not in (7, 8)])
    assert_same_answers(gallery, never)
    assert found(reader, [7]) == [None]

    def tensors(of):
        return sorted(content for name, content in stored(of).items() if not name.endswith(".json"))

    assert tensors(gallery) == tensors(never)
    assert not any(b"person 7" in content for content in stored(gallery).values())


def test_removal_redoes_only_what_the_person_had_a_part_in(tmp_path, small_cohort):
    gallery = toy_gallery(tmp_path / "g", range(45))

    def state():
        contents = Storage(gallery.path).existing()
        return contents.derived, {scan.face.name: scan.subject for scan in contents.scans}

    before, subjects = state()
    gallery.remove(next(subjects[n] for n in subjects if n not in before.fitted_on + before.calibrated_on))
    assert (state()[0].fitted, state()[0].calibration) == (before.fitted, before.calibration)
    gallery.remove(next(subjects[n] for n in before.calibrated_on if n not in before.fitted_on))
    assert state()[0].fitted == before.fitted
    assert state()[0].calibration != before.calibration
    gallery.remove(subjects[before.fitted_on[0]])
    assert state()[0].fitted.crc32 != before.fitted.crc32
    left = [int(person.subject.split()[1]) for person in gallery.people()]
    assert (len(left), found(gallery, left)) == (42, names(left))


def test_removing_everyone(tmp_path):
    gallery = toy_gallery(tmp_path / "g", range(2))
    gallery.remove(*names(range(2)))
    assert list(stored(gallery)) == ["index.json"]
    with pytest.raises(FacetorchError, match="nobody is enrolled"):
        found(gallery, [0])


def test_unknown_subjects_change_nothing(tmp_path):
    gallery = toy_gallery(tmp_path / "g", range(2))
    before = stored(gallery)
    with pytest.raises(FacetorchError, match="did you mean 'person 1'"):
        gallery.remove("person 0", "Person 1")
    with pytest.raises(FacetorchError, match="nobody is enrolled as 'x'"):
        gallery.verify("x", faces_of([0]))
    assert stored(gallery) == before


def test_a_scan_is_enrolled_once(tmp_path):
    gallery = toy_gallery(tmp_path / "g")
    assert [result.status for result in add(gallery, [0, 1, 0])] == ["enrolled", "enrolled", "duplicate"]
    before = stored(gallery)
    assert add(gallery, [1])[0].status == "duplicate"
    [other] = gallery.enroll(faces_of([1]), "somebody else")
    assert (other.status, other.reason) == ("failed", "this scan is already enrolled as 'person 1'")
    assert stored(gallery) == before


def test_subjects_are_text(tmp_path):
    gallery = toy_gallery(tmp_path / "g")
    subjects = ["../up", "007", "7", "a/b", "${x}", "index.json", "Zoe\u0308", "null"]
    gallery.enroll(faces_of(range(8)), subjects)
    assert {person.subject for person in gallery.people()} == {*subjects[:6], "Zo\u00eb", "null"}
    assert [path.name for path in tmp_path.iterdir()] == ["g"]
    assert gallery.remove(" Zoe\u0308 ") == 1
    for bad, message in ("", "one line"), ("a\nb", "one line"), ([7], "is text"), ("NULL", "letter case"):
        with pytest.raises(FacetorchError, match=message):
            gallery.enroll(faces_of([9]), bad)


def test_texture_counts_once_enough_people_have_it(tmp_path):
    gallery = toy_gallery(tmp_path / "g", range(25), textured=False)
    add(gallery, range(25, 28))
    assert gallery.identify(faces_of([26], 1))[0].channels == ("shape",)
    add(gallery, range(28, 45))
    with_it, without = (gallery.identify(faces_of([26], 1, textured))[0] for textured in (True, False))
    assert (with_it.channels, without.channels) == (("shape", "texture"), ("shape",))
    assert found(gallery, [0, 26]) == found(gallery, [0, 26], textured=False) == names([0, 26])


def test_a_method_that_needs_texture_refuses_scans_without(tmp_path):
    gallery = toy_gallery(tmp_path / "g", range(2), method=ColorSketch())
    assert "no texture" in add(gallery, [2], textured=False)[0].reason
    [result] = gallery.identify(faces_of([0], 1, textured=False))
    assert (result.status, result.subject) == ("failed", None)


def test_a_method_that_cannot_fit_one_face_still_grows_and_shrinks(tmp_path):
    gallery = toy_gallery(tmp_path / "g", [0], method=TwoDPCA())
    with pytest.raises(FacetorchError, match="needs 2 usable scans"):
        found(gallery, [0])
    add(gallery, [1])
    assert gallery.identify(faces_of([1], 1))[0].candidates[0].subject == "person 1"
    gallery.remove("person 0")
    assert [name.partition(".")[2] for name in sorted(stored(gallery))].count("face.gz") == 1
    assert not any(name.endswith(("fitted", "features")) for name in stored(gallery))


def test_contradicting_settings_are_refused(tmp_path):
    path = toy_gallery(tmp_path / "g", range(2)).path
    with pytest.raises(FacetorchError, match=r"made with method\.shape\.stretch=1\.0, not 2\.0"):
        Gallery(path, TOY.model_copy(update={"shape": Sketch(stretch=2)}))
    with pytest.raises(FacetorchError, match=r"made with normalize\.pose=template, not otsu"):
        Gallery(path, TOY, normalize=Normalize(pose="otsu"))
    gallery = Gallery(path, TOY, normalize=SMALL.model_copy(update={"units": "m"}))
    with pytest.raises(FacetorchError, match="81x81 pixels of 2 mm"):
        gallery.enroll(replace(faces_of([5]), pixel_mm=torch.tensor([2.0])), "x")
    for bad in {"fpir": 1}, {"fpir": 0}, {"fpir": torch.nan}, {"top": 0}, {"threshold": torch.inf}:
        with pytest.raises(FacetorchError):
            gallery.identify(faces_of([0]), **bad)


def test_only_the_owner_can_read(tmp_path):
    (tmp_path / "g").mkdir(mode=0o755)
    gallery = toy_gallery(tmp_path / "g", range(2))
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
    ],
)
def test_slips_raise_facetorch_errors(tmp_path, slip):
    gallery = toy_gallery(tmp_path / "g", range(2))
    with pytest.raises(FacetorchError):
        slip(gallery)
