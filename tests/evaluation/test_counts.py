"""The bootstrap's counts of impostor trials, by its kernel and by torch."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from facetorch.metrics import counts
from facetorch.metrics.pairs import Trials


@pytest.mark.parametrize("kernel_trials", [0, 10**9])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@given(
    count=st.integers(1, 60),
    levels=st.sampled_from([3, 10**6]),
    scale=st.sampled_from([1e-44, 1e-3, 1, 1e30]),
    outlier=st.sampled_from([0, -1e38, 3e38]),
    seed=st.integers(0, 99),
)
def test_each_trial_counts_in_its_bin(kernel_trials, dtype, count, levels, scale, outlier, seed):
    random = np.random.default_rng(seed)
    impostor = torch.tensor(random.integers(-levels, levels, (9, 14)) * scale, dtype=dtype)
    impostor[0, 0] = outlier
    thresholds = impostor.flatten()[random.integers(0, impostor.numel(), count)].unique()
    impostor[torch.tensor(random.random(impostor.shape) < 0.2)] = torch.inf
    rows, columns = (torch.tensor(random.integers(0, 4, size)) for size in impostor.shape)
    expected = torch.zeros(2, 4, len(thresholds) + 1, dtype=torch.int64)
    for row, column in impostor.isfinite().nonzero():
        place = (thresholds < impostor[row, column]).sum()
        expected[0, rows[row], place] += 1
        expected[1, columns[column], place] += 1
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(counts, "KERNEL_TRIALS", kernel_trials)
        found = counts.impostor_counts(Trials(thresholds, rows, impostor, rows, columns), thresholds, 4)
    assert torch.equal(found, expected)
