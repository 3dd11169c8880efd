"""The ways to read a file's units and axes, and the order in which to try them."""

from dataclasses import dataclass

import numpy as np

from facetorch.normalize.cloud import Cloud
from facetorch.normalize.settings import Normalize
from facetorch.normalize.units import DEPTH_STEPS_MM, UNITS_MM, plausible_units

DIRECTIONS = {sign + name: np.eye(3)[i] * int(f"{sign}1") for i, name in enumerate("xyz") for sign in ("", "-")}
Y_UP, CAMERA = ("y", "z"), ("-y", "-z")
USUAL_AXES = [Y_UP, CAMERA, ("z", "-y"), ("z", "y"), ("y", "-z"), ("z", "-x"), ("z", "x")]
# (up, front). `Faces.view` is an index into this.
AXES = list(
    dict.fromkeys(USUAL_AXES + [(up, front) for up in DIRECTIONS for front in DIRECTIONS if up[-1] != front[-1]])
)
ROTATIONS = [np.stack([np.cross(DIRECTIONS[u], DIRECTIONS[f]), DIRECTIONS[u], DIRECTIONS[f]]) for u, f in AXES]


@dataclass(frozen=True)
class View:
    """One way to read a cloud."""

    axes: int  # an index into `AXES`
    unit_mm: float

    @property
    def matrix(self) -> np.ndarray:
        """[4, 4]: from the cloud to mm, with y up and z to the front."""
        matrix = np.eye(4)
        matrix[:3, :3] = ROTATIONS[self.axes] * self.unit_mm
        return matrix


def allowed_axes(settings: Normalize) -> list[int]:
    return [
        i for i, (up, front) in enumerate(AXES) if settings.up in ("auto", up) and settings.front in ("auto", front)
    ]


def guesses(cloud: Cloud, settings: Normalize) -> tuple[list[View], list[View], list[View]]:
    """The views to try, in three rounds: the likeliest, the other usual ones, and the rest."""
    if settings.units == "auto":
        units = plausible_units(cloud.extent.max(), len(cloud))
    else:
        units = [UNITS_MM[settings.units] if isinstance(settings.units, str) else settings.units]
    axes = allowed_axes(settings)
    if cloud.centre[2] > cloud.extent[2] / 2:  # all in front of a camera that looks along +z
        axes.sort(key=lambda i: AXES[i] != CAMERA)

    usual = []
    for unit in units:
        for i in axes[: len(USUAL_AXES)]:
            if unit == units[0] or unit not in DEPTH_STEPS_MM or AXES[i] == CAMERA:
                usual.append(View(i, unit))
    # The depth steps are too alike for the first face that is found among them to be trusted.
    likeliest = [view for view in usual if view.axes == axes[0]] if units[0] in DEPTH_STEPS_MM else usual[:1]
    rest = [View(i, units[0]) for i in axes[len(USUAL_AXES) :]]
    return likeliest, [view for view in usual if view not in likeliest], rest
