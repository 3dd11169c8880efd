"""`FaceDataset`."""

import shutil
from operator import itemgetter

import pytest
import torch
from torch.utils.data import DataLoader

from facetorch import FaceDataset, Faces, FacetorchError, read_scan
from facetorch.interop.surfaces import normals
from facetorch.io import FileReader
from facetorch.normalize import Normalize, normalize
from facetorch.pipeline import Cache


@pytest.fixture(scope="module")
def faces(study, cache):
    return FaceDataset(study, cache=cache)


def test_an_item_is_its_scans_face_and_failed_scans_are_left_out(faces, study):
    assert [row["path"] for row in faces.failed] == [str(study / "bob/1.ply")]
    assert (faces.subjects, faces.labels) == (["ann", "bob", "cat"], [0, 0, 1, 2, 2])
    item, face = faces[2], normalize([read_scan(study / "bob/2.ply")], Normalize(pose="template"))
    assert (item["path"], item["subject"], item["label"]) == (str(study / "bob/2.ply"), "bob", 1)
    mask = face.mask[0]
    assert torch.equal(item["mask"], face.mask) and torch.equal(item["measured"], face.measured)
    torch.testing.assert_close(item["depth"][:, mask], face.depth[:, mask], atol=0.01, rtol=0)
    torch.testing.assert_close(item["colors"][:, mask] * 255, face.colors[0][:, mask].float(), atol=1, rtol=0)
    assert not torch.cat([item["depth"], item["normals"], item["colors"]])[:, ~mask].any()
    assert item["textured"] and not faces[-1]["textured"] and not faces[-1]["colors"].any()


def test_a_spheres_normals_point_away_from_its_centre():
    steps = (torch.arange(41) - 20) * 1.5
    x, y = steps.expand(41, 41), -steps[:, None].expand(41, 41)
    z, mask = (80**2 - x**2 - y**2).sqrt(), x**2 + y**2 < 28**2
    unused = dict.fromkeys(Faces.__dataclass_fields__)
    sphere = Faces(**unused | {"depth": z[None] - 80, "mask": mask[None], "pixel_mm": torch.tensor([1.5])})
    torch.testing.assert_close(normals(sphere)[0], torch.stack([x, y, z]) / 80 * mask, atol=1e-3, rtol=0)


def test_a_second_data_set_reads_no_scan(faces, study, cache, monkeypatch):
    read = []
    monkeypatch.setattr(FileReader, "read", lambda self, path, texture: read.append(path))
    again = FaceDataset(faces.records, cache=cache, transform=itemgetter("depth"))
    assert torch.equal(again[1], faces[1]["depth"])
    assert not read


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_give_the_same_batches(faces, start):
    loader = DataLoader(faces, batch_size=3, num_workers=1, multiprocessing_context=start)
    for found, expected in zip(loader, DataLoader(faces, batch_size=3), strict=True):
        assert found.pop("path") == expected.pop("path") and found.pop("subject") == expected.pop("subject")
        torch.testing.assert_close(found, expected, atol=0, rtol=0)
    assert found["normals"].shape == (2, 3, 221, 221)


def test_forked_workers_normalise_what_the_cache_has_lost(faces, tmp_path):
    scan = shutil.copy(faces.records[0].path, tmp_path)
    own = FaceDataset(scan, cache=Cache(dir=tmp_path / "cache"))
    shutil.rmtree(tmp_path / "cache")
    [batch] = DataLoader(own, num_workers=1, multiprocessing_context="fork", timeout=120)
    torch.testing.assert_close(batch["depth"][0], faces[0]["depth"], atol=0.01, rtol=0)

    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "1.ply").unlink()
    with pytest.raises(FacetorchError, match=r"1\.ply: no longer gives a face"):
        own[0]


def test_data_without_a_face_is_refused(study):
    with pytest.raises(FacetorchError, match="all 1 scans failed"):
        FaceDataset(study / "bob/1.ply")
    with pytest.raises(FacetorchError, match="no scans"):
        FaceDataset([])
