"""Faces that must not be enrolled, and names that must not be told apart."""

from dataclasses import replace

import pytest
import torch

from facetorch import FacetorchError, Gallery
from facetorch.face import Flaw
from facetorch.gallery import inputs
from facetorch.gallery.schema import StoredScan
from tests.gallery.toys import SIDE, faces_of, toy_gallery


def rows(start, stop):
    image = torch.zeros(1, SIDE, SIDE, dtype=torch.bool)
    image[:, start:stop] = True
    return image


@pytest.mark.parametrize(
    ("defect", "change", "reason"),
    [
        ("doubtful", {"flaws": torch.tensor([Flaw.UNSURE])}, "may not be a face"),
        ("doubtful", {"flaws": torch.tensor([Flaw.PROPORTIONS])}, "stretched"),
        ("covered", {"covered": rows(10, 25)}, "covered or missing"),
        ("covered", {"mask": rows(0, 40)}, "covered or missing"),
        ("size", {"flaws": torch.tensor([Flaw.SIZE]), "size": torch.tensor([0.8])}, "0.80 of an adult's size"),
        ("several", {"count": torch.tensor([2])}, "holds 2 faces"),
    ],
)
def test_a_defect_is_refused_until_it_is_accepted_by_name(tmp_path, defect, change, reason):
    gallery, face = toy_gallery(tmp_path, range(2)), replace(faces_of([5]), **change)
    [result] = gallery.enroll(face, "new", accept={"doubtful", "covered", "size", "several"} - {defect})
    assert result.status == "failed" and reason in result.reason and f"--accept {defect}" in result.reason
    assert len(gallery.people()) == 2
    assert gallery.enroll(face, "new", accept=defect)[0].status == "enrolled"
    assert gallery.enroll(face, "new")[0].status == "duplicate"


def test_lost_colour_and_a_fringe_are_no_defects(tmp_path):
    face = replace(faces_of([5]), flaws=torch.tensor([Flaw.BLANK_COLOR]), covered=rows(0, 4))
    assert toy_gallery(tmp_path, range(2)).enroll(face, "new")[0].status == "enrolled"
    with pytest.raises(FacetorchError, match="accept"):
        toy_gallery(tmp_path).enroll(face, "new", accept="children")


def test_a_name_that_was_stored_with_a_no_break_space_is_the_same_person(tmp_path, monkeypatch):
    gallery = toy_gallery(tmp_path, range(2))
    with monkeypatch.context() as as_released:
        as_released.setattr(inputs, "subject_text", str)
        as_released.setattr("facetorch.gallery.admission.StoredScan", StoredScan.model_construct)
        gallery.enroll(faces_of([1], take=2), "person\u00a01")
    assert any(b"\xc2\xa0" in path.read_bytes() or b"\\u00a0" in path.read_bytes() for path in tmp_path.rglob("*.json"))
    gallery = Gallery(tmp_path, allow_imports="tests.gallery.toys")
    gallery.enroll(faces_of([1], take=3), "person\u202f1")
    assert [(person.subject, person.scans) for person in gallery.people()] == [("person 0", 1), ("person 1", 3)]
    assert gallery.remove("person\u00a01") == 3
