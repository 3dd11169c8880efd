import pytest
import torch

from facetorch.features.patches import Patches, patches_at
from facetorch.features.sift import Sift
from facetorch.methods.mian import PatchChannel, SiftChannel
from tests.features.surfaces import people

SHAPE = PatchChannel(patches=Patches(samples=12))
CHANNELS = {"nose": SHAPE, "sift": PatchChannel(patches=Patches(samples=12, frame="sift")), "texture": SiftChannel()}
every_channel = pytest.mark.parametrize("channel", CHANNELS.values(), ids=CHANNELS)


def scores(channel, probes, gallery):
    return channel.compare(channel.describe(probes, {}), channel.describe(gallery, {})).cpu()


@every_channel
def test_people_are_recognised(channel, device):
    distances = scores(channel, people(4, noise=1, device=device), people(4, device=device))
    assert distances.diagonal().max() < distances[~torch.eye(4, dtype=torch.bool)].min()


@every_channel
def test_scores_do_not_depend_on_the_batch_and_are_symmetric(channel, device):
    faces = people(4, device=device)
    whole = scores(channel, faces[:2], faces[2:])
    assert torch.allclose(scores(channel, faces[[3]], faces[[1, 0]]), whole[[1, 0], 1][None], rtol=1e-4)


@every_channel
def test_a_failed_scan_scores_nan_and_a_scrap_of_a_face_is_no_match(channel):
    probes = people(3, noise=1)
    probes.mask[1] = False
    probes.mask[2, :, 16:] = probes.mask[2, 20:] = False
    probes.mask[2, 16:24, 16:24] = True
    distances = scores(channel, probes, people(3))
    assert distances[1].isnan().all()
    assert distances[2].min() > distances[0].max()


def test_a_scan_without_texture_has_shape_alone():
    faces = people(2)
    faces.textured[0] = False
    assert scores(SHAPE, faces, faces).isfinite().all()
    assert scores(SiftChannel(), faces, faces).isfinite().tolist() == [[False, False], [False, True]]


def test_locate_gives_the_places_of_the_features():
    faces = people(2)
    assert torch.equal(
        patches_at(faces, SHAPE.locate(faces).xy_mm, SHAPE.patches).values, SHAPE.describe(faces, {}).values
    )
    assert torch.equal(SiftChannel().locate(faces).mask, SiftChannel().describe(faces, {}).mask)
    assert not torch.equal(PatchChannel(seed=1).locate(faces).xy_mm, SHAPE.locate(faces).xy_mm)


def test_shape_depends_on_texture_and_its_settings_only_with_sift_frames():
    framed = Patches(frame="sift")
    assert PatchChannel(sift=Sift(contrast=0.1)) == PatchChannel()
    assert PatchChannel(patches=framed, sift=Sift(best=5)) == PatchChannel(patches=framed)
    assert PatchChannel(patches=framed, sift=Sift(contrast=0.1)).sift.contrast == 0.1
    assert PatchChannel(patches=framed).needs_texture
    assert not PatchChannel().needs_texture


def test_more_matches_than_features_is_refused():
    with pytest.raises(ValueError, match=r"match.best=100 must be at most patches.count=50"):
        PatchChannel(patches=Patches(count=50))
    with pytest.raises(ValueError, match=r"sift.best=20 must be at most sift.count=10"):
        SiftChannel(sift=Sift(count=10))
