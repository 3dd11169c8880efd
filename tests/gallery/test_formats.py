"""Every format that was ever released must open whole. The fixtures hold synthetic faces."""

import shutil
from pathlib import Path

import pytest

from facetorch.datasets import Auto
from facetorch.gallery import Gallery
from facetorch.gallery.schema import FORMAT
from tests.gallery.toys import stored


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_gallery_of_each_format_opens_whole(version, tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("fixtures") / f"format-{version}", tmp_path / "copy")
    gallery, probe = Gallery(folder / "gallery"), folder / "007.npy"
    before = stored(gallery)
    gallery.check()
    assert [(p.subject, p.scans, p.textured_scans, p.training_scans) for p in gallery.people()] == [
        ("007", 1, 1, 0),
        ("Zo\u00eb / no texture", 1, 0, 0),
    ]
    # The probe is a raw scan, so this also fails if normalisation drifts away from the stored faces.
    assert gallery.verify("007", probe)
    assert not gallery.verify("Zo\u00eb / no texture", probe)
    assert stored(gallery) == before
    assert "not made yet" not in gallery.summary()

    gallery.enroll(Auto(people=1, scans_per_person=1, seed=2).records(None))
    gallery.remove("Zo\u00eb / no texture")
    assert Gallery(gallery.path).identify(probe)[0].subject == "007"
