import pytest

from facetorch.features import heights, patches, sift


@pytest.fixture(params=["default", "torch"])
def form(request, monkeypatch):
    """Runs a test on the device's own kernels, and again on the torch forms that a GPU uses."""
    if request.param == "torch":
        monkeypatch.setattr(patches, "heights", heights.heights_torch)
        monkeypatch.setattr(sift, "kernels", lambda device: sift.TORCH)
