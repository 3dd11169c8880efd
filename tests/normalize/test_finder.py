"""The finder on synthetic scenes whose truth is known: poses, covers, rooms, sizes and colours."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import trimesh
from scipy.spatial.transform import Rotation

from facetorch.datasets import Auto
from facetorch.datasets.synthetic import mean_face
from facetorch.face import Flaw, Status
from facetorch.kernels import torch_forms
from facetorch.mesh import surface_points
from facetorch.networks.finder import HEAD_CENTRE_MM, Locations
from facetorch.normalize import Normalize, finder, normalize, scan_reports
from facetorch.normalize.depth_views import depth_views
from facetorch.normalize.procrustes import place
from facetorch.scan import Scan
from facetorch.simulation.meshes import Mesh
from facetorch.simulation.render import Camera, render
from facetorch.simulation.simulator import Simulator

TEMPLATE = Normalize(pose="template")


def probes(people=8, **settings):
    """Scans, with their true noses and angles."""
    records = [r for r in Auto(people=people, seed=12, **settings).records(None) if r.role == "probe"]
    names = "nose_true_x", "nose_true_y", "nose_true_z", "yaw", "pitch", "roll"
    truth = torch.tensor([[float(record.columns[name]) for name in names] for record in records])
    return [record.read() for record in records], truth[:, :3], truth[:, 3:]


def degrees_between(a, b):
    a, b = (Rotation.from_euler("yxz", angles.numpy(), degrees=True) for angles in (a, b))
    return np.degrees((a.inv() * b).magnitude())


@pytest.fixture(scope="module")
def plain():
    return probes(3)


@pytest.mark.parametrize(
    "settings",
    [
        {"turn_deg": 90},
        {"wearing": ("sunglasses", "hat")},
        {"wearing": ("long_hair", "beard", "glasses")},
        {"sensor": "time_of_flight", "turn_deg": 60},
        {"sensor": "structured_light", "room": True},
    ],
    ids=str,
)
def test_the_nose_and_the_angles_are_found_in_hard_scans(settings):
    scans, noses, angles = probes(**settings)
    faces = normalize(scans, TEMPLATE)
    assert faces.ok.all() and (faces.count == 1).all()
    assert ((faces.nose - noses).norm(dim=1) < 6).sum() >= 14
    assert (degrees_between(faces.angles_deg, angles) < 8).sum() >= 14


def test_a_mask_is_marked_as_covered_and_leaves_the_pose_right():
    scans, noses, angles = probes(wearing=("mask",))
    faces = normalize(scans, TEMPLATE)
    assert (faces.nose - noses)[:, 2].abs().quantile(0.9) < 6
    assert (degrees_between(faces.angles_deg, angles) < 8).sum() >= 15
    mouth, brow = np.s_[:, 135:155, 90:130], np.s_[:, 50:70, 90:130]
    assert faces.covered[mouth].float().mean() > 0.9 and faces.measured[mouth].float().mean() < 0.1
    assert faces.covered[brow].float().mean() < 0.1 and faces.measured[brow].float().mean() > 0.9
    assert np.median([report["covered"] for report in scan_reports(faces)]) > 0.25


@pytest.mark.parametrize("crop_mm", [70, 110])
def test_only_the_face_within_the_crop_counts_as_covered(crop_mm):
    faces = normalize(probes(2, wearing=("mask",))[0], Normalize(pose="template", crop_mm=crop_mm))
    face, row, column = faces.covered.nonzero().T
    x, y, z = column - crop_mm, crop_mm - row, faces.depth[faces.covered]
    assert len(face.unique()) == len(faces) and (x**2 + y**2 + z**2).sqrt().max() < crop_mm
    assert (torch.hypot(x / 70, y / 78) < faces.size[face] + 0.01).all()


def test_a_bare_face_is_neither_covered_nor_doubtful(plain):
    faces = normalize(plain[0], TEMPLATE)
    assert not faces.covered[:, 70:170].any() and not faces.flaws.any() and (faces.confidence > 0.99).all()
    assert [(report["doubtful"], report["warning"]) for report in scan_reports(faces)] == [(False, "")] * 6


def test_a_face_without_its_nose_tip_and_lower_half_is_placed_like_the_whole_one(plain):
    whole = normalize(plain[0], TEMPLATE)
    heights = [scan.points @ pose[1, :3] + pose[1, 3] for scan, pose in zip(plain[0], whole.pose, strict=True)]
    upper = normalize([Scan(scan.points[y > 5]) for scan, y in zip(plain[0], heights, strict=True)], TEMPLATE)
    assert upper.ok.all() and (upper.nose - whole.nose).norm(dim=1).median() < 4
    eyes = np.s_[:, 55:95, 65:155]
    assert (upper.depth - whole.depth)[eyes].abs().mean() < 3
    assert (upper.depth[:, 110, 110] - upper.depth[:, 135, 110] > 5).all()  # the mean face gives it a nose


def test_the_nearest_of_two_faces_is_used_and_both_are_counted():
    scans, noses, _ = probes(4, sensor="time_of_flight", bystander=True)
    faces = normalize(scans, TEMPLATE)
    assert ((faces.nose - noses).norm(dim=1) < 8).all()
    assert [report["faces"] for report in scan_reports(faces)] == [2] * 8


def test_a_head_in_front_of_a_far_wall_that_has_most_of_the_triangles():
    head, steps = mean_face(), torch.linspace(-2500, 2500, 400)
    wall = torch.stack([*torch.meshgrid(steps, steps, indexing="xy"), torch.full((400, 400), -2400.0)], -1)
    corner = torch.arange(400 * 400).view(400, 400)[:-1, :-1].flatten() + len(head.points)
    triangles = torch.cat([corner[:, None] + torch.tensor(half) for half in ([0, 1, 401], [0, 401, 400])])
    room = Scan(torch.cat([head.points, wall.flatten(0, 1)]), triangles=torch.cat([head.triangles, triangles]))
    faces = normalize([head, room], TEMPLATE)
    assert faces.measured[:, 50:160, 70:150].all() and faces.nose.norm(dim=1).max() < 2
    assert (faces.depth[0] - faces.depth[1])[50:160, 70:150].abs().median() < 0.4


def in_a_room(width, focal_px, head_mm, wall_mm):
    """A depth camera's frame of the mean face before a wall, whose nose is at (0, 0, `head_mm`)."""
    head, height = mean_face(), width * 3 // 4
    mesh = Mesh(head.points.numpy() - np.float32([0, 0, head_mm]), head.triangles.numpy())
    depth = render([mesh], Camera(width, height, focal_px, (width / 2, height / 2)), None).distance
    return np.minimum(depth, wall_mm), [focal_px, focal_px, width / 2, height / 2]


@pytest.mark.parametrize("unit_mm", [1, 1000])
@pytest.mark.parametrize("room", [(256, 190.0, 900, 2500), (480, 240.0, 500, 13_000)], ids=["coarse", "hall"])
def test_a_wall_that_fills_the_frame_does_not_hide_the_head(room, unit_mm):
    depth, intrinsics = in_a_room(*room)
    faces = normalize([Scan.from_depth(depth / unit_mm, intrinsics)], TEMPLATE)
    assert (faces.nose[0] * unit_mm - torch.tensor([0, 0, room[2]])).norm() < 4 and not faces.doubtful.any()


def test_a_frame_on_its_side_with_a_given_nose_is_frontal_in_its_own_axes(plain):
    turn = torch.tensor([[0.0, 1, 0], [1, 0, 0], [0, 0, -1]])
    noses = (plain[1] @ turn).tolist()
    scans = [Scan(scan.points @ turn, nose=tuple(nose)) for scan, nose in zip(plain[0], noses, strict=True)]
    assert {report["axes"] for report in scan_reports(normalize(scans, TEMPLATE))} == {"up=x front=-z"}


def test_a_given_nose_that_is_off_the_surface_is_named_as_the_reason(plain):
    faces = normalize([replace(plain[0][0], nose=tuple((plain[1][0] / 1000).tolist()))], TEMPLATE)
    assert faces.status.item() == Status.NOSE_OFF_SURFACE and "own units" in scan_reports(faces)[0]["reason"]


def test_a_given_nose_in_a_large_mesh_is_kept_though_no_face_is_seen_there():
    room = Scan.from_trimesh(trimesh.creation.icosphere(radius=600))
    faces = normalize([replace(room, nose=(0.0, 0.0, 600.0))], TEMPLATE)
    assert faces.doubtful.all() and faces.measured[0, 80:140, 80:140].all()


def test_a_look_that_loses_the_face_leaves_the_earlier_pose(monkeypatch):
    locator, looks = finder.finder(torch.device("cpu")).locator, []

    def blind_after_one_look(depth):
        looks.append(depth)
        answer = locator(depth)
        if len(looks) == 1:
            return answer
        return answer._replace(face_logit=torch.full_like(answer.face_logit, -3), places=answer.places + 100)

    monkeypatch.setattr(finder, "finder", lambda device: SimpleNamespace(locator=blind_after_one_look))
    points, view = surface_points(mean_face(), 50_000)[0].T[None].contiguous(), torch.eye(4).double()[None]
    found = finder.locate(points, torch.tensor([0]), view, torch.tensor([HEAD_CENTRE_MM]).double())
    assert len(looks) == 2 and found.pose[0, :3, 3].norm() < 6


def test_a_whole_head_that_looks_along_another_axis_gets_that_axis():
    head = mean_face()
    (report,) = scan_reports(normalize([replace(head, points=head.points[:, [2, 1, 0]] * torch.tensor([1, 1, -1]))]))
    assert report["axes"] == "up=y front=x" and abs(report["yaw_deg"]) < 2


@pytest.mark.parametrize("factors", [(0.55, 0.55, 0.55), (1.5, 1.5, 1.5), (1.6, 1.6, 1), (1.8, 1, 1)], ids=str)
def test_a_size_that_no_head_has_fails_and_points_to_the_units_and_intrinsics(plain, factors):
    faces = normalize([Scan(scan.points * torch.tensor(factors)) for scan in plain[0]], TEMPLATE)
    assert not faces.ok.any()
    assert all("units" in each["reason"] and "intrinsics" in each["reason"] for each in scan_reports(faces))


def test_a_flattened_face_is_never_taken_for_a_sound_one(plain):
    faces = normalize([Scan(scan.points * torch.tensor([1, 1, 0.4])) for scan in plain[0]], TEMPLATE)
    assert (~faces.ok | faces.doubtful).all()


def test_a_childs_head_passes_with_its_size_reported(plain):
    faces = normalize([Scan(scan.points * 0.8) for scan in plain[0]], TEMPLATE)
    assert faces.ok.all() and ((faces.nose - 0.8 * plain[1]).norm(dim=1) < 5).all()
    assert (faces.size / normalize(plain[0], TEMPLATE).size - 0.8).abs().max() < 0.06


@pytest.mark.parametrize("step_mm", [0.25, 0.2, 0.125, 0.1])
def test_a_depth_cameras_steps_are_found_or_asked_for(plain, step_mm):
    reports = scan_reports(normalize([Scan(scan.points * torch.tensor([1, -1, -1]) / step_mm) for scan in plain[0]]))
    assert all(each["units"] == f"{step_mm} mm" or "depth_step_mm" in each["reason"] for each in reports)
    assert sum(each["status"] == "ok" for each in reports) >= 5


def test_scenes_without_a_face_fail():
    scenes = [Scan(torch.from_numpy(each.points)) for each in Simulator(faceless=1).captures(range(20))]
    for shape in trimesh.creation.icosphere(radius=95), trimesh.creation.cone(80, 120), trimesh.creation.torus(70, 35):
        scenes.append(Scan.from_trimesh(shape))
    assert not normalize(scenes, TEMPLATE).ok.any()


@pytest.mark.parametrize(
    ("paint", "flaw"),
    [
        (lambda scan: torch.full_like(scan.colors, 0.5), Flaw.BLANK_COLOR),
        (lambda scan: 0.5 + (scan.colors * 1e4).sin() / 255, Flaw.BLANK_COLOR),
        (lambda scan: (scan.colors * 12).clamp(max=1), Flaw.SATURATED_COLOR),
        (lambda scan: ((scan.points[:, 2:] + 1700) / 400).clamp(0, 1).expand(-1, 3), Flaw.DEPTH_AS_COLOR),
    ],
)
def test_colour_that_shows_no_face_is_left_out_and_the_shape_kept(plain, paint, flaw):
    scan = plain[0][0]
    faces = normalize([scan, replace(scan, colors=paint(scan))], TEMPLATE)
    assert faces.flaws.tolist() == [0, flaw] and faces.textured.tolist() == [True, False]
    assert torch.equal(*faces.depth) and not faces.colors[1].any() and not faces.doubtful.any()
    assert "colour is left out" in scan_reports(faces)[1]["warning"]


def test_a_dark_picture_keeps_its_colour(plain):
    assert normalize([replace(scan, colors=scan.colors * 0.3) for scan in plain[0]], TEMPLATE).textured.all()


def test_a_fit_worse_than_the_limit_fails_and_names_it(plain):
    faces = normalize(plain[0][:1], Normalize(max_residual_mm=0.1))
    assert faces.status.item() == Status.MISFIT and "max_residual_mm" in scan_reports(faces)[0]["reason"]


def test_procrustes_recovers_a_pose_and_size_and_ignores_cells_that_it_is_told_to():
    random = np.random.default_rng(0)
    places, turn = random.normal(0, 40, (256, 3)), Rotation.from_euler("yxz", [70, -20, 10], degrees=True)
    points = turn.apply(places) * 0.8 + [5, -10, 30]
    points[200:] += 50
    spread_mm = torch.where(torch.arange(256) < 200, 1.0, 1e4)[None]
    cells = [torch.tensor(values.T[None]) for values in (points, places)]
    found = place(Locations(None, *cells, spread_mm, torch.ones(1, 256), torch.ones(1, 256, dtype=torch.bool), None))
    moved = points[:200] @ found.pose[0, :3, :3].numpy().T + found.pose[0, :3, 3].numpy()
    np.testing.assert_allclose(moved, 0.8 * places[:200], atol=1e-3)
    np.testing.assert_allclose(found.size, 0.8, atol=1e-4)


def test_depth_views_equal_a_loop_over_the_points_and_their_torch_form():
    points = torch.randn(2, 3, 3000, generator=torch.Generator().manual_seed(0)) * 30
    points[0, :, 2000:] = torch.nan
    poses = torch.eye(4, dtype=torch.float64).repeat(3, 1, 1)
    poses[1:, :3, :3] = torch.tensor(Rotation.random(2, random_state=0).as_matrix())
    arguments = torch.tensor([0, 1, 0]), poses, points, (12, 20), 4.0, (-40.0, 25.0)
    views = depth_views(*arguments)
    with torch_forms():
        assert torch.equal(views, depth_views(*arguments))
    expected = np.full((12, 20), -np.inf, np.float32)
    for x, y, z in points[0, :, :2000].T.tolist():
        if -40 <= x < 40 and -24 < y <= 24 and -40 < z < 25:
            row, column = int((24 - y) // 4), int((x + 40) // 4)
            expected[row, column] = max(expected[row, column], z)
    np.testing.assert_array_equal(views[0], expected)
