"""Several scans of each simulated person, by any sensor and on different days, for learning who is who."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from facetorch.simulation.heads import HeadModel
from facetorch.simulation.meshes import Array, transformed
from facetorch.simulation.occluders import with_beard
from facetorch.simulation.render import Camera
from facetorch.simulation.scenes import capture, person
from facetorch.simulation.sensors import Sensor, SensorKind

SENSORS: dict[SensorKind, float] = {"laser": 0.25, "structured_light": 0.15, "time_of_flight": 0.6}
# What hides a part of the face, and in which share of the scans. `cut` is the edge of the sensor's view.
COVERS = {"none": 0.73, "mask": 0.08, "sunglasses": 0.04, "glasses": 0.04, "hand": 0.04, "hat": 0.02, "cut": 0.05}
BEARDED, LONG_HAIRED = 0.15, 0.2  # shares of the people
SLANT_MM = (8, 30)  # of time-of-flight cameras; RAP3DF's Kinect v2 has about 20
FINEST_MM = 1.6  # closer points would cost time, and change nothing at the descriptor's resolution


def portrait(model: HeadModel, seed: int, who: int, take: int) -> Array:
    """The points [N, 3] of a scan, in mm. Take 0 is a plain, frontal laser scan."""
    shape_seed, hair_seed = np.random.SeedSequence([seed, who]).spawn(2)
    looks, day = np.random.default_rng(hair_seed), np.random.default_rng([seed, who, take + 1])
    is_plain = take == 0

    expression = "neutral" if is_plain or day.random() < 0.4 else str(day.choice(model.expressions[1:]))
    head = model.head(np.random.default_rng(shape_seed), day, expression, colored=False)
    cover = "none" if is_plain else str(day.choice(list(COVERS), p=list(COVERS.values())))
    wearing = [cover, "long_hair"] if looks.random() < LONG_HAIRED else [cover]
    if looks.random() < BEARDED:
        head = with_beard(head, looks)

    sensor = Sensor.random("laser", day) if is_plain else _sensor(day)
    sensor = replace(sensor, spacing_mm=max(sensor.spacing_mm, FINEST_MM))
    nose = sensor.distance_mm * np.array([*day.normal(0, 0.04, 2), -1])
    angles_deg = day.normal(0, (6, 6, 3)) if is_plain else _angles(day)
    sitter = person(head, nose, angles_deg.tolist(), day, wearing)
    camera = Camera.framing((sitter.pose @ (0, 0, -60, 1))[:3], 230, 270, sensor.spacing_mm)
    points = capture([sitter], [], camera, sensor, day).points

    # No camera is calibrated exactly, and its depths least of all.
    stretch = day.normal(1, (0.003 if is_plain else 0.008, 0.01 if is_plain else 0.04))[[0, 0, 1]]
    points = ((points - nose) * stretch + nose).astype(np.float32)
    if cover == "cut":
        points = points[_in_view(transformed(np.linalg.inv(sitter.pose), points), day)]
    return points


def _sensor(day: Generator) -> Sensor:
    kind = list(SENSORS)[day.choice(len(SENSORS), p=list(SENSORS.values()))]
    slant_mm = day.uniform(*SLANT_MM) if kind == "time_of_flight" else day.normal(0, 1)
    return replace(Sensor.random(kind, day), slant_mm=slant_mm)


def _angles(day: Generator) -> Array:
    """Yaw, pitch and roll in degrees: nearly frontal, turned aside, or nodding."""
    spreads = (9, 8, 5), (42, 10, 6), (10, 27, 7)
    return day.normal(0, spreads[day.choice(3, p=[0.35, 0.4, 0.25])]).clip((-85, -52, -30), (85, 52, 30))


def _in_view(points: Array, day: Generator) -> Array:
    """Which of `points` [N, 3], in the head's own axes, lie on one side of an edge: most often the upper one."""
    angle = day.normal(0, 0.1) if day.random() < 0.6 else day.uniform(0, 2 * np.pi)
    return points[:, 0] * np.sin(angle) + points[:, 1] * np.cos(angle) > day.uniform(-30, 10)
