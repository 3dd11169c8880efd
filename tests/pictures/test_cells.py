"""`explain` for the learned method."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from facetorch import Recognizer
from facetorch.methods.learned import LEARNED
from facetorch.normalize import normalize, scan_reports
from facetorch.pictures import panels
from facetorch.pictures.explanation import take_apart
from facetorch.pictures.explanation_figure import canvas
from tests import study

MIDDLE = 110  # the nose tip's row and column


@pytest.fixture(scope="module")
def pair():
    """One person, of whom the first scan saw nothing below the nose, and the second nothing right of it."""
    faces = normalize(study.scans()[:2], LEARNED.default_normalize)
    faces.measured[0, MIDDLE:] = faces.measured[1, :, MIDDLE:] = False
    return take_apart(Recognizer(LEARNED, "cpu"), faces, ("a", "b"), scan_reports(faces))


@pytest.mark.parametrize("name", ["shape", "texture"])
def test_the_cells_that_both_scans_saw_add_up_to_the_score(pair, name):
    cells = pair.parts[name]
    assert float(cells.scores[cells.seen].sum()) == pytest.approx(1 - pair.distances[name], abs=1e-5)
    x, y = cells.xy_mm.T
    assert not cells.seen[y < -20].any() and cells.seen[(y > 0) & (y < 50) & (x < 40)].all()
    texts = [text.get_text() for text in pair.figure().axes[0].texts]
    assert f"Score by cell: {name}" in texts and not pair.notes


def test_a_cell_is_drawn_at_its_place_on_both_sides(pair):
    cells = pair.parts["shape"]
    chosen = int((cells.xy_mm - torch.tensor([30, 40])).norm(dim=1).argmin())
    scores = torch.zeros_like(cells.scores).index_fill(0, torch.tensor(chosen), 1)
    _, axes = canvas(1, 1)
    panels.cells(panels.Portrait(axes, (0, 0), pair.faces), replace(cells, scores=scores), reach=1)
    red, green, blue, _ = np.moveaxis(np.asarray(axes.images[0].get_array()), 2, 0)
    rows, columns = (blue > 2 * red).nonzero()
    assert (columns < MIDDLE).sum() == (columns > MIDDLE).sum() > 0
    assert [abs(columns - MIDDLE).mean(), MIDDLE - rows.mean()] == pytest.approx(cells.xy_mm[chosen].tolist(), abs=1)
    mouth = MIDDLE + 35, MIDDLE
    assert red[mouth] == green[mouth] == blue[mouth] < 0.6
