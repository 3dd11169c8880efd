"""How often the face finder is right.

faces     failures and doubts; and errors, where DATA has the columns nose_true_x, _y, _z, yaw, pitch and roll
faceless  scenes without a face that are accepted: DATA's scans cut off below the chin, or else simulated ones
speed     scans normalised a second, once they are in memory
"""

import sys
import timeit
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from experiments.study import Study, command
from facetorch.datasets import Record
from facetorch.face import Faces
from facetorch.normalize import normalize
from facetorch.pipeline import load_faces
from facetorch.report.formats import Cell, Table
from facetorch.scan import Scan
from facetorch.simulation.simulator import Simulator

NOSE_MM, POSE_DEG = 6, 8
BELOW_THE_CHIN_MM = -100
SIMULATED_SCENES = 500
CONDITIONS = [
    "",
    "dataset.turn_deg=90",
    "dataset.wearing=[sunglasses]",
    "dataset.wearing=[mask]",
    "dataset.wearing=[hand]",
    "dataset.sensor=structured_light dataset.room=true dataset.bystander=true",
    "dataset.sensor=time_of_flight dataset.turn_deg=90",
]


def faces(study: Study) -> None:
    rows = []
    for words in [""] if study.data else CONDITIONS:
        config = study.config("normalize=template", *words.split())
        records = config.dataset.records(study.data)
        found = load_faces(records, config.normalize, config.start(progress=True)).faces
        counts = [str(len(found)), str(int((~found.ok).sum())), str(int(found.doubtful.sum()))]
        rows.append([Cell(text) for text in (words or "defaults", *counts, *_shares_right(records, found))])
    header = ["Settings", "Scans", "Failed", "Doubtful", f"Nose within {NOSE_MM} mm", f"Pose within {POSE_DEG} degrees"]
    study.show(Table(header, rows, 1), "Finding faces", published=False)


def _shares_right(records: Sequence[Record], found: Faces) -> list[str]:
    """A scan that failed counts as wrong."""

    def truth(*names: str) -> np.ndarray:
        return np.array([[float(record.columns[name]) for name in names] for record in records])

    try:
        noses, angles = truth("nose_true_x", "nose_true_y", "nose_true_z"), truth("yaw", "pitch", "roll")
    except KeyError:
        return ["", ""]
    estimated = Rotation.from_euler("yxz", found.angles_deg.nan_to_num().numpy(), degrees=True)
    error_deg = np.degrees((estimated.inv() * Rotation.from_euler("yxz", angles, degrees=True)).magnitude())
    right = np.linalg.norm(found.nose.numpy() - noses, axis=1) < NOSE_MM, (error_deg < POSE_DEG) & found.ok.numpy()
    return [f"{100 * each.mean():.1f}%" for each in right]


def faceless(study: Study) -> None:
    config = study.config("normalize=template")
    scenes = []
    if study.data is None:
        simulator = Simulator(faceless=1, heads=getattr(config.dataset, "heads", None))
        for capture in simulator.captures(range(SIMULATED_SCENES)):
            scenes.append(Scan(torch.from_numpy(capture.points)))
    else:
        for record in config.dataset.records(study.data):
            scan = record.read()
            face = normalize([scan], config.normalize)
            below = scan.points @ face.pose[0, 1, :3] + face.pose[0, 1, 3] < BELOW_THE_CHIN_MM
            if face.ok[0] and below.any():
                scenes.append(Scan(scan.points[below]))
    found = normalize(scenes, config.normalize, config.device)
    counts = len(found), int(found.ok.sum()), int((found.ok & ~found.doubtful).sum())
    table = Table(["Scenes", "Accepted", "Accepted without doubt"], [[Cell(str(count)) for count in counts]], 0)
    study.show(table, "Scenes without a face", published=False)


def speed(study: Study) -> None:
    scans = [record.read() for record in study.config().dataset.records(study.data)]
    rows = []
    for pose in "hotelling", "template", "otsu":
        config = study.config(f"normalize={pose}")
        seconds = min(timeit.repeat(partial(normalize, scans, config.normalize, config.device), number=1, repeat=5))
        rows.append([Cell(pose), Cell(f"{len(scans) / seconds:.0f}")])
    study.show(Table(["normalize", "Scans a second"], rows, 1), "The best of five runs", published=False)


def main(argv: Sequence[str] | None = None) -> int:
    return command("finder", __doc__, {"faces": faces, "faceless": faceless, "speed": speed}, argv)


if __name__ == "__main__":
    sys.exit(main())
