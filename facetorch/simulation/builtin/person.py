"""What makes one person: the shape of the head and the marks on the skin, and how they look on one day."""

import numpy as np
from numpy.random import Generator

from facetorch.simulation.builtin.anatomy import ANGLE, FEATURES, SECTIONS, Array, mean_head, relief, sculpt, table
from facetorch.simulation.builtin.fields import field, mirrored_field

# fmt: off
# Patches of colour, placed like the anatomy's features, and painted in this order.
PAINT = {
    #                   x      y  width  above  below  slant opacity edge
    "stubble":     ( 0.0, -62.0, 52.0, 38.0, 40.0,  0.00, 0.25, 1.0),
    "flush":       (42.0,   0.0, 18.0, 16.0, 18.0,  0.00, 0.15, 0.0),
    "eye shadow":  (29.0,  33.0, 17.0,  9.0,  9.0,  0.00, 0.25, 0.3),
    "lips":        ( 0.0, -35.0, 22.0,  6.5,  9.0,  0.00, 0.65, 1.0),
    "mouth line":  ( 0.0, -34.5, 23.0,  1.0,  1.0,  0.00, 0.60, 1.0),
    "nostrils":    ( 9.0,  -8.5,  4.0,  1.8,  2.0,  0.20, 0.70, 0.6),
    "brows":       (31.0,  51.0, 19.0,  3.2,  3.0,  0.05, 0.75, 1.0),
    "lashes":      (32.0,  35.5, 13.0,  5.0,  4.0,  0.05, 0.80, 1.0),
    "eye whites":  (32.0,  34.8, 11.0,  3.0,  3.0,  0.05, 0.90, 1.0),
    "irises":      (31.5,  35.3,  4.5,  4.0,  4.0,  0.00, 1.00, 1.0),
}
# fmt: on

_LIGHT_SKIN, _DARK_SKIN = np.array([0.93, 0.74, 0.64]), np.array([0.42, 0.28, 0.21])
_FAIR_HAIR, _BLUE_EYES, _BROWN_EYES = (
    np.array([0.5, 0.36, 0.22]),
    np.array([0.2, 0.3, 0.4]),
    np.array([0.16, 0.09, 0.05]),
)


def head_shape(person: Generator) -> Array:
    """A neutral head, [3, ROWS, COLUMNS]: the tables' sizes are varied, then the whole is bent and scaled."""
    sections, features = table(SECTIONS), table(FEATURES)
    sections[1:-1, 1:] += person.normal(0, (0.6, 0.6, 0.01), (len(sections) - 2, 3))
    features[:, 2:5] *= person.lognormal(0, 0.055, (len(features), 3))
    features[:, 6] += person.normal(0, 0.35 + 0.05 * np.abs(features[:, 6]))
    head = sculpt(sections, features)

    ears = np.exp(-(np.minimum(((head[1] - 7) / 24) ** 2 + ((np.abs(ANGLE) - 1.7) / 0.16) ** 2, 4) ** 2))
    head[0] += person.uniform(9, 17) * np.sign(ANGLE) * ears
    girth = np.minimum(mean_head()[0].max(1, keepdims=True) / 65, 1) ** 2  # columns meet at the chin and the crown
    for size_mm, spread_mm in (100, (1.7, 1.8, 2.2)), (35, (0.6, 0.6, 0.5)):
        for axis, sign in enumerate((-1, 1, 1)):
            head[axis] += spread_mm[axis] * girth * mirrored_field(person, size_mm, sign)
    return head * (person.normal(1, 0.03) * person.normal(1, 0.025, (3, 1, 1))).astype(np.float32)


def colouring(person: Generator, day: Generator) -> tuple[Array, Array]:
    """The skin's colour, [3, ROWS, COLUMNS] in 0..1, and the hair's, [3, 1, 1]."""
    x, y, _ = mean_head()
    skin = _LIGHT_SKIN + person.random() ** 1.5 * (_DARK_SKIN - _LIGHT_SKIN)
    hair = _FAIR_HAIR * skin[0] * person.uniform(0.15, 0.9)
    rosy, iris = skin * (0.85, 0.55, 0.6), _BROWN_EYES + (skin[0] * person.random()) ** 3 * (_BLUE_EYES - _BROWN_EYES)
    inks = [hair, rosy, 0.6 * skin, rosy, 0.25 * rosy, 0.2 * skin, hair, 0.4 * hair, np.full(3, 0.8), iris]

    paint = table(PAINT)
    paint[:, 2:5] *= person.lognormal(0, 0.1, (len(paint), 3))
    paint[:, 6] *= person.uniform(0.7, 1.2, len(paint))
    brows = list(PAINT).index("brows")
    paint[brows, [1, 5]] += person.normal(0, (1.5, 0.07))
    paint[0, 6] *= person.integers(2) * day.uniform(0.5, 1.5)

    mottle = 1 + 0.035 * mirrored_field(person, 18) + 0.05 * field(person, 9) + 0.012 * field(day, 8)
    moles = (field(person, 3.5) - 2.7).clip(0, 0.45)
    colours = _planes(skin) * np.ones_like(x)
    for patch, ink in zip(paint, inks, strict=True):
        colours += (_planes(ink) - colours) * np.minimum(relief(x, y, patch[None]), 1)
    return colours * (mottle - moles), _planes(hair)


def hair_cover(person: Generator, day: Generator) -> tuple[Array, Array]:
    """Where the hair is, in 0..1, and its thickness in mm; [ROWS, COLUMNS] each. Some days it falls on the brow."""
    hairline_mm = person.uniform(85, 108) - 32 * day.random() ** 3
    sides_mm = person.uniform(60, 140) * (np.abs(ANGLE) - 0.9).clip(0) ** 1.5
    cover = ((mean_head()[1] - hairline_mm + sides_mm + 4 * field(day, 60, 28)) / 8).clip(0, 1)
    return cover, cover * (person.uniform(5, 13) + 2 * field(day, 35) + 0.7 * field(day, 40, 6))


def _planes(colour: np.ndarray) -> Array:
    return colour.astype(np.float32)[:, None, None]
