"""A depth camera's view of a ball in front of a wall."""

import numpy as np

WIDTH, HEIGHT = 160, 120
CAMERA = {"width": WIDTH, "height": HEIGHT, "fx": 150, "fy": 151, "cx": 79, "cy": 61}
MATRIX = [[150, 0, 79], [0, 151, 61], [0, 0, 1]]
CENTRE, RADIUS = np.array([10, -5, 600]), 100


def ball(zoom=1.0, shift_mm=0, scale=1, wall=0):
    """Depth in whole mm and colour, through a lens `zoom` times as long, with `scale` times the pixels."""
    rows, columns = (np.indices((HEIGHT * scale, WIDTH * scale)) + 0.5) / scale - 0.5
    rays = np.dstack([(columns - 79) / 150 / zoom, (rows - 61) / 151 / zoom, np.ones(rows.shape)])
    centre = CENTRE + np.array([shift_mm, 0, 0])
    along, length = rays @ centre, (rays**2).sum(2)
    inside = along**2 - length * (centre @ centre - RADIUS**2)
    depth = np.where(inside > 0, (along - np.sqrt(inside.clip(0))) / length, wall)
    color = np.where(inside[..., None] > 0, (200, 140, 110), (90, 100, 120))
    return depth.round().astype(np.uint16), color.astype(np.uint8)


def points_of(depth):
    rows, columns = np.nonzero(depth)
    return np.stack([(columns - 79) / 150, (rows - 61) / 151, np.ones(len(rows))], 1) * depth[rows, columns, None]
