"""Where jobs run: in this process, in workers on this machine, or on Slurm. `hydra/launcher` chooses and configures.

Hydra's own plugins give up at the first job that dies and know nothing of GPUs, so only their settings are used.
"""

import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from facetorch.cli import slurm, workers
from facetorch.cli.tasks import Outcomes, Task
from facetorch.devices import find_device, resolve_device
from facetorch.errors import FacetorchError


class Launcher:
    """The `hydra.launcher` node, checked. Its `kind` is basic, joblib, local (submitit's) or slurm."""

    def __init__(self, config: DictConfig, wait: bool = True) -> None:
        self.wait = wait
        self.kind = str(config["_target_"]).rpartition(".")[2].removesuffix("Launcher").lower()
        if self.kind not in ("basic", "joblib", "local", "slurm"):
            raise FacetorchError(f"{config['_target_']}: use hydra/launcher=joblib, slurm, slurm_cpu or submitit_local")
        self.options: dict[str, Any] = {}
        for name in config.keys() - {"_target_", "submitit_folder"}:
            value = config[name]
            self.options[str(name)] = OmegaConf.to_object(value) if OmegaConf.is_config(value) else value
        if self.options.get("n_jobs") == 0:
            raise FacetorchError("hydra.launcher.n_jobs=0: give the number of workers, or -1 to fit the machine")
        if self.options.get("tasks_per_node", 1) != 1 or self.options.get("nodes", 1) != 1:
            raise FacetorchError("hydra.launcher: a job is one task on one node; use shards=N to spread an evaluation")
        if self.kind == "slurm":
            if not all(map(shutil.which, ("sbatch", "srun", "squeue"))):
                raise FacetorchError("Slurm's commands are not on PATH; for this machine, use hydra/launcher=joblib")
            self.options = slurm.checked_options(self.options)
        elif not wait:
            raise FacetorchError("--no-wait leaves the jobs to Slurm; add hydra/launcher=slurm or slurm_cpu")

    def check_device(self, device: str) -> None:
        """A GPU must be on this machine, unless the job goes to Slurm. Workers try their own: some take one process."""
        if self.kind == "basic":
            resolve_device(device)
        elif self.kind != "slurm" or not device.startswith("cuda"):
            find_device(device)

    def run(self, tasks: Sequence[Task], pack: int, logs: Path) -> Outcomes:
        if self.kind == "basic" or not tasks:
            yield from ((task, task(progress=sys.stderr.isatty())) for task in tasks)
            return
        packs = self._packs(tasks, pack)
        if self.kind == "slurm":
            yield from slurm.run(packs, self._executor(logs))
        elif self.kind == "joblib":
            yield from workers.run(packs, self.options["n_jobs"], workers.JoblibWorker)
        else:
            yield from workers.run(packs, -1, lambda env: workers.SubmititWorker(env, self._executor(logs)))

    def submit(self, stages: Sequence[Sequence[Task]], pack: int, logs: Path) -> None:
        """Leave the tasks in Slurm's queue. Those of a stage start when all of the one before have ended."""
        after: dict[str, str] = {}
        for tasks in filter(None, stages):
            jobs = slurm.submit(self._packs(tasks, pack), self._executor(logs, **after))
            after = {"dependency": f"afterany:{slurm.array_of(jobs[0].job_id)}"}

    def _packs(self, tasks: Sequence[Task], pack: int) -> list[Sequence[Task]]:
        size = slurm.pack_size(len(tasks), pack) if self.kind == "slurm" else pack
        return [tasks[start : start + size] for start in range(0, len(tasks), size)]

    def _executor(self, logs: Path, **sbatch_options: str) -> Any:
        import submitit
        from hydra_plugins.hydra_submitit_launcher.config import BaseQueueConf

        logs.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds the pickles that jobs start from
        options = {
            name if name in BaseQueueConf.__annotations__ else f"{self.kind}_{name}": value
            for name, value in self.options.items()
        }
        if sbatch_options:
            options["slurm_additional_parameters"] = self.options["additional_parameters"] | sbatch_options
        retries = {"slurm_max_num_timeout": options.pop("slurm_max_num_timeout")} if self.kind == "slurm" else {}
        executor = submitit.AutoExecutor(logs, self.kind, **retries)
        executor.update_parameters(**options)
        return executor
