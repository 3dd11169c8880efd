"""The CUDA matcher without a GPU. With one, test_match.py runs the kernel itself."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

from facetorch import FacetorchError, match
from facetorch.matching import backend_name

needs_triton = pytest.mark.skipif(find_spec("triton") is None, reason="Triton is not installed")


@needs_triton
def test_the_kernel_in_the_interpreter():
    command = [sys.executable, "-m", "pytest", "-q", str(Path(__file__).with_name("interpreted.py"))]
    run = subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


@needs_triton
def test_the_kernel_compiles_for_an_h100_without_spills(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    from tests.matching import sm90

    for name, shape in sm90.CASES.items():
        kernel = sm90.compile_kernel(*shape)
        assert sm90.resources(kernel)["spilled_bytes"] == 0, name
        assert "mma" in kernel.asm["ptx"], name
        assert "tf32" not in kernel.asm["ptx"], name


@needs_triton
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_a_gpu_passes_the_check():
    assert backend_name("cuda") == "triton"


def test_asking_for_triton_where_it_cannot_run_is_an_error():
    with pytest.raises(FacetorchError, match="backend=triton on cpu: the Triton kernel cannot run"):
        match(torch.zeros(1, 2, 3), torch.zeros(1, 2, 3), 1, backend="triton")
