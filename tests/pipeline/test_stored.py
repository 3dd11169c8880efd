"""Faces stream from the cache, and survive whatever happens to it."""

import gc
import shutil
import tempfile

import pytest
import torch

from facetorch import FacetorchError
from facetorch.datasets import Auto
from facetorch.normalize import Normalize, normalize
from facetorch.pipeline import Cache, Execution, stored
from facetorch.pipeline.stored import StoredScans


@pytest.fixture(scope="module")
def plain_faces(people):
    return normalize([record.read() for record in Auto().records(people)])


def store(folder, **cache):
    runtime = Execution(device="cpu", cache=Cache(**cache)).start()
    return StoredScans(Auto().records(folder), Normalize(), runtime), runtime


def assert_same_faces(faces, expected):
    torch.testing.assert_close(faces.tensors(), expected.tensors(), equal_nan=True)


@pytest.mark.parametrize("cache", [{}, {"dir": None}, {"max_gb": 1e-3}])
def test_faces_are_normalised_once_and_not_held(people, plain_faces, tmp_path, monkeypatch, cache):
    def tensor_bytes():
        gc.collect()
        tensors = [value for value in gc.get_objects() if type(value) is torch.Tensor]
        return sum({value.untyped_storage().data_ptr(): value.untyped_storage().nbytes() for value in tensors}.values())

    monkeypatch.setattr(stored, "SPARE_MEMORY_BYTES", 1)
    monkeypatch.setattr(tempfile, "tempdir", tempfile.mkdtemp(dir=tmp_path))
    before = tensor_bytes()
    scans, runtime = store(people, **cache)
    assert tensor_bytes() - before < 1000 * len(scans)
    for rows in [8, 0, 3, 3], [], [1, 2, 4, 5, 6, 7]:
        assert_same_faces(scans[rows], plain_faces[rows])
    assert runtime.computed["faces"] == 9 and scans.summary.digest.equal(plain_faces.digest)
    assert not any((tmp_path / tempfile.tempdir).iterdir())


def test_faces_that_leave_the_cache_during_a_run_are_made_again(data, warm, plain_faces):
    scans, runtime = store(data)
    warm.clear()
    assert_same_faces(scans[[4, 1]], plain_faces[[4, 1]])
    assert_same_faces(scans[[1, 2, 4]], plain_faces[[1, 2, 4]])
    assert runtime.computed["faces"] == 3
    shutil.copy(data / "10.ply", data / "00.ply")
    with pytest.raises(FacetorchError, match=r"00\.ply: changed during the run"):
        scans[[0]]
