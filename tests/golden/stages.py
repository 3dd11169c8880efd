"""What each versioned stage makes of small, frozen inputs, and how far that may differ between machines."""

import json
import tempfile
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch

from facetorch import Method, Recognizer, Scan
from facetorch.assets import lattice_prior
from facetorch.datasets import Auto, Record
from facetorch.datasets.synthetic.scanner import Scanner
from facetorch.degrade import Degrade, degrade
from facetorch.evaluation import protocols
from facetorch.evaluation.run import Run
from facetorch.evaluation.scores import Scores
from facetorch.features.patches import Patches
from facetorch.gallery.conditions import conditions
from facetorch.gallery.templates import Embeddings, TemplateMaker, from_bytes, merged, to_bytes
from facetorch.io import FileReader, read_scan
from facetorch.matching.fusion import fuse_paper
from facetorch.methods.gervei import TwoDPCA
from facetorch.methods.icp import Icp
from facetorch.methods.lattice import LatticeChannel, LatticeTextureChannel
from facetorch.methods.learned import LearnedChannel, LearnedTextureChannel
from facetorch.methods.mian import PatchChannel, SiftChannel
from facetorch.metrics.settings import Reporting
from facetorch.normalize import Normalize, normalize
from facetorch.storage.keys import flatten
from facetorch.training.bank import Sitters
from tests.gallery.toys import TOY, faces_of

HERE = Path(__file__).parent


@dataclass(frozen=True)
class Stage:
    owner: type  # the class whose `stage_version` covers it
    compute: Callable[[], dict]  # arrays by name
    rtol: float = 1e-4
    atol: float = 1e-4

    @property
    def name(self):
        return self.owner.__name__

    @property
    def file(self):
        return HERE / "expected" / f"{self.name}.json"

    def outputs(self):
        return {name: np.asarray(values, float).ravel().round(6).tolist() for name, values in self.compute().items()}

    def stored(self):
        return json.loads(self.file.read_text()) if self.file.exists() else {"version": 0, "outputs": {}}

    def changed(self, outputs):
        """The names of the stored outputs that differ from these."""

        def same(old, new):
            return len(old) == len(new) and np.allclose(new, old, self.rtol, self.atol, equal_nan=True)

        return [name for name, old in self.stored()["outputs"].items() if not same(old, outputs.get(name, ()))]


def moments(scan):
    values = scan.points if scan.colors is None else torch.cat([scan.points, scan.colors], 1)
    return [*values.double().mean(0), *values.double().std(0)]


def reading():
    """scans.zip holds a folder for each format, which tests/io/writers.py once wrote, and a list."""
    outputs = {}
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(HERE / "scans.zip") as archive:
        archive.extractall(folder)
        for name in Path(folder, "scans.txt").read_text().split():
            settings = {"pixel_mm": 1, "depth_step_mm": 0.01} if name.startswith("range") else {}
            scan = read_scan(Path(folder, name), **settings)
            outputs[name] = [len(scan.points), *moments(scan)]
    return outputs


def scanning():
    records = Auto(people=1, scans_per_person=4, resolution=96).records(None)
    return {f"take {take}": moments(record.read()) for take, record in enumerate(records)}


def two_scans():
    """Of synthetic people, frozen so that a change to the scanner does not look like one to a later stage."""
    with np.load(HERE / "two_scans.npz") as stored:
        return [Scan(*(torch.from_numpy(stored[f"{name}{at}"]) for name in ("points", "colors"))) for at in range(2)]


def normalising():
    outputs, scans = {}, two_scans()
    for pose in "hotelling", "template", "otsu":
        faces = normalize(scans, Normalize(pose=pose))
        middle = slice(faces.depth.shape[1] // 2 - 32, faces.depth.shape[1] // 2 + 32)
        images = torch.stack([faces.depth, 20 * faces.grey, 2 * faces.measured], 1)[..., middle, middle]
        outputs[f"{pose} images"] = torch.nn.functional.avg_pool2d(images, 16)
        outputs[f"{pose} nose"] = faces.nose
        outputs[f"{pose} size"] = [*faces.depth.shape, *(10 * faces.mask.float().mean((1, 2)))]
    return outputs


def sitting():
    depth, seen = Sitters(heads=None, seed=0).part(0)["depth"].float().unbind(2)
    return {"mean depth": (depth * seen).sum((1, 2, 3)) / seen.sum((1, 2, 3)) / 4}


def degrading():
    scan, outputs = two_scans()[0], {}
    for settings in (
        {"noise_mm": 9},
        {"spacing_mm": 5},
        *({"occlude": name} for name in ("mask", "sunglasses", "hand", "half")),
    ):
        worse = degrade(scan, Degrade(**settings))
        near = (worse.points - scan.points.median(0).values).norm(dim=1) < 150
        outputs[str(settings)] = [
            len(worse.points) / 1000,
            *moments(Scan(worse.points[near] / 10, 10 * worse.colors[near])),
        ]
    return outputs


def distances(*makers):
    """Of each channel between frozen faces, after a fit on a gallery and on two people's training scans."""
    faces, outputs = lattice_prior(), {}
    for number, make in enumerate(makers):
        recognizer = Recognizer(make(), "cpu").fit_channels(faces[:3], faces[5:9], [0, 0, 1, 1])
        outputs[f"channel {number}"] = recognizer.compare(*map(recognizer.describe, (faces[3:5], faces[:3])))["shape"]
    return outputs


def fusing():
    outputs, method = {}, Method(shape=TOY.shape, texture=TOY.texture, weights={"texture": 0.5})
    for people in 1, 2, 5, 120:
        gallery = faces_of(range(people))
        recognizer = Recognizer(method, "cpu").fit(gallery, range(people))
        found = recognizer.compare(recognizer.describe(faces_of([0, 500], 1)), recognizer.describe(gallery[:4]))
        outputs[f"fused, {people} people"] = recognizer.fuse(found)
    outputs["fused_paper"] = fuse_paper(list(found.values()), None, torch.arange(4))
    return outputs


def merging():
    vectors, quality = torch.arange(24.0).view(3, 8).sin(), torch.tensor([0.9, 0.5, 0.7])
    embeddings = Embeddings.of(vectors, quality, torch.ones(3), conditions(lattice_prior()[:3]))
    template = from_bytes([to_bytes(merged({"shape": embeddings}))])["shape"]
    return {name: values.float() for name, values in template.tensors().items()}


def splitting():
    expressions, outputs = ("smile", "neutral", "neutral", "sad"), {}
    records = [Record(f"/{n}.ply", f"p{n // 4}", FileReader(), expression=expressions[n % 4]) for n in range(24)]
    for protocol in (
        protocols.Roles(people="dev"),
        protocols.FirstAgainstRest(),
        protocols.AllAgainstAll(),
        protocols.OpenSet(),
        protocols.Mian(neutral_probes=3, non_neutral_probes=3),
        protocols.Gervei(),
    ):
        split = protocol.split(records)
        outputs[type(protocol).__name__] = [*split.probes, -1, *split.gallery, -1, split.mask.sum()]
    return outputs


def measuring():
    probes, gallery = torch.arange(60) % 20, torch.arange(15)
    matrix = torch.arange(60 * 15).reshape(60, 15) * 389 % 997 / 997 + 0.7 * (probes[:, None] != gallery)
    subjects = [list(map(str, side.tolist())) for side in (probes, gallery)]
    paths = [list(map(str, side)) for side in (range(60), range(60, 75))]
    run = Run(Scores({"shape": matrix}, torch.ones(60, 15, dtype=torch.bool), *subjects, *paths))
    rates = flatten(run.metrics["scores"])
    return {name: value for name, value in rates.items() if np.asarray(value).dtype.kind in "if"}


def patches(frame):
    return lambda: PatchChannel(patches=Patches(count=40, frame=frame), best=20)


STAGES = [
    Stage(FileReader, reading),
    Stage(Scanner, scanning, rtol=1e-3, atol=0.02),
    Stage(Normalize, normalising, rtol=0, atol=0.25),  # in mm: rounding can move a face by a fifth of one
    Stage(Degrade, degrading, rtol=0, atol=0.1),
    # A near-tie among keypoints or matches may fall the other way on another machine.
    Stage(PatchChannel, partial(distances, patches(Patches().frame), patches("sift")), rtol=1e-2),
    Stage(SiftChannel, partial(distances, SiftChannel), rtol=1e-2),
    Stage(LatticeChannel, partial(distances, LatticeChannel, LatticeTextureChannel), atol=3e-3),
    Stage(LearnedChannel, partial(distances, LearnedChannel, LearnedTextureChannel), atol=1e-3),
    Stage(Sitters, sitting, rtol=0, atol=0.3),
    Stage(TwoDPCA, partial(distances, TwoDPCA, partial(TwoDPCA, bidirectional=True))),
    Stage(Icp, partial(distances, Icp), rtol=5e-3),
    Stage(Method, fusing, rtol=1e-3, atol=1e-3),
    Stage(TemplateMaker, merging),
    Stage(protocols.Protocol, splitting),
    Stage(Reporting, measuring, atol=5e-3),
]
