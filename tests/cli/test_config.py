import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from facetorch.cli.arguments import split_words
from facetorch.cli.config import config_files, load_config
from facetorch.datasets import Auto
from facetorch.evaluation.protocols import Roles
from facetorch.methods.gervei import TwoDPCA
from facetorch.methods.lattice import LATTICE
from facetorch.methods.method import Method
from facetorch.normalize import Normalize
from facetorch.pipeline import MIAN


def test_the_defaults_are_pythons():
    config = load_config()
    assert (config.method, config.normalize, config.dataset, config.protocol) == (MIAN, Normalize(), Auto(), Roles())


@pytest.mark.parametrize("group", ["method", "normalize", "dataset", "protocol"])
def test_every_shipped_option_loads(group):
    for option in set(config_files().options(group)) - {"signature_sets", "icp"}:  # they need files, and Open3D
        assert load_config([f"{group}={option}"]).listed[group] == option


def test_the_papers_keys_reach_the_channels():
    keys = (
        "patches.radius_mm=20 patches.samples=10 patches.count=80 patches.frame=sift match.best=70 sift.best=5 seed=3"
    )
    method = load_config(keys.split()).method
    patches = method.shape.patches
    assert (patches.radius_mm, patches.samples, patches.count, patches.frame) == (20, 10, 80, "sift")
    assert (method.shape.best, method.shape.seed, method.texture.sift.best) == (70, 3, 5)


def test_the_default_m_gives_way_to_fewer_patches(caplog):
    assert load_config(["patches.count=53"]).method.shape.best == 53 and "match.best falls to 53" in caplog.text


def test_a_method_chooses_its_normalisation_unless_the_user_does():
    config = load_config(["method=gervei_2d2pca", "method.components=5"])
    assert config.method == TwoDPCA(components=5, bidirectional=True) and config.normalize.pose == "otsu"
    assert load_config(["normalize=template", "method=gervei_2dpca"]).normalize.pose == "template"
    assert load_config(["method=gervei_2dpca", "method=mian"]).method == MIAN


def test_results_are_known_by_values_and_not_by_spelling_or_place():
    spelt = load_config(["patches.radius_mm=30.0", "cache.dir=null", "shards=2", "device=cuda:1", "method=mian"])
    assert spelt.listed == load_config(["device=cuda"]).listed != load_config(["device=cuda", "seed=1"]).listed


def test_a_key_that_the_method_ignores_is_pointed_out(caplog):
    load_config(["patches.samples=11"])
    assert not caplog.text
    load_config(["method=gervei_2dpca", "patches.samples=11"])
    assert "method=gervei_2dpca does not use patches.samples" in caplog.text


@given(st.lists(st.sampled_from([*"a\\'\"$é ,=[](){}:#~?", "${seed}", "2024_01", "null"]), max_size=6).map("".join))
def test_any_cache_folder_is_taken_as_typed(name):
    assert load_config([f"cache.dir=/{name}"]).cache.dir == Path(f"/{name}")


def test_cache_folders_are_absolute(monkeypatch):
    for typed, meant in ("2024_01", Path.cwd() / "2024_01"), ("~/c", Path.home() / "c"), ("'/a b'", Path("/a b")):
        assert load_config([f"cache.dir={typed}"]).cache.dir == meant
    assert load_config(["cache.dir=null"]).cache.dir is None
    for home in "/one${seed}", "/two":
        monkeypatch.setenv("XDG_CACHE_HOME", home)
        assert load_config().cache.dir == Path(home, "facetorch")


@pytest.mark.parametrize("typed", ["~/mine/w.safetensors", "modèle 2.safetensors", "runs/seed=1/w.safetensors"])
def test_a_file_of_weights_needs_no_quotes(typed):
    config = load_config(["method=learned", f"method.shape.weights={typed}"])
    assert config.method.shape.weights == Path(typed).expanduser().absolute()


def test_a_path_that_looks_like_a_setting_is_a_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("year=2024").mkdir()
    words = ["year=2024", "seed=1", "/a/b=c", "hydra/launcher=joblib", "~/scans"]
    paths = [tmp_path / "year=2024", Path("/a/b=c"), Path.home() / "scans"]
    assert split_words(words) == (paths, ["seed=1", "hydra/launcher=joblib"])


BAD = {
    "patches.radius=20": "did you mean patches.radius_mm",
    "+patches.radius=20": "patches.radius: no such setting",
    "++colour=red": "colour: no such setting",
    "+a.b=1": "a: no such setting",
    "patches.radius_mm=-1": "patches.radius_mm=-1: should be greater",
    "patches.radius_mm=nan": "patches.radius_mm=nan",
    "patches.count=many": "patches.count=many",
    "patches.count=[1": "patches.count=[1",
    "patches.count=true": "patches.count=",
    "patches.frame=chin": "'nose'",
    "patches=3": "patches",
    "match.best=301": "at most patches.count=300",
    "match.best=0": "match.best=0",
    "seed=${nowhere}": "seed: ",
    "seed=": "seed=",
    "~seed": "cannot be removed",
    "method=eigenfaces": "choose from gervei_2d2pca",
    "method.shape.patches.count=5": "set patches.count instead",
    "method._target_=os.getcwd": "not a facetorch.Channel",
    "method.weights.colour=2": "method.weights.colour: no such channel",
    "reporting.ranks.first.x=2": "reporting.ranks",
    "seed@x=2": "no such setting",
    "~method": "method",
    "method._target_=absent.Mine": "cannot import",
    "device=gpu": "use auto, cpu",
    "device=cuda:63": "usable GPUs",
    "objective=rank1": "shape.all.rank1",
    "reporting.by=[hat]": "no column 'hat'",
    f"cache.dir={__file__}": "not a folder",
    "cache.dir=": "cache.dir",
    "hydra.run.dir=x": "--out",
    "hydra.launcher.n_jobs=2": "hydra.launcher.n_jobs",
    "no/such/folder": "no/such/folder",
}


@pytest.mark.parametrize("sweep", [[], ["-m", "sift.best=5,6"]], ids=["run", "sweep"])
@pytest.mark.parametrize("word", BAD)
def test_a_bad_setting_stops_at_once_with_one_line(cli, word, sweep):
    status, out, error = cli("evaluate", word, *sweep)
    assert status == 1 and BAD[word] in error and error.count("\n") == 1
    assert not out and not list(Path().iterdir())


def test_one_bad_point_or_a_bad_manifest_stops_a_whole_sweep(cli, tmp_path):
    (tmp_path / "bad.csv").write_text("path,person_name_typo\na.ply,1\n")
    for words, cause in (
        (["-m", "patches.samples=10,1"], "patches.samples=1:"),
        (["-m", "method=mian,gervei_2dpca", "method.components=3"], "method.components: no such setting"),
        (["-m", "seed=interval(0,1)"], "sweep type"),
        (["seed=0,1"], "evaluate -m"),
        (["-m", "seed=0,1", tmp_path / "bad.csv"], "bad.csv"),
        (["seed", "=", "1"], "key=value"),
    ):
        status, _, error = cli("evaluate", *words)
        assert status == 1 and cause in error and error.count("\n") == 1 and not list(Path().iterdir())


def test_show_lists_every_setting(cli):
    status, out, _ = cli("evaluate", "--show", "method=gervei_2dpca", "method.components=3")
    assert status == 0 and "  components: 3\n" in out and "  pose: otsu\n" in out and "  max_gb: " in out


def test_help_imports_nothing_heavy():
    code = """
import contextlib, sys
from facetorch.cli.main import main
for command in [], ["evaluate"], ["summarize"], ["cache"]:
    with contextlib.suppress(SystemExit):
        main([*command, "--help"])
assert not {"torch", "hydra", "numpy", "pydantic"} & set(sys.modules)
"""
    assert (
        "--multirun" in subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    )


@pytest.mark.parametrize("name", ["mian", "gervei_2dpca", "gervei_2d2pca", "lattice", "icp"])
def test_python_and_the_command_line_normalise_a_method_alike(name):
    if name == "icp":
        pytest.importorskip("open3d", exc_type=ImportError)
    config = load_config([f"method={name}"])
    assert config.normalize == Method.of(config.method).default_normalize


def test_a_ready_made_method_is_filled_in_and_can_be_changed():
    assert load_config(["method=lattice"]).method == LATTICE
    config = load_config(["method=lattice", "method.shape.dimensions=5", "normalize.crop_mm=70"])
    assert (config.method.shape.dimensions, config.method.texture) == (5, LATTICE.texture)
    assert config.normalize == Normalize(pose="template", crop_mm=70) and config.listed["normalize"] == "template"


def test_a_users_file_takes_the_place_of_a_shipped_one(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "method").mkdir()
    (tmp_path / "method/mian.yaml").write_text("_target_: facetorch.methods.lattice.LATTICE\nshape: {dimensions: 5}")
    config = load_config([], tmp_path)
    assert (config.method.shape.dimensions, config.normalize.pose) == (5, "template")


def test_a_grid_takes_ranges_and_globs():
    points = config_files().grid(["seed=9", "method=glob(gervei*)", "seed=range(2)"])
    assert points == [[f"seed={seed}", f"method=gervei_{name}"] for seed in (0, 1) for name in ("2d2pca", "2dpca")]
