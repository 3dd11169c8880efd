"""Everything that a result depends on invalidates it, and nothing else does."""

import importlib
import os
import sys
from pathlib import Path

import pytest
from PIL import Image

from facetorch.datasets import Auto
from facetorch.features.patches import Patches
from facetorch.features.sift import Sift
from facetorch.io import FileReader
from facetorch.methods.gervei import TwoDPCA
from facetorch.methods.method import Method
from facetorch.methods.mian import MIAN, PatchChannel, SiftChannel
from facetorch.normalize import Normalize
from facetorch.pipeline import Cache, evaluate, load_faces, sources
from facetorch.storage import keys
from facetorch.storage.keys import code_versions, settings_key
from tests.pipeline.toy import (
    TOY,
    Centred,
    Heights,
    Shades,
    assert_same_scores,
    computed,
    read_manifest,
    write_manifest,
)


def test_a_repeat_computes_nothing_even_from_another_folder(data, warm, reference):
    run = evaluate(data, TOY)
    assert computed(reference)["faces"] == 9 and computed(run) == {}
    assert_same_scores(run, reference)


def test_an_edit_that_keeps_size_and_time_is_seen(data, warm, reference, monkeypatch):
    monkeypatch.setattr(keys, "SETTLED_NS", 0)
    evaluate(data, TOY)
    assert any(entry.stage == "files" for entry in warm.entries())
    path = data / "01.ply"
    before, content = path.stat(), bytearray(path.read_bytes())
    blue = slice(content.index(b"end_header\n") + len(b"end_header\n") + 14, None, 15)
    content[blue] = bytes(len(content[blue]))
    path.write_bytes(content)
    while path.stat().st_mtime_ns != before.st_mtime_ns or path.stat().st_ctime_ns == before.st_ctime_ns:
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))  # until even a coarse clock has moved
    run = evaluate(data, TOY)
    assert path.stat().st_size == before.st_size and computed(run)["faces"] == 1
    changed = (run.scores.channels["texture"] != reference.scores.channels["texture"]).any(1)
    assert changed.tolist() == [True] + [False] * 5


def test_files_that_have_not_changed_are_not_hashed_again(people, warm, monkeypatch):
    monkeypatch.setattr(keys, "SETTLED_NS", 0)
    evaluate(people, TOY)
    monkeypatch.setattr(sources, "file_key", lambda path: pytest.fail("hashed again"))
    assert computed(evaluate(people, TOY)) == {}


def test_a_source_covers_files_beside_the_scan_and_overrides(tmp_path):
    (tmp_path / "a.abs").write_text("1 rows\n1 columns\npixels (flag X Y Z):\n1\n0\n0\n0\n")
    Image.new("RGB", (1, 1)).save(tmp_path / "other.png")
    seen = set()

    def is_new(dataset=None, **columns):
        write_manifest(tmp_path, [{"path": "a.abs", "subject": "a"} | columns])
        [source] = sources.identify((dataset or Auto()).records(tmp_path), Cache().open())
        return source.key not in seen and not seen.add(source.key)

    assert is_new() and not is_new(subject="b", role="probe", hat="yes")
    for colour in "red", "blue":
        Image.new("RGB", (1, 1), colour).save(tmp_path / "a.ppm")
        assert is_new()
    assert is_new(texture="other.png")
    assert is_new(nose_x=0, nose_y=0, nose_z=0) and is_new(nose_x=0, nose_y=0, nose_z=1)
    assert is_new(Auto(reader=FileReader(pixel_mm=2)))


def test_synthetic_scans_are_known_by_name_and_settings():
    records = [*Auto(people=2).records(None), *Auto(people=2, noise_mm=1).records(None)]
    assert len({source.key for source in sources.identify(records, Cache().open())}) == 12


def test_other_normalisation_invalidates_every_later_stage(people, warm, reference):
    assert computed(evaluate(people, TOY, normalize=Normalize(pose="template"))) == computed(reference)


def test_a_setting_invalidates_only_the_stages_that_use_it(people, warm):
    def stages(**channels):
        return computed(evaluate(people, TOY.model_copy(update=channels))).keys()

    assert stages(texture=Shades(power=1)) == {"scores"}
    assert stages(texture=Shades(step=4)) == {"features", "scores"}
    assert stages(shape=Centred(step=4)) == {"features", "scores"}


def test_what_was_fitted_on_is_covered(data, warm, reference):
    rows = read_manifest(data)
    write_manifest(data, rows[:-1])
    fewer = evaluate(data, TOY)
    assert "fit" not in computed(fewer)
    write_manifest(data, [*rows[:-1], rows[-1] | {"role": "train", "subject": "another"}])
    trained = evaluate(data, TOY)
    assert computed(trained)["fit"] == 1 and computed(trained)["scores"] == 2  # shape's block, and its cohort's


def test_a_sweep_over_l_and_seed_computes_sift_and_its_scores_once(people, warm):
    def work(seed=0, radius_mm=30, sift_best=20):
        shape = PatchChannel(patches=Patches(radius_mm=radius_mm, samples=8, count=20), best=10, seed=seed)
        return computed(evaluate(people, Method(shape=shape, texture=SiftChannel(sift=Sift(best=sift_best)))))

    first, shape_only = work(), work(radius_mm=20)
    assert first["scores"] == 4 and shape_only["scores"] == 2 and first["features"] - shape_only["features"] == 9
    assert work(seed=1) == shape_only
    assert work(sift_best=10) == {"scores": 2}


def test_a_sweep_over_components_decomposes_once(people, warm):
    assert [computed(evaluate(people, TwoDPCA(components=n))).get("fit") for n in (2, 3)] == [1, None]


@pytest.fixture
def user_code(tmp_path, monkeypatch):
    """Writes modules outside the package, and loads `mine` afresh."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(**modules):
        for name, text in modules.items():
            sys.modules.pop(name, None)
            path = tmp_path / f"{name.replace('.', '/')}.py"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
            os.utime(path, (0, 0))  # as in a process that started after the edit
        sys.modules.pop("mine", None)
        importlib.invalidate_caches()
        return importlib.import_module("mine").Mine()

    yield load
    for name in "mine", "my_helper", "lab", "lab.tools", "lab.tools.scale":
        sys.modules.pop(name, None)


MINE = """
from tests.pipeline.toy import Heights
class Mine(Heights):
    def compare(self, probes, gallery):
        from my_helper import SCALE
        return {} * SCALE * super().compare(probes, gallery)
"""


def test_a_users_code_and_what_it_imports_are_covered(people, warm, user_code):
    def shape(**modules):
        run = evaluate(people, user_code(**modules))
        return run.scores.channels["shape"], computed(run)

    first, _ = shape(mine=MINE.format(1), my_helper="SCALE = 1")
    assert shape()[1] == {}
    assert shape(mine=MINE.format(2))[0].equal(2 * first)
    assert shape(my_helper="SCALE = 2")[0].equal(4 * first)


def test_code_that_was_edited_but_not_reloaded_cannot_poison_the_cache(user_code, tmp_path, monkeypatch):
    old = user_code(mine=MINE.format(1), my_helper="SCALE = 1")
    (tmp_path / "mine.py").write_text(MINE.format(2))
    stale = settings_key(old)
    assert stale == settings_key(old) != settings_key(user_code())


def test_a_class_without_a_source_file_is_never_cached():
    typed = type("Typed", (Heights,), {"__module__": "a_notebook"})
    assert settings_key(typed()) != settings_key(typed())


def test_a_file_named_by_a_setting_is_covered(tmp_path):
    class Weighted(Heights):
        weights: Path

    seen = set()
    for content in "ab":
        (tmp_path / "weights").write_text(content)
        seen.add(settings_key(Weighted(weights=tmp_path / "weights")))
    assert len(seen) == 2


def test_comments_and_layout_do_not_count(user_code):
    first = settings_key(user_code(mine=MINE.format(1), my_helper="SCALE = 1"))
    assert settings_key(user_code(mine=MINE.format("(1)") + "# a note", my_helper="SCALE  =  1  # mm")) == first


def test_namespace_packages_are_followed(user_code):
    mine = MINE.format(1).replace("my_helper", "lab.tools.scale")
    first, second = (code_versions(user_code(mine=mine, **{"lab.tools.scale": f"SCALE = {n}"})) for n in (1, 2))
    assert keys.differing(first, second) == ["module lab.tools.scale"]


def test_a_library_installed_into_any_folder_is_not_followed(user_code, tmp_path):
    (tmp_path / "my_helper-1.0.dist-info").mkdir()
    first, second = (code_versions(user_code(mine=MINE.format(1), my_helper=f"SCALE = {n}")) for n in (1, 2))
    assert first == second


def test_our_own_stages_count_by_their_versions_alone():
    assert code_versions(MIAN, Normalize(), FileReader()) == {
        f"stage {stage.__name__}": str(stage.stage_version)
        for stage in (Method, PatchChannel, SiftChannel, Normalize, FileReader)
    }


@pytest.mark.parametrize("stage", [FileReader, Normalize])
def test_a_new_version_of_reading_or_normalising_invalidates_faces(stage, people, warm, monkeypatch):
    records = Auto().records(people)[:1]
    before = load_faces(records).keys
    monkeypatch.setattr(stage, "stage_version", stage.stage_version + 1)
    assert load_faces(records).keys != before
