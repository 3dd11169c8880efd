"""Wrong arguments to the public functions of normalisation, features and matching get advice."""

from pathlib import Path

import numpy as np
import pytest
import torch

from facetorch import FacetorchError
from facetorch.assets import mean_face
from facetorch.features.patches import Patches, patch_frames, patch_points, patches_at, to_square
from facetorch.features.points import to_pixels
from facetorch.features.sift import descriptors_at
from facetorch.features.texture import equalize, equalized
from facetorch.matching import backend_name, match, matched_pairs
from facetorch.normalize import normalize, prepare, scan_reports
from tests.features.surfaces import people

FACES, SCAN, XY, PATCHES = people(2, size=65), mean_face(), torch.zeros(3, 2), Patches(count=3)
SLIPS = [
    (normalize, [["a.ply"]], "read_scan"),
    (normalize, [[Path("a.ply")]], "read_scan"),
    (normalize, [[np.zeros((5, 3))]], "from_arrays"),
    (normalize, [SCAN], "scans must be"),
    (normalize, [[]], "no scans"),
    (normalize, [[SCAN], "template"], "settings must be Normalize"),
    (normalize, [[SCAN], None, "gpu"], "use auto, cpu"),
    (prepare, ["a.ply"], "read_scan"),
    (scan_reports, [[SCAN]], "normalize"),
    (patches_at, [[SCAN], XY, PATCHES], "normalize"),
    (patches_at, [FACES, XY.numpy(), PATCHES], "as_tensor"),
    (patches_at, [FACES, torch.zeros(3, 3), PATCHES], r"\[K, 2\] or \[2, K, 2\]"),
    (patches_at, [FACES, torch.zeros(5, 3, 2), PATCHES], r"not \[5, 3, 2\]"),
    (patches_at, [FACES, patch_points(FACES[:1], PATCHES), PATCHES], "points for 1 faces"),
    (patches_at, [FACES, XY, {}], "must be Patches"),
    (patch_frames, [FACES, XY, Patches(frame="sift")], "needs Keypoints"),
    (to_square, [torch.zeros(2, 900), PATCHES], "648"),
    (to_pixels, [FACES, torch.zeros(2)], "places must be"),
    (to_pixels, [FACES.depth, XY], "normalize"),
    (descriptors_at, [FACES, XY, "2"], "sigma_px must be"),
    (descriptors_at, [FACES, XY, 2, FACES.depth[:, :9]], "images must be"),
    (descriptors_at, [FACES, XY, 2, None, 0], "window_sigmas"),
    (equalize, [FACES.colors, FACES.mask], "both be"),
    (equalize, [FACES.mask * 300, FACES.mask], "0 to 255"),
    (equalized, [FACES.colors], "normalize"),
    (match, [FACES, FACES], "must be Tensor"),
    (matched_pairs, [XY.numpy(), XY], "as_tensor"),
    (matched_pairs, [XY[None], XY], "two faces"),
    (matched_pairs, [XY, XY, 0], "best=0"),
    (backend_name, ["gpu"], "use cpu, cuda"),
]


@pytest.mark.parametrize(("function", "arguments", "advice"), SLIPS)
def test_a_slip_gets_advice(function, arguments, advice):
    with pytest.raises(FacetorchError, match=advice):
        function(*arguments)


def test_generators_and_numpy_numbers_are_not_slips():
    assert normalize(scan for scan in [SCAN]).ok.all()
    assert match(XY[None], XY[None], np.int64(6), penalty=torch.tensor(2.0)) == 1
    assert equalize(FACES.colors[:, 0], FACES.mask).shape == FACES.mask.shape
