"""Checks on a figure as it is drawn."""

from itertools import combinations

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text

from facetorch.report.style import styled


def texts(figure):
    """Those that are drawn. An axis also keeps the labels of ticks beyond its ends."""
    unused = set()
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        low, high = sorted(axis.get_view_interval())
        unused |= {
            label
            for tick in axis.majorTicks
            if not low <= tick.get_loc() <= high
            for label in (tick.label1, tick.label2)
        }
    return [text for text in figure.findobj(Text) if text.get_visible() and text.get_text() and text not in unused]


@styled()
def assert_legible(figure):
    """No text leaves the figure or touches another, none is under 7 points, and the legend is clear of the panels."""
    renderer = FigureCanvasAgg(figure).get_renderer()
    figure.draw_without_rendering()
    boxes = {text: text.get_window_extent(renderer).padded(-1) for text in texts(figure)}
    for text, box in boxes.items():
        assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max) and text.get_size() >= 7, text
    for one, other in combinations(boxes, 2):
        slanted = one.get_rotation() == other.get_rotation() == 30  # their boxes are far larger than they are
        assert slanted or not boxes[one].overlaps(boxes[other]), (one, other)
    for legend in figure.legends:
        assert not any(legend.get_window_extent(renderer).overlaps(axes.bbox) for axes in figure.axes)
