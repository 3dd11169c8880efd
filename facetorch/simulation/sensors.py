"""What range sensors do to a perfect picture: blur, noise, steps, holes, shadows and stray points."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

import numpy as np
from numpy.random import Generator

from facetorch.simulation.meshes import Array
from facetorch.simulation.render import Camera, Picture

SensorKind = Literal["laser", "structured_light", "time_of_flight"]

EDGE_MM = 12  # a blur that moves a pixel further than this has crossed from one surface to another
SPIKE_MM = 30  # RMS
HOLE_MM = 8  # across


@dataclass(frozen=True)
class Sensor:
    """The defaults are a good laser scanner's."""

    distance_mm: float = 1500  # from the face
    spacing_mm: float = 4 / 3  # between points on the face
    blur_px: float = 0  # the standard deviation of the lens's or the stereo matcher's blur
    noise_mm: float = 0.25  # the standard deviation of each pixel's own error
    ripple_mm: float = 0  # that of an error which neighbouring pixels share
    ripple_px: float = 3  # how wide those ripples are
    hair_noise_mm: float = 0  # further noise on hair, which returns little light
    step_mm: float = 0  # depths are rounded to this
    spikes: float = 0.001  # the share of points that are thrown far off
    holes: float = 0.02  # the share of the skin that is lost, in blobs; hair loses more
    grazing: float = 0.15  # surfaces that face the sensor less than this return nothing
    baseline_mm: float = 0  # from the camera to the projector, which casts shadows
    flying: float = 0  # the share of pixels on an outline that float between the two surfaces
    slant_mm: float = 0  # a surface seems this much further away when it is seen edge-on, as stray light makes it

    @classmethod
    def random(cls, kind: SensorKind, random: Generator) -> "Sensor":
        """One from the range of that kind's products."""
        between = random.uniform
        if kind == "laser":
            return cls(
                distance_mm=between(800, 3000),
                spacing_mm=between(1.2, 2.2),
                noise_mm=between(0.05, 0.6),
                spikes=0.006 * random.random() ** 2,
                holes=0.08 * random.random() ** 3,
                grazing=between(-0.1, 0.3),
                baseline_mm=between(-250, 250) * (random.random() < 0.3),
            )
        if kind == "structured_light":
            distance_mm = between(300, 1200)
            far = distance_mm / 800
            return cls(
                distance_mm=distance_mm,
                spacing_mm=max(1.4, distance_mm / between(300, 620)),
                blur_px=between(0.5, 2),
                noise_mm=between(0.1, 1.2) * far,
                ripple_mm=between(0.2, 1.8) * far,
                ripple_px=between(2, 7),
                hair_noise_mm=between(0, 2),
                step_mm=between(0.2, 3) * far**2,
                spikes=0.001 * random.random() ** 3,
                holes=0.06 * random.random() ** 3,
                grazing=between(0.05, 0.4),
                baseline_mm=between(-95, 95),
                flying=0.5 * random.random() ** 3,
            )
        distance_mm = between(550, 1100) if random.random() < 0.8 else between(1100, 1800)
        return cls(
            distance_mm=distance_mm,
            spacing_mm=distance_mm / between(330, 420),
            blur_px=between(0.4, 1.2),
            noise_mm=between(0.6, 2.4),
            ripple_mm=between(0, 1),
            ripple_px=between(2, 10),
            hair_noise_mm=2 + 25 * random.random() ** 6,
            step_mm=float(random.choice([1, 1, 2, 4, 4, 8])),
            spikes=0.002 * random.random() ** 3,
            holes=0.02 * random.random() ** 4,
            grazing=between(-0.2, 0.2),
            flying=between(0.2, 1),
        )

    def measure(self, picture: Picture, camera: Camera, random: Generator) -> tuple[Array, Array]:
        """The flat indices [N] of the pixels that it measures, and their distances [N]."""
        seen = np.isfinite(picture.distance)
        distance = np.where(seen, picture.distance, np.float32(0))
        if self.slant_mm:
            distance += np.float32(self.slant_mm) * (1 - picture.facing) * seen
        kept = seen & (picture.facing > self.grazing)
        if self.holes:
            blobs = _ripples(random, seen.shape, HOLE_MM / self.spacing_mm)
            kept &= blobs + 1.5 * picture.hair < -NormalDist().inv_cdf(self.holes)
        if self.baseline_mm:
            kept &= ~self._shadows(picture.distance, camera)
        if self.blur_px:
            distance, lost = self._blurred(distance, seen, random)
            kept &= ~lost
        if self.ripple_mm:
            distance += np.float32(self.ripple_mm) * _ripples(random, seen.shape, self.ripple_px)

        pixels = np.flatnonzero(kept)
        distances = distance.take(pixels)
        noise_mm = self.noise_mm + self.hair_noise_mm * picture.hair.take(pixels)
        distances += noise_mm * random.standard_normal(len(pixels), np.float32)
        spiked = random.random(len(pixels), np.float32) < self.spikes
        distances[spiked] += random.normal(0, SPIKE_MM, spiked.sum())
        if self.step_mm:
            distances = np.round(distances / self.step_mm) * self.step_mm
        return pixels, distances.astype(np.float32)

    def _shadows(self, distance: Array, camera: Camera) -> Array:
        """Pixels that something earlier in their row hides from the projector."""
        order = slice(None, None, 1 if self.baseline_mm > 0 else -1)
        disparity = np.float32(abs(self.baseline_mm) * camera.focal_px) / distance[:, order]
        column = np.arange(camera.width, dtype=np.float32) + disparity  # in the projector's image
        return (np.maximum.accumulate(column, 1) > column + 0.5)[:, order]

    def _blurred(self, distance: Array, seen: Array, random: Generator) -> tuple[Array, Array]:
        """The blurred distances, and the pixels on outlines that are lost."""
        total, weight = _blur(np.stack([distance, seen.astype(np.float32)]), self.blur_px)
        blurred = total / np.maximum(weight, 1e-3)
        mixed = np.abs(blurred - distance) > EDGE_MM
        outline = seen & (weight < 0.8)
        flying = random.random(seen.shape, np.float32) < self.flying
        blurred[outline & flying] += random.exponential(25, np.count_nonzero(outline & flying))
        return np.where(mixed & ~flying, distance, blurred), outline & ~flying


# Much like a Minolta Vivid at half its resolution, a RealSense D415 and a Kinect v2.
TYPICAL: dict[SensorKind, Sensor] = {
    "laser": Sensor(),
    "structured_light": Sensor(
        distance_mm=650,
        spacing_mm=1.5,
        blur_px=1.2,
        noise_mm=0.4,
        ripple_mm=0.8,
        ripple_px=4,
        step_mm=1,
        spikes=0,
        holes=0.005,
        grazing=0.25,
        baseline_mm=55,
    ),
    "time_of_flight": Sensor(
        distance_mm=850,
        spacing_mm=2.3,
        blur_px=0.8,
        noise_mm=1.4,
        ripple_mm=0.4,
        hair_noise_mm=3,
        step_mm=1,
        spikes=0.0002,
        holes=0,
        grazing=0.05,
        flying=0.6,
    ),
}


def _blur(images: Array, sigma_px: float) -> Array:
    """Nearly Gaussian, from repeats of a three-tap filter. [..., H, W]."""
    repeats = int(np.ceil(sigma_px**2 / 0.6))
    side = np.float32(sigma_px**2 / repeats / 2)
    for _ in range(repeats):
        images[..., 1:-1] += side * (images[..., 2:] + images[..., :-2] - 2 * images[..., 1:-1])
        images[..., 1:-1, :] += side * (images[..., 2:, :] + images[..., :-2, :] - 2 * images[..., 1:-1, :])
    return images


def _ripples(random: Generator, shape: tuple[int, ...], width_px: float) -> Array:
    """Smooth noise of unit variance: random values `width_px` apart, interpolated."""
    field = random.standard_normal([int(side / width_px) + 2 for side in shape], np.float32)
    for side in shape:
        place = np.arange(side, dtype=np.float32) / np.float32(width_px)
        before = np.minimum(place.astype(int), len(field) - 2)
        angle = ((place - before).astype(np.float32) * np.float32(np.pi / 2))[:, None]
        field = (np.cos(angle) * field[before] + np.sin(angle) * field[before + 1]).T
    return field
