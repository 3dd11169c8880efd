"""The outcome of a comparison, and its tables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

from facetorch.checks import checked
from facetorch.comparison.entrants import Entrant, own_names
from facetorch.comparison.notes import leaks
from facetorch.comparison.pairs import PairedTest, Row, rows_of
from facetorch.evaluation.run import strict_json
from facetorch.metrics.groups import Breakdown
from facetorch.metrics.rates import Result, summaries
from facetorch.metrics.settings import Reporting
from facetorch.report import tables
from facetorch.report.formats import ROW_NORMALIZED, UNSUPPORTED, Cell, Table
from facetorch.report.names import shared_conditions
from facetorch.storage.files import absolute

INTERVALS = "Rates in percent with 95% intervals from a bootstrap over people."


@dataclass(frozen=True, eq=False)
class Comparison:
    """What `compare` returns."""

    entrants: Sequence[Entrant]
    rates: Sequence[str]  # that the tables show
    groups: Sequence[str]  # likewise
    curves: Sequence[Row]  # that the figures show
    references: Mapping[Row, Row]  # what the table's p-values test each row against
    tests: Sequence[PairedTest]
    columns: Mapping[str, Breakdown]
    notes: Sequence[str]
    reporting: Reporting

    @property
    def rows(self) -> list[Row]:
        return rows_of(self.entrants)

    @property
    def own_names(self) -> dict[str, str]:
        """By each run's label, what it would be called without one."""
        names = own_names([entrant.source for entrant in self.entrants])
        return {entrant.name: name for entrant, name in zip(self.entrants, names, strict=True)}

    @property
    def synthetic(self) -> bool:
        return any(entrant.source.info.get("synthetic") for entrant in self.entrants)

    @property
    def data(self) -> str:
        """What all runs were tested on."""
        return shared_conditions([entrant.source.info for entrant in self.entrants])

    @property
    def family(self) -> list[PairedTest]:
        """The tests that are shown, and corrected for."""
        return [test for test in self.tests if test.p_holm is not None]

    def table(self) -> Table:
        """Every row's rates with their intervals, and its p-values against the baseline."""
        p_values = {(test.a, test.b, test.group, test.rate): test.p_holm for test in self.family}
        rows = []
        for row, group in self._lines():
            cells = self._labels(row, group)
            for rate in self.rates:
                cell = tables.rate_cell(row.groups[group].summary(), rate)
                cells.append(Cell(cell.text, cell.mark, cell.aside, self._is_best(row, group, rate)))
                if p_values:
                    cells.append(_p_cell(p_values.get((self.references.get(row, row), row, group, rate))))
            rows.append(cells)
        header = [name for rate in self.rates for name in [tables.label(rate), *(["p"] if p_values else [])]]
        notes = [f"Data: {self.data}. {INTERVALS}" if self.data else INTERVALS]
        if p_values:
            notes.append(f"p: paired test against {self._baselines()}; {self._correction()}")
        return Table(
            [*self._header(), *header],
            rows,
            len(self._header()),
            [*notes, *self.notes],
            columns_each=2 if p_values else 1,
        )

    def differences(self) -> Table:
        """A row for each pair that was tested."""
        cells: dict[tuple[Row, Row, str], dict[str, list[Cell]]] = {}
        for test in self.family:
            change = test.difference
            cell = Cell(
                _signed(change.value), UNSUPPORTED if test.unsupported else "", tables.bounds(change.interval, _signed)
            )
            cells.setdefault((test.b, test.a, test.group), {})[test.rate] = [cell, _p_cell(test.p_holm)]
        rows = []
        for (row, other, group), found in cells.items():
            numbers = [cell for rate in self.rates for cell in found.get(rate, [Cell("n/a"), Cell("")])]
            rows.append([_marked(row, row.label), _marked(other, other.label), *self._labels(row, group)[2:], *numbers])
        labels = ["Method", "Minus", *self._header()[2:]]
        header = [*labels, *(name for rate in self.rates for name in (tables.label(rate), "p"))]
        note = "Differences in percentage points, each with its own 95% interval from a paired bootstrap over people."
        return Table(header, rows, len(labels), [note, f"p is {self._correction()}", *self._caveats()], columns_each=2)

    def breakdown(self, column: str) -> Table:
        """The rates of each curve's row in each group of one of `columns`."""
        rows = []
        for row in self.curves:
            for group, result in self.results_by(column, row).items():
                entry = result.summary()
                rates = [tables.rate_cell(entry, rate) for rate in self.rates]
                rows.append([_marked(row, row.label), Cell(group), Cell(str(entry["probes"])), *rates])
        header = ["Method", self.columns[column].title, "Probes", *map(tables.label, self.rates)]
        note = f"{INTERVALS} Each row takes its own probes against the whole gallery, and sets its own thresholds."
        return Table(header, rows, 2, [note, *self._caveats()])

    def results_by(self, column: str, row: Row) -> dict[str, Result]:
        """Another run may spell the column otherwise, but has it in the same place."""
        return list(row.entrant.breakdowns.values())[list(self.columns).index(column)][row.channel]

    def as_json(self) -> dict[str, Any]:
        """The content of comparison.json: every rate of every group, as fractions, and every test."""
        runs = {}
        for entrant in self.entrants:
            breakdowns = {column: summaries(channels) for column, channels in entrant.breakdowns.items()}
            runs[entrant.name] = {"seeds": len(entrant.source.runs), "scores": summaries(entrant.scores)}
            runs[entrant.name]["breakdowns"] = breakdowns
        marked = [row.channel for row in self.rows if row.groups["all"].row_normalized]
        return strict_json(
            {
                "runs": runs,
                "differences": list(map(_test_entry, self.tests)),
                "corrected_for": len(self.family),
                "row_normalized": list(dict.fromkeys(marked)),
                "synthetic": self.synthetic,
                "notes": self.notes,
                "reporting": self.reporting.model_dump(),
            }
        )

    @checked
    def save(self, out: str | PathLike[str]) -> None:
        """Write the tables, the figures and report.html, unless that would replace a file of someone else's."""
        from facetorch.comparison.folder import write_comparison  # loads matplotlib

        write_comparison(self, absolute(out))

    def _caveats(self) -> list[str]:
        """Those of the `notes` that the other tables need too, since each may be printed by itself."""
        return leaks(self.entrants) + ([tables.SYNTHETIC] if self.synthetic else [])

    def _lines(self) -> Iterator[tuple[Row, str]]:
        return ((row, group) for row in self.rows for group in self.groups if group in row.groups)

    def _header(self) -> list[str]:
        return ["Method", "Channel"] if list(self.groups) == ["all"] else ["Method", "Channel", "Probes"]

    def _labels(self, row: Row, group: str) -> list[Cell]:
        return [Cell(row.entrant.name), _marked(row, row.channel), Cell(group)][: len(self._header())]

    def _is_best(self, row: Row, group: str, rate: str) -> bool:
        """Among the rows on the same trials. Row-normalised scores compete only in ranks."""
        values = {}
        for other in (other for other in self.rows if other.entrant.trials == row.entrant.trials):
            result = other.groups.get(group, Result())
            estimate = result.estimates.get(rate)
            if estimate and (rate.startswith("rank") or not result.row_normalized):
                values[other] = estimate.value if rate.startswith(("rank", "vr")) else -estimate.value
        return len(set(values.values())) > 1 and values.get(row) == max(values.values())

    def _baselines(self) -> str:
        """What the rows are tested against, in words."""
        texts = []
        for base in dict.fromkeys(other.entrant for other in self.references.values()):
            pairs = [(row, other) for row, other in self.references.items() if other.entrant is base]
            stand_ins = {other.label for row, other in pairs if row.channel != other.channel}
            if len({other for _, other in pairs}) == 1:
                texts.append(pairs[0][1].label)
            else:
                texts.append(f"the same channel of {base.name}" + (f" (or else its {base.main})" if stand_ins else ""))
        return ", or against ".join(texts) + (", whichever is on the same trials" if len(texts) > 1 else "")

    def _correction(self) -> str:
        count = len(self.family)
        return f"corrected by Holm's method for {count} comparison{'s' if count > 1 else ''}."


def _marked(row: Row, text: str) -> Cell:
    return Cell(text, ROW_NORMALIZED if row.groups["all"].row_normalized else "")


def _signed(rate: float) -> str:
    return ("+" if rate > 0 else "") + tables.percent(rate)


def _p_cell(p: float | None) -> Cell:
    return Cell("" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}" if p < 0.1 else f"{p:.2f}")


def _test_entry(test: PairedTest) -> dict[str, Any]:
    entry: dict[str, Any] = {"group": test.group, "rate": test.rate}
    for side, row in ("a", test.a), ("b", test.b):
        estimate = row.groups[test.group].estimates[test.rate]
        entry |= {f"run_{side}": row.entrant.name, f"channel_{side}": row.channel, side: estimate and estimate.value}
    value, interval, p = test.difference
    return entry | {
        "difference": value,
        "interval": interval,
        "p": p,
        "p_holm": test.p_holm,
        "unsupported": test.unsupported,
    }
