"""scores.npz: plain arrays that NumPy opens without pickles."""

import json
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import torch

from facetorch.errors import FacetorchError
from facetorch.evaluation.scores import Scores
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
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            return Scores(
                {name: torch.from_numpy(arrays[name]) for name in arrays.files if name not in RESERVED},
                torch.from_numpy(arrays["mask"]),
                **{name: arrays[name].tolist() for name in LABELS},
                probe_columns=json.loads(arrays["probe_columns"].item()),
            )
    except (BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
        raise FacetorchError(f"{path}: damaged, or not written by facetorch ({error})") from error
