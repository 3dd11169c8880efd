import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from facetorch import FacetorchError
from facetorch.matching.fusion import fuse_fixed, fuse_paper, impostor_statistics
from tests.matching.samples import integers, noise

NAN = math.nan


def paper_row(rows, people):
    """Section 3.5 for one probe, in float64."""
    total = weights = 0
    for row in rows:
        scaled = (row - row.min()) / (row.max() - row.min())
        best, second = sorted(scaled[people == person].min() for person in set(people))[:2]
        weight = (scaled.mean() - best) / (scaled.mean() - second)
        total, weights = total + weight * scaled, weights + weight
    return total / weights


def test_the_papers_rule_over_masked_rows_and_people(device):
    channels, mask = [50 + 9 * noise(8, 40), noise(8, 40, seed=1)], noise(8, 40, seed=2) > -1
    people = torch.arange(40) // 2
    with torch.device("meta"):
        fused = fuse_paper([channel.to(device) for channel in channels], mask.to(device), people).cpu()
    assert fused[~mask].isnan().all()
    for p, kept in enumerate(mask):
        expected = paper_row([channel[p, kept].double().numpy() for channel in channels], people[kept].numpy())
        np.testing.assert_allclose(fused[p, kept], expected, atol=1e-6)


def test_a_pair_without_texture_fuses_on_shape_and_a_failed_one_stays_nan():
    shape = torch.tensor([[1.0, 2, 5, 9], [1, 2, 5, 9], [NAN] * 4])
    texture = torch.tensor([[NAN] * 4, [3, NAN, 1, 2], [1, 2, 3, 4]])
    fused = fuse_paper([shape, texture], None, torch.arange(4))
    assert fused[0].tolist() == [0, 0.125, 0.5, 1]
    assert fused[1, 1] == pytest.approx(0.125)
    assert fused[2].isnan().all()


def test_a_channel_that_singles_one_person_out_wins():
    sure, unsure = torch.tensor([[0.0, 10, 10, 10]]), torch.tensor([[1.0, 0, 5, 10]])
    assert fuse_paper([unsure, sure], None, torch.arange(4)).argmin() == 0


def test_galleries_of_one_and_two_weigh_channels_equally():
    assert fuse_paper([torch.tensor([[7.0]])] * 2, None, torch.arange(1)).tolist() == [[0]]
    two = [torch.tensor([[1.0, 2]]), torch.tensor([[9.0, 3]])]
    assert fuse_paper(two, None, torch.arange(2)).tolist() == [[0.5, 0.5]]


@given(gallery=st.integers(0, 6), levels=st.integers(1, 3), seed=st.integers(0, 999))
def test_ties_and_gaps_give_a_score_wherever_shape_has_one(gallery, levels, seed):
    shape, texture = (
        integers(5, gallery, levels=levels, seed=seed + n).where(noise(5, gallery, seed=seed + n + 2) > -0.7, NAN)
        for n in (0, 1)
    )
    paper = fuse_paper([shape, texture], None, integers(gallery, levels=4, seed=seed).long())
    assert torch.equal((paper >= 0) & (paper <= 1), shape.isfinite())
    statistics = [impostor_statistics(channel, torch.ones_like(channel).bool()) for channel in (shape, texture)]
    assert torch.equal(fuse_fixed([shape, texture], statistics).isfinite(), shape.isfinite())


def test_statistics_cover_the_finite_impostor_pairs(device):
    distances = torch.tensor([[0, 1, 2], [1, 0, 6], [NAN, NAN, 0]], device=device)
    statistics = impostor_statistics(distances, ~torch.eye(3, dtype=torch.bool))
    assert statistics == pytest.approx((np.mean([1, 2, 1, 6]), np.std([1, 2, 1, 6])))


def test_a_gallery_of_two_still_puts_channels_on_one_scale():
    shape, impostors = torch.tensor([[0.0, 60], [60, 0]]), ~torch.eye(2, dtype=torch.bool)
    assert impostor_statistics(shape, impostors) == (60, 6)
    assert impostor_statistics(shape / 120, impostors) == (0.5, 0.05)


def test_a_gallery_of_one_gives_the_shape_distance():
    statistics = [impostor_statistics(torch.zeros(1, 1), torch.tensor([[False]]))] * 2
    assert fuse_fixed([torch.tensor([[40.0]]), torch.tensor([[0.3]])], statistics).tolist() == [[40]]


def test_fixed_fusion_sums_z_scores(device):
    shape, texture = torch.tensor([[[40.0, 40, NAN]], [[0.2, NAN, 0.2]]], device=device)
    fused = fuse_fixed([shape, texture], [(60, 10), (0.5, 0.1)])
    np.testing.assert_allclose(fused.cpu(), [[-5 / math.sqrt(2), -2, NAN]], rtol=1e-6)


@pytest.mark.parametrize(
    "call",
    [
        lambda: fuse_fixed([], []),
        lambda: fuse_fixed([torch.zeros(2, 2)], []),
        lambda: fuse_paper([torch.zeros(2, 2), torch.zeros(2, 3)], None, torch.arange(2)),
        lambda: fuse_paper([torch.zeros(2, 2)], None, torch.arange(3)),
        lambda: impostor_statistics(torch.zeros(2, 2), torch.ones(2, dtype=torch.bool)),
    ],
)
def test_mismatched_shapes_are_refused(call):
    with pytest.raises(FacetorchError):
        call()
