"""Reading the score files of other tools."""

import csv
import re
from array import array
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import numpy as np
import torch
from torch import Tensor

from facetorch.errors import FacetorchError
from facetorch.evaluation.archive import read_scores
from facetorch.evaluation.bee import read_bee
from facetorch.metrics.scores import Scores
from facetorch.storage.spreadsheet import unguarded

CHANNEL = "score"
MAX_PAIRS = 400_000_000  # in a matrix that is built from a list of pairs
BOB_COLUMNS = ("probe_subject_id", "probe_template_id", "bio_ref_subject_id", "score")
TITLE_LINES = 100
_NO_SCORE = ("", "na", "n/a", "none", "null")


@dataclass(frozen=True)
class ScoreFile:
    content: Scores | Tensor  # labelled scores, or a bare matrix
    distance: bool | None  # what the format says: lower is more alike; None if it does not say


def read_score_file(path: Path) -> ScoreFile:
    """A NumPy matrix, a scores.npz, a BEE matrix, bob's CSV, or a matrix as text."""
    suffix = path.suffix.lower()
    try:
        if suffix == ".npz":
            return ScoreFile(read_scores(path), True)
        if suffix == ".npy":
            # Mapped, so that a header that promises more than the file holds is refused before any allocation.
            return ScoreFile(_matrix(np.lib.format.open_memmap(path, "r")), None)
        if suffix in (".mtx", ".mask", ".bee"):
            bee = read_bee(path)
            return ScoreFile(bee.values, bee.distance)
        with path.open(newline="", encoding="utf-8-sig") as file:
            return _read_text(file)
    except FacetorchError:
        raise
    except OSError as error:
        raise FacetorchError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise FacetorchError(f"{path}: neither UTF-8 text nor named .npy, .npz or .mtx") from error
    except (ValueError, EOFError, csv.Error) as error:
        raise FacetorchError(f"{path}: {error}") from error


def negated(scores: Scores) -> Scores:
    return replace(scores, channels={name: -values for name, values in scores.channels.items()})


def _matrix(values: np.ndarray) -> Tensor:
    """In float32, unless that would change a value: rounding would make ties."""
    if values.ndim != 2 or values.dtype.kind not in "fiub":
        raise ValueError(f"needs a 2D array of numbers, but holds {values.dtype} of shape {values.shape}")
    with np.errstate(over="ignore"):
        single = np.array(values, np.float32, order="C")
    exact = np.array_equal(single, values, equal_nan=True)
    return torch.from_numpy(single if exact else np.array(values, np.float64, order="C"))


def _read_text(file: TextIO) -> ScoreFile:
    head = list(islice(file, TITLE_LINES))
    for number, line in enumerate(head):
        if re.search("probe_subject_id|probe_template_id|bio_ref_subject_id", line, re.IGNORECASE):
            lines = chain(head[number:], file)
            return ScoreFile(_read_bob(_cells(lines, max(",;\t", key=line.count), number)), False)
    separator = next((sign for sign in ";\t," if any(sign in line for line in head if line[0] != "#")), " ")
    rows = []
    for number, cells in _cells((line.strip(" \r\n") for line in chain(head, file)), separator, 0):
        if not cells[0].startswith("#"):
            rows.append(np.array([_number(cell, number) for cell in cells]))
            if len(rows[-1]) != len(rows[0]):
                raise ValueError(f"line {number} has {len(rows[-1])} scores, and the first row has {len(rows[0])}")
    if not rows:
        raise ValueError("holds no scores")
    return ScoreFile(_matrix(np.stack(rows)), None)


def _cells(lines: Iterator[str], separator: str, skipped: int) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, with their line numbers."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    return ((skipped + reader.line_num, cells) for cells in reader if any(cells))


def _number(cell: str, line: int) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        if cell.strip().lower() in _NO_SCORE:
            return np.nan
        raise ValueError(
            f"line {line}: {cell[:40]!r} is not a number; a matrix has no labels, "
            f"and bob's CSV has the columns {', '.join(BOB_COLUMNS)}"
        ) from None


def _read_bob(lines: Iterator[tuple[int, list[str]]]) -> Scores:
    """The pairs that are listed are those that count. Other `probe_` columns are kept for breakdowns."""
    header = [name.strip().lower() for name in next(lines)[1]]
    if missing := [name for name in BOB_COLUMNS if name not in header]:
        raise ValueError(f"bob's CSV needs the column {missing[0]}")
    subject, template, owner, score = map(header.index, BOB_COLUMNS)
    reference = header.index("bio_ref_template_id") if "bio_ref_template_id" in header else None
    probes: dict[tuple[str, str], int] = {}
    gallery: dict[tuple[str, str], int] = {}
    repeats: Counter[tuple[int, str]] = Counter()
    firsts: list[list[str]] = []  # each probe's first line
    rows, columns, values = array("q"), array("q"), array("d")
    for number, cells in lines:
        if len(cells) != len(header):
            raise ValueError(f"line {number} has {len(cells)} cells, and the header has {len(header)}")
        row = probes.setdefault((cells[subject].strip(), cells[template].strip()), len(probes))
        if row == len(firsts):
            firsts.append(cells)
        person = cells[owner].strip()
        if reference is None:  # a probe's nth score against a person is against that person's nth scan
            repeats[row, person] += 1
        scan = f"{person} #{repeats[row, person]}" if reference is None else cells[reference].strip()
        rows.append(row)
        columns.append(gallery.setdefault((person, scan), len(gallery)))
        values.append(_number(cells[score], number))
    if not 0 < len(probes) * len(gallery) <= MAX_PAIRS:
        raise ValueError(f"{len(probes)} probes x {len(gallery)} gallery scans; it must be 1 to {MAX_PAIRS:,} pairs")

    listed, places = _matrix(np.asarray(values)[None])[0], (np.asarray(rows), np.asarray(columns))
    mask = torch.zeros(len(probes), len(gallery), dtype=torch.bool)
    matrix = listed.new_full(mask.shape, np.nan)
    mask[places], matrix[places] = True, listed
    if repeated := len(listed) - int(mask.count_nonzero()):
        raise ValueError(f"{repeated} lines repeat a pair of probe_template_id and bio_ref_template_id")
    labels = {
        name.removeprefix("probe_"): [unguarded(cells[at].strip()) for cells in firsts]
        for at, name in enumerate(header)
        if name.startswith("probe_") and name not in BOB_COLUMNS
    }
    (probe_subjects, probe_paths), (gallery_subjects, gallery_paths) = (
        [tuple(map(unguarded, names)) for names in zip(*side, strict=True)] for side in (probes, gallery)
    )
    return Scores({CHANNEL: matrix}, mask, probe_subjects, gallery_subjects, probe_paths, gallery_paths, labels)
