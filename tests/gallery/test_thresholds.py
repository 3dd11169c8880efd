import numpy as np
import pytest
import torch
from scipy import stats

from facetorch import Method, Recognizer
from facetorch.gallery.calibration import Calibration, Tail
from tests.gallery.toys import TOY, ColorSketch, Sketch, add, faces_of, found, names, toy_gallery


@pytest.mark.parametrize(
    ("law", "least"),
    [(stats.norm(10), 0.1), (stats.gamma(6), 0.1), (stats.weibull_min(12), 0.5), (stats.norm(-3), 0.001)],
)
def test_the_tail_holds_beyond_the_pairs_that_were_seen(law, least):
    rng = np.random.default_rng(0)
    tails = [Tail.of(torch.from_numpy(law.rvs(20_000, random_state=rng)), 0) for _ in range(20)]
    for share, low, high in (0.1, 0.95, 1.05), (0.002, 0.8, 1.2), (1e-5, least, 1.5):
        assert low < np.mean([law.cdf(tail.at(share)) for tail in tails]) / share < high
    thresholds = [tails[0].at(share) for share in np.geomspace(1e-12, 0.99, 200)]
    assert thresholds == sorted(thresholds)


def test_one_person_under_two_names_hardly_moves_the_threshold():
    distances = 10 + torch.randn(5000, generator=torch.Generator().manual_seed(0))
    spoilt = torch.cat([distances, torch.tensor([0.5, 0.6])])
    assert Tail.of(spoilt, 0).at(1e-4) == pytest.approx(Tail.of(distances, 0).at(1e-4), abs=0.1)


def test_a_search_shares_its_rate_among_the_scans_compared():
    recognizer = Recognizer(TOY).fit(faces_of(range(5)), range(5))
    shape, texture = 10 + torch.randn(2, 5000, generator=torch.Generator().manual_seed(0))
    calibration = Calibration.of(recognizer, {"shape": shape, "texture": texture})
    shape, both = (calibration.tails[kind].at(0.01 / 4) for kind in ("shape", "shape+texture"))
    known = torch.ones(2, 5, dtype=torch.bool)
    known[0, 4] = False
    assert calibration.threshold(["shape", "texture"], known, 0.01) == both
    known[1, 0] = False
    assert calibration.threshold(["shape", "texture"], known, 0.01) == min(shape, both)
    known[1] = False
    assert calibration.threshold(["shape", "texture"], known, 0.01) == shape


@pytest.mark.parametrize(("people", "takes", "least"), [(40, 1, 0), (30, 2, 0), (450, 1, 0.005)])
def test_unseen_people_are_named_at_most_at_the_stated_rate(tmp_path, people, takes, least):
    """Small galleries keep a margin, so only the large one must come near the rate."""
    gallery = toy_gallery(tmp_path / "g", range(people))
    for take in range(2, takes + 1):
        add(gallery, range(people), take=take)
    for textured in True, False:
        results = gallery.identify(faces_of(range(1000, 1800), 1, textured), fpir=0.05, top=1)
        assert least <= np.mean([result.subject is not None for result in results]) <= 0.1
        assert found(gallery, range(30), textured=textured) == names(range(30))


def test_thresholds_hold_for_three_weighted_channels(tmp_path):
    method = Method(heights=Sketch(), colour=ColorSketch(), plain=Sketch(stretch=0), weights={"colour": 0.5})
    gallery = toy_gallery(tmp_path / "g", range(40), method)
    for textured, channels in (True, ("heights", "colour", "plain")), (False, ("heights", "plain")):
        results = gallery.identify(faces_of(range(1000, 1400), 1, textured), fpir=0.05, top=1)
        assert results[0].channels == channels
        assert np.mean([result.subject is not None for result in results]) <= 0.1
        assert found(gallery, range(30), textured=textured) == names(range(30))
