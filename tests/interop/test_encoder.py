"""`FaceEncoder`."""

import pytest
import torch
from torch.utils.data import default_collate

import facetorch
from facetorch import FaceDataset, FaceEncoder, FacetorchError, Method
from facetorch.methods.learned import LearnedChannel, LearnedTextureChannel


@pytest.fixture(scope="module")
def faces(study, cache):
    return FaceDataset(study, cache=cache)


@pytest.fixture
def batch(faces):
    return default_collate(list(faces))


@pytest.mark.parametrize("channel", ["shape", "texture"])
def test_it_gives_the_embeddings_of_the_learned_method(faces, batch, cache, channel, device):
    expected = torch.from_numpy(facetorch.embed(faces.records, cache=cache)[channel]).nan_to_num()
    found = FaceEncoder(channel).to(device)(batch).detach().cpu()
    assert found.shape == (5, FaceEncoder.dimensions)
    torch.testing.assert_close(found, expected, atol=1e-4 if device.type == "cpu" else 1e-2, rtol=0)


@pytest.mark.parametrize(("channel", "image"), [("shape", "depth"), ("texture", "colors")])
def test_gradients_reach_every_parameter_and_the_measured_pixels(batch, channel, image):
    encoder = FaceEncoder(channel)
    batch["pixel_mm"] *= 1.001  # a size of its own, so that what the network keeps for it is made in inference mode
    with torch.inference_mode():
        encoder(batch)
    batch[image].requires_grad_()
    vectors = encoder(batch)
    (vectors[0] @ vectors[2]).backward()
    for parameter in filter(lambda each: each.requires_grad, encoder.parameters()):
        assert parameter.grad.isfinite().all() and parameter.grad.any()
    assert batch[image].grad.isfinite().all() and not (batch[image].grad * ~batch["measured"]).any()

    step = batch[image].grad / batch[image].grad.norm()
    step *= 1 if channel == "shape" else 0.003
    with torch.no_grad():
        ahead, behind = (encoder(batch | {image: batch[image] + sign * step}) for sign in (1, -1))
    change = (ahead[0] @ ahead[2] - behind[0] @ behind[2]) / 2
    assert float(change) == pytest.approx(float((batch[image].grad * step).sum()), rel=0.1)


def test_weights_that_were_trained_by_hand_serve_the_learned_method(faces, batch, cache, tmp_path):
    encoder, path = FaceEncoder().train(), tmp_path / "mine.safetensors"
    optimizer = torch.optim.Adam(encoder.parameters(), 1e-3)
    with torch.autocast("cpu", torch.bfloat16):
        vectors = encoder(batch)
    (vectors[0] @ vectors[1]).backward()
    optimizer.step()
    encoder.eval().save(path)

    method = Method(shape=LearnedChannel(weights=path), texture=LearnedTextureChannel(weights=path))
    before, after = facetorch.embed(faces.records, cache=cache), facetorch.embed(faces.records, method, cache=cache)
    torch.testing.assert_close(torch.from_numpy(after["shape"]), encoder(batch), atol=2e-3, rtol=0)
    torch.testing.assert_close(FaceEncoder(weights=path)(batch), encoder(batch), atol=2e-3, rtol=0)
    assert abs(after["shape"] - before["shape"]).max() > 0.01
    torch.testing.assert_close(after["texture"], before["texture"], equal_nan=True)


def test_slips_get_advice(faces, batch, tmp_path):
    with pytest.raises(FacetorchError, match="default_collate"):
        FaceEncoder()(faces[0])
    with pytest.raises(FacetorchError, match="takes a dict"):
        FaceEncoder()(batch["depth"])
    with pytest.raises(FacetorchError, match="'shape', 'texture'"):
        FaceEncoder("depth")
    with pytest.raises(FacetorchError, match=r"none\.safetensors"):
        FaceEncoder(weights=tmp_path / "none.safetensors")
