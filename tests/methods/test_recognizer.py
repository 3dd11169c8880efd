"""Methods of any number of channels, and the recogniser that runs them."""

import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import facetorch
from facetorch import Faces, FacetorchError, Features, Gallery, Method, Recognizer
from facetorch.datasets import Auto
from facetorch.features import batches
from facetorch.features.patches import Patches
from facetorch.methods.channel import Training
from facetorch.methods.gervei import TwoDPCA
from facetorch.methods.lattice import LATTICE, LatticeChannel
from facetorch.methods.mian import MIAN, PatchChannel
from facetorch.normalize import Normalize
from facetorch.pipeline import load_faces
from tests.gallery.toys import SMALL, TOY, ByParity, ColorSketch, Sketch, faces_of

THREE = Method(a=Sketch(), colour=ColorSketch(), b=Sketch(stretch=0), weights={"colour": 0.5, "b": 2})
FACES = faces_of(range(6))


def scores(recognizer, probes, gallery):
    distances = recognizer.compare(recognizer.describe(probes), recognizer.describe(gallery))
    return distances | {"fused": recognizer.fuse(distances)}


def test_the_primary_channel_is_shape_or_else_the_first():
    assert list(Method(other=Sketch(), shape=Sketch(), texture=None).channels) == ["shape", "other"]
    assert (THREE.primary, THREE.outputs) == ("a", ("a", "colour", "b", "fused"))
    assert THREE.weights == {"a": 1, "colour": 0.5, "b": 2}
    assert Method(shape=Sketch(), texture=None, weights={"texture": 2}).weights == {"shape": 1}
    assert pickle.loads(pickle.dumps(THREE)) == THREE


@pytest.mark.parametrize("textured", [True, False])
def test_fusion_is_the_weighted_z_sum_of_the_channels_that_a_pair_has(textured, device):
    recognizer = Recognizer(THREE, device).fit(FACES, np.arange(6))
    found, within = scores(recognizer, faces_of(range(6), 1, textured), FACES), scores(recognizer, FACES, FACES)
    weights = {name: weight for name, weight in THREE.weights.items() if textured or name != "colour"}
    total = 0
    for name, weight in weights.items():
        impostors = within[name][~torch.eye(6, dtype=torch.bool)]
        total += weight * (found[name] - impostors.mean()) / impostors.std(correction=0)
    torch.testing.assert_close(found["fused"], total / np.hypot.reduce([*weights.values()]), rtol=1e-3, atol=1e-3)
    assert found["fused"].argmin(1).tolist() == list(range(6))


def test_the_order_of_the_gallery_does_not_matter():
    order = [3, 0, 5, 1, 4, 2]
    first, second = Recognizer(TOY).fit(FACES, range(6)), Recognizer(TOY).fit(FACES[order], order)
    assert first.statistics == second.statistics


@pytest.mark.parametrize(
    ("method", "people", "enrolled"),
    [(LATTICE, 2, 1), (LATTICE, 5, 1), (THREE, 5, 1), (THREE, 20, 1), (THREE, 20, 2)],
)
def test_identify_reports_the_fused_score_that_evaluate_measures(method, people, enrolled, tmp_path):
    records = Auto(people=people, scans_per_person=3, resolution=160).records(None)
    gallery = [replace(record, role="gallery") for take in range(enrolled) for record in records[take::3]]
    probes, settings = records[2::3][:3], SMALL if method is THREE else None
    run = facetorch.evaluate(gallery + probes, method, normalize=settings)
    kept = Gallery(tmp_path / "gallery", method, normalize=settings)
    kept.enroll(gallery, accept=["doubtful", "size"])
    subjects = np.array(run.scores.gallery_subjects)
    for result, row in zip(kept.identify(probes, top=people), run.scores.channels["fused"].numpy(), strict=True):
        reported = {candidate.subject: candidate.method_distance for candidate in result.candidates}
        assert reported == pytest.approx({name: row[subjects == name].min() for name in subjects}, rel=1e-4, abs=1e-4)

    faces = load_faces(gallery + probes, settings or method.default_normalize).faces
    alone = Recognizer(method).fit(faces[: len(gallery)], [record.subject for record in gallery])
    fused = scores(alone, faces[len(gallery) :], faces[: len(gallery)])["fused"]
    order = [[record.path for record in gallery].index(path) for path in run.scores.gallery_paths]
    torch.testing.assert_close(fused[:, order], run.scores.channels["fused"], rtol=1e-4, atol=1e-4)


class Network(Sketch):
    weights: Path

    def load(self, device):
        return [self.weights.read_text(), device]


def test_a_network_is_loaded_once_and_again_when_its_file_changes(tmp_path):
    (tmp_path / "weights").write_text("first")
    channel = Network(weights=tmp_path / "weights")
    assert channel.network("cpu") is channel.network(torch.device("cpu")) is channel.model_copy().network("cpu")
    assert b"first" not in pickle.dumps(channel)
    (tmp_path / "weights").write_text("later")
    assert channel.network("cpu") == ["later", torch.device("cpu")]


class OnDisk:
    """A gallery too large to hold, which records how much of it is asked for."""

    def __init__(self, size):
        self.size, self.reads = size, []

    def __len__(self):
        return self.size

    def __getitem__(self, rows):
        self.reads.append(len(rows))
        return FACES[[row % len(FACES) for row in rows]]


@pytest.mark.parametrize(
    ("channel", "most"), [(LatticeChannel(bands=("broad",), spacing_mm=40), 256), (TwoDPCA(), 500)]
)
def test_built_in_channels_fit_from_batches(channel, most):
    gallery = OnDisk(500)
    assert channel.fit(Training(gallery, FACES[:0], FACES.digest[:0]))
    assert (max(gallery.reads), sum(gallery.reads)) == (64, most)


@pytest.mark.parametrize(("cores", "sizes"), [(1, [32] * 9 + [12]), (16, [256, 44])])
def test_more_cores_describe_more_faces_at_once(cores, sizes, monkeypatch):
    seen = []

    class Counting(ByParity):
        def describe(self, faces, fitted):
            seen.append(len(faces))
            return super().describe(faces, fitted)

    monkeypatch.setattr(batches, "usable_cores", lambda: cores)
    Recognizer(Method(shape=Counting()), "cpu").describe_channel("shape", FACES[[0] * 300])
    assert seen == sizes


def test_training_batches_go_person_by_person():
    training = Training(FACES[:1], FACES[:5], torch.tensor([1, 0, 1, 2, 0]))
    batches = list(training.train_batches(2))
    assert [people.tolist() for _, people in batches] == [[0, 0], [1, 1], [2]]
    assert batches[0][0].digest.equal(training.train.digest[[1, 4]]) and len(training.gallery) == 1


@pytest.mark.parametrize(
    ("slip", "advice"),
    [
        (lambda: Method(), "needs a channel"),
        (lambda: Method(shape="lattice"), "should be a Channel"),
        (lambda: Method(shape=Sketch(), fused=Sketch()), "fused: a channel cannot have this name"),
        (lambda: Method(shape=Sketch(), channels=Sketch()), "cannot have this name"),
        (lambda: Method(**{"a.b": Sketch()}), "cannot have this name"),
        (lambda: Method(shape=Sketch(), weights={"colour": 1}), "weights.colour: no such channel"),
        (lambda: Method(shape=Sketch(), weights={"shape": -1}), "weights=.*greater than or equal to 0"),
        (lambda: Method(shape=Sketch(), weights={"shape": 0}), "needs a weight above 0"),
        (lambda: Normalize(pose="upright"), "pose=upright: should be 'hotelling'"),
        (lambda: Normalize(crop=80), "crop: no such setting.*crop_mm"),
        (lambda: PatchChannel(patches={"radius_mm": -1}), "patches=.*radius_mm=-1"),
        (lambda: PatchChannel(patches=Patches(count=5)), "must be at most"),
        (lambda: LatticeChannel().describe(FACES, {}), "learns from a gallery"),
        (lambda: TwoDPCA().describe(FACES, {}), "learns from a gallery"),
        (lambda: TwoDPCA().fit(FACES), "must be Training"),
        (lambda: MIAN.shape.describe(["a.ply"], {}), "must be Faces"),
        (lambda: MIAN.texture.compare(FACES, FACES), "must be Features"),
        (lambda: Sketch().network("cpu"), "has no network"),
        (lambda: Training(["a.ply"], FACES[:0], FACES.digest[:0]), "must be Faces"),
        (lambda: Training(FACES, FACES, FACES.digest[:0]), "as many people"),
        (lambda: Features(np.zeros((1, 1, 3)), np.ones((1, 1), bool)), "two tensors"),
        (lambda: Faces.cat([]), "one or more Faces"),
        (lambda: load_faces(["a.ply"]), "a list of Record"),
        (lambda: facetorch.explain(np.zeros((9, 3)), "a.ply"), "must be Scan or Record"),
        (lambda: facetorch.explain_errors(None), "must be Run"),
        (lambda: facetorch.evaluate(np.zeros((9, 3))), "data must be"),
        (lambda: Recognizer("lattice"), "must be Method or Channel"),
        (lambda: Recognizer(TOY, "gpu"), "use auto, cpu"),
        (lambda: Recognizer(TOY).fit(["a.ply"], ["ann"]), "must be Faces"),
        (lambda: Recognizer(TOY).fit(FACES, "ann"), "must be a list"),
        (lambda: Recognizer(TOY).fit(FACES, ["ann"]), "one for each of the 6 faces"),
        (lambda: Recognizer(TOY).fit(FACES, range(6), FACES), "train_subjects"),
        (lambda: Recognizer(TOY).fit(FACES[:0], []), "no scan of the gallery has a face"),
        (lambda: Recognizer(TOY).describe(FACES), "call fit"),
        (lambda: Recognizer(TOY).compare(FACES, FACES), "must be a dict of Features"),
        (lambda: Recognizer(TOY).fuse({}), "call fit"),
        (lambda: Recognizer(TOY).fit(FACES, range(6)).fuse({"shape": torch.ones(1, 1)}), "'texture' is missing"),
    ],
)
def test_slips_get_advice(slip, advice):
    with pytest.raises(FacetorchError, match=advice):
        slip()
