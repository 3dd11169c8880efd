"""The gallery commands: `enroll`, `identify`, `verify`, `calibrate`, `people` and `remove`."""

import json
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from facetorch.datasets import Dataset
from facetorch.errors import FacetorchError
from facetorch.gallery import Gallery
from facetorch.gallery.results import Decision
from facetorch.report.findings import count_findings, findings_text, scan_note
from facetorch.report.formats import printable

FAILED, REJECTED = 1, 3  # exit statuses; argparse has 2
OUTCOMES = {
    "training": "kept for training",
    "duplicate": "already enrolled",
    "skipped": "left out for their role",
    "failed": "failed",
}


def enroll(args: Namespace) -> int:
    if not args.paths and (args.subject is not None or not args.refit):
        raise FacetorchError("give GALLERY and then DATA: a scan, a manifest, a folder or a database")
    gallery, dataset = _open(args, args.overrides)
    if args.refit:
        gallery.refit()
    results = gallery.enroll(args.paths, args.subject, dataset, accept=args.accept) if args.paths else []
    status = _report_problems(results)
    counts = Counter[str](result.status for result in results)
    others = "".join(f"; {counts[outcome]:,} {text}" for outcome, text in OUTCOMES.items() if counts[outcome])
    subjects = {result.subject for result in results if result.status == "enrolled"}
    whose = f" as {subjects.pop()}" if len(subjects) == 1 else ""
    done = f"Enrolled {counts['enrolled']:,} of {len(results):,} scans{whose}{others}." if args.paths else "Refitted."
    _print(args, results, [done, *_counted(results), gallery.summary()])
    if results and counts["skipped"] == len(results):
        raise FacetorchError(f"nothing was enrolled; the first scan was left out because {results[0].reason}")
    return status


def identify(args: Namespace) -> int:
    gallery, _ = _open(args, args.overrides)
    results = gallery.identify(args.paths, together=args.together, **_given(args, "fpir", "threshold", "top"))
    lines = []
    for result in results:
        if result.status != "failed":
            lines.append(f"{_scans(result)}: {'unknown' if result.subject is None else f'is {result.subject}'}")
            lines += [f"  {candidate.distance:7.2f}  {candidate.subject}" for candidate in result.candidates]
            lines += [f"  {_threshold(result, 'searches by strangers')}", *_refusal(result)]
    _print(args, results, lines + _counted(results))
    return _report_problems(results)


def verify(args: Namespace) -> int:
    gallery, _ = _open(args, args.overrides)
    result = gallery.verify(args.subject, args.paths, **_given(args, "far", "threshold"))
    if result.status == "failed":
        _print(args, result, [])
        return _report_problems([result])
    verdict = f"{_scans(result)}: {'accepted' if result else 'rejected'} as {result.subject}"
    distance = f"  distance {result.distance:.2f}, {_threshold(result, 'claims by impostors')}"
    _print(args, result, [verdict, distance, *_refusal(result), *_counted([result])])
    _report_problems([result])
    return 0 if result else REJECTED


def calibrate(args: Namespace) -> int:
    if bool(args.paths) == args.reset:
        raise FacetorchError("give GALLERY and then either DATA, labelled scans of ten people or more, or --reset")
    gallery, dataset = _open(args, args.overrides)
    if args.reset:
        gallery.reset_calibration()
        _print(args, {}, [gallery.summary()])
        return 0
    found = gallery.calibrate(args.paths, dataset=dataset)
    lines = [f"Calibrated on {found.scans:,} scans of {found.people:,} people. For 0.1% of claims by impostors:"]
    for name, threshold in found.thresholds.items():
        channels = "shape and texture" if name == "fused" else name
        lines.append(f"  threshold {threshold:.2f} on {channels}; as shipped, {found.shipped_thresholds[name]:.2f}")
    _print(args, found, [*lines, gallery.summary()])
    return _report_problems(found.failures)


def people(args: Namespace) -> int:
    gallery = Gallery(args.gallery, device="cpu")
    if args.check:
        gallery.check()
    found = gallery.people()
    rows = [f"{one.scans:5}  {one.textured_scans:8}  {one.training_scans:8}  {one.subject}" for one in found]
    _print(args, found, ["scans  textured  training  subject", *rows, gallery.summary()])
    return 0


def remove(args: Namespace) -> int:
    gallery, _ = _open(args, [f"device={args.device}"])
    scans = gallery.remove(*args.subjects)
    done = f"Removed {', '.join(args.subjects)}: {scans:,} {'scan' if scans == 1 else 'scans'}."
    _print(args, {"subjects": args.subjects, "scans": scans}, [done, gallery.summary()])
    return 0


def _open(args: Namespace, overrides: Sequence[str]) -> tuple[Gallery, Dataset | None]:
    """The gallery with the settings that were typed, and the data set if one was described."""
    options: dict[str, Any] = {"allow_imports": args.allow_import, "progress": sys.stderr.isatty()}
    lines = []
    for line in overrides:
        key, _, value = line.partition("=")
        if key == "device":
            options["device"] = value
        elif key not in ("cache.dir", "cache.max_gb"):  # galleries never use the cache
            lines.append(line)
    if not lines and not args.config_dir:
        return Gallery(args.gallery, **options), None
    from facetorch.cli.gallery_settings import gallery_settings  # it imports Hydra, which a plain search can spare

    settings, dataset = gallery_settings(args.gallery, lines, args.config_dir, args.allow_import)
    return Gallery(args.gallery, **options, **settings), dataset


def _given(args: Namespace, *names: str) -> dict[str, Any]:
    """Those options that were typed; the others keep Python's defaults."""
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}


def _print(args: Namespace, results: Any, lines: Sequence[str]) -> None:
    """The `lines`, or with --json the `results`."""
    if args.json:
        print(json.dumps(results, default=asdict, indent=2, allow_nan=False))
    elif lines:
        print("\n".join(map(printable, lines)))


def _counted(results: Sequence[Any]) -> list[str]:
    """A line that counts the findings, if there are any."""
    text = findings_text(count_findings(map(asdict, results)))
    return [text] if text else []


def _report_problems(results: Sequence[Any]) -> int:
    """Name the scans that have a warning and those that failed, and return the exit status."""
    for result in results:
        if note := scan_note(asdict(result)):
            print(printable(f"warning: {result.path}: {note}"), file=sys.stderr)
    failed = [result for result in results if result.status == "failed"]
    for result in failed:
        reason = result.reason if result.reason.startswith(result.path) else f"{result.path}: {result.reason}"
        print(printable(f"failed: {reason}"), file=sys.stderr)
    return FAILED if failed else 0


def _scans(decision: Decision) -> str:
    return decision.path if decision.frames == 1 else f"{decision.frames} frames from {decision.path} on"


def _refusal(decision: Decision) -> list[str]:
    """A line that says why a distance that passes names nobody, if so."""
    return [f"  {decision.reason}"] if decision.reason else []


def _threshold(decision: Decision, of: str) -> str:
    """`of` says what the error rate is a share of."""
    rate = f"for {100 * (decision.error_rate or 0):g}% of {of}"
    basis = {"calibrated": f"calibrated {rate}", "own": f"calibrated on your own scans {rate}", "given": "given"}
    channels = " and ".join(decision.channels)
    return f"threshold {decision.threshold:.2f} on {channels}, {basis[str(decision.threshold_basis)]}"
