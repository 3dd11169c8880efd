"""scores.npz: plain arrays that NumPy opens without pickles."""

import json
import zlib
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import torch
from numpy.typing import ArrayLike

from facetorch.errors import FacetorchError
from facetorch.metrics.scores import Scores
from facetorch.storage.files import replacing

LABELS = ("probe_subjects", "gallery_subjects", "probe_paths", "gallery_paths")
RESERVED = ("mask", *LABELS, "probe_columns", "file", "allow_pickle")  # the last two are arguments of np.savez


def write_scores(path: Path, scores: Scores) -> None:
    arrays = {name: values.detach().cpu().numpy() for name, values in {**scores.channels, "mask": scores.mask}.items()}
    arrays |= {name: np.array(getattr(scores, name), dtype=str) for name in LABELS}
    arrays["probe_columns"] = np.array(json.dumps({name: list(row) for name, row in scores.probe_columns.items()}))
    with replacing(path) as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]


def read_scores(path: Path) -> Scores:
    """Also one made by hand, which needs only its matrices, `probe_subjects` and `gallery_subjects`."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            arrays = dict(archive)
        probes, gallery = (_texts(arrays[f"{side}_subjects"]) for side in ("probe", "gallery"))
        paths = (
            _texts(arrays.get(f"{side}_paths", [f"{side} {number}" for number in range(1, len(subjects) + 1)]))
            for side, subjects in (("probe", probes), ("gallery", gallery))
        )
        channels = {name: _distances(values) for name, values in arrays.items() if name not in RESERVED}
        mask = arrays["mask"] != 0 if "mask" in arrays else np.ones((len(probes), len(gallery)), bool)
        columns = json.loads(arrays["probe_columns"].item()) if "probe_columns" in arrays else {}
        return Scores(channels, torch.from_numpy(mask), probes, gallery, next(paths), next(paths), columns)
    except KeyError as error:
        raise FacetorchError(f"{path}: has no array named {error}") from error
    except (BadZipFile, EOFError, MemoryError, TypeError, ValueError, zlib.error) as error:
        raise FacetorchError(f"{path}: damaged, or not an archive of scores ({error})") from error


def _texts(labels: ArrayLike) -> list[str]:
    return np.ravel(labels).astype(str).tolist()


def _distances(values: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(values.astype(np.promote_types(values.dtype, np.float32), copy=False))
