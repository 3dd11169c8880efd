import shutil

import numpy as np
import pytest
from numpy.random import default_rng

from facetorch.errors import FacetorchError
from facetorch.simulation.ict import IctHeads
from facetorch.simulation.simulator import Simulator, head_model
from tests.simulation.clone import COLUMNS, JAW_CM, ROWS, WIDER, neutral_cm, write_clone

SKIN = ROWS * COLUMNS


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    return write_clone(tmp_path_factory.mktemp("clone"))


@pytest.mark.parametrize("inside", ["", "FaceXModel"])
def test_a_clone_is_read_in_millimetres_from_the_nose_tip_without_its_teeth(clone, inside):
    model, expected = IctHeads(clone / inside), 10 * (neutral_cm()[:SKIN] - (0, 0, 13))
    np.testing.assert_allclose(model.places[:SKIN], expected, atol=0.01)
    np.testing.assert_allclose(model.identities[0, :SKIN], expected * (WIDER, 0, 0), atol=0.01)
    assert model.shapes[0, :, 1].min() == pytest.approx(-10 * JAW_CM, abs=0.01)
    assert len(model.triangles) == 2 * (ROWS - 1) * (COLUMNS - 1)


def test_the_person_decides_the_shape_and_the_expression_moves_the_jaw(clone):
    model = IctHeads(clone)

    def vertices(person, day, expression="neutral"):
        head = model.head(default_rng(person), default_rng(day), expression, colored=False)
        np.testing.assert_allclose(head.frame[:3, 3], head.nose, atol=1e-3)
        return head.mesh.vertices[:SKIN]

    brow, chin = np.abs(model.places[:SKIN, 1] - 15) < 10, model.places[:SKIN, 1] < -60
    first = vertices(0, 0)
    assert 2 * np.abs(vertices(0, 1) - first)[brow].mean() < np.abs(vertices(3, 0) - first)[brow].mean()
    assert (vertices(0, 0, "surprise") - first)[chin, 1].mean() < -3


@pytest.mark.parametrize("content", [b"v 1 2 3\n", b"v a b c\n", b"\xff\xfe\x00"])
def test_a_damaged_mesh_is_named(clone, tmp_path, content):
    copy = shutil.copytree(clone, tmp_path / "copy")
    (copy / "FaceXModel/identity000.obj").write_bytes(content)
    with pytest.raises(FacetorchError, match=r"identity000\.obj: is not one of ICT"):
        IctHeads(copy)


def test_the_simulator_takes_a_path_as_it_is_typed(clone, monkeypatch):
    monkeypatch.setenv("HOME", str(clone.parent))
    monkeypatch.setenv("USERPROFILE", str(clone.parent))
    monkeypatch.chdir(clone.parent)
    assert Simulator(heads=f"~/{clone.name}") == Simulator(heads=clone.name) == Simulator(heads=clone)
    assert any(isinstance(head_model(clone, default_rng(seed)), IctHeads) for seed in range(3))
