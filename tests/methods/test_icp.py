import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from facetorch.cli.main import main
from facetorch.evaluation.run import read_metrics
from facetorch.methods.icp import Icp
from tests.features.surfaces import bumps, grid_mm, make_faces, people, turned


@pytest.fixture
def open3d():
    return pytest.importorskip("open3d", exc_type=ImportError)


def distances(channel, probes, gallery):
    return channel.compare(channel.describe(probes, {}), channel.describe(gallery, {}))


def literal_icp(channel, probe, face):
    """Huber-weighted Gauss-Newton steps on point-to-plane gaps, in float64."""
    moving = probe.values[0][probe.mask[0] & (probe.values[0, :, 6] > 0)][:, :3].double().numpy()
    fixed = face.values[0][face.mask[0]].double().numpy()
    tree = KDTree(fixed[:, :3])
    for step in range(channel.iterations + 1):
        partners = fixed[tree.query(moving)[1]]
        gaps = ((moving - partners[:, :3]) * partners[:, 3:6]).sum(1)
        if step < channel.iterations:
            rows = np.column_stack([np.cross(moving, partners[:, 3:6]), partners[:, 3:6]])
            weighted = rows.T * channel.huber_mm / np.maximum(abs(gaps), channel.huber_mm)
            motion = np.linalg.solve(weighted @ rows, -weighted @ gaps)
            moving = Rotation.from_euler("xyz", motion[:3]).apply(moving) + motion[3:]
    return np.sort(abs(gaps))[: int(np.ceil(channel.kept * len(gaps)))].mean()


@pytest.mark.parametrize("settings", [{}, {"iterations": 0, "kept": 1}, {"iterations": 6, "spacing_mm": 5}])
def test_equals_a_literal_icp(open3d, settings):
    channel = Icp(reach_mm=50, **settings)
    probes, gallery = channel.describe(people(2, noise=1), {}), channel.describe(people(3), {})
    expected = [[literal_icp(channel, probes[[p]], gallery[[g]]) for g in range(3)] for p in range(2)]
    np.testing.assert_allclose(channel.compare(probes, gallery), expected, rtol=1e-4)


@pytest.mark.parametrize(("size", "pixel_mm"), [(161, 1.0), (100, 1.5)])
def test_points_and_normals_lie_on_the_surface(open3d, device, size, pixel_mm):
    faces = make_faces([bumps(*grid_mm(size, pixel_mm))], pixel_mm=pixel_mm, radius_mm=70, device=device)
    features = Icp().describe(faces, {})
    x, y, z, *normal, _ = features.values[features.mask].cpu().double().numpy().T
    slopes = (bumps(x - 0.01, y) - bumps(x + 0.01, y)) / 0.02, (bumps(x, y - 0.01) - bumps(x, y + 0.01)) / 0.02
    np.testing.assert_allclose(z, bumps(x, y), atol=0.03)
    np.testing.assert_allclose(np.divide(normal[:2], normal[2]), slopes, atol=0.01)


def test_undoes_an_error_of_pose_and_ignores_the_mouth(open3d):
    x, y = grid_mm()
    tilted = turned(bumps, Rotation.from_euler("xyz", [3, -4, 2], degrees=True).as_matrix()) + 1
    probes, gallery = make_faces([tilted, bumps(x, y) + 8 * (y < -20)]), make_faces([bumps(x, y)])
    assert distances(Icp(), probes, gallery).max() < 0.03
    assert distances(Icp(iterations=0), probes, gallery)[0] > 1


def test_tells_people_apart_whatever_the_batch_or_threads(open3d, device):
    probes, gallery, threads = people(4, noise=1, device=device), people(4, device=device), torch.get_num_threads()
    limit, whole = getattr(open3d.utility, "get_max_threads", int), distances(Icp(), probes, gallery)
    assert whole.device.type == device.type
    assert whole.argmin(1).tolist() == [0, 1, 2, 3]
    before = limit()
    torch.set_num_threads(threads + 1)
    try:
        torch.testing.assert_close(distances(Icp(), probes[[2, 0]], gallery[[3, 1]]), whole[[2, 0]][:, [3, 1]])
    finally:
        torch.set_num_threads(threads)
    assert limit() == before


def test_a_failed_face_scores_nan_and_one_out_of_reach_scores_the_reach(open3d, capfd):
    faces = people(3)
    faces.mask[1] = faces.measured[1] = False
    scores = distances(Icp(), replace(faces, depth=faces.depth + torch.tensor([0, 0, 90])[:, None, None]), faces)
    assert scores.isnan().tolist() == [[False, True, False], [True] * 3, [False, True, False]]
    assert scores[2, [0, 2]].tolist() == [10, 10]
    assert capfd.readouterr() == ("", "")


def test_from_the_command_line(open3d, tmp_path):
    assert main(["evaluate", "method=icp", "dataset.people=4", "reporting.rounds=0", "--out", str(tmp_path)]) == 0
    metrics = read_metrics(tmp_path)
    assert metrics["settings"]["normalize"] == "template"
    assert metrics["scores"]["shape"]["all"]["rank1"] == 1


def test_without_open3d_one_line_says_what_to_install(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "open3d", None)
    assert main(["evaluate", "method=icp", "--out", str(tmp_path / "run")]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert "pip install open3d" in line
    assert not (tmp_path / "run").exists()


def test_importing_the_channel_does_not_load_open3d():
    code = "import sys, facetorch.methods.icp; sys.exit('open3d' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
