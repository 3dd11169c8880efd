"""No stage makes a tensor on the wrong device: whole evaluations give the usual scores with `meta` as the default.

A tensor made without `device=` lands on `meta`, where it has no values. The CPU runs its own kernels. CUDA's path, with
its torch forms and its moves between devices, runs on the GPU if there is one, and otherwise on a pretend one.
"""

import sys
from contextlib import nullcontext
from functools import cache

import kornia  # noqa: F401  (its own constants must not be made on `meta`)
import pytest
import torch

from experiments.benchmarks.methods import METHODS, load_method
from facetorch.datasets import Auto
from facetorch.evaluation.protocols import AllAgainstAll, Roles
from facetorch.metrics.settings import Reporting
from facetorch.pipeline import Cache, evaluate
from tests.pretend_gpu import pretend_gpu

RECORDS = Auto(people=3, scans_per_person=2, train_people=2, resolution=200).records(None)
CASES = [*((name, Roles()) for name in METHODS), ("mian", AllAgainstAll())]


def run(name, protocol, device, cache=None):
    method, normalize = load_method(name)
    settings = {"protocol": protocol, "reporting": Reporting(rounds=20), "cache": Cache(dir=cache)}
    result = evaluate(RECORDS, method, normalize=normalize, device=device, **settings)
    return result.scores.channels, result.metrics


usual = cache(lambda name, protocol: run(name, protocol, "cpu"))


def forget_constants():
    """So that cached tensors are made again, under the default device of the moment."""
    packages = tuple(f"facetorch.{name}" for name in ("normalize", "features", "matching", "methods", "networks"))
    for name, module in list(sys.modules.items()):
        if name.startswith(packages):
            for value in vars(module).values():
                if hasattr(value, "cache_clear"):
                    value.cache_clear()


@pytest.mark.parametrize("kind", ["cpu", "cuda"])
@pytest.mark.parametrize(("name", "protocol"), CASES, ids=[*METHODS, "all-against-all"])
def test_an_evaluation_makes_no_tensor_on_the_default_device(name, protocol, kind, tmp_path):
    if name == "icp":
        pytest.importorskip("open3d", exc_type=ImportError)
    expected, rates = usual(name, protocol)
    forget_constants()
    with torch.device("meta"), nullcontext() if kind == "cpu" or torch.cuda.is_available() else pretend_gpu():
        channels, metrics = run(name, protocol, kind, tmp_path / "cache")
    assert metrics["device"] == kind
    assert channels.keys() == expected.keys()
    for channel, scores in channels.items():
        assert scores.isfinite().any()
        # A real GPU's rounding may move a keypoint across a threshold, and fusion magnifies that.
        loose = 0.1 if channel.startswith("fused") else 0.01 * scores.nanmean().item()
        slack = loose if kind == "cuda" and torch.cuda.is_available() else loose / 10
        torch.testing.assert_close(scores, expected[channel], rtol=0, atol=slack, equal_nan=True)
    assert metrics["scores"]["shape"]["all"]["rank1"] == rates["scores"]["shape"]["all"]["rank1"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="a real GPU keeps its own rules")
def test_the_pretend_gpu_refuses_what_a_real_one_would():
    with pretend_gpu() as device:
        there, here = torch.arange(3, device=device), torch.arange(3)
        assert (there[here] + here.to(device) * torch.tensor(2)).device == device
        assert there.cpu().numpy().tolist() == [0, 1, 2]
        for mistake in lambda: there + here, lambda: here[there], lambda: torch.cat([here, there]), there.numpy:
            with pytest.raises((RuntimeError, TypeError), match="device"):
                mistake()
