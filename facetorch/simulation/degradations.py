"""What a worse sensor, or something in front of the face, would have made of points that are already measured.

Points are [N, 3] in mm, with a nose tip at the origin. They are seen from far along +z.
"""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from facetorch.simulation.meshes import Array, Mesh, translation
from facetorch.simulation.render import Camera, Light, Picture, render
from facetorch.simulation.sensors import Sensor

FAR_MM = 20_000  # from the camera, whose rays are then parallel over a face
COVER_WINDOW_MM, COVER_PIXEL_MM = 320, 0.5  # of the picture of an occluder
LAYER_MM = 30  # along one ray, points further apart than this lie on different surfaces
LEAST_LAYER = 0.25  # of the points of a ray's fullest surface; fewer are strays


def depth_noise(count: int, noise_mm: float, random: Generator) -> Array:
    """The errors [count] of a sensor whose only fault is its noise."""
    sensor = Sensor(noise_mm=noise_mm, spikes=0, holes=0)
    zeros = np.zeros((1, count), np.float32)
    wall = Picture(distance=zeros + 1, facing=zeros + 1, skin=zeros, hair=zeros, color=None)
    _, distances = sensor.measure(wall, _camera(sensor.spacing_mm), random)
    return distances - 1


def coarser(points: Array, spacing_mm: float, random: Generator) -> Array:
    """The indices of the points that a sensor with rays `spacing_mm` apart measures: for each ray, the nearest to it.

    A ray keeps one point of each surface that it crosses, so a whole head does not lose its far side.
    """
    places = points[:, :2] / spacing_mm + random.random(2)
    rays = places.round()
    order = np.lexsort((points[:, 2], *rays.T))
    rays, off_ray = rays[order], np.square(places - rays).sum(1)[order]
    new_ray = np.r_[True, (rays[1:] != rays[:-1]).any(1)]
    new_layer = new_ray | np.r_[True, np.diff(points[order, 2]) > LAYER_MM]

    starts = np.flatnonzero(new_layer)
    nearest = np.lexsort((off_ray, new_layer.cumsum()))[starts]
    sizes, first_of_ray = np.diff(starts, append=len(points)), new_ray[starts]
    fullest = np.maximum.reduceat(sizes, np.flatnonzero(first_of_ray))[first_of_ray.cumsum() - 1]
    return np.sort(order[nearest[sizes >= LEAST_LAYER * fullest]])


def cover(points: Array, occluder: Sequence[Mesh], slack_mm: float) -> tuple[Array, Array, Array]:
    """The indices [M] of the points that `occluder` hides, and its height [M] and colour [M, 3] over each.

    It also hides those up to `slack_mm` in front of it, as a mask does a nose that is longer than it was made for.
    """
    camera = _camera(COVER_PIXEL_MM)
    picture = render([mesh.moved(translation((0, 0, -FAR_MM))) for mesh in occluder], camera, Light())
    assert picture.color is not None
    inside = np.flatnonzero((np.abs(points[:, :2]) < COVER_WINDOW_MM / 2 - COVER_PIXEL_MM).all(1))
    columns, rows = (camera.centre_px + points[inside, :2] / (COVER_PIXEL_MM, -COVER_PIXEL_MM)).round().astype(int).T
    heights = FAR_MM - picture.distance[rows, columns]
    hidden = heights > points[inside, 2] - slack_mm
    return inside[hidden], heights[hidden], picture.color[:, rows[hidden], columns[hidden]].T.clip(0, 1)


def _camera(spacing_mm: float) -> Camera:
    return Camera.framing(np.array([0, 0, -FAR_MM]), COVER_WINDOW_MM, COVER_WINDOW_MM, spacing_mm)
