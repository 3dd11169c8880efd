"""What a gallery answers. `dataclasses.asdict` gives the command line's JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from facetorch.gallery.database import StoredScan

Basis = Literal["calibrated", "own", "given"]  # as shipped, on the user's own scans, or by the caller


@dataclass(frozen=True, kw_only=True)
class Findings:
    """What was noticed in a scan, as in the columns of scans.csv."""

    doubtful: bool = False  # the face may be badly placed, so the answer may be wrong
    faces: int = 0  # in the scan, of which the nearest was used; 0 if none was found or looked for
    color_left_out: bool = False  # so only its shape was used
    warning: str = ""  # why the fit is doubtful, and what was left out


def findings_of(report: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of `Findings`, from a row of scans.csv. A failed scan's empty cells leave the defaults."""
    return {name: report[name] for name in Findings.__dataclass_fields__ if report[name] != ""}


@dataclass(frozen=True)
class Enrolment(Findings):
    path: str
    subject: str
    status: Literal["enrolled", "training", "duplicate", "skipped", "failed"]
    reason: str = ""
    matches: str | None = None  # somebody enrolled under another name, whom a search with this scan would name


@dataclass(frozen=True)
class Person:
    subject: str
    scans: int  # that searches compare
    textured_scans: int
    training_scans: int
    sources: tuple[str, ...]

    @classmethod
    def of(cls, scans: Sequence[StoredScan]) -> Self:
        enrolled = [scan for scan in scans if not scan.train]
        textured, sources = sum(scan.textured for scan in enrolled), tuple(scan.source for scan in scans)
        return cls(scans[0].subject, len(enrolled), textured, len(scans) - len(enrolled), sources)


@dataclass(frozen=True)
class Candidate:
    subject: str
    distance: float  # in standard deviations from that between two people; lower is more alike
    shape_distance: float  # likewise, of the learned shape by itself
    method_distance: float | None = None  # with another method than the learned one: its `fused`, of their nearest scan


@dataclass(frozen=True, kw_only=True)
class Decision(Findings):
    path: str
    status: Literal["ok", "failed"] = "ok"
    reason: str = ""  # why the scan failed, or why a distance that passes is not enough
    frames: int = 1  # the scans that went into it; `path` is the first that was given
    threshold: float | None = None  # the largest distance that is accepted
    shape_threshold: float | None = None  # the largest `shape_distance` that is accepted
    threshold_basis: Basis | None = None
    error_rate: float | None = None  # that the threshold is calibrated for
    channels: tuple[str, ...] = ()  # that were compared


@dataclass(frozen=True, kw_only=True)
class Identification(Decision):
    subject: str | None = None  # None for a stranger, and for a scan that failed
    candidates: tuple[Candidate, ...] = ()  # nearest first, whether or not they pass the threshold


@dataclass(frozen=True, kw_only=True)
class Verification(Decision):
    """True only if the claim is accepted."""

    subject: str
    accepted: bool = False
    distance: float | None = None
    shape_distance: float | None = None
    method_distance: float | None = None

    def __bool__(self) -> bool:
        return self.accepted


@dataclass(frozen=True)
class Calibration:
    """What a calibration on the user's own scans found. The thresholds are for a claim at the default rate."""

    people: int
    scans: int
    failures: tuple[Identification, ...]  # the scans that could not be used
    thresholds: dict[str, float]  # for `shape`, and for `fused` if enough people have texture
    shipped_thresholds: dict[str, float]
