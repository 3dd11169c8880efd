"""Lens distortion, in OpenCV's models. Places are on the plane at a depth of 1."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.polynomial import polyval

Places = tuple[np.ndarray, np.ndarray]  # x and y
# The most coefficients of each model. Brown's are k1, k2, p1, p2, k3, k4, k5, k6, s1, s2, s3, s4.
COEFFICIENTS = {"brown": 12, "inverse brown": 12, "fisheye": 4}
_MOST_STEPS = 50
_CONVERGED, _USABLE = 1e-5, 1e-3  # 0.01 and 1 mm at a metre


@dataclass(frozen=True)
class Lens:
    model: str
    coefficients: tuple[float, ...]

    def __str__(self) -> str:
        return f"{self.model} with {len(self.coefficients)} coefficients" if self.coefficients else self.model

    @property
    def is_known(self) -> bool:
        return self.model in COEFFICIENTS and not any(self.coefficients[COEFFICIENTS[self.model] :])

    def undistort(self, seen_x: np.ndarray, seen_y: np.ndarray) -> Places:
        """Where a pinhole would show what this lens shows at these places. NaN where the model has no answer."""
        with np.errstate(all="ignore"):
            if self.model == "inverse brown":
                gain, shift_x, shift_y = self._terms(seen_x, seen_y)
                return seen_x * gain + shift_x, seen_y * gain + shift_y
            x, y = seen_x, seen_y
            for _ in range(_MOST_STEPS):
                gain, shift_x, shift_y = self._terms(x, y)
                error = np.abs(x * gain + shift_x - seen_x) + np.abs(y * gain + shift_y - seen_y)
                x, y = (seen_x - shift_x) / gain, (seen_y - shift_y) / gain
                if not (error > _CONVERGED).any():
                    break
            return np.where((error < _USABLE) & (gain > 0), x, np.nan), y

    def _terms(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The model moves x to x * gain + shift_x, and y likewise."""
        padded = np.array([*self.coefficients, *[0] * 12], np.float32)
        one, squared = np.float32(1), x * x + y * y
        if self.model == "fisheye":
            radius = np.sqrt(squared).clip(1e-6)
            angle = np.arctan(radius)
            return angle / radius * polyval(angle**2, [one, *padded[:4]]), 0 * x, 0 * y
        k1, k2, p1, p2, k3, k4, k5, k6, s1, s2, s3, s4 = padded[:12]
        gain = polyval(squared, [one, k1, k2, k3]) / polyval(squared, [one, k4, k5, k6])
        shift_x = 2 * p1 * x * y + p2 * (squared + 2 * x * x) + squared * (s1 + s2 * squared)
        shift_y = 2 * p2 * x * y + p1 * (squared + 2 * y * y) + squared * (s3 + s4 * squared)
        return gain, shift_x, shift_y
