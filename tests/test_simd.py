"""The explicit vectors of numba kernels, against NumPy and on CPUs with narrower registers."""

import operator
import os
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from llvmlite.binding import get_host_cpu_features
from numba import TypingError, njit

from facetorch import simd
from facetorch.simd import LANES


def test_aligned_arrays_start_on_a_cache_line():
    arrays = [simd.aligned(np.int16, size, 3) for size in range(1, 40)]
    assert {array.ctypes.data % 64 for array in arrays} == {0}


@pytest.mark.parametrize(
    ("function", "oracle"),
    [(operator.add, np.add), (operator.sub, np.subtract), (operator.mul, np.multiply), (min, np.fmin), (max, np.fmax)],
)
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_operators_work_lane_by_lane_with_a_vector_or_a_number(function, oracle, dtype):
    @njit
    def apply(a, b, out):
        simd.store(out[0], 0, function(simd.load(a, 0), simd.load(b, 0)))
        simd.store(out[1], 0, function(simd.load(a, 0), -3))

    (a, b), out = np.random.default_rng(0).normal(0, 9, (2, LANES)).astype(dtype), np.empty((2, LANES), dtype)
    apply(a, b, out)
    np.testing.assert_array_equal(out, [oracle(a, b), oracle(a, -3)])


def test_vectors_of_two_types_do_not_mix():
    with pytest.raises(TypingError):
        njit(lambda: simd.total(simd.full(np.float32(1)) + simd.full(np.int32(1))))()


def test_an_array_in_another_order_is_refused():
    with pytest.raises(TypingError):
        njit(lambda array: simd.total(simd.load(array, 0)))(np.zeros((LANES, 2), np.float32).T)


def test_fours_are_gathered_into_one_vector_for_each_of_their_elements():
    @njit
    def gather(array, places, out):
        for k, vector in enumerate(simd.gather_fours(array, places, 2)):
            simd.store(out[k], 0, vector)

    array, out = np.arange(1003, dtype=np.float32), np.empty((4, LANES), np.float32)
    places = np.random.default_rng(0).integers(1000, size=LANES + 2, dtype=np.int32)
    gather(array, places, out)
    np.testing.assert_array_equal(out, places[2:] + np.arange(4)[:, None])


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 instruction sets")
@pytest.mark.parametrize("features", ["", "+avx2"])
def test_kernels_are_right_with_other_instruction_sets(features, tmp_path):
    if features and not get_host_cpu_features().get(features[1:]):
        pytest.skip(f"this CPU lacks {features}")
    code = """
from facetorch import simd
from tests.features import test_patches, test_sift
from tests.matching import test_cpu
assert simd.LANES == 8
test_cpu.test_scores_are_greedys_on_whole_and_on_shortened_features()
test_patches.test_the_cpu_kernel_equals_its_torch_twin(test_patches.Patches())
test_sift.test_extrema_of_noise_with_ties_are_the_same_in_both_forms(27)
test_sift.test_the_cpu_kernels_equal_their_torch_twins(60, 75, False)
"""
    target = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", code], env=os.environ | target, cwd=Path(__file__).parents[1], check=True)
