"""A run's scores in the formats of other tools."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import quote
from xml.etree import ElementTree

import numpy as np
from torch import Tensor

from facetorch.evaluation.bee import bee_mask, write_bee
from facetorch.metrics.pairs import Pairs
from facetorch.metrics.scores import Scores
from facetorch.report.formats import printable
from facetorch.storage.files import replacing
from facetorch.storage.outputs import Outputs
from facetorch.storage.spreadsheet import csv_line, write_csv

SIGNATURE_NAMESPACE = "http://www.bee-biometrics.org/schemas/sigset/0.1"


def export(scores: Scores, out: Path, form: str, strangers: bool = False) -> list[Path]:
    """Write every channel in one of `FORMATS`, and list the files.

    Other tools count every pair that they are given, so the strangers' pairs are left out unless asked for.
    """
    pairs = Pairs(scores, "cpu")
    counted = scores.mask.cpu() if strangers else scores.mask.cpu() & pairs.enrolled[:, None]
    genuine = pairs.probe_people[:, None] == pairs.gallery_people
    with Outputs(out, "export").writing() as new:
        return [out / path.name for path in FORMATS[form](scores, counted, counted & genuine, new)]


def _files(scores: Scores, out: Path, suffix: str) -> Iterator[tuple[Path, Tensor]]:
    for name, distances in scores.channels.items():
        yield out / f"{quote(name, safe='')}{suffix}", distances.cpu()


def _csv_cells(*columns: Sequence[str]) -> list[bytes]:
    return [csv_line(cells).removesuffix(b"\r\n") for cells in zip(*columns, strict=True)]


def _bob(scores: Scores, counted: Tensor, genuine: Tensor, out: Path) -> Iterator[Path]:
    """One line a pair. Higher is more alike, so a score is the negated distance; a failure is `nan`."""
    labels = {name: cells for name, cells in scores.probe_columns.items() if name not in ("subject_id", "template_id")}
    header = ["probe_subject_id", "probe_template_id", *(f"probe_{name}" for name in labels)]
    header += ["bio_ref_subject_id", "bio_ref_template_id", "score"]
    probes = _csv_cells(scores.probe_subjects, scores.probe_paths, *labels.values())
    gallery = _csv_cells(scores.gallery_subjects, scores.gallery_paths)
    for path, distances in _files(scores, out, ".csv"):
        with replacing(path) as file:
            file.write(csv_line(header))
            for probe, row, kept in zip(probes, distances.numpy(), counted.numpy(), strict=True):
                pairs = zip(np.flatnonzero(kept).tolist(), (-row[kept]).tolist(), strict=True)
                file.write(b"".join([b"%s,%s,%r\r\n" % (probe, gallery[column], score) for column, score in pairs]))
        yield path


def _bee(scores: Scores, counted: Tensor, genuine: Tensor, out: Path) -> Iterator[Path]:
    """Distance matrices and their mask, with the signature sets and a manifest that name the rows and columns."""
    for path, values in [*_files(scores, out, ".mtx"), (out / "pairs.mask", bee_mask(counted, genuine))]:
        write_bee(path, values, target="target.xml", query="query.xml")
        yield path
    yield _signature_set(out / "target.xml", scores.gallery_subjects, scores.gallery_paths)
    yield _signature_set(out / "query.xml", scores.probe_subjects, scores.probe_paths)
    gallery = zip(scores.gallery_paths, scores.gallery_subjects, strict=True)
    rows = [{"path": scan, "subject": subject, "role": "gallery"} for scan, subject in gallery]
    for row, subject in enumerate(scores.probe_subjects):
        labels = {name: cells[row] for name, cells in scores.probe_columns.items()}
        rows.append(labels | {"path": scores.probe_paths[row], "subject": subject, "role": "probe"})
    write_csv(out / "scans.manifest.csv", rows)
    yield out / "scans.manifest.csv"


def _signature_set(path: Path, subjects: Sequence[str], scans: Sequence[str]) -> Path:
    root = ElementTree.Element("biometric-signature-set", xmlns=SIGNATURE_NAMESPACE)
    for subject, scan in zip(subjects, scans, strict=True):
        signature = ElementTree.SubElement(root, "biometric-signature", name=printable(subject))
        ElementTree.SubElement(signature, "presentation", {"modality": "face", "file-name": printable(scan)})
    ElementTree.indent(root)
    with replacing(path) as file:
        ElementTree.ElementTree(root).write(file, encoding="utf-8", xml_declaration=True)
    return path


def _pyeer(scores: Scores, counted: Tensor, genuine: Tensor, out: Path) -> Iterator[Path]:
    """Negated distances, one a line. It knows no failures: a failed genuine pair is given the worst score of all."""
    for kind, chosen in {"genuine": genuine, "impostor": counted & ~genuine}.items():
        for path, distances in _files(scores, out, f".{kind}.txt"):
            values = -distances.numpy()[chosen.numpy()].astype(float)
            failed = np.isnan(values)
            values = np.where(failed, np.finfo(np.float32).min, values) if kind == "genuine" else values[~failed]
            with replacing(path) as file:
                for block in np.array_split(values, len(values) // 100_000 + 1):
                    file.write(b"".join([b"%r\n" % value for value in block.tolist()]))
            yield path


FORMATS = {"bob": _bob, "bee": _bee, "pyeer": _pyeer}
