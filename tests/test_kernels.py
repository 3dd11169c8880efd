"""Which form of a function runs where."""

import sys
from types import SimpleNamespace
from uuid import uuid4

import pytest
import torch

from facetorch import FacetorchError, kernels
from facetorch.kernels import Kernel, once_per_variant, torch_forms, twins

CUDA = torch.device("cuda", 0)


def step(values):
    return "torch"


@pytest.fixture
def twin_module(monkeypatch):
    """Makes a module with a twin of `step`, on a machine that seems to have Triton."""
    monkeypatch.setattr(kernels, "find_spec", lambda name: True)

    def make(self_check=lambda variant: None, launch=lambda: "twin"):
        name, check = f"twin_{uuid4().hex}", once_per_variant(self_check)
        module = SimpleNamespace(step=lambda values: check(len(values)) or launch(), __spec__=None)
        monkeypatch.setitem(sys.modules, name, module)
        return name

    return make


def test_a_numba_twin_serves_a_cpu_unless_switched_off(twin_module):
    run, values = twins(numba=twin_module())(step), torch.zeros(1)
    assert (run(values), run(values.double()), run(values.to("meta"))) == ("twin", "torch", "torch")
    for names, expected in ((), "torch"), (("step",), "torch"), (("other",), "twin"):
        with torch_forms(*names):
            assert run(values) == expected
    assert run(values) == "twin"


def test_a_twin_may_take_float64(twin_module):
    assert twins(numba=twin_module(), float64=True)(step)(torch.zeros(1).double()) == "twin"


def test_each_variant_is_checked_once_and_a_wrong_one_condemns_no_other(twin_module):
    checked = []

    def self_check(size):
        checked.append(size)
        assert size != 2

    kernel = Kernel(step, triton=twin_module(self_check))
    with pytest.warns(UserWarning, match="failed its check"), kernel.recording() as used:
        assert [kernel.function(CUDA)([0] * size) for size in (1, 2, 3) * 2] == ["twin", "torch", "twin"] * 2
    assert (checked, used) == ([1, 2, 3], {"triton", "torch"})


def test_a_missing_triton_is_announced(twin_module, monkeypatch):
    kernel = Kernel(step, triton=twin_module())
    monkeypatch.setattr(kernels, "find_spec", lambda name: None)
    with pytest.warns(UserWarning, match="Triton is not installed; pip install triton"):
        assert kernel.function(CUDA)([]) == "torch"


def raising(*errors):
    """A function that raises these in turn, and then works."""
    left = list(errors)

    def function(*_):
        if left:
            raise left.pop(0)
        return "twin"

    return function


@pytest.mark.parametrize("stage", ["self_check", "launch"])
@pytest.mark.parametrize(
    ("error", "fault"),
    [
        (AssertionError("not close"), "failed its check: not close"),
        (RuntimeError("Failed to find C compiler"), "cannot run: RuntimeError: Failed to find C compiler"),
        (PermissionError("/home/.triton"), "cannot run: .* set TRITON_CACHE_DIR"),
        (RuntimeError("Triton Error [CUDA]: out of memory"), "ran out of memory"),
    ],
)
def test_a_triton_twin_that_fails_falls_back_and_says_so(twin_module, stage, error, fault):
    kernel = Kernel(step, triton=twin_module(**{stage: raising(error, error)}))
    with pytest.warns(UserWarning, match=f"slower torch form on cuda:0: the Triton kernel {fault}"):
        with kernel.recording() as used:
            assert kernel.function(CUDA)([]) == "torch"
        assert used == {"torch"}
    with pytest.raises(FacetorchError, match=fault):
        kernel.function(CUDA, "triton")([])


def test_running_out_of_memory_in_the_check_condemns_no_kernel(twin_module):
    run = Kernel(step, triton=twin_module(raising(torch.OutOfMemoryError()))).function(CUDA)
    with pytest.warns(UserWarning, match="ran out of memory"):
        assert [run([]), run([])] == ["torch", "twin"]
