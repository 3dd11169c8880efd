"""The frozen assets: a change to one changes users' results, so their values are pinned."""

import pytest

from facetorch.assets import lattice_prior, mean_face


def test_the_mean_face_and_the_prior_are_the_releases():
    assert mean_face().digest == 8733772148746201193
    assert float(lattice_prior().depth.double().mean()) == pytest.approx(-47.7567991319, abs=1e-9)
