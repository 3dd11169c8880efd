"""An average adult head from two tables: the horizontal sections of a smooth skull, and the features raised on it.

Millimetres; +x right, +y up, +z out of the face; the nose tip is the origin. The sizes were tuned so that the
surface lies close to the mean head of ICT-FaceKit (USC Institute for Creative Technologies).
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from facetorch.jit import exact_jit

Array = NDArray[np.float32]

# fmt: off
SECTIONS = {
    #                    y  front  half width  roundness (1 is an ellipse, less is squarer)
    "under the chin":  (-86,  -66,   0, 0.54),
    "jaw line":        (-82,  -36,  22, 0.59),
    "chin":            (-70,  -23,  43, 0.65),
    "lower lip":       (-52,  -24,  58, 0.68),
    "mouth":           (-33,  -21,  66, 0.71),
    "nose base":       (-14,  -24,  71, 0.64),
    "cheekbones":      (  5,  -27,  74, 0.58),
    "lower lids":      ( 24,  -32,  75, 0.61),
    "upper lids":      ( 43,  -26,  74, 0.70),
    "brows":           ( 63,  -25,  74, 0.78),
    "forehead":        ( 87,  -31,  73, 0.89),
    "hairline":        (114,  -49,  61, 1.00),
    "top":             (136,  -84,  36, 1.00),
    "crown":           (144, -125,   0, 1.00),
}

# Each feature is a bump centred on (x, y) and on its mirror image. It fades over `width` sideways and over `above` and
# `below`, its outer end climbs by `slant`, it stands `rise` out from the skull, and `edge` steepens its rim.
FEATURES = {
    #                    x     y  width  above  below  slant  rise  edge
    "nose":            ( 0.0,   5.0, 15.0, 28.0, 17.5,  0.0, 15.9, 0.6),
    "nose bridge":     ( 0.0,  19.5, 10.5, 17.0,  9.5,  0.0,  8.3, 0.0),
    "nose tip":        ( 0.0,  -0.5,  9.5, 13.5,  8.5,  0.0, 10.4, 0.5),
    "nostril wing":    (12.5,  -2.0,  6.5, 10.5,  5.0, -0.4,  7.6, 1.0),
    "eye socket":      (20.0,  37.0, 15.0, 12.0, 12.5,  0.3, -9.1, 0.0),
    "eye corner":      (51.0,  32.5,  9.5,  7.0,  9.5,  0.0, -2.3, 0.1),
    "eyeball":         (31.0,  35.5, 11.5,  7.0, 10.5,  0.0,  4.8, 0.1),
    "eye opening":     (32.0,  34.5, 12.0,  3.5,  3.5,  0.1, -1.3, 1.0),
    "brow":            (32.0,  52.5, 23.5, 16.0,  9.5, -0.1,  4.5, 0.0),
    "brow end":        (52.5,  48.0,  9.0, 11.5, 11.5,  0.0,  2.5, 0.0),
    "cheekbone":       (53.0,  10.0, 15.5, 16.0, 22.5,  0.0,  3.0, 0.0),
    "cheek":           (30.0,  -8.0, 14.0, 18.0, 18.0,  0.0,  0.3, 0.0),
    "smile line":      (22.0,  -9.5,  5.5,  9.5, 11.5,  0.0, -1.9, 0.0),
    "muzzle":          ( 0.0, -28.0, 21.0, 18.0, 21.0,  0.0,  6.9, 0.0),
    "philtrum":        ( 0.0, -21.5,  3.5,  6.0,  6.0,  0.0, -1.0, 0.0),
    "upper lip":       ( 8.5, -26.5, 13.0,  7.5,  4.0, -0.1,  2.5, 0.0),
    "mouth line":      ( 0.0, -34.5, 24.5,  2.0,  2.0,  0.0, -2.3, 1.0),
    "mouth corner":    (24.5, -38.0,  6.0,  5.5,  7.5,  0.0, -2.5, 0.0),
    "lower lip":       ( 0.0, -43.0, 20.5,  5.0,  6.0,  0.0,  3.9, 0.3),
    "chin fold":       ( 0.0, -51.5, 20.0,  6.0,  7.0,  0.0, -0.3, 0.0),
    "chin":            ( 0.0, -68.5, 22.0, 12.5, 10.5,  0.0,  2.0, 0.0),
}
# fmt: on

ROWS, COLUMNS = 170, 161
_ACROSS = np.linspace(-1, 1, COLUMNS, dtype=np.float32)
ANGLE = 1.25 * _ACROSS + 0.95 * _ACROSS**3  # of each column from straight ahead: fine on the face, coarse at the back
WIDEST_Z_MM = -125  # where each section is widest


def product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`a @ b` without BLAS, whose rounding varies with its threads; a scan's exact points seed its random choices."""
    total = np.zeros((len(a), b.shape[1]), np.result_type(a, b))
    _add_product(np.ascontiguousarray(a, total.dtype), np.ascontiguousarray(b, total.dtype), total)
    return total


@exact_jit
def _add_product(a: np.ndarray, b: np.ndarray, total: np.ndarray) -> None:
    whole = len(b) - len(b) % 4
    for i in range(len(a)):
        for j in range(0, whole, 4):  # four terms for each load and store of the total
            p, q, r, s = a[i, j], a[i, j + 1], a[i, j + 2], a[i, j + 3]
            rows = b[j : j + 4]
            for k in range(b.shape[1]):
                total[i, k] = total[i, k] + p * rows[0, k] + q * rows[1, k] + r * rows[2, k] + s * rows[3, k]
        for j in range(whole, len(b)):
            factor = a[i, j]
            for k in range(b.shape[1]):
                total[i, k] += factor * b[j, k]


def sculpt(sections: Array, features: Array) -> Array:
    """The head's vertices, [3, ROWS, COLUMNS], from the chin up and from -x to +x, given the two tables' numbers."""
    y, front, half_width, roundness = product(_spline(), sections).T[..., None]  # [ROWS, 1] each
    x, facing = half_width * np.sin(ANGLE), np.cos(ANGLE)
    ahead = facing.clip(0)
    z = WIDEST_Z_MM + (front - WIDEST_Z_MM) * (ahead**roundness + (facing - ahead))
    return np.stack([x, np.broadcast_to(y, x.shape), z + relief(x, y, features)])


@cache
def mean_head() -> Array:
    """[3, ROWS, COLUMNS], read-only. Expressions and skin are laid out on it, and follow its vertices to any head."""
    head = sculpt(table(SECTIONS), table(FEATURES))
    head.setflags(write=False)
    return head


def relief(x: Array, y: Array, bumps: Array) -> Array:
    """The sum of `bumps`, which are rows like those of `FEATURES`, over the front of a head. [ROWS, COLUMNS]."""
    y = y[:, :1]
    total = np.zeros_like(x)
    for x0, y0, width, above, below, slant, rise, edge in bumps.tolist():
        reach = 2.5 * abs(slant) * width
        rows = slice(*y[:, 0].searchsorted([y0 - 2.8 * below - reach, y0 + 2.8 * above + reach]))
        dx = x[rows] - x0
        dy = y[rows] - y0 - slant * dx
        squared = np.minimum((dx / width) ** 2 + np.maximum(dy / above, dy / -below) ** 2, 8)
        total[rows] += (rise if x0 else rise / 2) * np.exp(squared * (edge - 1 - edge * squared))
    return (total + total[:, ::-1]) * (4 * np.cos(ANGLE)).clip(0, 1)


@cache
def _spline() -> Array:
    """Catmull-Rom weights, [ROWS, sections], that pass a smooth curve through the sections."""
    count = len(SECTIONS)
    gap = np.abs(np.linspace(0, count - 1, ROWS)[:, None] - np.arange(-1, count + 1))
    weights = np.where(gap < 1, (1.5 * gap - 2.5) * gap**2 + 1, -0.5 * (gap - 1) * (gap - 2) ** 2 * (gap < 2))
    beyond = np.pad(np.eye(count), ((1, 1), (0, 0)), "reflect", reflect_type="odd")
    return product(weights, beyond).astype(np.float32)


def table(rows: dict) -> Array:
    return np.array(list(rows.values()), np.float32)
