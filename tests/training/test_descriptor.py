"""Training the learned method anew, and fine-tuning it."""

import json
import math
import re
import stat

import numpy as np
import pytest
import torch

import facetorch
from facetorch import FacetorchError
from facetorch.assets import DESCRIPTOR_WEIGHTS, FINDER_WEIGHTS
from facetorch.cli.main import main
from facetorch.datasets import Auto
from facetorch.methods.learned import LearnedChannel
from facetorch.networks.trained_on import TrainedOn
from facetorch.pipeline.runtime import Execution
from facetorch.storage.cache import Cache
from facetorch.training.descriptor import CENTRING, MARGIN, TEMPERATURE, DescriptorTask, pair_loss
from facetorch.training.fine_tuning import FineTuning
from facetorch.training.trainer import WEIGHTS, train
from tests.pretend_gpu import pretend_gpu
from tests.study import write_cloud

SMALL = {"people": 32, "batch_people": 8}


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    """Shared, so that the people are simulated once."""
    return Cache(dir=tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    """Nine people with two scans each."""
    folder = tmp_path_factory.mktemp("scans")
    for at, record in enumerate(Auto(people=9, scans_per_person=2, resolution=130).records(None)):
        scan = record.read()
        write_cloud(folder / f"person{at // 2}" / f"{at % 2}.ply", scan.points, scan.colors)
    return folder


def test_the_loss_is_its_equation():
    random = np.random.default_rng(0)
    vectors, quality = random.normal(size=(8, 5)), random.random(8)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    people, usable = np.arange(8) // 2, np.arange(8) != 5
    pairs = [(i, j) for i in range(8) for j in range(8) if i != j and usable[i] and usable[j]]
    cosine = {(i, j): vectors[i] @ vectors[j] for i, j in pairs}
    strangers = [(i, j) for i, j in pairs if people[i] != people[j]]
    everybody = sum(math.exp(cosine[pair] / TEMPERATURE) for pair in strangers) / 8
    terms = []
    for i, j in set(pairs) - set(strangers):
        own = sum(math.exp(cosine[pair] / TEMPERATURE) for pair in strangers if pair[0] == i)
        genuine = math.exp((cosine[i, j] - MARGIN) / TEMPERATURE)
        ranking = (math.log1p(own / genuine) + math.log1p(everybody / genuine)) / 2
        terms.append(ranking + (quality[i] * quality[j] - cosine[i, j]) ** 2)
    means = [sum(cosine[i, j] for i, j in strangers if i // 4 == j // 4 == half) / 16 for half in (0, 1)]
    loss = pair_loss(*map(torch.from_numpy, (vectors, quality, people, usable)))
    assert float(loss) == pytest.approx(np.mean(terms) + CENTRING * sum(mean**2 for mean in means))


def test_a_batch_depends_on_its_seed_alone(cache):
    task = DescriptorTask(**SMALL)
    task.prepare(Execution(device="cpu", cache=cache).start())
    (first,), (other,), (again,) = (task.batches(seed) for seed in (1, 2, 1))
    for name in "shape", "texture":
        assert first[name].shape == (24, 2, 96, 80) and first[name].isfinite().all()
        assert torch.equal(first[name], again[name]) and not torch.equal(first[name], other[name])


def test_both_networks_learn_from_simulated_people(tmp_path, cache, device):
    first, *_, last = train(DescriptorTask(steps=24, checkpoint_steps=2, **SMALL), tmp_path, device, cache=cache)
    assert last["shape_eer"] < first["shape_eer"] and last["texture_eer"] < first["texture_eer"]
    assert TrainedOn.read(tmp_path / WEIGHTS) == TrainedOn.read(DESCRIPTOR_WEIGHTS) == TrainedOn()


def test_fine_tuning_holds_people_out_and_an_evaluation_on_the_others_says_so(scans, tmp_path, cache, capsys):
    small = [f"train.{name}={value}" for name, value in SMALL.items()]
    command = ["train", str(scans), "--out", str(tmp_path), f"cache.dir={cache.dir}", "train.steps=2", *small]
    assert main(command) == 0
    printed = capsys.readouterr().out
    assert "Trained on 6 people. Tested on 3 others" in printed
    assert re.search(r"Before +After\nshape rank-1 +[\d.]+% +[\d.]+%", printed)
    weights = tmp_path / WEIGHTS
    assert stat.S_IMODE(weights.stat().st_mode) == 0o600 and b"person" not in weights.read_bytes()
    assert main(command) == 0 and capsys.readouterr().out == printed  # it resumes, with nothing left to do

    out = tmp_path / "run"
    assert main(["evaluate", str(scans), "method=learned", f"method.shape.weights={weights}", "--out", str(out)]) == 0
    assert "people whom the weights were trained on, which raises the rates: 12" in capsys.readouterr().out
    assert json.loads((out / "metrics.json").read_text())["findings"]["in_weights"] == 12

    for at, record in enumerate(Auto(people=9, scans_per_person=2, resolution=100).records(None)):
        write_cloud(tmp_path / "later" / f"person{at // 2}" / f"{at % 2}.ply", record.read().points)
    findings = facetorch.evaluate(tmp_path / "later", LearnedChannel(weights=weights)).metrics["findings"]
    assert findings["name_in_weights"] == 12 and "in_weights" not in findings

    again = FineTuning(data=scans, weights=weights, steps=1, **SMALL)
    train(again, tmp_path / "again", "cpu", cache=cache)
    assert TrainedOn.read(tmp_path / "again" / WEIGHTS) == TrainedOn.read(weights)  # the same three are held out


@pytest.mark.skipif(torch.cuda.is_available(), reason="it pretends to have one")
@pytest.mark.filterwarnings("ignore:using the far slower")
def test_fine_tuning_on_a_gpu_keeps_each_tensor_on_its_device(scans, tmp_path, cache):
    task = FineTuning(data=scans, steps=2, precision="float32", **SMALL)
    expected = train(task, tmp_path / "cpu", "cpu", cache=cache)
    with pretend_gpu() as device:
        assert train(task, tmp_path / "gpu", device, cache=cache) == [pytest.approx(each) for each in expected]


@pytest.mark.parametrize(
    ("words", "key"),
    [(["train"], "train.weights"), (["evaluate", "method=learned"], "method.texture.weights")],
    ids=["train", "evaluate"],
)
def test_bad_weights_get_one_line_before_any_scan_is_normalised(scans, tmp_path, capsys, words, key):
    (tmp_path / "cut").write_bytes(DESCRIPTOR_WEIGHTS.read_bytes()[:-9])
    command = [words[0], str(scans), *words[1:], "--out", str(tmp_path / "out"), f"cache.dir={tmp_path / 'cache'}"]
    for name, message in {"none": "cannot read", "cut": "not a safetensors", FINDER_WEIGHTS: "another network"}.items():
        assert main([*command, f"{key}={tmp_path / name}"]) == 1
        [line] = capsys.readouterr().err.splitlines()
        assert f"{tmp_path / name}: " in line and message in line
    assert "faces" not in {entry.stage for entry in Cache(dir=tmp_path / "cache").open().entries()}


def test_a_layout_without_data_is_refused(tmp_path, capsys):
    assert main(["train", "dataset=rap3df", "--out", str(tmp_path)]) == 1
    assert "dataset=rap3df: give DATA" in capsys.readouterr().err


def test_fine_tuning_normalises_as_it_is_told(scans, tmp_path, capsys):
    assert main(["train", str(scans / "person0"), "train.normalize.max_residual_mm=0.01", "--out", str(tmp_path)]) == 1
    assert "a face was found in 0 of its 2 scans" in capsys.readouterr().err


@pytest.mark.parametrize("case", ["seven people", "one scan each", "copies"])
def test_too_few_people_or_scans_get_one_line(scans, tmp_path, cache, case):
    for path in scans.glob("*/*.ply"):
        if (case == "seven people" and path.parent.name > "person6") or (case == "one scan each" and path.stem == "1"):
            continue
        (tmp_path / "data" / path.parent.name).mkdir(parents=True, exist_ok=True)
        source = path.with_stem("0") if case == "copies" else path
        (tmp_path / "data" / path.relative_to(scans)).write_bytes(source.read_bytes())
    with pytest.raises(FacetorchError, match=r"\A.*data: fine-tuning needs 8 people with two or more.*\Z"):
        train(FineTuning(data=tmp_path / "data", **SMALL), tmp_path / "out", "cpu", cache=cache)
    assert not (tmp_path / "out").exists()
