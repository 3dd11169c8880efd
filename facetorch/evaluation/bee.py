"""Score matrices and masks of NIST's Biometric Experimentation Environment (BEE), as FRGC and OpenBR use them."""

import re
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from facetorch.checks import checked
from facetorch.errors import FacetorchError
from facetorch.storage.files import replacing

MATCH, NON_MATCH, IGNORE = 0xFF, 0x7F, 0x00  # a mask's values

_BYTE_ORDER_MARK = 0x12345678
_MAX_HEADER_BYTES = 1 << 16
_SIZE_LINE = re.compile(rb"M([FB]) +(\d{1,9}) +(\d{1,9})\b([^\n]{0,16})\n")


class Bee(NamedTuple):
    """The content of a BEE file."""

    values: Tensor  # [queries, targets]: float32 scores, or a uint8 mask
    distance: bool  # lower scores are more alike; meaningless for a mask
    target: str  # the signature sets' names, if the header gives them
    query: str


@checked
def read_bee(path: str | PathLike[str]) -> Bee:
    """A matrix or a mask in either byte order. Its size is checked against the file's before it is read."""
    path = Path(path)
    try:
        with path.open("rb") as file:
            header, size = file.read(_MAX_HEADER_BYTES), path.stat().st_size
            line, dtype, shape = _layout(path, header, size)
            file.seek(line.end())
            values = np.fromfile(file, dtype).reshape(shape)
    except OSError as error:
        raise FacetorchError(f"{path}: {error.strerror}") from error
    lines = header[: line.start()].decode(errors="replace").splitlines()
    kind, target, query = [*lines, "", "", ""][:3]
    if line[1] == b"F" and kind.strip() not in ("D2", "S2"):
        raise FacetorchError(f"{path}: must begin with D2 (distances) or S2 (similarities)")
    if line[1] == b"B" and ((values != MATCH) & (values != NON_MATCH) & (values != IGNORE)).any():
        raise FacetorchError(f"{path}: a BEE mask may hold only the bytes 0xff, 0x7f and 0")
    return Bee(torch.from_numpy(values.astype(dtype.newbyteorder("="), copy=False)), kind[:1] != "S", target, query)


@checked
def write_bee(
    path: str | PathLike[str], values: Tensor, *, distance: bool = True, target: str = "", query: str = ""
) -> None:
    """Write `values` [queries, targets]: a mask if they are uint8 (see `bee_mask`), else float32 scores."""
    if values.ndim != 2:
        raise FacetorchError(f"write_bee: values must be a matrix [queries, targets], not {list(values.shape)}")
    kind, dtype = ("B", "u1") if values.dtype == torch.uint8 else ("F", "<f4")
    rows, columns = values.shape
    names = [" ".join(target.splitlines()) or "Unknown_Target", " ".join(query.splitlines()) or "Unknown_Query"]
    header = "\n".join(["D2" if distance else "S2", *names, f"M{kind} {rows} {columns} "])
    with replacing(Path(path)) as file:
        file.write(header.encode() + _BYTE_ORDER_MARK.to_bytes(4, "little") + b"\n")
        file.write(np.ascontiguousarray(values.detach().cpu().numpy(), dtype).data)


def bee_mask(counted: Tensor, genuine: Tensor) -> Tensor:
    """A mask's bytes from two boolean matrices: the pairs that count, and those of one person."""
    return torch.full_like(counted, NON_MATCH, dtype=torch.uint8).masked_fill_(genuine, MATCH).mul_(counted)


def _layout(path: Path, header: bytes, size: int) -> tuple[re.Match[bytes], np.dtype, tuple[int, int]]:
    """The size line is searched for, since older masks have free text above it."""
    problem = "not a BEE matrix or mask: it has no line 'MF rows columns' or 'MB rows columns'"
    for line in _SIZE_LINE.finditer(header):
        order = ">" if _BYTE_ORDER_MARK.to_bytes(4, "big") in line[4] else "<"
        dtype, rows, columns = np.dtype("u1" if line[1] == b"B" else f"{order}f4"), int(line[2]), int(line[3])
        needed, held = rows * columns * dtype.itemsize, size - line.end()
        if needed == held:
            return line, dtype, (rows, columns)
        problem = f"{rows} x {columns} values need {needed} bytes, but it holds {held}; it is cut short or damaged"
    raise FacetorchError(f"{path}: {problem}")
