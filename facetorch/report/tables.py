"""The tables of a run, made from its metrics. Rates are percentages here."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from facetorch.report.findings import findings_text
from facetorch.report.formats import ROW_NORMALIZED, UNSUPPORTED, Cell, Table, as_text
from facetorch.report.names import title

Metrics = Mapping[str, Any]

SYNTHETIC = "These faces are synthetic: the rates say nothing about real scans."
HEADLINE = ("rank1", "eer", "vr_at_far_0.001", "fnir_at_fpir_0.01")


def percent(rate: float) -> str:
    """One decimal, or as many as it takes not to round to 0 or 100."""
    for decimals in range(1, 5):
        text = f"{100 * rate:.{decimals}f}"
        if rate in (0, 1) or abs(float(text)) not in (0, 100):
            break
    return text


def label(name: str) -> str:
    """The heading of a rate in metrics.json, such as "VR at 0.1% FAR"."""
    if "_at_" not in name:
        return "EER" if name == "eer" else name.replace("rank", "Rank-")
    rate, _, limit, value = name.upper().split("_")
    return f"{rate} at {100 * float(value):g}% {limit}"


def bounds(interval: Sequence[float] | None, show: Callable[[float], str] = percent) -> str:
    return f"[{show(interval[0])}, {show(interval[1])}]" if interval else ""


def rate_cell(entry: Metrics, name: str) -> Cell:
    """A rate of one `scores.<channel>.<group>` entry, with its interval and its mark."""
    if entry.get(name) is None:
        return Cell("n/a")
    mark = UNSUPPORTED if name in entry["unsupported"] else ""
    return Cell(percent(entry[name]), mark, bounds(entry["intervals"][name]))


def spreadsheet_row(entry: Metrics, names: Iterable[str]) -> dict[str, Any]:
    """The counts of one such entry, and its rates as fractions with their intervals."""
    row = {count: entry[count] for count in ("probes", "people", "genuine_pairs", "impostor_pairs")}
    for name in names:
        low, high = entry["intervals"].get(name) or (None, None)
        row |= {name: entry.get(name), f"{name}_low": low, f"{name}_high": high}
    return row | {"unsupported": " ".join(entry["unsupported"])}


def main_channel(channels: Sequence[str], row_normalized: Collection[str]) -> str:
    """The one that stands for a method: its fusion, or else its first that is not row-normalised."""
    raw = [name for name in channels if name not in row_normalized] or list(channels)
    return "fused" if "fused" in raw else raw[0]


def channel_cell(metrics: Metrics, channel: str) -> Cell:
    return Cell(channel, ROW_NORMALIZED if channel in metrics["row_normalized"] else "")


def rates_table(metrics: Metrics, column: str | None = None, names: Iterable[str] = HEADLINE) -> Table:
    """A row for each channel and expression group, or for each channel and value of `column`."""
    channels = metrics["scores"] if column is None else metrics["breakdowns"][column]
    names = [name for name in names if name in rate_names(metrics)]
    rows = []
    for channel, groups in channels.items():
        for group, entry in groups.items():
            if entry["probes"] or column is not None or group == "all":
                rates = [rate_cell(entry, name) for name in names]
                rows.append([channel_cell(metrics, channel), Cell(group), Cell(str(entry["probes"])), *rates])
    return Table(["Channel", column or "Group", "Probes", *map(label, names)], rows, 2)


def rate_names(metrics: Metrics) -> list[str]:
    """The rates that every entry of this run has."""
    return list(next(iter(metrics["scores"].values()))["all"]["intervals"])


def thresholds_table(metrics: Metrics) -> Table:
    """Each operating point's threshold on all probes, and the errors that it really gives."""
    rows = []
    for channel, groups in metrics["scores"].items():
        for name, point in groups["all"]["operating_points"].items():
            rate = Cell(label(name), UNSUPPORTED if name in groups["all"]["unsupported"] else "")
            threshold = Cell("n/a" if point["threshold"] is None else f"{point['threshold']:.6g}")
            errors = [Cell(f"{100 * point[kind]:.3g}") for kind in ("fmr", "fnmr")]
            rows.append([channel_cell(metrics, channel), rate, threshold, *errors])
    header = ["Channel", "Operating point", "Threshold", "FMR or FPIR (%)", "FNMR or FNIR (%)"]
    note = "A distance is accepted if it is below the threshold, so tied scores are accepted or rejected together."
    return Table(header, rows, 2, [note])


def remarks(metrics: Metrics) -> list[str]:
    """What a reader must know before quoting the rates."""
    lines = [SYNTHETIC] if metrics.get("synthetic") else []
    lines += metrics.get("notes") or []
    enrol, acquire = metrics["failures"]["enrol"], metrics["failures"]["acquire"]
    failed = enrol["failed"] + acquire["failed"]
    if failed:
        lines.append(
            f"{enrol['failed']} of {enrol['scans']} gallery scans and {acquire['failed']} of {acquire['scans']} "
            "probes failed. Their genuine pairs count as misses; scans.csv gives the reasons."
        )
    findings = findings_text(metrics.get("findings", {}))
    if findings:
        lines.append(f"{findings} report.html lists them.")
    entries = {channel: groups["all"] for channel, groups in metrics["scores"].items()}
    usual = min(entry["failed_genuine_pairs"] for entry in entries.values()) if failed else 0
    for channel, entry in entries.items():  # as when some scans have no texture
        unscored, total = entry["failed_genuine_pairs"], entry["genuine_pairs"]
        if unscored > usual:
            lines.append(f"{channel} has no score for {unscored} of {total} genuine pairs: all misses.")
    if entry.get("strangers"):
        lines.append(
            f"Probes with no mate in the gallery: {entry['strangers']}. They are the strangers of the open-set rates. "
            "A probe's own scan, or a copy of it, is no mate."
        )
    elif not entry["probes"]:
        lines.append("There are no rates: no probe has a mate in the gallery, other than itself or a copy.")
    return lines


def caption(metrics: Metrics) -> str:
    intervals = " with 95% intervals from a bootstrap over people" if metrics["reporting"]["rounds"] else ""
    return f"Rates in percent{intervals}."


def headline_table(metrics: Metrics) -> Table:
    return replace(rates_table(metrics), notes=[caption(metrics), *remarks(metrics)], title=title(metrics))


def closing_table(metrics: Metrics) -> str:
    """The headline table for a terminal."""
    return as_text(headline_table(metrics))
