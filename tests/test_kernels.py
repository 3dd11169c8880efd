"""Which form of a function runs where."""

import sys
from types import SimpleNamespace
from uuid import uuid4

import pytest
import torch

from facetorch import FacetorchError, kernels
from facetorch.kernels import Kernel, torch_forms, twins

CUDA = torch.device("cuda", 0)


def step(values):
    return "torch"


@pytest.fixture
def twin_module(monkeypatch):
    """Makes a module with a twin of `step`, on a machine that seems to have Triton."""
    monkeypatch.setattr(kernels, "find_spec", lambda name: True)

    def make(self_check=lambda device: None):
        name = f"twin_{uuid4().hex}"
        module = SimpleNamespace(step=lambda values: "twin", self_check=self_check, __spec__=None)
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


def test_a_triton_twin_is_checked_once_and_needs_triton(twin_module, monkeypatch):
    checked_on = []
    kernel = Kernel(step, triton=twin_module(checked_on.append))
    assert (kernel.backend(CUDA), kernel.function(CUDA)(None), checked_on) == ("triton", "twin", [CUDA])
    monkeypatch.setattr(kernels, "find_spec", lambda name: None)
    assert kernel.backend(CUDA) == "torch"


@pytest.mark.parametrize(
    ("self_check", "fault"),
    [(lambda device: torch.testing.assert_close(1, 2), "failed its check"), (lambda device: 1 / 0, "cannot run")],
)
def test_a_wrong_or_broken_triton_twin_is_not_used(twin_module, self_check, fault):
    kernel = Kernel(step, triton=twin_module(self_check))
    with pytest.warns(UserWarning, match=f"slower torch form on cuda:0: the Triton kernel {fault}"):
        assert kernel.function(CUDA) is step
    with pytest.raises(FacetorchError, match=fault):
        kernel.function(CUDA, "triton")


def test_running_out_of_memory_in_the_check_condemns_no_kernel(twin_module):
    errors = [torch.OutOfMemoryError()]

    def self_check(device):
        if errors:
            raise errors.pop()

    kernel = Kernel(step, triton=twin_module(self_check))
    with pytest.raises(torch.OutOfMemoryError):
        kernel.backend(CUDA)
    assert kernel.backend(CUDA) == "triton"
