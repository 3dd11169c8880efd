from contextlib import nullcontext

import pytest

from facetorch.kernels import torch_forms


@pytest.fixture(params=[nullcontext, torch_forms], ids=["default", "torch"])
def form(request):
    """Runs a test on the device's own kernels, and again on the torch forms that a GPU uses."""
    with request.param():
        yield
