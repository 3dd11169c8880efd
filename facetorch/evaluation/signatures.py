"""Protocols given as BEE signature sets and masks, as FRGC's are."""

from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Literal
from xml.etree import ElementTree

import torch
from torch import Tensor

from facetorch.datasets.names import ScanIndex
from facetorch.datasets.record import Record
from facetorch.errors import FacetorchError
from facetorch.evaluation.bee import IGNORE, MATCH, read_bee
from facetorch.evaluation.protocols import Choice, Protocol, Scans
from facetorch.face import numbered
from facetorch.storage.files import absolute

_FRGC_FOLDERS = ("BEE_DIST/FRGC2.0", "BEE_DIST/linux/FRGC/FRGC2.0")
_FRGC_SET = "signature_sets/experiments/FRGC_Exp_2.0.3_{}.xml"
_FRGC_MASK = "Experiment3/output/mask{}.mtx"


def read_signatures(path: Path) -> list[list[str]]:
    """Each signature's file names, in the set's order. Plain and complex signatures, in any namespace."""
    try:
        elements = ElementTree.parse(path).iter()
    except OSError as error:
        raise FacetorchError(f"{path}: {error.strerror}") from error
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise FacetorchError(f"{path}: not a signature set: {error}") from error
    signatures: list[list[str]] = []
    for element in elements:
        if element.tag.endswith("biometric-signature"):
            signatures.append([])
        elif signatures and element.get("file-name"):
            signatures[-1].append(element.attrib["file-name"])
    if not signatures:
        raise FacetorchError(f"{path}: holds no biometric-signature")
    return signatures


class SignatureSets(Protocol):
    """The query set against the target set, in their order, under a mask if there is one."""

    roc: Literal["I", "II", "III"] | None = None  # FRGC's experiment 3: finds any file not named below, in BEE_DIST
    target: str | None = None
    query: str | None = None  # by default the target set
    mask_file: str | None = None  # by default every pair counts

    def choose(self, records: Sequence[Record], scans: Scans) -> Choice:
        target, query, mask_file = self._files(records)
        index = ScanIndex(records)
        rows, columns = _records_in(query, index, records), _records_in(target, index, records)
        kept_rows = [at for at, record in enumerate(rows) if record in scans]
        kept_columns = [at for at, record in enumerate(columns) if record in scans]
        mask = None if mask_file is None else _read_mask(mask_file, records, rows, columns)[kept_rows][:, kept_columns]
        return Choice([rows[at] for at in kept_rows], [columns[at] for at in kept_columns], mask)

    def _files(self, records: Sequence[Record]) -> tuple[Path, Path, Path | None]:
        target, query, mask = (absolute(name) if name else None for name in (self.target, self.query, self.mask_file))
        if self.roc and not (target and mask):
            folder = _frgc_folder(Path(records[0].path))
            mask = mask or folder / _FRGC_MASK.format(self.roc)
            if not target:
                target, own_query = folder / _FRGC_SET.format("Target"), folder / _FRGC_SET.format("Query")
                query = query or (own_query if own_query.exists() else None)
        if not target:
            raise FacetorchError("protocol.target must name a signature set; or use protocol=frgc_roc1, 2 or 3")
        return target, query or target, mask


def _frgc_folder(scan: Path) -> Path:
    for parent in scan.parents if scan.is_absolute() else ():
        for name in _FRGC_FOLDERS:
            if (parent / name).is_dir():
                return parent / name
    raise FacetorchError(
        f"no folder above {scan} holds {_FRGC_FOLDERS[0]}; name the files with protocol.target and protocol.mask_file"
    )


def _records_in(path: Path, index: ScanIndex, records: Sequence[Record]) -> list[int]:
    """Each signature's record. Its other files, such as the texture, name none."""
    chosen = []
    for number, names in enumerate(read_signatures(path), 1):
        found: set[int] = set()
        for name in names:
            found.update(index.find(name) or index.find(PureWindowsPath(name).name))
        place = f"{path}, signature {number} ({', '.join(names[:2]) or 'no file'})"
        if len(found) != 1:
            raise FacetorchError(f"{place}: names {len(found) or 'none'} of the data's scans; it must name one")
        chosen.append(found.pop())
        if records[chosen[-1]].role == "train":
            raise FacetorchError(f"{place}: this scan has the role train, so it cannot be compared")
    return chosen


def _read_mask(path: Path, records: Sequence[Record], rows: list[int], columns: list[int]) -> Tensor:
    """The pairs that count. A mask made for other sets would give wrong rates silently, so it is checked."""
    mask = read_bee(path).values
    if mask.dtype != torch.uint8:
        raise FacetorchError(f"{path}: holds scores, not a mask")
    if mask.shape != (len(rows), len(columns)):
        raise FacetorchError(f"{path}: is {len(mask)} x {mask.shape[1]}, but the sets are {len(rows)} x {len(columns)}")
    people = numbered([record.subject for record in records])
    counted = mask != IGNORE
    wrong = counted & ((mask == MATCH) != (people[rows, None] == people[columns]))
    if wrong.any():
        row, column = divmod(int(wrong.byte().argmax()), len(columns))
        raise FacetorchError(
            f"{path}: disagrees with the subjects on whether {int(wrong.sum())} pairs are of one person, first "
            f"{records[rows[row]].path} and {records[columns[column]].path}; is it the mask of these sets?"
        )
    return counted
