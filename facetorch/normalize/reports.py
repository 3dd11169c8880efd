"""What normalisation found and assumed for each scan, in words."""

import math
from typing import Any

from facetorch.checks import checked
from facetorch.face import Faces, Flaw, Status
from facetorch.normalize.units import UNITS_MM
from facetorch.normalize.views import AXES

ADVICE = (
    "set normalize.units, normalize.up and normalize.front, or set nose_x, nose_y and nose_z in the manifest to its tip"
)
SCALE_ADVICE = "check the units (normalize.units), and a depth image's intrinsics and depth_step_mm"
REASONS = {
    Status.OK: "",
    Status.UNREAD: "the scan could not be read",
    Status.NO_FACE: f"no face found; if there is one, check a depth image's intrinsics and depth_step_mm, or {ADVICE}",
    Status.AMBIGUOUS: f"a face fits about equally well in different units (or depth_step_mm) or axes; {ADVICE}",
    Status.WRONG_SIZE: f"no head has this face's size ({{size:.2f}} of an adult's) or proportions; {SCALE_ADVICE}",
    Status.MISFIT: "the mean face fits it worse than normalize.max_residual_mm; raise that to accept it",
}
WARNINGS = {
    Flaw.UNSURE: "it may not be a face",
    Flaw.MISFIT: "the mean face fits it badly",
    Flaw.SIZE: f"the face is {{size:.2f}} of an adult's size: unless that is right, {SCALE_ADVICE}",
    Flaw.PROPORTIONS: "the face seems stretched: check a depth image's intrinsics and depth_step_mm",
    Flaw.HIDDEN: "most of the face is covered or missing",
    Flaw.BLANK_COLOR: "its colour is left out, because it is blank on the face",
    Flaw.SATURATED_COLOR: "its colour is left out, because it is saturated on the face",
    Flaw.DEPTH_AS_COLOR: "its colour is left out, because it only shows the depth",
}


@checked
def scan_reports(faces: Faces) -> list[dict[str, Any]]:
    """One row of `scans.csv` for each face. What is unknown is empty."""
    faces = faces.to("cpu")
    covered = faces.covered.flatten(1).count_nonzero(1)
    covered_shares = (covered / (covered + faces.measured.flatten(1).count_nonzero(1)).clamp(min=1)).tolist()
    return [_report(faces, row, share) for row, share in enumerate(covered_shares)]


def _report(faces: Faces, row: int, covered_share: float) -> dict[str, Any]:
    status, flaws, size = Status(int(faces.status[row])), Flaw(int(faces.flaws[row])), float(faces.size[row])
    residual_mm, unit_mm = float(faces.residual_mm[row]), float(faces.pose[row, 0, :3].norm())
    names = [name for name, mm in UNITS_MM.items() if math.isclose(unit_mm, mm, rel_tol=1e-3)]
    nose, angles = faces.nose[row].tolist(), faces.angles_deg[row].tolist()
    warnings = [text.format(size=size) for flaw, text in WARNINGS.items() if flaw in flaws]
    findings = {
        **{f"nose_{axis}": float(f"{value:.7g}") for axis, value in zip("xyz", nose, strict=True)},
        "residual_mm": round(residual_mm, 2),
        "units": names[0] if names else f"{unit_mm:.3g} mm",
        "axes": "up={} front={}".format(*AXES[int(faces.view[row])]),
        **{f"{name}_deg": round(value, 1) for name, value in zip(("yaw", "pitch", "roll"), angles, strict=True)},
        "faces": int(faces.count[row]),
        "confidence": round(float(faces.confidence[row]), 4),
        "size": round(size, 2),
        "covered": round(covered_share, 2),
        "doubtful": bool(flaws & Flaw.DOUBTFUL),
        "warning": "; ".join(warnings),
    }
    if status == Status.OK:
        return {"status": "ok", "reason": "", **findings}
    report = {"status": "failed", "reason": REASONS[status].format(size=size), **dict.fromkeys(findings, "")}
    if status == Status.MISFIT:
        report["residual_mm"] = findings["residual_mm"]
    return report
