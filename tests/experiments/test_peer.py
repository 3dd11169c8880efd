"""The 2D peer. dlib comes from conda-forge, so a stand-in takes its place except in the test that needs it."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from experiments import peer
from experiments.peer.__main__ import main
from experiments.peer.channel import Dlib
from facetorch import FacetorchError, Recognizer
from facetorch.cli.config import load_config
from facetorch.datasets import Rap3df
from facetorch.evaluation.run import Run
from facetorch.normalize import Normalize, normalize
from tests import study
from tests.datasets.test_databases import rap3df


def thumbnail(image):
    """128 numbers, as dlib gives."""
    return np.asarray(Image.fromarray(image).convert("L").resize((8, 16)), float).ravel() / 255


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.setattr(Dlib, "network", lambda self, device: thumbnail)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr("facetorch.report.folder.write_report", lambda *_: None)


def test_the_table_has_every_method_and_scores_each_scans_own_photo(tmp_path, stand_in, capsys):
    rap3df(data := tmp_path / "it's, here")
    assert main(["table", str(data), "dataset=rap3df", "reporting.rounds=0", "--out", str(tmp_path / "out")]) == 0
    starts = [line.split("  ")[0] for line in capsys.readouterr().out.splitlines()]
    assert starts.count("lattice") == starts.count("learned") == 3
    assert {"dlib on photos, 5 landmarks", "learned and dlib on frontal texture, 68 landmarks"} <= set(starts)

    def seen(scans):
        photos = [scan.replace("xyz_depth.data", "xy.bmp") for scan in scans]
        return torch.tensor(np.array([thumbnail(np.asarray(Image.open(photo))) for photo in photos]))

    [together] = (Run.load(folder).scores for folder in (tmp_path / "out").glob("learned_and_dlib_on_photos,_5_*"))
    assert list(together.channels) == ["shape", "texture", "dlib", "fused"]
    expected = (seen(together.probe_paths)[:, None] - seen(together.gallery_paths)).norm(dim=2)
    torch.testing.assert_close(together.channels["dlib"], expected.float())


def test_photos_of_other_data_are_refused_and_a_failed_scan_scores_nan(tmp_path, stand_in):
    faces = normalize([study.scans()[0], None], Normalize(pose="template"))
    recognizer = Recognizer(load_config(["method=dlib"], Path(peer.__file__).parent).method)
    features = recognizer.describe(faces)
    assert recognizer.compare(features, features)["dlib"].isnan().tolist() == [[False, True], [True, True]]
    rap3df(tmp_path)
    with pytest.raises(FacetorchError, match="no image file here"):
        Recognizer(Dlib(photos=tmp_path, dataset=Rap3df())).describe(faces)


def test_without_dlib_one_line_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "dlib", None)
    with pytest.raises(FacetorchError, match="conda install"):
        Dlib().load(torch.device("cpu"))


@pytest.mark.parametrize("landmarks", [5, 68])
def test_dlib_itself_tells_synthetic_people_apart(landmarks):
    pytest.importorskip("dlib")
    recognizer = Recognizer(Dlib(landmarks=landmarks))
    features = recognizer.describe(normalize(study.scans(), Normalize(pose="template")))["shape"]
    assert recognizer.compare_channel("shape", features[1::2], features[::2]).argmin(1).tolist() == [0, 1, 2]
    blank = Dlib().network("cpu")(np.zeros((50, 40, 3), np.uint8))  # the detector finds nothing
    assert np.isfinite(blank).all()
