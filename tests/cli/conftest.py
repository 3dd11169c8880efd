import sys

import pytest

from facetorch.cli.main import main
from tests.pipeline.conftest import _first_run, data, no_report, people, reference, warm  # noqa: F401


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in this process, from an empty folder, and gives its status, output and errors."""
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*words):
        status = main(list(map(str, words)))
        return status, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """The arguments that choose a cheap method from outside the package."""
    folder = tmp_path_factory.mktemp("configs")
    (folder / "method").mkdir()
    (folder / "method" / "toy.yaml").write_text("_target_: tests.pipeline.toy.Centred\n")
    return "--config-dir", str(folder), "method=toy", "reporting.rounds=0"
