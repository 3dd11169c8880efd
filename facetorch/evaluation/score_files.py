"""Reading the score files of other tools."""

import re
from array import array
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import numpy as np
import torch
from torch import Tensor

from facetorch.datasets.names import is_total, subject_text
from facetorch.evaluation.archive import read_scores
from facetorch.evaluation.bee import read_bee
from facetorch.io import table
from facetorch.metrics.scores import Scores
from facetorch.storage.spreadsheet import unguarded

CHANNEL = "score"
MAX_PAIRS = 400_000_000  # in a matrix that is built from a list of pairs
BOB_COLUMNS = ("probe_subject_id", "probe_template_id", "bio_ref_subject_id", "score")
_BOB_NAME = re.compile("probe.subject.id|probe.template.id|bio.ref.subject.id", re.IGNORECASE)
_COMMENT = re.compile("#(?!N/A|DIV/0|NUM!|VALUE!|REF!)")  # and not a spreadsheet's error


@dataclass(frozen=True)
class ScoreFile:
    content: Scores | Tensor  # labelled scores, or a bare matrix
    distance: bool | None  # what the format says: lower is more alike; None if it does not say


def read_score_file(path: Path) -> ScoreFile:
    """A NumPy matrix, a scores.npz, a BEE matrix, bob's CSV, or a matrix as text."""
    suffix = path.suffix.lower()
    with table.naming(path):
        if suffix == ".npz":
            return ScoreFile(_of_people(read_scores(path)), True)
        if suffix == ".npy":
            # Mapped, so that a header that promises more than the file holds is refused before any allocation.
            return ScoreFile(_matrix(np.lib.format.open_memmap(path, "r")), None)
        if suffix in (".mtx", ".mask", ".bee"):
            bee = read_bee(path)
            return ScoreFile(bee.values, bee.distance)
        with path.open(newline="", encoding="utf-8-sig") as file:
            return _read_text(file)


def negated(scores: Scores) -> Scores:
    return replace(scores, channels={name: -values for name, values in scores.channels.items()})


def _of_people(scores: Scores) -> Scores:
    """With one spelling of each person. A row or column of totals is refused."""
    probes, gallery = (tuple(map(subject_text, names)) for names in (scores.probe_subjects, scores.gallery_subjects))
    # Somebody who is really called Sum is on both sides, and compared with others.
    compared = {name for name, pairs in zip(probes, scores.mask.sum(1).tolist(), strict=True) if pairs > 1}
    people = {name for name in compared.intersection(gallery) if "total" not in name.lower()}
    for label in filter(is_total, (*probes, *gallery, *scores.probe_paths, *scores.gallery_paths)):
        if label not in people:
            raise ValueError(f"{label!r} is no person or scan; remove any row of totals, or rename it if it is one")
    return replace(scores, probe_subjects=probes, gallery_subjects=gallery)


def _matrix(values: np.ndarray) -> Tensor:
    """In float32, unless that would change a value: rounding would make ties."""
    if values.ndim != 2 or values.dtype.kind not in "fiub":
        raise ValueError(f"needs a 2D array of numbers, but holds {values.dtype} of shape {values.shape}")
    with np.errstate(over="ignore"):
        single = np.array(values, np.float32, order="C")
    exact = np.array_equal(single, values, equal_nan=True)
    return torch.from_numpy(single if exact else np.array(values, np.float64, order="C"))


def _read_text(file: TextIO) -> ScoreFile:
    top = list(islice(file, table.TOP_LINES))
    lines = chain(top, file)
    if any(_BOB_NAME.search(line[:1000]) for line in top):
        header_line, separator, names = table.header(top, BOB_COLUMNS)
        return ScoreFile(_of_people(_read_bob(names, table.rows(lines, separator, header_line + 1))), False)
    first = table.first_row(top, _are_scores, table.SEPARATORS + table.BLANKS)
    rows = []
    for line, cells in table.rows(lines, first.separator if first else ","):
        if _COMMENT.match(cells[0]):
            continue
        try:
            rows.append(np.array([table.number(cell, line) for cell in cells]))
        except ValueError as error:
            advice = f"a matrix has no title or labels, and bob's CSV has the columns {', '.join(BOB_COLUMNS)}"
            raise ValueError(f"{error}; {advice}") from None
        if len(rows[-1]) != len(rows[0]):
            raise ValueError(f"line {line} has {len(rows[-1])} scores, and the first row has {len(rows[0])}")
    if not rows:
        raise ValueError("holds no scores")
    return ScoreFile(_matrix(np.stack(rows)), None)


def _are_scores(cells: list[str]) -> bool:
    return all(table.is_number(cell) or cell.lower() in table.MISSING for cell in cells[:100])


def _read_bob(header: list[str], lines: Iterator[tuple[int, list[str]]]) -> Scores:
    """The pairs that are listed are those that count. Other `probe_` columns are kept for breakdowns."""
    subject, template, owner, score = map(header.index, BOB_COLUMNS)
    reference = header.index("bio_ref_template_id") if "bio_ref_template_id" in header else None
    probes: dict[tuple[str, str], int] = {}
    gallery: dict[tuple[str, str], int] = {}
    repeats: Counter[tuple[int, str]] = Counter()
    firsts: list[list[str]] = []  # each probe's first line
    rows, columns, values = array("q"), array("q"), array("d")
    spelt = cache(subject_text)
    for number, cells in lines:
        if len(cells) != len(header) and (len(cells) < len(header) or any(cells[len(header) :])):
            raise ValueError(f"line {number} has {len(cells)} cells, and the header has {len(header)}")
        row = probes.setdefault((spelt(cells[subject]), cells[template].strip()), len(probes))
        if row == len(firsts):
            firsts.append(cells)
        person = spelt(cells[owner])
        if not (person and spelt(cells[subject])):
            empty = header[subject if person else owner]
            raise ValueError(f"line {number}: the {empty} is empty; remove any row of totals or units")
        if reference is None:  # a probe's nth score against a person is against that person's nth scan
            repeats[row, person] += 1
        scan = f"{person} #{repeats[row, person]}" if reference is None else cells[reference].strip()
        rows.append(row)
        columns.append(gallery.setdefault((person, scan), len(gallery)))
        values.append(table.number(cells[score], number))
    if not 0 < len(probes) * len(gallery) <= MAX_PAIRS:
        raise ValueError(f"{len(probes)} probes x {len(gallery)} gallery scans; it must be 1 to {MAX_PAIRS:,} pairs")

    listed, places = _matrix(np.asarray(values)[None])[0], (np.asarray(rows), np.asarray(columns))
    mask = torch.zeros(len(probes), len(gallery), dtype=torch.bool)
    matrix = listed.new_full(mask.shape, np.nan)
    mask[places], matrix[places] = True, listed
    repeated = len(listed) - int(mask.count_nonzero())
    if repeated:
        raise ValueError(f"{repeated} lines repeat a pair of probe_template_id and bio_ref_template_id")
    labels = {
        name.removeprefix("probe_"): [unguarded(cells[at].strip()) for cells in firsts]
        for at, name in enumerate(header)
        if name.startswith("probe_") and name not in BOB_COLUMNS
    }
    probe_subjects, probe_paths = _subjects_and_paths(probes)
    gallery_subjects, gallery_paths = _subjects_and_paths(gallery)
    return Scores({CHANNEL: matrix}, mask, probe_subjects, gallery_subjects, probe_paths, gallery_paths, labels)


def _subjects_and_paths(scans: dict[tuple[str, str], int]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    return tuple(unguarded(subject) for subject, _ in scans), tuple(unguarded(path) for _, path in scans)
