"""Faces that must not be enrolled."""

from dataclasses import replace

import pytest
import torch

from facetorch import FacetorchError
from facetorch.face import Flaw
from tests.gallery.people import faces_of, gallery_of

SIDE = 221


def rows(start, stop):
    image = torch.zeros(1, SIDE, SIDE, dtype=torch.bool)
    image[:, start:stop] = True
    return image


@pytest.mark.parametrize(
    ("defect", "change", "reason"),
    [
        ("doubtful", {"flaws": torch.tensor([Flaw.UNSURE])}, "may not be a face"),
        ("doubtful", {"flaws": torch.tensor([Flaw.PROPORTIONS])}, "stretched"),
        ("covered", {"covered": rows(65, 90)}, "covered or missing"),
        ("covered", {"mask": rows(0, 110)}, "covered or missing"),
        ("size", {"flaws": torch.tensor([Flaw.SIZE]), "size": torch.tensor([0.8])}, "0.80 of an adult's size"),
        ("several", {"count": torch.tensor([2])}, "holds 2 faces"),
    ],
)
def test_a_defect_is_refused_until_it_is_accepted_by_name(tmp_path, defect, change, reason):
    gallery, face = gallery_of(tmp_path, range(2)), replace(faces_of([5]), **change)
    [result] = gallery.enroll(face, "new", accept={"doubtful", "covered", "size", "several"} - {defect})
    assert result.status == "failed" and reason in result.reason and f"--accept {defect}" in result.reason
    assert len(gallery.people()) == 2
    assert gallery.enroll(face, "new", accept=defect)[0].status == "enrolled"
    assert gallery.enroll(face, "new")[0].status == "duplicate"


def test_lost_colour_and_a_fringe_are_no_defects(tmp_path):
    face = replace(faces_of([5]), flaws=torch.tensor([Flaw.BLANK_COLOR]), covered=rows(0, 54))
    assert gallery_of(tmp_path, range(2)).enroll(face, "new")[0].status == "enrolled"
    with pytest.raises(FacetorchError, match="accept"):
        gallery_of(tmp_path).enroll(face, "new", accept="children")
