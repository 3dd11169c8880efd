"""`facetorch embed`: a unit vector for each scan, in the data's order."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO
from zipfile import ZipFile

import numpy as np
import torch
from numpy.lib import format as npy

from facetorch.checks import checked
from facetorch.datasets import Dataset, Record
from facetorch.datasets.inputs import Data, records_of
from facetorch.errors import FacetorchError
from facetorch.evaluation.run import check_not_all_failed
from facetorch.features.batches import batch_faces
from facetorch.methods.channel import Channel
from facetorch.methods.learned import LEARNED, LearnedChannel
from facetorch.methods.method import Method
from facetorch.methods.recognizer import Recognizer
from facetorch.normalize import Normalize
from facetorch.pipeline import Cache, Execution, Runtime
from facetorch.pipeline.caching import describe_cached, features_key
from facetorch.pipeline.stored import StoredScans
from facetorch.storage.files import replacing
from facetorch.storage.outputs import Outputs


@checked
def embed(
    data: Data = None,
    method: Method | Channel = LEARNED,
    *,
    normalize: Normalize | None = None,
    dataset: Dataset | None = None,
    device: str | torch.device = "auto",
    cache: Cache | None = None,
    progress: bool = False,
) -> dict[str, np.ndarray]:
    """The arrays that `facetorch embed` writes, in memory. The arguments are those of `evaluate`.

    They are `paths` and `subjects` [N]; the unit vectors `shape` [N, D], with `shape_quality` [N] in 0..1; and likewise
    `texture`, if any scan has one. A row is NaN if its scan failed, or has no texture.
    """
    runtime = Execution(device=str(device), cache=cache or Cache()).start(progress=progress)
    embedder = Embedder(records_of(data, dataset)[0], Method.of(method), normalize, runtime)
    return {name: np.concatenate(list(parts)) for name, parts in embedder.arrays()}


def write_embeddings(
    records: Sequence[Record], out: Path, method: Method, normalize: Normalize, runtime: Runtime
) -> "Embedder":
    """Write `embed`'s arrays for their owner only. Only a batch of them is in memory at a time."""
    if out.suffix != ".npz" or out.is_dir():
        raise FacetorchError(f"--out {out}: give a file whose name ends in .npz")
    outputs = Outputs(out.parent, "embed", private=True)
    outputs.check([out.name])
    with outputs.writing() as new, replacing(new / out.name, private=True) as file, ZipFile(file, "w") as archive:
        embedder = Embedder(records, method, normalize, runtime)
        for name, parts in embedder.arrays():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                _write_array(member, parts, len(records))
    return embedder


class Embedder:
    """Normalises `records`, and describes them with the method's learned channels, both through the cache."""

    def __init__(
        self, records: Sequence[Record], method: Method, normalize: Normalize | None, runtime: Runtime
    ) -> None:
        learned = {name: channel for name, channel in method.channels.items() if isinstance(channel, LearnedChannel)}
        if not learned:
            raise FacetorchError("this method gives no embedding to compare by cosine; use method=learned")
        if not records:
            raise FacetorchError("there are no scans to embed")
        self.runtime, self.recognizer = runtime, Recognizer(Method(**learned), runtime.device)
        self.recognizer.method.load_networks(runtime.device)
        self.scans = StoredScans(records, normalize or method.default_normalize, runtime)
        check_not_all_failed(self.scans.rows)
        self.recognizer.choose_channels(textured=bool(self.scans.summary.textured.any()))

    def arrays(self) -> Iterator[tuple[str, Iterable[np.ndarray]]]:
        """Each array's name, and its rows in batches. Use those up before asking for the next array."""
        yield "paths", [np.array([record.path for record in self.scans.records], dtype=str)]
        yield "subjects", [np.array([record.subject for record in self.scans.records], dtype=str)]
        for name in self.recognizer.channels:
            qualities: list[np.ndarray] = []
            yield name, self._unit_vectors(name, qualities)
            yield f"{name}_quality", qualities
        self.runtime.cache.trim()

    def _unit_vectors(self, name: str, qualities: list[np.ndarray]) -> Iterator[np.ndarray]:
        """Each batch's lengths, which are the scans' qualities, are added to `qualities`."""
        rows, size = range(len(self.scans)), batch_faces(self.runtime.device)
        key = features_key(self.recognizer.channels[name], {})
        with self.runtime.bar(f"embed {name}", len(rows), "scan") as bar:
            for start in rows[::size]:
                features = describe_cached(self.recognizer, name, key, self.scans, rows[start:][:size], self.runtime)
                vectors = features.values.float().flatten(1)
                lengths = vectors.norm(dim=1).where(features.mask.any(1), torch.nan)
                qualities.append(lengths.cpu().numpy())
                yield (vectors / lengths[:, None]).cpu().numpy()
                bar.update(len(vectors))


def _write_array(file: IO[bytes], parts: Iterable[np.ndarray], rows: int) -> None:
    """A .npy file of so many `rows`, which come in `parts`."""
    for number, part in enumerate(parts):
        if number == 0:
            npy.write_array_header_1_0(file, npy.header_data_from_array_1_0(part) | {"shape": (rows, *part.shape[1:])})
        file.write(part.tobytes())
