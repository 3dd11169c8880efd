"""Caches, finished jobs and galleries trust a stage's version, so no output may change without it."""

import pkgutil
from dataclasses import replace
from importlib import import_module

import pytest

from facetorch import Channel, methods
from facetorch.methods.icp import Icp
from tests.golden import stages
from tests.golden.__main__ import record
from tests.golden.stages import STAGES, Stage


@pytest.mark.parametrize("stage", STAGES, ids=lambda stage: stage.name)
def test_outputs_change_only_with_the_stage_version(stage):
    if stage.owner is Icp:
        pytest.importorskip("open3d", exc_type=ImportError)
    assert stage.stored()["version"] == stage.owner.stage_version, "run `python -m tests.golden` to record this version"
    changed = stage.changed(stage.outputs())
    assert not changed, (
        f"these outputs changed: {', '.join(changed)}. If you meant that, raise {stage.name}.stage_version "
        f"in {stage.owner.__module__}, and run `python -m tests.golden`"
    )


def test_every_built_in_channel_is_guarded():
    guarded = tuple(stage.owner for stage in STAGES)
    for module in pkgutil.iter_modules(methods.__path__, "facetorch.methods."):
        for value in vars(import_module(module.name)).values():
            if isinstance(value, type) and issubclass(value, Channel) and value is not Channel:
                assert issubclass(value, guarded), f"give {value.__name__} a stage_version, and add it to STAGES"


def test_recording_is_refused_until_the_version_rises(tmp_path, monkeypatch):
    class Counting:
        stage_version = 1

    monkeypatch.setattr(stages, "HERE", tmp_path)
    (tmp_path / "expected").mkdir()
    stage = Stage(Counting, lambda: {"count": [1]})
    assert record(stage) is None
    edited = replace(stage, compute=lambda: {"count": [2]})
    assert "raise Counting.stage_version" in record(edited) and stage.stored()["outputs"] == {"count": [1]}
    Counting.stage_version = 2
    assert record(edited) is None and stage.stored() == {"version": 2, "outputs": {"count": [2]}}
