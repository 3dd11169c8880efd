"""The files that a search of a folder passed over, though they look as if they could be scans."""

import re
from collections.abc import Sequence
from pathlib import Path

from facetorch.datasets.names import files_under
from facetorch.datasets.record import Record
from facetorch.io import SCAN_SUFFIXES
from facetorch.io.camera_files import is_camera_file
from facetorch.io.companions import IMAGE_SUFFIXES, stem_of
from facetorch.io.frame_names import named_depth, named_other_stream

_UNSUPPORTED = (
    *(".fbx", ".3ds", ".x3d", ".usd", ".usda", ".usdc", ".usdz", ".vtk", ".vtp", ".drc", ".e57", ".las", ".laz"),
    *(".npz", ".mat", ".h5", ".bag", ".mkv", ".r3d"),
)
_SHARED_SUFFIXES = (*IMAGE_SUFFIXES, ".bin", ".data")  # mostly of textures and buffers
_NOTES = re.compile(r"labels|manifest|read_?me|licen[cs]e|notes?|~\$.*", re.I)


def skipped_files(folder: Path, records: Sequence[Record]) -> list[Path]:
    """Without the scans' own textures and camera files, and without notes."""
    listed = {Path(record.path) for record in records}
    candidates = [path for path in files_under(folder) if path not in listed and _could_be_scan(path)]
    # A picture that has a scan's name is its texture or its preview.
    names = {(path.parent, stem_of(path)) for path in listed}
    return [
        path
        for path in candidates
        if path.suffix.lower() not in IMAGE_SUFFIXES or (path.parent, path.stem) not in names
    ]


def _could_be_scan(path: Path) -> bool:
    if not path.name.lower().endswith((*SCAN_SUFFIXES, *IMAGE_SUFFIXES, *_UNSUPPORTED)):
        return False
    if _NOTES.fullmatch(path.stem) or is_camera_file(path) or named_other_stream(path):
        return False
    return path.suffix.lower() not in _SHARED_SUFFIXES or named_depth(path)
