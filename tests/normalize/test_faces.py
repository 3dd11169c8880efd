"""Whole scans of synthetic people, whose true nose tips and poses are known."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from facetorch.datasets import Auto
from facetorch.datasets.synthetic import mean_face
from facetorch.face import Faces, Status
from facetorch.normalize import Normalize, normalize, scan_reports, stages
from facetorch.normalize.views import AXES, ROTATIONS
from facetorch.scan import Scan

TEMPLATE = Normalize(pose="template", crop_mm=80)


def people(count, **settings):
    records = Auto(people=count, seed=11, **settings).records(None)
    truth = [[float(record.columns[f"nose_true_{axis}"]) for axis in "xyz"] for record in records]
    return [record.read() for record in records], torch.tensor(truth)


@pytest.fixture(scope="module")
def scans():
    return people(2)[0]


def moved(scan, matrix):
    return replace(scan, points=scan.points @ torch.tensor(matrix, dtype=torch.float32).T)


@pytest.mark.parametrize("turn_deg", [15, 45])
def test_the_nose_is_found(device, turn_deg):
    scans, truth = people(8, turn_deg=turn_deg)
    faces = normalize(scans, TEMPLATE, device)
    assert faces.device.type == device.type
    faces = faces.to("cpu")
    assert ((faces.nose - truth).norm(dim=1) < 6).all()
    assert (faces.depth[:, 80, 80].abs() < 0.5).all() and faces.depth.isfinite().all()
    assert not (faces.measured & ~faces.mask).any()
    origin = (faces.pose[:, :3, :3] @ faces.nose[..., None])[..., 0] + faces.pose[:, :3, 3]
    assert origin.abs().max() < 0.01


@pytest.mark.parametrize("pose", ["hotelling", "template"])
@pytest.mark.parametrize("angles", [(40, 0, 0), (0, -30, 0), (-25, 15, 40)])
def test_a_turned_head_gives_the_same_image(pose, angles):
    head = mean_face()
    turned = moved(head, Rotation.from_euler("yxz", angles, degrees=True).as_matrix())
    faces = normalize([head, turned], Normalize(pose=pose, crop_mm=80))
    assert (faces.depth[0] - faces.depth[1])[faces.mask.all(0)].abs().median() < 0.3


def test_hotelling_leaves_the_covariance_diagonal(scans):
    faces = normalize(scans[:1], Normalize(pose="hotelling"))
    row, column = faces.mask[0].nonzero().T
    points = np.stack([column, -row, faces.depth[0, row, column]])
    axes = np.linalg.eigh(np.cov(points)).eigenvectors
    assert np.abs(axes[[2, 0, 1], [0, 1, 2]]).min() > np.cos(np.radians(2))


@pytest.mark.parametrize(
    ("unit_mm", "name", "view"), [(1000, "m", 1), (10, "cm", 2), (1, "mm", 12), (0.25, "0.25 mm", 1)]
)
def test_units_and_axes_are_found_and_reported(device, scans, unit_mm, name, view):
    matrix = ROTATIONS[view].T / unit_mm
    faces = normalize([scans[0], moved(scans[0], matrix)], TEMPLATE, device).to("cpu")
    assert np.linalg.norm(np.linalg.solve(matrix, faces.nose[1].numpy()) - faces.nose[0].numpy()) < 0.5
    report = scan_reports(faces)[1]
    assert (report["units"], report["axes"]) == (name, "up={} front={}".format(*AXES[view]))


def test_other_units_fail_until_they_are_set(scans):
    odd = moved(scans[0], np.eye(3) / 47)
    (report,) = scan_reports(normalize([odd]))
    assert report["status"] == "failed" and "normalize.units" in report["reason"]
    assert (normalize([odd], Normalize(units=47)).nose * 47 - normalize(scans[:1]).nose).norm() < 0.5


def test_a_wall_and_sparse_points_do_not_move_the_nose(scans):
    x, y = torch.meshgrid(torch.arange(-900, 600, 5.0), torch.arange(-700, 500, 5.0), indexing="xy")
    wall = torch.stack([x, y, torch.full_like(x, -2100)], -1).flatten(0, 1)
    points = scans[0].points
    sparse = points[np.unique((points[:, :2] / 5).floor() @ torch.tensor([1.0, 1000]), return_index=True)[1]]
    faces = normalize([scans[0], Scan(torch.cat([points, wall])), Scan(sparse)], TEMPLATE)
    assert ((faces.nose - faces.nose[0]).norm(dim=1) < 2).all()
    assert faces.textured.tolist() == [True, False, False]


@pytest.mark.parametrize("pose", ["hotelling", "template", "otsu"])
def test_what_is_no_face_fails_and_spoils_nothing(device, scans, pose):
    random = torch.rand(20_000, 3, generator=torch.Generator().manual_seed(0))
    ball = torch.nn.functional.normalize(random - 0.5) * 90
    shoulders = scans[0].points[scans[0].points[:, 1] < -110]
    clouds = ball, random * torch.tensor([300, 300, 1]), shoulders, torch.ones(1, 3), ball * 1e30
    faces = normalize([*map(Scan, clouds), None, scans[0]], Normalize(pose=pose, up="y", front="z"), device)
    assert faces.status.tolist() == [Status.NO_FACE] * 5 + [Status.UNREAD, Status.OK]
    assert not faces.mask[:-1].any() and faces.depth.isfinite().all()
    assert torch.allclose(faces.depth[-1], normalize(scans[:1], Normalize(pose=pose), device).depth[0], atol=0.02)


@pytest.mark.parametrize("pose", ["hotelling", "template", "otsu"])
def test_a_given_nose_is_the_origin(scans, pose):
    found = normalize(scans[:1], TEMPLATE).nose[0]
    given = found + torch.tensor([4.0, -3, 0])
    faces = normalize([replace(scans[0], nose=tuple(given.tolist()))], Normalize(pose=pose))
    assert torch.allclose(faces.nose[0], given, atol=1e-3)
    assert (faces.pose[0, :2, :3] @ given + faces.pose[0, :2, 3]).abs().max() < 0.02


def test_a_given_nose_far_from_any_point_fails(scans):
    assert not normalize([replace(scans[0], nose=(0, 0, 5000))]).ok.any()


def test_otsu_centres_on_the_nearest_point_and_drops_the_background():
    scans, truth = people(1, turn_deg=0)
    faces = normalize(scans[:1], Normalize(pose="otsu"))
    assert faces.depth.shape == (1, 100, 100) and faces.pixel_mm.item() == 1.5
    assert faces.depth[0, 50, 50] == faces.depth.max() == 0
    assert (faces.nose - truth[0]).norm() < 4
    assert faces.mask[0, 30:70, 30:70].all() and not faces.mask[0, -1, 0]


def test_otsu_doubts_a_face_only_if_its_nearest_point_is_off_the_nose():
    head = mean_face()
    turns = [Rotation.from_euler("y", degrees, degrees=True).as_matrix() for degrees in (0, 30)]
    scans = [replace(head, points=head.points @ torch.tensor(turn).float().T) for turn in turns]
    x, y, _ = head.points.T
    quiff = 70 * torch.exp(-((x / 20) ** 2) - ((y - 85) / 12) ** 2)
    scans.append(replace(head, points=head.points + quiff[:, None] * torch.tensor([0, 0, 1])))
    faces, fitted = (normalize(scans, Normalize(pose=pose)) for pose in ("otsu", "template"))
    off_mm = (faces.nose - fitted.nose).norm(dim=1)
    assert 4 < off_mm[1] < 15 and off_mm[2] > 60
    assert faces.doubtful.tolist() == [False, False, True] and not fitted.doubtful.any()
    warning = scan_reports(faces)[2]["warning"]
    assert "not the nose: use normalize=hotelling" in warning and "fits it badly" not in warning


def test_mirroring_fills_the_hidden_side():
    head = mean_face()
    x, y, _ = head.points.T
    head.points[:, 2] += 4 * torch.exp(-(((x.abs() - 42) / 14) ** 2) - (y / 25) ** 2)  # cheeks unlike the mean face's
    half = replace(head, triangles=head.triangles[(head.points[head.triangles][..., 0] < 25).all(1)])
    whole, mirrored = normalize([head, half], TEMPLATE).depth
    plain = normalize([half], Normalize(pose="template", crop_mm=80, mirror=False))
    cheek = np.s_[60:100, 115:130]
    assert (mirrored - whole)[cheek].abs().mean() < 1 < (plain.depth[0] - whole)[cheek].abs().mean()
    assert not plain.measured[0][cheek].any()


def test_batch_and_order_do_not_matter(device, scans):
    together = normalize(scans, device=device)
    apart = Faces.cat([normalize([scan], device=device) for scan in scans[::-1]])[list(range(len(scans)))[::-1]]
    assert torch.equal(together.mask, apart.mask)
    assert torch.allclose(together.depth, apart.depth, atol=1e-3)
    assert torch.equal(together.colors, apart.colors)


def test_running_out_of_memory_shrinks_the_batch(scans, monkeypatch):
    expected, pad = normalize(scans), stages.ScanBatch.pad

    def small(clouds, device):
        if len(clouds) > 2:
            raise torch.OutOfMemoryError
        return pad(clouds, device)

    monkeypatch.setattr(stages.ScanBatch, "pad", small)
    assert torch.allclose(normalize(scans).depth, expected.depth, atol=1e-3)
