"""The Triton kernel, checked without a GPU. Triton picks its interpreter on import, so that runs in a new process."""

import os
import subprocess
import sys
from inspect import unwrap
from pathlib import Path

import pytest
import torch

from facetorch.features import heights

triton = pytest.importorskip("triton")

INTERPRETED = """
from inspect import unwrap
import torch
from facetorch.features import heights, heights_gpu, patches
from tests.features.surfaces import people

torch.set_num_threads(1)  # the interpreter is not safe in threads
faces = people(2)
faces.depth[1] *= 3
for settings in patches.Patches(count=4), patches.Patches(count=3, samples=7, exact=False, sphere=False):
    points, results = patches.patch_points(faces, settings), []
    for patches.heights in unwrap(heights.heights), heights_gpu.heights:
        results.append(patches.patches_at(faces, points, settings).values)
    assert torch.allclose(*results, atol=0.01), (results[0] - results[1]).abs().max()
"""


def test_the_interpreted_kernel_equals_its_twin():
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    subprocess.run([sys.executable, "-c", INTERPRETED], env=environment, cwd=Path(__file__).parents[2], check=True)


def test_the_kernel_compiles_for_an_h100_without_spills(tmp_path, monkeypatch):
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from facetorch.features.heights_gpu import CONSTANTS, search

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    constants = CONSTANTS | {"LOOKUPS": heights.EXACT_LOOKUPS}
    signature = dict(zip(search.arg_names, ["*fp32"] * 4 + ["i32"] * 4 + ["constexpr"] * 4, strict=True))
    compiled = triton.compile(ASTSource(search, signature, constants), target=GPUTarget("cuda", 90, 32))
    (cubin := tmp_path / "search.cubin").write_bytes(compiled.asm["cubin"])
    usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin], text=True)
    print(usage)
    assert " STACK:0 " in usage


def test_the_check_refuses_a_wrong_kernel(device, monkeypatch):
    from facetorch.features import heights_gpu

    monkeypatch.setattr(heights_gpu, "_launch", lambda *case: heights.heights(*case) + 0.1)
    with pytest.raises(AssertionError), torch.device("meta"):
        unwrap(heights_gpu.self_check)(device, heights.EXACT_LOOKUPS)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_kernel_passes_its_check_on_this_gpu():
    from facetorch.features import heights_gpu

    heights_gpu.self_check(torch.device("cuda", 0), heights.EXACT_LOOKUPS)
