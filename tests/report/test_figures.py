import pytest

from facetorch.evaluation.run import Run
from facetorch.metrics.settings import Reporting
from facetorch.report.figures import FIGURES, draw_curves
from facetorch.report.style import line_style
from tests.evaluation.cases import gaussian
from tests.report.layout import assert_legible


@pytest.mark.parametrize("name", FIGURES)
def test_many_curves_with_long_names_fit_a_column(name):
    groups = Run(gaussian(people=30, strangers=10), reporting=Reporting(rounds=0)).results.scores["shape"]
    figure = draw_curves(name, {f"run {'long ' * 2 * number}{number}": groups for number in range(9)}, ["A note."])
    assert figure.get_figwidth() == 3.4
    assert_legible(figure)


def test_curves_differ_without_colour():
    assert len({(style["marker"], style["linestyle"]) for style in map(line_style, range(55))}) == 55
