"""The neck and shoulders, which a nose detector has to ignore."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from facetorch.simulation.meshes import Array, Mesh, sheet

# fmt: off
_SECTIONS = np.array([
    #   y  front  half width
    (-260,  -20, 225),  # chest
    (-190,  -58, 205),  # shoulders
    (-160,  -80, 150),
    (-135,  -92,  82),  # collar
    (-110,  -86,  57),
    ( -85,  -72,  54),  # throat
    ( -30,  -75,  52),  # inside the head
], np.float32)
# fmt: on

ROWS, COLUMNS = 48, 49
AXIS_Z_MM = -135


def body(skin: Array, day: Generator) -> Mesh:
    """A neck of the colour `skin` [3], in a creased shirt."""
    heights, fronts, half_widths = _SECTIONS.T
    y, angle = np.meshgrid(np.linspace(heights[0], heights[-1], ROWS), np.linspace(-2, 2, COLUMNS), indexing="ij")
    x = np.interp(y, heights, half_widths) * np.sin(angle)
    shirt = ((day.uniform(-135, -110) - 25 * np.cos(angle) - y) / 4).clip(0, 1)
    waves = day.normal(0, 0.06, (2, 6, 1, 1))
    creases = np.sin(waves[0] * x + waves[1] * y + day.uniform(0, 2 * np.pi, (6, 1, 1))).sum(0)
    depth = np.interp(y, heights, fronts) - AXIS_Z_MM + shirt * (day.uniform(3, 16) + 1.8 * creases)
    colours = skin + shirt.reshape(-1, 1) * (day.uniform(0.1, 0.7, 3) - skin)
    return replace(sheet(x, y, AXIS_Z_MM + depth * np.cos(angle)), color=colours)
