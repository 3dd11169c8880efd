"""One synthetic head, saved in every format, unit and axis convention, has one nose and is one person."""

from itertools import cycle, product

import numpy as np
import pytest
import torch

from facetorch.datasets.synthetic.scanner import Scanner, Sitting
from facetorch.face import Status
from facetorch.io import read_scan
from facetorch.methods.mian import PatchChannel, SiftChannel
from facetorch.normalize import normalize
from facetorch.scan import Scan
from tests.io.writers import OWN_FRAME, SETTINGS, WITHOUT_COLOR, WRITERS, Grid

UNITS = {"mm": 1, "cm": 10, "m": 1000}
AXES = {"y up": np.eye(3), "z up": np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]]), "camera": np.diag([1, -1, -1])}
FREE = [name for name in WRITERS if name not in OWN_FRAME]
# Every format that has the choice meets one convention, and every convention meets at least two formats.
CASES = [(name, *convention) for name, convention in zip(FREE, cycle(product(UNITS, AXES)))]
CASES += [(name, "", "") for name in OWN_FRAME]
PEOPLE, WHO = 8, 3


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """For each case: its status, its nose's distance in mm from the unsaved head's, and its nearest people."""
    scanner = Scanner(spikes=0, turn_deg=5)
    gallery = [scanner.read(Sitting(f"p{person}", 0, "neutral").name) for person in range(PEOPLE)]
    sitting = Sitting(f"p{WHO}", 1, "neutral")
    scan = scanner.read(sitting.name)
    points = scan.points.numpy() - scanner.placement(sitting)[0]
    near = np.abs(points[:, :2]).max(1) < 115
    grid = Grid.of(Scan.from_arrays(points[near], scan.colors[near]), spacing=1.4)

    folder, scans, frames = tmp_path_factory.mktemp("head"), [Scan.from_arrays(grid.points, grid.colors)], []
    for number, (name, unit, axes) in enumerate(CASES):
        matrix = AXES[axes] / UNITS[unit] if unit else np.eye(3)
        offset = matrix @ [20, -30, -900] if unit else 0
        scans.append(
            read_scan(WRITERS[name](folder, f"h{number}", grid.moved(matrix, offset)), **SETTINGS.get(name, {}))
        )
        frames.append(OWN_FRAME.get(name, lambda points, _, matrix=matrix, offset=offset: points @ matrix.T + offset))
    faces, enrolled = normalize(scans), normalize(gallery)

    nearest = []
    for channel in (PatchChannel(), SiftChannel()):
        distances = channel.compare(channel.describe(faces, {}), channel.describe(enrolled, {}))
        nearest.append(distances.nan_to_num(torch.inf).argmin(1).tolist())
    outcomes = {}
    for row, (case, frame) in enumerate(zip(CASES, frames, strict=True), 1):
        expected, beside = frame(faces.nose[0].numpy() + np.array([[0, 0, 0], [1, 0, 0]]), grid)
        error_mm = np.linalg.norm(faces.nose[row].numpy() - expected) / np.linalg.norm(beside - expected)
        outcomes[case] = int(faces.status[row]), error_mm, nearest[0][row], nearest[1][row]
    return outcomes


@pytest.mark.parametrize("case", CASES, ids=lambda case: " ".join(filter(None, case)))
def test_the_same_nose_and_the_same_person(case, outcomes):
    status, error_mm, by_shape, by_texture = outcomes[case]
    assert status == Status.OK and error_mm < 2
    assert by_shape == WHO and (by_texture == WHO or case[0] in WITHOUT_COLOR)
