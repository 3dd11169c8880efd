"""An experiment with a folder of its own: claimed once, resumed after a crash, and never given to another."""

import json
import re
import shutil
import traceback
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from facetorch.errors import FacetorchError
from facetorch.evaluation.run import FILES, Run, read_metrics, write_json
from facetorch.pipeline.experiment import Experiment
from facetorch.pipeline.runtime import Execution, Runtime
from facetorch.pipeline.sources import Source, identify, readers_of
from facetorch.storage import jobs
from facetorch.storage.files import replacing
from facetorch.storage.keys import code_versions, differing, key
from facetorch.storage.locks import Lock, locked
from facetorch.storage.outputs import Outputs

RESUME = ".resume"  # removed when the run is complete
NAME_CHARACTERS = 100


def data_key(experiment: Experiment, execution: Execution) -> str:
    """Covers the content, the place and the labels of every scan."""
    return _data_key(identify(experiment.records, execution.cache.open()))


def _data_key(sources: list[Source]) -> str:
    labels = [(r.path, r.subject, r.role, r.expression, dict(r.columns)) for r in (s.record for s in sources)]
    return key([source.key for source in sources], labels)


def _code(experiment: Experiment) -> dict[str, Any]:
    """The part of a job's identity that stands for its code."""
    readers = readers_of(experiment.records)
    versions = code_versions(
        experiment.method, experiment.normalize, experiment.protocol, experiment.reporting, *readers
    )
    if experiment.degrade.active:
        versions |= code_versions(experiment.degrade)
    versions["which channel is primary"] = experiment.method.primary  # the settings do not show the channels' order
    return {"code": key(versions), "versions": versions}


@dataclass(frozen=True, eq=False)
class Job:
    """An experiment and its folder. `facetorch.pipeline.evaluate.run_job` runs it."""

    experiment: Experiment
    execution: Execution
    folder: Path
    identity: Mapping[str, Any]  # `settings`, keys for the `data` and the `code`, and the `versions` behind the last
    swept: Mapping[str, Any] = field(default_factory=dict)  # the values that set it apart in a sweep

    @classmethod
    def at(cls, folder: Path, experiment: Experiment, execution: Execution, data: str | None = None) -> Self:
        """`data` is the experiment's `data_key`, if that is known."""
        data = data or data_key(experiment, execution)
        identity = {"settings": dict(experiment.settings), "data": data, **_code(experiment)}
        return cls(experiment, execution, folder.absolute(), identity)

    def in_subfolder(self, label: str) -> Self:
        """In a subfolder named from the settings and the data, and from the code if other code has finished there."""
        digest = key(self.identity["settings"], self.identity["data"])[:8]
        for name in digest, f"{digest}-{self.identity['code'][:6]}":
            # A name's readable part may differ, as when the same point is reached by a sweep over other keys.
            found = next(self.folder.glob(f"*_{name}"), self.folder / f"{file_name(label)}_{name}")
            job = replace(self, folder=found)
            if job.conflict() is None:
                break
        return job

    def conflict(self) -> str | None:
        """What the folder holds that this job must not overwrite."""
        claim, state = jobs.read_claim(self.folder), jobs.state(self.folder)
        if claim is None:
            return next((f"{name} from something else" for name in jobs.OUTPUTS if (self.folder / name).exists()), None)
        if state == "ok" and "versions" not in claim:
            return "results of an earlier release of facetorch"
        found = []
        if state != "failed" and claim["settings"] != self.identity["settings"]:
            before, now = claim["settings"], self.identity["settings"]
            changes = [f"{name}={before.get(name)}, not {now.get(name)}" for name in differing(before, now)]
            found.append(f"a run with other settings ({'; '.join(changes)})")
        # Work in progress is kept by content, so it cannot mix into a run on edited scans or code.
        if state == "ok" and claim["data"] != self.identity["data"]:
            found.append(f"results on other data ({jobs.changed_scans(self.folder, _scans(self._sources()))})")
        if state == "ok" and claim["code"] != self.identity["code"]:
            changed = sorted(differing(claim["versions"], self.identity["versions"]))
            found.append(f"results of code or files that have changed ({', '.join(changed)})")
        return ", and ".join(found) or None

    def check(self) -> None:
        found = self.conflict()
        if found:
            raise FacetorchError(f"{self.folder} holds {found}; choose another --out")

    def finished(self) -> bool:
        """Whether the results are there, and none of the scans that could not be read has become readable."""
        self.check()
        try:
            unread = set(read_metrics(self.folder).get("unread", ()))
        except FacetorchError:  # missing or damaged
            return False
        if (self.folder / RESUME).exists():
            return False
        for record in (record for record in self.experiment.records if record.path in unread):
            with suppress(Exception):
                record.read()
                return False
        return True

    def claim(self) -> None:
        """Make the folder this job's. From here on a summary lists it, as incomplete until it ends."""
        self.check()
        self.folder.mkdir(parents=True, exist_ok=True)
        Outputs(self.folder, "run").adopt(FILES)  # `check` has found nobody else's
        claim = {"format": jobs.FORMAT, "swept": dict(self.swept), **self.identity}
        if jobs.read_claim(self.folder) != claim:
            write_json(self.folder / jobs.CLAIM, claim)
        (self.folder / jobs.ERROR).unlink(missing_ok=True)

    def begin(self) -> None:
        """Claim the folder for the scans and the code as they are now: the job may have been in a queue for days."""
        sources = self._sources()
        if _data_key(sources) != self.identity["data"]:
            raise FacetorchError(f"{self.experiment.data}: scans changed after this job was planned; run it again")
        replace(self, identity={**self.identity, **_code(self.experiment)}).claim()
        Outputs(self.folder, "run").check(name for name in FILES if name != jobs.RESULT)
        with replacing(self.folder / jobs.SCANS) as file:
            file.write(json.dumps(_scans(sources)).encode())

    def runtime(self, progress: bool) -> Runtime:
        """One that keeps its checkpoints in the folder."""
        return self.execution.start(self.folder / RESUME, progress)

    def save(self, run: Run) -> None:
        """Write the results, and remove what was only kept for resuming."""
        (self.folder / jobs.RESULT).unlink(missing_ok=True)  # it is this job's, even if it is damaged
        run.save(self.folder)
        Outputs(self.folder, "run").remove_leftovers()
        shutil.rmtree(self.folder / RESUME, ignore_errors=True)

    def locked(self) -> AbstractContextManager[Lock]:
        """A context in which no other process works in the folder."""
        self.check()
        self.folder.mkdir(parents=True, exist_ok=True)
        return locked(self.folder)

    @contextmanager
    def recording_failure(self) -> Iterator[None]:
        """A context whose exception, if any, is also written into the folder."""
        try:
            yield
        except Exception as error:
            text = f"{type(error).__name__}: {' '.join(str(error).split())}\n\n{traceback.format_exc()}"
            if (self.folder / jobs.CLAIM).exists() and self.conflict() is None:
                with suppress(OSError), replacing(self.folder / jobs.ERROR) as file:  # the disk may be full
                    file.write(text.encode(errors="backslashreplace"))
            raise

    def _sources(self) -> list[Source]:
        return identify(self.experiment.records, self.execution.cache.open())


def _scans(sources: list[Source]) -> dict[str, dict[str, str]]:
    """By path: a hash of each scan's content, and its labels."""
    scans = {}
    for source in sources:
        record = source.record
        labels = {"subject": record.subject, "role": record.role, "expression": record.expression}
        scans[record.path] = {**record.columns, **labels, "content": source.key}
    return scans


def file_name(label: str) -> str:
    return re.sub(r"[^A-Za-z0-9.,=+-]+", "_", label)[:NAME_CHARACTERS].strip("._-") or "run"
