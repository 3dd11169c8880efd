"""The state of a job's folder, read from its files alone, so that it is right however the job ended."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from facetorch.errors import FacetorchError
from facetorch.storage.keys import differing

CLAIM, RESULT, ERROR = "job.json", "metrics.json", "error.txt"
OUTPUTS = (RESULT, ERROR, "scores.npz", "scans.csv", "report.html", "table.csv", "table.md", "table.tex", "figures")
SCANS = ".scans.json"  # each scan's hash and labels, which are only read to say why a folder is refused
FORMAT = 1  # of job.json
MOST_NAMED_SCANS = 5

State = Literal["ok", "failed", "incomplete"]


def state(folder: Path) -> State:
    if (folder / RESULT).is_file():
        return "ok"
    return "failed" if (folder / ERROR).is_file() else "incomplete"


def read_claim(folder: Path) -> dict[str, Any] | None:
    """The settings, data and code whose results the folder is for, or None if it is nobody's."""
    path = folder / CLAIM
    try:
        claim = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except ValueError as error:
        raise FacetorchError(f"{path}: damaged ({error}); remove its folder to run that job again") from error
    if not isinstance(claim, dict) or not isinstance(claim.get("format"), int):
        raise FacetorchError(f"{path}: not written by facetorch; choose another folder")
    if claim["format"] > FORMAT:
        raise FacetorchError(f"{path}: written by a newer facetorch (format {claim['format']}); upgrade to read it")
    return claim


def reason(folder: Path) -> str:
    """Why a job failed, in one line."""
    return (folder / ERROR).read_text("utf-8", "replace").partition("\n")[0]


def changed_scans(folder: Path, now: Mapping[str, Mapping[str, str]]) -> str:
    """How the scans differ from those of the run in `folder`."""
    try:
        before = json.loads((folder / SCANS).read_bytes())
    except (OSError, ValueError):
        return "scans or labels have changed since"
    changes = []
    for path in differing(before, now):
        if path not in before:
            changes.append(f"{path} was added")
        elif path not in now:
            changes.append(f"{path} was removed")
        else:
            changes.append(f"the {' and '.join(differing(before[path], now[path]))} of {path} changed")
    if len(changes) > MOST_NAMED_SCANS:
        changes[MOST_NAMED_SCANS:] = [f"and {len(changes) - MOST_NAMED_SCANS} more"]
    return "; ".join(changes) or "the scans are listed in another order"
