"""A simulated range camera: it poses a person, lights them, and measures them with a real scanner's faults."""

from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist
from typing import ClassVar

import numpy as np
import torch
from numpy.random import Generator
from pydantic import Field

from facetorch.datasets.synthetic.anatomy import COLUMNS, Array, mean_head
from facetorch.datasets.synthetic.body import AXIS_Z_MM, body
from facetorch.datasets.synthetic.expressions import express
from facetorch.datasets.synthetic.fields import field, normals
from facetorch.datasets.synthetic.person import colouring, hair_cover, head_shape
from facetorch.scan import Scan
from facetorch.settings import Settings

_DISTANCE_MM, _VIEW_HEIGHT_MM = 1500, 320
_FIRST_TURN_DEG = 8  # people face the camera for their first scan
_NECK = np.array([0, -45, AXIS_Z_MM], np.float32)[:, None, None]  # the head turns about this point
_PERSON, _DAY, _PLACE, _SENSOR = range(4)  # separate random streams, so that one setting changes one thing


@dataclass(frozen=True)
class Sitting:
    """One scan of one person."""

    subject: str
    take: int
    expression: str

    @property
    def name(self) -> str:
        return f"synthetic/{self.subject}_{self.take}_{self.expression}"

    @classmethod
    def named(cls, name: str) -> "Sitting":
        subject, take, expression = name.removeprefix("synthetic/").split("_")
        return cls(subject, int(take), expression)


class Scanner(Settings):
    """The `Reader` of synthetic scans. A scan depends only on these settings and on its name."""

    seed: int = Field(default=0, ge=0)
    resolution: int = Field(default=320, ge=64, le=2560)  # columns of a 4:3 range image; 640 is FRGC's size
    noise_mm: float = Field(default=0.25, ge=0, le=20)  # standard deviation of depth
    spikes: float = Field(default=0.001, ge=0, le=1)  # share of points thrown tens of mm off
    holes: float = Field(default=0.02, ge=0, le=0.9)  # share of the skin that is lost, in blobs; hair loses more
    turn_deg: float = Field(default=15, ge=0, le=90)  # largest yaw; pitch goes to 0.6 and roll to 0.4 of it

    stage_version: ClassVar[int] = 1

    def files(self, path: str, texture: str = "") -> list[Path]:
        return []

    def read(self, path: str, texture: str = "") -> Scan:
        from facetorch.datasets.synthetic.raster import draw

        sitting = Sitting.named(path)
        height, width = self.resolution * 3 // 4, self.resolution
        focal_px = height * _DISTANCE_MM / _VIEW_HEIGHT_MM
        depth, image = np.full((height, width), np.inf, np.float32), np.empty((height, width, 4), np.float32)
        for vertices, values in self._scene(sitting):
            draw(vertices, values, focal_px, depth, image)

        seen = np.flatnonzero(depth < np.inf)
        away, values = depth.take(seen), image.reshape(-1, 4).take(seen, 0)
        sensor = self._random(sitting, _SENSOR)
        away += self.noise_mm * sensor.standard_normal(len(seen), np.float32)
        colors = values[:, :3] + 0.008 * sensor.standard_normal((len(seen), 1), np.float32)
        spiked = sensor.random(len(seen), np.float32) < self.spikes
        away[spiked] += sensor.normal(0, 30, spiked.sum())

        row, column = np.divmod(seen.astype(np.int32), width)
        rays = (column - (width - 1) / 2) / focal_px, ((height - 1) / 2 - row) / focal_px, -1
        points = np.stack([ray * away for ray in rays], 1, dtype=np.float32)
        kept = values[:, 3] > 0
        return Scan(torch.from_numpy(points.compress(kept, 0)), torch.from_numpy(colors.compress(kept, 0).clip(0, 1)))

    def placement(self, sitting: Sitting) -> tuple[np.ndarray, np.ndarray]:
        """The truth, known without rendering: the nose tip in mm, and yaw, pitch and roll in degrees."""
        spread = self._random(sitting, _PLACE).uniform(-1, 1, (2, 3))
        turn_deg = self.turn_deg if sitting.take else min(self.turn_deg, _FIRST_TURN_DEG)
        return spread[0] * (30, 15, 100) + (0, 10, -_DISTANCE_MM), spread[1] * (1, 0.6, 0.4) * turn_deg

    def _scene(self, sitting: Sitting) -> list[tuple[Array, Array]]:
        """The head and the body as vertices [3, R, C] and values [4, R, C]: a colour, then above 0 if measurable."""
        person, day = self._random(sitting, _PERSON), self._random(sitting, _DAY)
        move, mouth = express(sitting.expression, day)
        head = head_shape(person) + move
        tip = _nose_tip(head)
        skin, hair = colouring(person, day)
        cover, thickness_mm = hair_cover(person, day)
        head += normals(head) * (thickness_mm + 0.3 * field(day, 25))
        head_colours = (skin + cover * (hair - skin)) * (1 - 0.85 * mouth)
        hole_level = -NormalDist().inv_cdf(self.holes) if self.holes else 100
        sound = hole_level - field(day, 8) - 1.5 * cover
        torso, torso_colours = body(skin.mean((1, 2), keepdims=True), day)

        nose, angles = self.placement(sitting)
        head, torso = _turned(head, *angles), _turned(torso, angles[0] / 2, 0, 0)
        shift = (nose - head[:, *tip]).astype(np.float32)[:, None, None]
        light = np.array([day.normal(0, 0.22), day.normal(0.2, 0.12), 1], np.float32)
        light *= day.uniform(0.3, 0.5) / np.linalg.norm(light)
        ambient = day.uniform(0.35, 0.55)
        scene = []
        for vertices, colours, unbroken in (head, head_colours, sound), (torso, torso_colours, 1):
            facing = normals(vertices)
            lit = colours * (ambient + np.einsum("i,irc->rc", light, facing).clip(0))
            measurable = np.minimum(unbroken, facing[2] - 0.15)  # nothing comes back from a grazing surface
            scene.append((vertices + shift, np.concatenate([lit, measurable[None]])))
        return scene

    def _random(self, sitting: Sitting, stream: int) -> Generator:
        take = 0 if stream == _PERSON else sitting.take
        return np.random.default_rng([stream, take, *sitting.subject.encode(), 256, self.seed])


def _nose_tip(head: Array) -> tuple[int, int]:
    """The row and column of the most forward vertex at the end of the nose."""
    low, high = mean_head()[1, :, 0].searchsorted([-8, 8])
    left = COLUMNS // 2 - 5
    window = head[2, low:high, left:-left]
    row, column = divmod(int(window.argmax()), window.shape[1])
    return low + row, left + column


def _turned(vertices: Array, yaw_deg: float, pitch_deg: float, roll_deg: float) -> Array:
    """Right-handed turns about y, then x, then z, through the neck."""
    angles = np.radians([yaw_deg, pitch_deg, roll_deg])
    (cy, cp, cr), (sy, sp, sr) = np.cos(angles), np.sin(angles)
    yaw = np.array([[cy, 0, sy], [0, 1, 0], [-sy, 0, cy]])
    pitch = np.array([[1, 0, 0], [0, cp, -sp], [0, sp, cp]])
    roll = np.array([[cr, -sr, 0], [sr, cr, 0], [0, 0, 1]])
    return np.einsum("ij,jrc->irc", (roll @ pitch @ yaw).astype(np.float32), vertices - _NECK) + _NECK
