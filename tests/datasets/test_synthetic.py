import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
import trimesh
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from facetorch.datasets import Auto
from facetorch.datasets.synthetic import mean_face
from facetorch.errors import FacetorchError
from facetorch.simulation.occluders import OCCLUDERS
from tests.simulation.clone import write_clone

PERFECT = {"noise_mm": 0, "spikes": 0, "holes": 0}


def records(**settings):
    return Auto(**{"people": 3, **settings}).records(None)


def upright(record):
    """The points with the true pose undone."""
    nose, angles = np.array([float(value) for value in record.columns.values()]).reshape(2, 3)
    return Rotation.from_euler("yxz", angles, degrees=True).inv().apply(record.read().points.numpy() - nose)


def gap_mm(points, surface):
    """The mean distance from the face in `points` to the nearest point of `surface`."""
    return KDTree(surface).query(points[np.linalg.norm(points, axis=1) < 70][::5])[0].mean()


def test_the_mean_face_has_an_adults_proportions():
    face = mean_face()
    points = face.points.numpy()

    def height(x, y):
        front = points[points[:, 2] > -100]
        return front[np.hypot(front[:, 0] - x, front[:, 1] - y).argmin(), 2]

    assert points[points[:, 2].argmax()].tolist() == [0, 0, 0]
    assert KDTree(points).query(points * (-1, 1, 1))[0].max() < 0.01
    assert 140 < np.ptp(points[:, 0]) < 160 and 215 < np.ptp(points[:, 1]) < 240
    assert height(18, 35) < height(18, 55) - 8  # the eye's corner lies behind the brow
    assert height(0, -35) < min(height(0, -28), height(0, -42)) - 2  # the lips stand out from the mouth
    mesh = trimesh.Trimesh(points, face.triangles.numpy(), process=False)
    assert mesh.face_normals[np.linalg.norm(mesh.triangles_center, axis=1) < 60, 2].min() > 0


def test_scans_repeat_in_threads_and_in_a_larger_population():
    small, large = records(), records(people=5, scans_per_person=4, train_people=1)
    assert all(record in large for record in small)
    with ThreadPoolExecutor(4) as pool:
        scans = list(pool.map(lambda record: record.read(), small))
    again = [record.read() for record in small]
    assert all(a.digest == b.digest and torch.equal(a.colors, b.colors) for a, b in zip(scans, again, strict=True))
    assert len({scan.digest for scan in scans} | {record.read().digest for record in records(seed=1)}) == 18
    assert not {record.subject for record in small} & {record.subject for record in records(seed=1)}


def test_roles_and_expressions():
    made = records(people=2, scans_per_person=5, train_people=1, expressions=["smile", "puff"])
    assert [record.role for record in made] == 2 * ["gallery", *4 * ["probe"]] + 5 * ["train"]
    assert [record.expression for record in made[5:10]] == ["neutral", "neutral", "puff", "smile", "neutral"]
    assert len({record.subject for record in made}) == 3
    assert len(records(people=466, total_scans=4007)) == 4007


def test_the_truth_is_the_nose_tip_and_the_pose():
    template = mean_face().points.numpy()
    for record in records(turn_deg=45, **PERFECT):
        points = upright(record)
        assert np.linalg.norm(points, axis=1).min() < 1.5
        assert points[np.linalg.norm(points, axis=1) < 40, 2].max() < 0.5
        assert gap_mm(points, template) < 6


def test_people_differ_more_than_their_neutral_scans_do():
    scans = [upright(record) for record in records(people=4, expressions=["laugh"], **PERFECT)]
    for person in range(4):
        gallery, neutral, laugh = scans[3 * person : 3 * person + 3]
        others = [gap_mm(neutral, scans[3 * other]) for other in range(4) if other != person]
        assert gap_mm(neutral, gallery) < min(*others, gap_mm(laugh, gallery))


def test_each_fault_has_its_size_and_changes_nothing_else():
    record = records(**PERFECT)[1]

    def points(**changes):
        return replace(record, reader=record.reader.model_copy(update=changes)).read().points

    clean = points()
    assert (points(noise_mm=2) - clean)[:, 2].std() == pytest.approx(2, rel=0.03)
    assert (points(spikes=0.05) != clean).any(1).float().mean() == pytest.approx(0.05, rel=0.1)
    assert len(points(resolution=640)) == pytest.approx(4 * len(clean), rel=0.02)
    holed = points(holes=0.3)
    assert 0.5 < len(holed) / len(clean) < 0.85
    assert KDTree(clean).query(holed)[0].max() == 0


@pytest.mark.parametrize(
    ("sensor", "distance_mm", "spacing_mm"), [("structured_light", 650, 1.5), ("time_of_flight", 850, 2.3)]
)
def test_a_depth_camera_sees_the_same_face_from_its_own_distance_in_whole_millimetres(sensor, distance_mm, spacing_mm):
    record = records(sensor=sensor)[1]
    points = record.read().points.numpy()
    assert abs(float(record.columns["nose_true_z"]) + distance_mm) <= 100
    assert np.array_equal(points[:, 2], points[:, 2].round())
    slopes = np.unique((points[:, 0] / points[:, 2]).round(5))
    assert np.median(np.diff(slopes)) * distance_mm == pytest.approx(spacing_mm, rel=0.02)
    assert gap_mm(upright(record), upright(records(**PERFECT)[1])) < 2


@pytest.mark.parametrize("worn", ["beard", *OCCLUDERS])
def test_what_is_worn_is_only_on_probes_and_changes_neither_the_face_nor_the_light(worn):
    (gallery, bare, _), (same, dressed, _) = records(people=1, **PERFECT), records(people=1, wearing=[worn], **PERFECT)
    assert gallery.read().digest == same.read().digest
    bare, dressed = bare.read(), dressed.read()
    gaps, nearest = KDTree(bare.points).query(dressed.points)
    assert 0.005 < (gaps > 1).mean() < 0.6
    assert abs((dressed.colors - bare.colors[nearest])[gaps == 0].mean()) < 0.002


def test_a_room_stands_behind_everyone_and_a_bystander_behind_the_person():
    settings = {"people": 6, "scans_per_person": 1, "resolution": 96, **PERFECT}
    alone, two, indoors = (
        records(**settings),
        records(bystander=True, **settings),
        records(bystander=True, room=True, **settings),
    )
    for first, second, third in zip(alone, two, indoors, strict=True):
        person, people, everything = (record.read().points.numpy() for record in (first, second, third))
        added = people[KDTree(person).query(people)[0] > 0]
        assert len(added) > 500 and np.median(added[:, 2]) < float(first.columns["nose_true_z"]) - 300
        assert (KDTree(everything).query(added)[0] == 0).mean() > 0.9
        assert len(everything) > 0.9 * 96 * 72


def test_heads_come_from_a_clone_and_a_wrong_folder_is_refused_at_once(tmp_path):
    with pytest.raises(FacetorchError, match="is not a clone of ICT-FaceKit"):
        records(heads=tmp_path)
    record = records(heads=write_clone(tmp_path / "clone"), **PERFECT)[0]
    assert np.linalg.norm(upright(record), axis=1).min() < 3
    assert gap_mm(upright(record), upright(records(**PERFECT)[0])) > 3


def test_impossible_settings_are_refused():
    with pytest.raises(ValueError, match="no expression 'wink'"):
        Auto(expressions=["wink"])
    for wrong in {"sensor": "sonar"}, {"wearing": ["crown"]}, {"wearing": "mask"}:
        with pytest.raises(FacetorchError, match=f"^{next(iter(wrong))}="):
            Auto(**wrong)
    with pytest.raises(FacetorchError, match="too few"):
        records(total_scans=2)
    with pytest.raises(FacetorchError, match="at most"):
        records(people=10**9)


def test_scans_do_not_depend_on_the_number_of_threads():
    code = "from facetorch.datasets import Auto; print([r.read().digest for r in Auto(people=2).records(None)])"
    one, two = (
        subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"OPENBLAS_NUM_THREADS": threads})
        for threads in "12"
    )
    assert one == two
