"""Expressions as mixtures of muscle actions, after the Facial Action Coding System."""

from functools import cache

import numpy as np
from numpy.random import Generator

from facetorch.simulation.builtin.anatomy import Array, mean_head, relief
from facetorch.simulation.builtin.fields import mirrored_field

# fmt: off
# Each action moves the skin round (x, y) and its mirror image outwards, up and forwards, in mm.
ACTIONS = {
    #                     x    y  width above below  out    up  forward
    "inner brow raise": (14,  54,  16,   26,   9,   0.0,  6.0,  0.0),
    "outer brow raise": (42,  53,  16,   24,   9,   0.0,  6.0,  0.5),
    "brow lower":       (17,  51,  18,   16,   9,  -3.0, -4.5,  2.0),
    "squint":           (33,  27,  15,    5,  10,   0.0,  2.5,  1.0),
    "cheek raise":      (39,   3,  20,   20,  22,   2.0,  5.0,  5.0),
    "cheek puff":       (39, -28,  21,   24,  24,   7.0,  0.0,  8.0),
    "nose wrinkle":     (16,   2,  12,   24,  14,   1.0,  4.5,  1.5),
    "upper lip raise":  (11, -26,  16,   14,   7,   0.0,  3.5,  1.5),
    "smile":            (29, -34,  18,   19,  19,   8.0,  8.5, -7.0),
    "frown":            (26, -38,  13,   13,  17,   1.5, -5.5, -1.0),
    "pucker":           (13, -35,  17,   14,  14,  -4.0,  0.0,  5.0),
    "chin raise":       ( 0, -56,  24,   16,  19,   0.0,  4.0,  4.5),
}
# fmt: on

EXPRESSIONS: dict[str, dict[str, float]] = {
    "neutral": {},
    "smile": {"smile": 0.9, "cheek raise": 0.8, "squint": 0.5, "upper lip raise": 0.3},
    "laugh": {"smile": 1.0, "cheek raise": 1.0, "squint": 0.9, "upper lip raise": 0.5, "jaw drop": 0.5},
    "surprise": {"jaw drop": 0.8, "inner brow raise": 1.0, "outer brow raise": 1.0},
    "disgust": {"nose wrinkle": 1.0, "brow lower": 0.9, "upper lip raise": 0.8, "squint": 0.7, "cheek raise": 0.4},
    "puff": {"cheek puff": 1.0, "pucker": 0.5},
    "sad": {"frown": 1.0, "inner brow raise": 0.7, "chin raise": 0.9, "brow lower": 0.3},
}

_MOUTH_Y_MM, _MOUTH_HALF_WIDTH_MM = -34.5, 22
_HINGE_Y_MM, _HINGE_Z_MM, _JAW_RADIANS = 10, -115, 0.2


def express(expression: str, random: Generator) -> tuple[Array, Array]:
    """How far each vertex moves, [3, ROWS, COLUMNS], and where the open mouth is, [ROWS, COLUMNS] in 0..1."""
    wanted = np.array([EXPRESSIONS[expression].get(name, 0) for name in (*ACTIONS, "jaw drop")])
    weights = wanted * random.uniform(0.7, 1.2) * random.uniform(0.75, 1.2, len(wanted))
    weights[:-1] += random.normal(0, 0.08, len(ACTIONS))  # nobody holds quite the same neutral face twice
    moves, mouth = _moves()
    unevenness = 1 + 0.15 * mirrored_field(random, 50) + random.normal(0, 0.002) * mean_head()[0]
    move = np.einsum("a,airc->irc", weights.astype(np.float32), moves) * unevenness
    if EXPRESSIONS[expression]:  # tension spreads beyond the muscles that act, most in the lower face
        move[2] += mirrored_field(random, 40) * (1 - mean_head()[1] / 60).clip(0.3, 1.5)
    return move, (mouth * float(4 * weights[-1])).clip(0, 1)


@cache
def _moves() -> tuple[Array, Array]:
    """Every action at full strength with the jaw drop last, [A + 1, 3, ROWS, COLUMNS], and the gap between the lips."""
    x, y, z = mean_head()
    moves = []
    for *place, out, up, forward in ACTIONS.values():
        reach = relief(x, y, np.array([[*place, 0, 1, 0]]))
        moves.append([reach * out * np.tanh(x / 12), reach * up, reach * forward])

    # The jaw turns about its hinge. The lips part along a line, and beyond their corners the cheeks stretch.
    softness_mm = 1.2 + 0.55 * np.logaddexp(0, np.abs(x) - _MOUTH_HALF_WIDTH_MM + 6)
    jaw = 0.5 + 0.5 * np.tanh((_MOUTH_Y_MM - y) / softness_mm)
    mouth = 4 * jaw * (1 - jaw) * np.exp(-((x / _MOUTH_HALF_WIDTH_MM) ** 4)) * (z > _HINGE_Z_MM)
    turn = _JAW_RADIANS * jaw * ((z - _HINGE_Z_MM) / 30).clip(0, 1)
    moves.append([0 * x, turn * (_HINGE_Z_MM - z), turn * (y - _HINGE_Y_MM) - 14 * mouth])
    return np.array(moves, np.float32), mouth
