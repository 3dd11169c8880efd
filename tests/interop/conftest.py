import shutil

import pytest

from facetorch.pipeline import Cache
from tests.study import write_study


@pytest.fixture(scope="package")
def study(tmp_path_factory):
    """ann, bob and cat, with two scans each. bob's first is no scan, and cat's have no colour."""
    folder = write_study(tmp_path_factory.mktemp("study"))
    (folder / "bob/1.ply").write_text("not a scan")
    plain = write_study(tmp_path_factory.mktemp("plain"), textured=False)
    shutil.copytree(plain / "cat", folder / "cat", dirs_exist_ok=True)
    return folder


@pytest.fixture(scope="package")
def cache(tmp_path_factory):
    """Shared, so that each scan is normalised once."""
    return Cache(dir=tmp_path_factory.mktemp("cache"))
