"""From overrides to jobs. Everything that can be refused is refused here, before any job starts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from facetorch.cli.config import composer, validated
from facetorch.cli.schema import Config
from facetorch.datasets import Record
from facetorch.devices import resolve_device
from facetorch.pipeline.job import Job, data_key
from facetorch.storage.keys import key, plain


@dataclass(frozen=True, eq=False)
class Planned:
    job: Job
    config: Config


class Planner:
    """Lists, hashes and splits each data set once, however many jobs use it."""

    def __init__(self, data: Path | None, config_dir: Path | None = None) -> None:
        self.data, self.hydra = data, composer(config_dir)
        self._records: dict[str, list[Record]] = {}
        self._data_keys: dict[str, str] = {}
        self._checked: set[str] = set()

    @property
    def data_name(self) -> str:
        if self.data is None:
            return "synthetic"
        return self.data.parent.name if self.data.stem.lower() == "manifest" else self.data.resolve().stem

    def config(self, overrides: Sequence[str], local: bool) -> Config:
        """`local`: the job runs on this machine, so its device must be here."""
        config = validated(self.hydra, overrides)
        if local or not config.device.startswith("cuda"):
            resolve_device(config.device)
        return config

    def plan(self, config: Config, folder: Path, swept: Sequence[str] = ()) -> Planned:
        dataset = key(plain(config.dataset))
        if dataset not in self._records:
            self._records[dataset] = config.dataset.records(self.data)
        experiment = config.experiment(self._records[dataset], self.data)
        if (use := key(dataset, plain([config.protocol, config.reporting]))) not in self._checked:
            experiment.check()
            self._checked.add(use)
        if dataset not in self._data_keys:
            self._data_keys[dataset] = data_key(experiment, config)
        job = Job.at(folder, experiment, config.execution, self._data_keys[dataset])
        return Planned(
            replace(job, swept={name: config.listed[name] for name in swept if name in config.listed}), config
        )
