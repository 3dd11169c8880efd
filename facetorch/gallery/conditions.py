"""Judging a frontal face: whether it is fit to be enrolled, and whether a match with it needs more evidence."""

from collections.abc import Collection
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from facetorch.face import Faces, Flaw
from facetorch.normalize.reports import SCALE_ADVICE, WARNINGS

Defect = Literal["doubtful", "covered", "size", "several"]

CORE_MM = 50, 60  # half the width and height of the oval round the nose tip that holds the eyes and the mouth
RIM_MM = 20  # the crop is a sphere, so the face falls out of it before the image ends
MOST_COVERED, MOST_MISSING = 0.1, 0.25  # of that oval; a thick beard covers up to a tenth, and sunglasses a fifth

# Between these values, a condition of `conditions` goes from 0 to 1.
ROUGHNESS_MM = 0.17, 0.11  # a laser scan has about 0.1, and a Kinect's 0.5
HIDDEN_SHARE = 0.02, 0.15
AREA_MM2 = 18_500, 15_500  # a whole face has about 22,000, and a crop of 80 mm 15,000
SIZE_ERROR = 0.06, 0.14
IMBALANCE = 0, 0.7  # a yaw of 40 degrees gives about 0.6
MIDDLE_MM = 70  # above and below the nose tip, where the imbalance is measured

CLEAN, ODD, TURNED = range(3)  # the columns of `conditions`


def conditions(faces: Faces) -> Tensor:
    """[B, 3] in 0..1: how clean each scan is; how odd (doubtful, covered, cropped or missized); and how turned."""
    hidden = _ramp(torch.maximum(*_hidden_shares(faces)), *HIDDEN_SHARE)
    cropped = _ramp(faces.mask.sum((1, 2)) * (faces.pixel_mm / faces.size) ** 2, *AREA_MM2)
    missized = _ramp((faces.size - 1).abs(), *SIZE_ERROR)
    odd = torch.stack([hidden, cropped, missized, faces.doubtful.float()]).amax(0).nan_to_num(1)
    turned = _ramp(_imbalance(faces), *IMBALANCE)
    return torch.stack([_ramp(_roughness_mm(faces), *ROUGHNESS_MM), odd, turned], 1).nan_to_num(0)


def _ramp(values: Tensor, start: float, end: float) -> Tensor:
    return ((values - start) / (end - start)).clamp(0, 1)


def _core(faces: Faces) -> Tensor:
    """[H, W] bool."""
    side = faces.mask.shape[-1]
    mm = (torch.arange(side, device=faces.device) - side // 2) * faces.pixel_mm[0]
    width, height = (min(half, float(mm[-1]) - RIM_MM) for half in CORE_MM)
    return (mm / width) ** 2 + (mm[:, None] / height) ** 2 < 1


def _hidden_shares(faces: Faces) -> tuple[Tensor, Tensor]:
    """How much of the middle of each face is covered, and how much neither its own side nor the other shows."""
    core = _core(faces)
    return faces.covered[:, core].float().mean(1), (~faces.mask[:, core]).float().mean(1)


def _imbalance(faces: Faces) -> Tensor:
    """How much more of one side was seen than of the other. Unlike the head's angles, no file's axes can change it."""
    side = faces.mask.shape[-1]
    steps = torch.arange(side, device=faces.device) - side // 2
    columns = faces.measured[:, steps.abs() * faces.pixel_mm[0] < MIDDLE_MM].sum(1)
    return ((columns * steps.sign()).sum(1) / columns.sum(1)).abs()


def _roughness_mm(faces: Faces) -> Tensor:
    """The median size of what a smooth, curved surface leaves unexplained."""
    core = _core(faces)
    rows, columns = (slice(int(at.min()) - 4, int(at.max()) + 5) for at in core.nonzero().T)
    depth, seen = faces.depth[:, rows, columns], (faces.measured & core)[:, rows, columns]
    left_over = (2 * depth - 3 * _box_blur(depth, 5) + _box_blur(depth, 9)).abs()
    return left_over.where(seen, torch.nan).flatten(1).nanmedian(1).values


def _box_blur(images: Tensor, size: int) -> Tensor:
    across = avg_pool2d(images, (1, size), 1, (0, size // 2))
    return avg_pool2d(across, (size, 1), 1, (size // 2, 0))


def refusal(face: Faces, accept: Collection[Defect]) -> str:
    """Why one face is unfit to be enrolled, or nothing."""
    flaws, (covered, missing) = Flaw(int(face.flaws[0])), _hidden_shares(face)
    defects: dict[Defect, str] = {}
    if doubts := [WARNINGS[flaw] for flaw in (Flaw.UNSURE, Flaw.MISFIT, Flaw.PROPORTIONS) if flaw in flaws]:
        defects["doubtful"] = f"the face is doubtful, as `facetorch inspect` shows: {', and '.join(doubts)}"
    if covered > MOST_COVERED or missing > MOST_MISSING or Flaw.HIDDEN in flaws:
        defects["covered"] = "much of the face is covered or missing: scan all of it, without a mask, glasses or hand"
    if Flaw.SIZE in flaws:
        size = float(face.size[0])
        whose = "a child's" if size < 1 else "really so large"
        defects["size"] = f"the face is {size:.2f} of an adult's size: unless it is {whose}, {SCALE_ADVICE}"
    if face.count[0] > 1:
        defects["several"] = f"it holds {int(face.count[0])} faces: scan one person, or give the nose in a manifest"
    refused = [name for name in defects if name not in accept]
    if not refused:
        return ""
    options = " ".join(f"--accept {name}" for name in refused)
    return f"{'; '.join(defects[name] for name in refused)}. To enrol it as it is, give {options}"
