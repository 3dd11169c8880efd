import shutil

import pytest

from facetorch.pipeline import Cache, evaluate
from tests.pipeline.toy import TOY, write_people


@pytest.fixture(scope="session")
def people(tmp_path_factory):
    folder = tmp_path_factory.mktemp("people")
    write_people(folder)
    return folder


@pytest.fixture(scope="session")
def _first_run(people, tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    return evaluate(people, TOY, cache=Cache(dir=cache)), cache


@pytest.fixture
def reference(_first_run):
    """TOY on `people`, computed from nothing."""
    return _first_run[0]


@pytest.fixture
def warm(_first_run):
    """The test's own default cache, holding what `reference` computed."""
    shutil.copytree(_first_run[1], Cache().dir)
    return Cache().open()


@pytest.fixture
def data(people, tmp_path):
    """A copy of `people` that a test may edit."""
    return shutil.copytree(people, tmp_path / "data")


@pytest.fixture
def no_report(monkeypatch):
    """Drawing a run's figures takes longer than computing a run this small."""
    monkeypatch.setattr("facetorch.report.folder.write_report", lambda *arguments: None)
