"""What normalisation found and assumed for each scan, in words."""

import math

from facetorch.checks import checked
from facetorch.face import Faces, Status
from facetorch.normalize.units import UNITS_MM
from facetorch.normalize.views import AXES

ADVICE = (
    "set normalize.units, normalize.up and normalize.front, or set nose_x, nose_y and nose_z in the manifest to its tip"
)
REASONS = {
    Status.OK: "",
    Status.UNREAD: "the scan could not be read",
    Status.NO_FACE: f"no face found; if there is one, {ADVICE}",
    Status.AMBIGUOUS: f"a face fits about equally well in different units or axes; {ADVICE}",
}


@checked
def scan_reports(faces: Faces) -> list[dict[str, str | float]]:
    """One row of `scans.csv` for each face. What is unknown is empty."""
    rows = []
    columns = faces.status, faces.nose, faces.residual_mm, faces.pose[:, 0, :3].norm(dim=1), faces.view
    for status, nose, residual, unit, view in zip(*(column.tolist() for column in columns), strict=True):
        ok = status == Status.OK
        name = next((name for name, mm in UNITS_MM.items() if math.isclose(unit, mm, rel_tol=1e-3)), f"{unit:.3g} mm")
        row: dict[str, str | float] = {"status": "ok" if ok else "failed", "reason": REASONS[status]}
        row |= {f"nose_{axis}": float(f"{value:.7g}") if ok else "" for axis, value in zip("xyz", nose, strict=True)}
        row["residual_mm"] = round(residual, 2) if math.isfinite(residual) else ""
        row |= {"units": name if ok else "", "axes": "up={} front={}".format(*AXES[view]) if ok else ""}
        rows.append(row)
    return rows
