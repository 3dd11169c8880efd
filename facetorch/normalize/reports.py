"""What normalisation found and assumed for each scan, in words."""

import math
from typing import Any

import numpy as np

from facetorch.checks import checked
from facetorch.face import Faces, Flaw, Status
from facetorch.normalize.units import UNITS_MM
from facetorch.normalize.views import AXES
from facetorch.rgbd.frame import COLOR_LEFT_OUT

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
    Status.NOSE_OFF_SURFACE: "there is no surface at its nose_x, nose_y and nose_z: use the file's own units and axes",
}
WARNINGS = {
    Flaw.UNSURE: "it may not be a face",
    Flaw.MISFIT: "the mean face fits it badly",
    Flaw.SIZE: f"the face is {{size:.2f}} of an adult's size: unless that is right, {SCALE_ADVICE}",
    Flaw.PROPORTIONS: "the face seems stretched: check a depth image's intrinsics and depth_step_mm",
    Flaw.HIDDEN: "most of the face is covered or missing",
    Flaw.OFF_NOSE: "normalize=otsu centred it on its nearest point, which is not the nose: use normalize=hotelling",
    Flaw.BLANK_COLOR: f"{COLOR_LEFT_OUT}, because it is blank on the face",
    Flaw.SATURATED_COLOR: f"{COLOR_LEFT_OUT}, because it is saturated on the face",
    Flaw.DEPTH_AS_COLOR: f"{COLOR_LEFT_OUT}, because it only shows the depth",
}


@checked
def scan_reports(faces: Faces) -> list[dict[str, Any]]:
    """One row of `scans.csv` for each face. What is unknown is empty."""
    faces = faces.to("cpu")
    columns = {name: value.tolist() for name, value in faces.tensors().items() if value.ndim <= 2}
    columns["unit_mm"] = faces.pose[:, 0, :3].norm(dim=1).tolist()
    columns["covered"] = list(map(_covered_share, faces.covered.numpy(), faces.measured.numpy()))
    return [_report({name: column[row] for name, column in columns.items()}) for row in range(len(faces))]


def _covered_share(covered: np.ndarray, measured: np.ndarray) -> float:
    hidden, seen = int(np.count_nonzero(covered)), int(np.count_nonzero(measured))
    return hidden / max(hidden + seen, 1)


def _report(face: dict[str, Any]) -> dict[str, Any]:
    status, flaws = Status(face["status"]), Flaw(face["flaws"])
    names = [name for name, mm in UNITS_MM.items() if math.isclose(face["unit_mm"], mm, rel_tol=1e-3)]
    yaw, pitch, roll = face["angles_deg"]
    warnings = [text.format(size=face["size"]) for flaw, text in WARNINGS.items() if flaw in flaws]
    findings = {
        **{f"nose_{axis}": float(f"{value:.7g}") for axis, value in zip("xyz", face["nose"], strict=True)},
        "residual_mm": round(face["residual_mm"], 2),
        "units": names[0] if names else f"{face['unit_mm']:.3g} mm",
        "axes": "up={} front={}".format(*AXES[face["view"]]),
        "yaw_deg": round(yaw, 1),
        "pitch_deg": round(pitch, 1),
        "roll_deg": round(roll, 1),
        "faces": face["count"],
        "confidence": round(face["confidence"], 4),
        "size": round(face["size"], 2),
        "covered": round(face["covered"], 2),
        "doubtful": bool(flaws & Flaw.DOUBTFUL),
        "color_left_out": bool(flaws & Flaw.COLOR),
        "warning": "; ".join(warnings),
    }
    if status == Status.OK:
        return {"status": "ok", "reason": "", **findings}
    report = {"status": "failed", "reason": REASONS[status].format(size=face["size"]), **dict.fromkeys(findings, "")}
    if status == Status.MISFIT:
        report["residual_mm"] = findings["residual_mm"]
    return report
