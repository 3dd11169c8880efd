"""What the docs of release 0.1.0 showed. Users' scripts rely on it, so it stays whatever today's docs say."""

import shlex
from pkgutil import resolve_name

import pytest
import torch

import facetorch
from facetorch.cli.main import main
from facetorch.datasets import Auto, Dataset, Record
from facetorch.datasets.synthetic import mean_face
from facetorch.evaluation.bee import read_bee, write_bee
from facetorch.evaluation.protocols import Choice, Protocol
from facetorch.evaluation.run import Run
from facetorch.evaluation.scores import Scores
from facetorch.features.patches import Patches, patch_frames, patches_at, to_square
from facetorch.features.points import to_pixels
from facetorch.features.sift import descriptors_at
from facetorch.features.texture import equalize, equalized
from facetorch.matching.fusion import fuse_fixed, fuse_paper, impostor_statistics
from facetorch.mesh import surface_points
from facetorch.methods.mian import PatchChannel, SiftChannel
from facetorch.normalize import Normalize, normalize
from facetorch.pipeline import Cache
from tests import study

# Besides those imported above.
NAMES = {
    "facetorch": "Channel Faces FacetorchError Features Method evaluate explain explain_errors inspect match read_scan",
    "facetorch:Gallery": "enroll identify verify remove people refit check",
    "facetorch:Scan": "from_arrays from_trimesh from_open3d",
    "facetorch.errors": "ScanError",
    "facetorch.evaluation.protocols": "OpenSet Roles",
    "facetorch.io": "is_scan",
    "facetorch.matching": "backend_name matched_pairs",
    "facetorch.methods.gervei:TwoDPCA": "fit describe compare images reconstruct",
    "facetorch.methods.icp": "Icp",
    "facetorch.methods.lattice": "LATTICE",
    "facetorch.methods.method": "Method",
    "facetorch.normalize": "scan_reports",
    "facetorch.pipeline": "MIAN",
    "facetorch.scan": "Scan",
}
SETTINGS = [
    "patches.radius_mm=25 patches.samples=20 patches.count=200 patches.frame=sift match.best=80 seed=1",
    "patches.normal_radius_mm=20 patches.exact=false patches.sphere=false",
    "sift.best=10 sift.count=99 sift.contrast=0.03 sift.edge_ratio=9 sift.upsample=false sift.window_sigmas=12",
    "method=gervei_2dpca normalize=hotelling method.components=7 method.bidirectional=true method.crop_pixels=null",
    "method=gervei_2d2pca protocol=gervei protocol.probe_expression=smile dataset=gavab",
    "method=lattice method.shape.bands=[fine,coarse] method.shape.local=0 method.texture.dimensions=16",
    "normalize=template normalize.units=m normalize.up=z normalize.front=-y normalize.crop_mm=80",
    "dataset.people=466 dataset.total_scans=4007 protocol=all_against_all shards=8 block_scans=64",
    "dataset.reader.intrinsics=[615,615,320,240] dataset.reader.depth_step_mm=0.25 dataset.labels=noses.csv",
    "dataset=frgc protocol=mian protocol.seed=1 protocol.people=dev reporting.by=[age] reporting.rounds=0",
    "dataset=frgc protocol=signature_sets protocol.target=t.xml protocol.query=q.xml protocol.mask_file=m.mtx",
    "device=cpu cache.dir=null cache.max_gb=1 objective=fused.all.eer",
]
USERS_METHOD = """
defaults:
  - override /normalize@_global_.normalize: template

_target_: facetorch.methods.method.Method
shape:
  _target_: facetorch.methods.mian.PatchChannel
  seed: ${seed}
texture:
  _target_: facetorch.methods.mian.SiftChannel
  sift: ${sift}
fusions: [fused, fused_paper]
"""


@pytest.fixture(scope="module")
def faces():
    return normalize(study.scans()[:2], Normalize(pose="template"), device="auto").to("cpu")


@pytest.mark.parametrize("home", NAMES)
def test_names_are_where_they_were(home):
    found = resolve_name(home)
    assert [name for name in NAMES[home].split() if not hasattr(found, name)] == []


@pytest.mark.parametrize("words", SETTINGS)
def test_settings_are_accepted(words):
    assert main(["evaluate", "--show", *shlex.split(words)]) == 0


def test_a_users_yaml_chooses_its_normalisation(tmp_path, capsys):
    (tmp_path / "method").mkdir()
    (tmp_path / "method/mine.yaml").write_text(USERS_METHOD)
    assert main(["evaluate", "--show", "--config-dir", str(tmp_path), "method=mine"]) == 0
    assert "template" in capsys.readouterr().out


def test_channels_describe_compare_and_locate(faces):
    channel = PatchChannel(patches=Patches(radius_mm=25, count=100), best=30)
    features = channel.describe(faces, {})
    assert channel.compare(features[:1], features).shape == (1, 2)
    assert channel.locate(faces).xy_mm.shape == (2, 100, 2)
    assert to_square(features.values, channel.patches).shape == (2, 100, 30, 30)
    assert patch_frames(faces, channel.locate(faces), channel.patches).shape == (2, 100, 4, 3)
    keypoints = SiftChannel().locate(faces)
    assert keypoints.sigma_mm.shape == keypoints.angle.shape == keypoints.xy_mm.shape[:2]


def test_features_at_chosen_places(faces):
    places = torch.tensor([[0.0, 0.0], [20.0, 30.0]])
    assert patches_at(faces, places, Patches()).values.shape == (2, 2, 648)
    assert descriptors_at(faces, places, 2.0).values.shape == (2, 2, 128)
    assert to_pixels(faces, places[None])[0].tolist() == [[110, 110], [130, 80]]
    assert equalized(faces).shape == equalize(faces.colors[:, 0], faces.mask).shape == faces.depth.shape


def test_the_mean_face_is_a_mesh():
    points, _ = surface_points(mean_face(), 1000)
    assert points.shape[1] == 3


def test_fusion_and_score_files(tmp_path):
    distances = torch.tensor([[1.0, 5.0, 6.0], [7.0, 2.0, 8.0], [9.0, 4.0, 3.0]])
    counted, channels = torch.ones(3, 3, dtype=torch.bool), [distances, 2 * distances]
    statistics = [impostor_statistics(channel, ~torch.eye(3, dtype=torch.bool)) for channel in channels]
    assert fuse_fixed(channels, statistics).argmin(1).tolist() == [0, 1, 2]
    assert fuse_paper(channels, counted, torch.arange(3)).argmin(1).tolist() == [0, 1, 2]

    write_bee(tmp_path / "scores.mtx", distances)
    assert torch.equal(read_bee(tmp_path / "scores.mtx").values, distances)

    people = list(study.PEOPLE)
    run = Run(Scores({"mine": distances}, counted, people, people, ["4", "5", "6"], ["1", "2", "3"]), device="cpu")
    fmr, fnmr = run.results.scores["mine"]["all"].curves["det"]
    assert len(fmr) == len(fnmr)


def test_a_users_data_set_and_protocol(tmp_path):
    class ByFolder(Dataset):
        def scans(self, data):
            return [Record(str(path), path.parent.name, self.reader) for path in sorted(data.glob("*/*.ply"))]

    class Alternating(Protocol):
        def choose(self, records, scans):
            return Choice(list(scans)[1::2], list(scans)[::2])

    folder = study.write_study(tmp_path / "study")
    run = facetorch.evaluate(folder, dataset=ByFolder(), protocol=Alternating(), cache=Cache(dir=None))
    assert run.scores.channels["fused"].shape == (3, 3)
    assert Auto().records(folder)[0].read().points.shape[1] == 3
