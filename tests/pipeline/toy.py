"""Cheap channels that can be made to misbehave, and a tiny data set on disk."""

import csv
import os
import signal
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch

from facetorch import Channel, Features
from facetorch.datasets import Auto
from facetorch.methods.method import Method


class Heights(Channel):
    """Every `step`-th height. TOY_DIE_AT=n kills the process at its n-th comparison."""

    step: int = 8
    power: float = 2
    fault: str = ""

    unused_by_describe: ClassVar = ("power",)
    comparisons: ClassVar = [0]

    def describe(self, faces, fitted):
        if self.fault == "raise":
            raise RuntimeError("no features today")
        if self.fault == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.fault == "late" and Path("time is short").exists():
            os.kill(os.getpid(), signal.SIGUSR2)  # as Slurm does before the time limit
        heights = (faces.depth - fitted.get("mean", 0))[:, :: self.step, :: self.step]
        return Features(heights.flatten(1)[:, None], faces.ok[:, None])

    def compare(self, probes, gallery):
        self.comparisons[0] += 1
        if self.comparisons[0] == int(os.environ.get("TOY_DIE_AT", 0)):
            os.kill(os.getpid(), signal.SIGKILL)
        distances = ((probes.values - gallery.values[:, 0]).abs() ** self.power).mean(2)
        return distances.masked_fill(~(probes.mask & gallery.mask.T), torch.nan)


class Centred(Heights):
    unused_by_fit: ClassVar = ("step", "power")

    def fit(self, training):
        return {"mean": torch.cat([training.gallery.depth, training.train.depth]).mean(0)}


class Shades(Heights):
    needs_texture: ClassVar = True
    store_features: ClassVar = True

    def describe(self, faces, fitted):
        return Features(faces.grey[:, :: self.step, :: self.step].flatten(1)[:, None], faces.textured[:, None])


class Uphill(Heights):
    symmetric: ClassVar = False

    def compare(self, probes, gallery):
        return (probes.values - gallery.values[:, 0]).relu().mean(2)


TOY = Method(shape=Centred(), texture=Shades(), fusions=("fused", "fused_paper"))


def write_ply(path, points, colors=None):
    fields = [f"float {axis}" for axis in "xyz"] + [
        f"uchar {c}" for c in ("red", "green", "blue") if colors is not None
    ]
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(points)}"]
    header += [f"property {field}" for field in fields] + ["end_header\n"]
    body = [points.numpy().view(np.uint8)] + ([] if colors is None else [(colors * 255).byte().numpy()])
    path.write_bytes("\n".join(header).encode() + np.hstack(body).tobytes())


def write_people(folder):
    """Three people with three scans each, the first in the gallery."""
    rows = []
    for record in Auto(people=3, resolution=200).records(None):
        scan, name = record.read(), f"{record.subject[-1]}{len(rows) % 3}.ply"
        write_ply(folder / name, scan.points, scan.colors)
        rows.append({"path": name, "subject": record.subject, "role": record.role, "expression": record.expression})
    write_manifest(folder, rows)


def read_manifest(folder):
    with Path(folder, "manifest.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def write_manifest(folder, rows):
    with Path(folder, "manifest.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list({name: None for row in rows for name in row}))
        writer.writeheader()
        writer.writerows(rows)


def assert_same_scores(run, other, **tolerance):
    assert run.scores.channels.keys() == other.scores.channels.keys()
    assert torch.equal(run.scores.mask.cpu(), other.scores.mask.cpu())
    for name, matrix in run.scores.channels.items():
        tolerance = tolerance or {"rtol": 0, "atol": 0}
        torch.testing.assert_close(matrix.cpu(), other.scores.channels[name].cpu(), equal_nan=True, **tolerance)


def computed(run):
    return {stage: count for stage, count in run.info["work"]["computed"].items() if stage not in ("sizes", "copies")}
