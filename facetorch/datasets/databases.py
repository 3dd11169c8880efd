"""Published databases whose file names carry the labels. Each is searched to any depth, in any letter case."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, Literal

from pydantic import PositiveFloat

from facetorch.datasets.dataset import Dataset
from facetorch.datasets.names import files_under, natural, stem
from facetorch.datasets.record import Record
from facetorch.datasets.skipped import skipped_files
from facetorch.errors import FacetorchError
from facetorch.io import FileReader


class Database(Dataset):
    """Records are ordered by person; a person's reference scan, if the database has one, is first and the gallery."""

    pattern: ClassVar[str]  # a scan's whole name, with the group `subject`
    example: ClassVar[str]

    def scans(self, data: Path) -> list[Record]:
        pattern = re.compile(self.pattern, re.IGNORECASE)
        records: dict[str, Record] = {}
        for path in files_under(data):
            if name := pattern.fullmatch(path.name):
                record = self.label(Record(str(path), name["subject"].lower(), self.reader), name, data)
                if record is not None:  # of a scan that is there twice, as packed and unpacked, keep one
                    records.setdefault(stem(path.name).lower(), record)
        if not records:
            raise FacetorchError(f"{data}: no {type(self).__name__.lower()} scans here, named like {self.example}")

        def place(record: Record) -> tuple:
            return natural(record.subject), record.role != "gallery", natural(Path(record.path).name)

        return sorted(records.values(), key=place)

    def skipped(self, data: Path, records: Sequence[Record]) -> list[Path]:
        """Files in the database's own format that are misnamed, or that it leaves out."""
        suffixes = tuple({Path(record.path).suffix.lower() for record in records})
        names = {stem(Path(record.path).name).lower() for record in records}
        alike = [path for path in skipped_files(data, records) if path.name.lower().endswith(suffixes)]
        return [path for path in alike if stem(path.name).lower() not in names]

    def label(self, record: Record, name: re.Match[str], data: Path) -> Record | None:
        """`record` with what its name says, or None to leave it out."""
        return record


class Frgc(Database):
    """FRGC v2. Spring 2003 is for training. Expressions come from the table of labels."""

    pattern = r"(?P<subject>\d{5})d\d+\.abs(\.gz)?"
    example = "nd1/Fall2003range/04201d368.abs.gz"

    def label(self, record: Record, name: re.Match[str], data: Path) -> Record:
        found = re.search(r"(spring|fall)\d{4}(?=range)", Path(record.path).parent.name.lower())
        session = found[0] if found else ""
        train = session == "spring2003" and Path(record.path).parent != data
        return replace(record, role="train" if train else "", columns={"session": session})


_GAVAB = {
    "frontal1": ("neutral", "frontal"),
    "frontal2": ("neutral", "frontal"),
    "arriba": ("neutral", "up"),
    "abajo": ("neutral", "down"),
    "derecha": ("neutral", "right"),
    "izquierda": ("neutral", "left"),
    "sonrisa": ("smile", "frontal"),
    "risa": ("laugh", "frontal"),
    "gesto": ("gesture", "frontal"),
}


class Gavab(Database):
    """GavabDB."""

    pattern = rf"(?P<subject>cara\d+)_(?P<take>{'|'.join(_GAVAB)})\.wrl"
    example = "cara1_frontal1.wrl"

    def label(self, record: Record, name: re.Match[str], data: Path) -> Record:
        take = name["take"].lower()
        expression, pose = _GAVAB[take]
        role = "gallery" if take == "frontal1" else ""
        return replace(record, role=role, expression=expression, columns={"pose": pose})


class Bosphorus(Database):
    """Bosphorus. Turned and occluded faces get no expression, so that `neutral` means N_N, as in the literature.

    Scans of the class IGN, which its makers mark to be ignored, are left out.
    """

    pattern = r"(?P<subject>bs\d+)_(?P<kind>[a-z]+)_(?P<code>\w+)_(?P<take>\d+)\.bnt"
    example = "bs000_N_N_0.bnt"

    def label(self, record: Record, name: re.Match[str], data: Path) -> Record | None:
        kind, code = name["kind"].upper(), name["code"].lower()
        if kind == "IGN":
            return None
        expression = "action unit" if kind.endswith("AU") else {"N": "neutral", "E": code}.get(kind, "")
        pose = f"{kind}_{code}".lower() if kind in ("YR", "PR", "CR") else "frontal"
        role = "gallery" if kind == "N" and int(name["take"]) == 0 else ""
        return replace(record, role=role, expression=expression, columns={"variation": kind, "pose": pose})


_BU3DFE = {
    "ne": "neutral",
    "an": "anger",
    "di": "disgust",
    "fe": "fear",
    "ha": "happiness",
    "sa": "sadness",
    "su": "surprise",
}


class Bu3dfe(Database):
    """BU-3DFE, which holds each scan twice: cropped to the face (F3D) and as captured (RAW)."""

    surface: Literal["F3D", "RAW"] = "F3D"

    pattern = (
        rf"(?P<subject>[FM]\d{{4}})_(?P<expression>{'|'.join(_BU3DFE)})(?P<level>\d\d)(?P<ethnicity>[a-z]*)"
        r"_(?P<surface>F3D|RAW)\.wrl"
    )
    example = "F0001_NE00WH_F3D.wrl (or _RAW.wrl, with dataset.surface=RAW)"

    def label(self, record: Record, name: re.Match[str], data: Path) -> Record | None:
        if name["surface"].upper() != self.surface:
            return None
        subject, expression = record.subject.upper(), _BU3DFE[name["expression"].lower()]
        columns = {"intensity": str(int(name["level"])), "sex": subject[0], "ethnicity": name["ethnicity"].upper()}
        role = "gallery" if expression == "neutral" else ""
        return replace(record, subject=subject, role=role, expression=expression, columns=columns)


class Casia(Database):
    """CASIA-3D. Expressions come from the table of labels."""

    pattern = r"(?P<subject>\d+)-(?P<take>\d+)\.wrl"
    example = "001-001.wrl"

    def label(self, record: Record, name: re.Match[str], data: Path) -> Record:
        return replace(record, columns={"scan": name["take"]})


class TexasReader(FileReader):
    pixel_mm: PositiveFloat | None = 0.32
    depth_step_mm: PositiveFloat | None = 0.32  # assumed equal to the pixel; unverified


class Texas(Database):
    """Texas 3DFRD: orthographic range images with portraits. Expressions come from the table of labels."""

    reader: TexasReader = TexasReader()

    pattern = r"Clean_\d+_(?P<subject>\d+)_.+_Range\.png"
    example = "Clean_0001_001_20050913115022_Range.png"
