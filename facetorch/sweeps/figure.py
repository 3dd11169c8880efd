"""A sweep's figure: curves for one or two swept keys, heat maps for a grid of more, and scatter plots for a search."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import isnan, nan, prod
from typing import Any

from matplotlib.figure import Figure

from facetorch.errors import FacetorchError
from facetorch.report.figures import FEW_TRIALS, SYNTHETIC
from facetorch.report.findings import leak_notes
from facetorch.report.formats import ROW_NORMALIZED, UNSUPPORTED, printable
from facetorch.report.heat_maps import draw_heat_maps
from facetorch.report.names import short_paths
from facetorch.report.tables import label, main_channel
from facetorch.report.trends import Panel, Point, draw_trends
from facetorch.report.words import axis_title, phrase, value_text
from facetorch.sweeps.plot import Plot
from facetorch.sweeps.summary import COST, Summary, marks, order

MOST_PANELS = 24
MOST_CURVES = 24
MAIN = ""  # stands for each job's main channel
TIME = "Describing and matching (s)"
NOTES = {
    UNSUPPORTED: FEW_TRIALS,
    ROW_NORMALIZED: "Row-normalised scores distort every rate but the ranks.",
}

Row = dict[str, Any]  # of summary_mean.csv


@dataclass(frozen=True)
class Measure:
    """One rate of one group, or the time, in some channels."""

    rate: str
    group: str
    channels: Sequence[str]
    chosen: bool  # the user named the channels

    @property
    def title(self) -> str:
        if self.rate == COST:
            return TIME
        return f"{label(self.rate)}{'' if self.group == 'all' else f', {self.group}'} (%)"


def draw(summary: Summary, plot: Plot) -> Figure:
    return _Drawing(summary, plot).figure()


class _Drawing:
    """Sorts a sweep's points into panels and curves. Its `keys` give the x axis, the curves, then the panels."""

    def __init__(self, summary: Summary, plot: Plot) -> None:
        self.summary, self.plot = summary, plot
        self.rows = [row for row in summary.points if row["jobs_ok"]]
        keys = [name for name in summary.axes if name in summary.swept]
        if len({repr([row[name] for name in keys]) for row in self.rows}) < len(self.rows):
            keys = summary.axes  # the swept keys do not tell the points apart
        self.levels = {name: levels for name in keys if len(levels := _levels(self.rows, name)) > 1}
        if plot.x is not None and plot.x not in self.levels:
            choice = f"choose from {', '.join(self.levels)}" if self.levels else "this sweep varies none"
            advice = "For a column of the probes, such as yaw, use `facetorch compare --by`"
            raise FacetorchError(f"--x {plot.x}: not a key that varies; {choice}. {advice}")
        # The x axis first: a number, with the most values. Then what gives the curves: the method, if it varies.
        self.keys = sorted(self.levels, key=lambda name: (not self._is_numeric(name), -len(self.levels[name])))
        x = plot.x or next((name for name in self.keys if name != "method"), "method")
        self.keys.sort(key=lambda name: (name != x, name != "method"))
        self.marks: set[str] = set()  # the footnotes of the points that are drawn
        self.mains: dict[str, str] = {}  # the channels that are drawn for methods or jobs that have several

    def figure(self) -> Figure:
        sizes = [len(self.levels[name]) for name in self.keys]
        measures = self._measures()
        is_grid = 2 * len(self.rows) > prod(sizes) and prod(sizes[2:]) * len(measures) <= MOST_PANELS
        if self.plot.heat_map and not (is_grid and len(sizes) > 1):
            raise FacetorchError(f"a heat map needs a grid of two or more swept keys, in at most {MOST_PANELS} panels")
        spans_numbers = len(sizes) > 2 and self._is_numeric(self.keys[1]) and self.plot.x is None
        if is_grid and (self.plot.heat_map or spans_numbers):
            panels, notes = self._without_constant(self._grid_panels(measures))
            return draw_heat_maps(panels, axis_title(self.keys[1]), [*notes, *self._notes()], self.plot.width)
        if is_grid and len(sizes) > 1 and sizes[1] <= MOST_CURVES:
            found, legend = self._grid_panels(measures), "" if self.keys[1] == "method" else axis_title(self.keys[1])
        else:
            found, legend = self._panels_by_key(measures), ""
        panels, notes = self._without_constant(found)
        return draw_trends(panels, [*self._notes(), *notes], legend, self.plot.width)

    def _measures(self) -> list[Measure]:
        channels: dict[tuple[str, str], list[str]] = {}
        for column in self.summary.shown(self.plot):
            channel, group, rate = (MAIN, "", COST) if column == COST else self.summary.parts[column]
            channels.setdefault((rate, group), []).append(channel)
        chosen = bool(self.plot.channels) or any(name in self.summary.parts for name in self.summary.metrics(self.plot))
        return [Measure(rate, group, names, chosen) for (rate, group), names in channels.items()]

    def _grid_panels(self, measures: Sequence[Measure]) -> Iterator[tuple[Panel, Measure]]:
        """The second key gives the curves. Each channel has its panels, with one for each value of the other keys."""
        x, curve, *others = self.keys
        parts: dict[str, list[Row]] = {}
        for row in self.rows:
            parts.setdefault(", ".join(phrase(name, row[name]) for name in others), []).append(row)
        crowded = len(parts) * sum(len(measure.channels) for measure in measures) > MOST_PANELS
        for measure in measures:
            only_main = crowded or ("method" in self.keys and not measure.chosen)
            for channel in [MAIN] if only_main else measure.channels:
                for words, rows in parts.items():
                    curves = {}
                    for level in self.levels[curve]:
                        members = [row for row in rows if repr(row[curve]) == repr(level)]
                        curves[self._level_text(curve, level)] = self._points(members, x, measure, channel)
                    named = printable(channel) if len(self.summary.channels) > 1 else ""
                    title = "\n".join(filter(None, [named, words]))
                    yield Panel(_with_points(curves), axis_title(x), measure.title, title), measure

    def _panels_by_key(self, measures: Sequence[Measure]) -> Iterator[tuple[Panel, Measure]]:
        """The channels give the curves, in a panel for each key."""
        keys = [self.plot.x] if self.plot.x else self.keys[:MOST_PANELS] or [""]
        for measure in measures:
            for x in keys:
                curves = {
                    printable(channel): self._points(self.rows, x, measure, channel) for channel in measure.channels
                }
                yield Panel(_with_points(curves), axis_title(x), measure.title, joined=len(self.keys) == 1), measure

    def _points(self, rows: Sequence[Row], x: str, measure: Measure, channel: str) -> list[Point]:
        points = []
        for row in sorted(rows, key=lambda row: order(row.get(x))):
            column = COST if measure.rate == COST else f"{channel or self._main(row)}.{measure.group}.{measure.rate}"
            scale = 1 if column == COST else 100
            values = [scale * row.get(f"{column}.{part}", nan) for part in ("mean", "low", "high")]
            place = row[x] if self._is_numeric(x) else self._level_text(x, row[x]) if x else ""
            points.append(Point(place, *values))
            if not (measure.rate.startswith("rank") or isnan(values[0])):
                self.marks.update(marks(row, column))
        return points

    def _without_constant(self, found: Iterator[tuple[Panel, Measure]]) -> tuple[list[Panel], list[str]]:
        """The panels in which something varies, or that the user asked for; and a note on the rest."""
        panels = list(found)
        kept = [panel for panel, measure in panels if len(set(panel.values)) > (0 if measure.chosen else 1)]
        kept = kept or [next((panel for panel, _ in panels if panel.values), panels[0][0])]
        constant = [panel for panel, _ in panels if panel.values and panel not in kept]
        names = [f"{panel.title or panel.y_title} ({panel.values[0]:.1f})".replace("\n", ", ") for panel in constant]
        return kept, [f"Constant, and not drawn: {'; '.join(names)}."] if names else []

    def _notes(self) -> list[str]:
        notes = ["Means over seeds."] if any(row["jobs_ok"] > 1 for row in self.rows) else []
        if self.mains:
            named = [f"{channel} for {method}" if method else channel for method, channel in self.mains.items()]
            notes.append(printable(f"Channel: {'; '.join(named)}."))
        notes += [note for sign, note in NOTES.items() if sign in self.marks]
        if missing := sum(row["jobs"] - row["jobs_ok"] for row in self.summary.points):
            notes.append(f"Jobs that failed or are unfinished: {missing}.")
        notes += leak_notes(job.about for job in self.summary.jobs)
        return [*notes, SYNTHETIC] if self.summary.synthetic else notes

    def _main(self, row: Row) -> str:
        own = [channel for channel in self.summary.channels if not isnan(row[f"{channel}.all.rank1.mean"])]
        main = main_channel(own or self.summary.channels, row["row_normalized"].split())
        if len(own) > 1:
            self.mains[row.get("method", "")] = main
        return main

    def _is_numeric(self, key: str) -> bool:
        return key in self.levels and all(type(level) in (int, float) for level in self.levels[key])

    def _level_text(self, key: str, level: Any) -> str:
        """Longer if its short form is also another's."""
        text = value_text(key, level)
        alike = [str(other) for other in self.levels[key] if value_text(key, other) == text]
        return text if len(alike) == 1 else printable(short_paths(alike)[str(level)])


def _levels(rows: Sequence[Row], name: str) -> list[Any]:
    return sorted({repr(row.get(name)): row.get(name) for row in rows}.values(), key=order)


def _with_points(curves: dict[str, list[Point]]) -> dict[str, list[Point]]:
    """Without the curves of channels that a method lacks."""
    return {name: points for name, points in curves.items() if not all(isnan(point.y) for point in points)}
