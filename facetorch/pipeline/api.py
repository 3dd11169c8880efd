"""`evaluate`, for Python."""

from os import PathLike

from facetorch.datasets import Auto, Dataset, Record
from facetorch.datasets.inputs import Data, records_of
from facetorch.errors import FacetorchError
from facetorch.evaluation.protocols import Protocol, Roles
from facetorch.evaluation.run import Run
from facetorch.methods.channel import Channel
from facetorch.methods.method import Method
from facetorch.methods.mian import MIAN
from facetorch.metrics.settings import Reporting
from facetorch.normalize import Normalize
from facetorch.pipeline.experiment import Experiment
from facetorch.pipeline.job import Job
from facetorch.pipeline.work import Execution
from facetorch.storage.cache import Cache
from facetorch.storage.files import absolute
from facetorch.storage.keys import flatten, plain


def evaluate(
    data: Data = None,
    method: Method | Channel = MIAN,
    *,
    normalize: Normalize | None = None,
    dataset: Dataset | None = None,
    protocol: Protocol | None = None,
    reporting: Reporting | None = None,
    device: str = "auto",
    cache: Cache | None = None,
    out: str | PathLike[str] | None = None,
    progress: bool = False,
) -> Run:
    """From scans to recognition rates, as `facetorch evaluate` does it. Each None is the command's default.

    `data` is records, or a path for `dataset` to list; without it, the built-in synthetic faces are used.
    `Cache(dir=None)` turns the cache off. With `out`, the run is saved there, and resumes from there if it was cut off.
    """
    method = Method.of(method)
    given = normalize, dataset, protocol, reporting, cache
    for value, kind in zip(given, (Normalize, Dataset, Protocol, Reporting, Cache), strict=True):
        if not isinstance(value, kind | None):
            raise FacetorchError(f"{kind.__name__.lower()}={value!r}: give a {kind.__module__}.{kind.__name__}")
    parts = method, normalize or method.default_normalize, protocol or Roles(), reporting or Reporting()
    settings = dict(zip(("method", "normalize", "protocol", "reporting"), plain(parts), strict=True))
    records, path = records_of(data, dataset)
    if data is None or path is not None:
        settings["dataset"] = plain(dataset or Auto())
    elif not records or not all(isinstance(record, Record) for record in records):
        raise FacetorchError("data must be the path of a folder or a manifest, or one or more Records")
    experiment = Experiment(records, *parts, data=str(path or ""), settings=flatten(settings))
    experiment.check()
    execution = Execution(device=str(device), cache=cache or Cache())
    work = execution.start(progress=progress)
    if out is None:
        return experiment.run(work)
    return Job.at(absolute(out), experiment, execution).run(progress) or Run.load(absolute(out), work.device)
