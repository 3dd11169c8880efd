"""scores.npz: plain arrays that NumPy opens without pickles."""

import json
import zlib
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import torch

from facetorch.errors import FacetorchError
from facetorch.metrics.scores import LABELS, RESERVED, Scores
from facetorch.storage.files import replacing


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
        labels = {}
        for side in "probe", "gallery":
            subjects = labels[f"{side}_subjects"] = arrays[f"{side}_subjects"].ravel().astype(str).tolist()
            numbered = [f"{side} {number + 1}" for number in range(len(subjects))]
            labels[f"{side}_paths"] = np.ravel(arrays.get(f"{side}_paths", numbered)).astype(str).tolist()
        channels = {}
        for name, values in arrays.items():
            if name not in RESERVED:
                channels[name] = torch.from_numpy(values.astype(np.promote_types(values.dtype, "f4"), copy=False))
        shape = len(labels["probe_subjects"]), len(labels["gallery_subjects"])
        mask = arrays["mask"] != 0 if "mask" in arrays else np.ones(shape, bool)
        columns = json.loads(arrays["probe_columns"].item()) if "probe_columns" in arrays else {}
        return Scores(channels, torch.from_numpy(mask), probe_columns=columns, **labels)
    except KeyError as error:
        raise FacetorchError(f"{path}: has no array named {error}") from error
    except (BadZipFile, EOFError, FacetorchError, MemoryError, TypeError, ValueError, zlib.error) as error:
        raise FacetorchError(f"{path}: damaged, or not an archive of scores ({error})") from error
