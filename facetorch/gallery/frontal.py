"""The faces that the learned descriptors expect, whichever normalisation a gallery's own method uses."""

import torch

from facetorch.face import Faces
from facetorch.normalize import Normalize, normalize
from facetorch.scan import Scan

FRONTAL = Normalize(pose="template", units="mm", up="y", front="z")  # for the points of a normalised face


def frontal_settings(settings: Normalize) -> Normalize | None:
    """Those for a second normalisation of each scan, or None if the gallery's own faces serve."""
    if settings.pose == "template":
        return None
    return settings.model_copy(update={"pose": "template", "crop_mm": FRONTAL.radius_mm})


def renormalized(faces: Faces, device: torch.device) -> Faces:
    """For faces whose scans are not at hand: their measured pixels are made points, and normalised again."""
    return normalize([_as_scan(faces[row : row + 1]) for row in range(len(faces))], FRONTAL, device).to("cpu")


def _as_scan(face: Faces) -> Scan | None:
    measured = face.measured[0]
    down, across = (measured.nonzero() - len(measured) // 2).T * face.pixel_mm
    points = torch.stack([across, -down, face.depth[0, measured]], 1)
    colors = (face.colors[0][:, measured].T / 255).contiguous() if face.textured else None
    return Scan(points, colors) if len(points) else None
