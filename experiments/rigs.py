"""Simulated scans in which different people share a scanner and a defect, down to the very same mask or hand."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from facetorch.datasets import Record
from facetorch.scan import Scan
from facetorch.settings import Settings
from facetorch.simulation import scenes
from facetorch.simulation.heads import BuiltInHeads
from facetorch.simulation.ict import Clone, load_ict
from facetorch.simulation.meshes import Array
from facetorch.simulation.occluders import OCCLUDERS, with_beard
from facetorch.simulation.render import Camera, Light
from facetorch.simulation.sensors import Sensor, SensorKind

SCANNERS: tuple[SensorKind, ...] = ("laser", "structured_light", "time_of_flight")
WORN = (*OCCLUDERS, "beard")
EXPRESSIONS = ("laugh", "surprise", "puff")

# Each takes points [N, 3] in mm from the nose tip and their colours [N, 3] in 0..1, and returns both.
FAULTS: dict[str, Callable[[Array, Array], tuple[Array, Array]]] = {
    "grey": lambda points, colors: (points, 0.5 + 0.01 * colors),
    "overexposed": lambda points, colors: (points, 2.5 * colors),
    "dark": lambda points, colors: (points, 0.08 * colors),
    "stripes": lambda points, colors: (points, colors * (0.7 + 0.3 * np.sin(points[:, :1] / 3))),
    "chessboard": lambda points, colors: (points, 0.2 + 0.6 * (points[:, :2] // 15).sum(1)[:, None].repeat(3, 1) % 1.2),
    "side_light": lambda points, colors: (points, colors * (0.8 + 0.6 * np.tanh(points[:, :1] / 15))),
    "small": lambda points, colors: (0.8 * points, colors),
    "slightly_small": lambda points, colors: (0.9 * points, colors),
    "large": lambda points, colors: (1.15 * points, colors),
    "wide": lambda points, colors: (points * (1.12, 1, 1), colors),
    "flat": lambda points, colors: (points * (1, 1, 0.8), colors),
    "waves": lambda points, colors: (points + np.sin(points[:, 1:2] / 4) * (0, 0, 1.5), colors),
    "upper_half": lambda points, colors: (points[points[:, 1] > 0], colors[points[:, 1] > 0]),
    "left_half": lambda points, colors: (points[points[:, 0] > -10], colors[points[:, 0] > -10]),
}
DEFECTS = (*WORN, *EXPRESSIONS, "profile", *FAULTS)


class Rig(Settings):
    """One scanner, one lamp and one defect. `seed` chooses them from their kinds."""

    scanner: SensorKind = "laser"
    defect: str = ""  # one of DEFECTS
    seed: int = 0
    heads: Clone | None = None  # a clone of ICT-FaceKit, in place of the built-in generator
    turn_deg: float = 6  # the standard deviation of yaw and pitch

    def records(self, people: range, takes: range = range(1)) -> list[Record]:
        return [Record(f"rig/{person}_{take}", str(person), self) for person in people for take in takes]

    def files(self, path: str, texture: str = "") -> list[Path]:
        return []

    def read(self, path: str, texture: str = "") -> Scan:
        person, take = map(int, path.removeprefix("rig/").split("_"))
        shared, day = np.random.default_rng([1, self.seed]), np.random.default_rng([2, self.seed, person, take])
        sensor = Sensor.random(self.scanner, shared)
        light = Light((shared.normal(0, 0.1), shared.normal(0.1, 0.05), 0.4), shared.uniform(0.35, 0.55))

        model = BuiltInHeads() if self.heads is None else load_ict(self.heads)
        expression = self.defect if self.defect in EXPRESSIONS else "neutral"
        head = model.head(np.random.default_rng([3, person]), day, expression, colored=True)
        if self.defect == "beard":
            head = with_beard(head, shared)
        nose = np.array([0, 0, -sensor.distance_mm]) + day.normal(0, 15, 3)
        angles = day.normal(0, self.turn_deg, 3) * (1, 1, 0.5) + (70 * (self.defect == "profile"), 0, 0)
        sitter = scenes.person(head, nose, angles.tolist(), day)
        if self.defect in OCCLUDERS:
            worn = [mesh.moved(sitter.pose) for mesh in OCCLUDERS[self.defect](shared)]
            sitter = replace(sitter, meshes=[*sitter.meshes, *worn])

        camera = Camera.framing(nose - (0, 10, 70), 280, 330, sensor.spacing_mm)
        capture = scenes.capture([sitter], [], camera, sensor, day, light)
        points, colors = capture.points - nose, np.asarray(capture.colors)
        if self.defect in FAULTS:
            points, colors = FAULTS[self.defect](points, colors)
        return Scan.from_arrays(points + nose, colors.clip(0, 1))
