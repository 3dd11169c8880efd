"""The state of a job's folder, read from its files alone, so that it is right however the job ended."""

import json
from pathlib import Path
from typing import Any, Literal

from facetorch.errors import FacetorchError

CLAIM, RESULT, ERROR = "job.json", "metrics.json", "error.txt"
OUTPUTS = (RESULT, ERROR, "scores.npz", "scans.csv", "report.html", "table.csv", "table.md", "table.tex", "figures")
FORMAT = 1  # of job.json

State = Literal["ok", "failed", "incomplete"]


def state(folder: Path) -> State:
    return "ok" if (folder / RESULT).is_file() else "failed" if (folder / ERROR).is_file() else "incomplete"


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
