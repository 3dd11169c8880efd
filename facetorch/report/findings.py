"""What a user should know about scans that did not fail: doubtful fits, several faces, and colour that was left out."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

Row = Mapping[str, Any]  # of scans.csv, as `scan_reports` makes it

LABELS = {
    "doubtful": "Doubtful fits",
    "several_faces": "Scans with several faces (the nearest was used)",
    "color_left_out": "Scans whose colour was left out",
    "other_warnings": "Scans with other warnings",
    "skipped_files": "Files that were skipped as not scans",
    "copies": "Copies of other scans (not compared with them, nor trained on)",
    "trained_on_test_people": "Training scans of people who are tested, which can raise the rates",
    "in_weights": "Scans of people whom the weights were trained on, which raises the rates",
    "name_in_weights": "Scans under the name of a person whom the weights were trained on",
}
LEAKS = ("trained_on_test_people", "in_weights", "name_in_weights")  # the findings that can flatter the rates


def joined_warnings(*warnings: str | None) -> str:
    """Those that are not empty, as one."""
    return "; ".join(filter(None, warnings))


def with_warnings(row: Row, warnings: Sequence[str]) -> dict[str, Any]:
    """`row` with a reader's `Scan.warnings` before those of the normalisation."""
    return {**row, "warning": joined_warnings(*warnings, row["warning"])}


def count_findings(rows: Iterable[Row], skipped_files: int = 0) -> dict[str, int]:
    """By the keys of `LABELS`, but for those that depend on a protocol. Failed scans are counted elsewhere."""
    found = [row for row in rows if row["status"] != "failed"]
    uncounted = [row for row in found if not row["doubtful"] and not row["color_left_out"]]
    return {
        "doubtful": sum(row["doubtful"] for row in found),
        "several_faces": sum(row["faces"] > 1 for row in found),
        "color_left_out": sum(row["color_left_out"] for row in found),
        "other_warnings": sum(bool(row["warning"]) for row in uncounted),
        "skipped_files": skipped_files,
    }


def add_findings(rows: Sequence[dict[str, Any]], found: Mapping[str, Mapping[int, str]]) -> dict[str, int]:
    """Add to `rows` the warnings that are given by finding and row, and count each finding that has any."""
    for warnings in found.values():
        for at, warning in warnings.items():
            rows[at]["warning"] = joined_warnings(rows[at].get("warning"), warning)
    return {name: len(warnings) for name, warnings in found.items() if warnings}


def findings_text(counts: Mapping[str, int]) -> str:
    """A short sentence for each count that is not 0."""
    return " ".join(f"{label}: {counts[name]:,}." for name, label in LABELS.items() if counts.get(name))


def most_findings(runs: Iterable[Mapping[str, int]]) -> dict[str, int]:
    """The highest count of each finding among those of several runs."""
    runs = list(runs)
    return {name: max(counts.get(name, 0) for counts in runs) for name in LABELS}


def leak_notes(runs: Iterable[Mapping[str, int]]) -> list[str]:
    """A sentence for each of `LEAKS` that any of these runs' findings count."""
    return [findings_text({name: count}) for name, count in most_findings(runs).items() if count and name in LEAKS]


def scan_note(row: Row) -> str:
    """All that was found about one scan, or nothing. The cells may be text, and an older run lacks them."""
    notes = []
    if int(row.get("faces") or 0) > 1:
        notes.append(f"it holds {row['faces']} faces, and the nearest was used")
    if row.get("warning"):
        notes.append(row["warning"])
    prefix = "doubtful fit: " if str(row.get("doubtful")) == "True" else ""
    return prefix + "; ".join(notes)
