"""What every channel promises about batches, threads and devices."""

import subprocess
import sys

import pytest
import torch

from facetorch.face import Features
from facetorch.features import batches, frames, gradients, keypoints, patches, scale_space
from facetorch.features.patches import Patches
from facetorch.methods.channel import Training
from facetorch.methods.gervei import TwoDPCA
from facetorch.methods.mian import PatchChannel, SiftChannel
from tests.features.surfaces import people

FACES = people(5, size=65)
CHANNELS = {
    "patches": PatchChannel(patches=Patches(count=37, samples=13), best=10),
    "sift-frames": PatchChannel(patches=Patches(count=37, samples=13, frame="sift"), best=10),
    "sift": SiftChannel(),
    "2d2pca": TwoDPCA(bidirectional=True),
}
every_channel = pytest.mark.parametrize("channel", CHANNELS.values(), ids=CHANNELS)


def fit(channel, faces):
    return channel.fit(Training(faces, faces[:0], faces.digest[:0]))


def assert_same(a, b, atol=0.0):
    assert torch.equal(a.mask.cpu(), b.mask.cpu())
    assert torch.allclose(a.values.cpu(), b.values.cpu(), rtol=0, atol=atol)


@every_channel
def test_features_do_not_depend_on_the_batch_or_its_order(channel, device, form, monkeypatch):
    faces = FACES.to(device)
    fitted = fit(channel, faces)
    whole, atol = channel.describe(faces, fitted), 1e-3 * (device.type != "cpu")
    assert_same(channel.describe(faces[[3, 0, 4]], fitted), whole[[3, 0, 4]], atol + 2e-6)
    monkeypatch.setattr(batches, "batch_size", lambda device, bytes_each: 1)
    assert_same(channel.describe(faces, fitted), whole, atol + 2e-6)
    assert channel.describe(faces[:0], fitted).values.shape == (0, *whole.values.shape[1:])


@every_channel
def test_every_device_and_number_of_threads_gives_the_same_features(channel, device):
    fitted, threads = fit(channel, FACES), torch.get_num_threads()
    expected = channel.describe(FACES, fitted)
    torch.set_num_threads(threads + 1)
    try:
        assert_same(channel.describe(FACES.to(device), fitted), expected, 1e-2 * (device.type != "cpu"))
    finally:
        torch.set_num_threads(threads)


@every_channel
def test_no_tensor_is_made_on_the_default_device(channel, device, form):
    faces = FACES[:2].to(device)
    expected = channel.describe(faces, fit(channel, faces))
    for module in frames, gradients, keypoints, patches, scale_space:
        for function in vars(module).values():
            if hasattr(function, "cache_clear"):
                function.cache_clear()
    with torch.device("meta"):
        features = channel.describe(faces, fit(channel, faces))
    assert_same(features, expected, 1e-5)


@every_channel
def test_describing_never_waits_for_the_device(channel):
    """Tensors on `meta` have no values, so anything that would read one back from a GPU raises."""
    fitted = fit(channel, FACES)
    features = channel.describe(FACES.to("meta"), fitted)
    assert features.device.type == "meta"
    assert features.values.shape == channel.describe(FACES, fitted).values.shape


def test_running_out_of_memory_shrinks_the_batch(monkeypatch):
    def work(rows):
        if rows.stop - rows.start > 2:
            raise torch.OutOfMemoryError
        return Features(FACES.depth[rows], FACES.mask[rows, 0])

    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)  # one batch after another, as on a GPU
    assert torch.equal(batches.by_parts(work, FACES, 1).values, FACES.depth)


def test_importing_the_features_loads_neither_numba_nor_kornia():
    code = (
        "import sys, facetorch.features.lattice, facetorch.features.pca2d; print({'numba', 'kornia'} & {*sys.modules})"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.strip() == "set()"
