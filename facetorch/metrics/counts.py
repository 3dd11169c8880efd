"""Counting trials by person and between thresholds, which is most of the bootstrap's work on a large matrix."""

from math import inf

import torch
from torch import Tensor

from facetorch.devices import batch_size
from facetorch.kernels import Kernel
from facetorch.metrics.pairs import Trials

KERNEL_TRIALS = 1 << 20  # fewer do not repay loading a kernel


def count(counts: Tensor, people: Tensor, bins: Tensor) -> None:
    """Add one to `counts` [people, T + 1] for each trial's person and bin."""
    counts.view(-1).scatter_add_(0, people * counts.shape[1] + bins, torch.ones_like(bins))


def impostor_counts(trials: Trials, thresholds: Tensor, people: int) -> Tensor:
    """[2, people, T + 1]: impostor trials up to each of T rising `thresholds` and beyond, by row's and column's person.

    A trial counts in one bin only. Without people for the columns, their half means nothing.
    """
    impostor, row_people = trials.impostor, trials.row_people
    column_people = row_people.new_zeros(impostor.shape[1]) if trials.column_people is None else trials.column_people
    counts = row_people.new_zeros(2, people, len(thresholds) + 1)
    add = _ADD.function(impostor.device, "auto" if impostor.numel() >= KERNEL_TRIALS else "torch")
    add(impostor, thresholds, row_people, column_people, *counts)
    return counts


def add_impostors(
    impostor: Tensor, thresholds: Tensor, row_people: Tensor, column_people: Tensor, by_row: Tensor, by_column: Tensor
) -> None:
    size = batch_size(impostor.device, 48 * impostor.shape[1])
    for block, block_people in zip(impostor.split(size), row_people.split(size), strict=True):
        rows, columns = (block <= thresholds[-1]).nonzero(as_tuple=True)
        bins = torch.bucketize(block[rows, columns], thresholds)
        beyond = (block > thresholds[-1]) & (block < inf)
        count(by_row, block_people[rows], bins)
        count(by_column, column_people[columns], bins)
        by_row[:, -1].index_add_(0, block_people, beyond.sum(1, dtype=torch.int32).long())
        by_column[:, -1].index_add_(0, column_people, beyond.sum(0, dtype=torch.int32).long())


_ADD = Kernel(add_impostors, numba="facetorch.metrics.counts_cpu")
