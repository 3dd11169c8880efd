"""Hydra's part of a config: parsing `key=value` overrides, and composing the YAML files that they choose."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, RangeSweep
from hydra.core.plugins import Plugins
from hydra.errors import HydraException, MissingConfigException
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from facetorch.cli.targets import escape, with_defaults
from facetorch.errors import FacetorchError
from facetorch.storage.files import absolute

HYDRA_KEYS = r"hydra[./](launcher|sweeper|searchpath)\b"
PATH_KEYS = ("cache.dir", "dataset.heads", "train.heads")  # the grammar would split or rename their values
# No list, sweep or function. The grammar refuses its value only for a character such as ~, = or é, so that is quoted.
PLAIN_SETTING = r"\+{0,2}[A-Za-z_][A-Za-z0-9_.]*=[^,()\[\]{}\n]+"
MOST_JOBS = 10_000  # of one command, with each shard as a job
EXTRAS = {"joblib": "joblib", "submitit": "slurm", "slurm": "slurm"}  # by the first word of a launcher's name


class ShippedConfigs(SearchPathPlugin):
    """Puts facetorch's YAML files behind the user's, which therefore win."""

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        search_path.append("facetorch", "pkg://facetorch.conf")


@dataclass(frozen=True)
class Composition:
    """What a choice of YAML files gives."""

    tree: DictConfig  # every setting: those that the files leave out have Python's defaults
    choices: dict[str, str | None]  # the file of each group
    config: DictConfig  # as Hydra composed it; its `hydra` node has the launcher and the sweeper


class ConfigFiles:
    """The YAML files of facetorch and of `config_dir`. `name` is that of the file that lists the groups."""

    def __init__(self, config_dir: Path | None = None, name: str = "config") -> None:
        self.config_dir, self.name = config_dir, name
        Plugins.instance().register(ShippedConfigs)
        with self._initialized():
            self.loader = GlobalHydra.instance().config_loader()
        self._parser = OverridesParser.create()
        # The jobs of a sweep repeat these, and composing takes a tenth of a second.
        self.parse = cache(self._parse)
        self.options = cache(self.loader.get_group_options)
        self._composed = cache(self._compose)

    def key(self, line: str) -> str:
        return self.parse(line).key_or_group

    def is_for_hydra(self, line: str) -> bool:
        """Whether an override chooses a group's file or sets one of Hydra's own keys."""
        return self.parse(line).is_hydra_override() or bool(self.options(self.key(line)))

    def compose(self, lines: Sequence[str]) -> Composition:
        """The config after those of `lines` that are for Hydra. Do not change it: it is shared."""
        return self._composed(tuple(filter(self.is_for_hydra, lines)))

    def values(self, line: str) -> list[str]:
        """An override for each value of a sweep, such as `seed=0,1`."""
        override = replace(self.parse(line), config_loader=self.loader)  # glob() asks it for the options
        if not override.is_discrete_sweep():
            raise FacetorchError(f"{line}: a grid cannot take this sweep type; list values, or choose a hydra/sweeper")
        if isinstance(sweep := override.value(), RangeSweep):  # counted before it is listed
            if not sweep.step:
                raise FacetorchError(f"{line}: the step must not be 0")
            check_size(((sweep.stop or 0) - (sweep.start or 0)) / sweep.step, line)
        return [f"{override.get_key_element()}={value}" for value in override.sweep_string_iterator()]

    def grid(self, lines: Sequence[str], repeats: int = 1) -> list[list[str]]:
        """The overrides of each point of a sweep, which makes `repeats` jobs. For each key, the last line counts."""
        last = {self.key(line): line for line in lines}.values()
        choices = [self.values(line) if self.parse(line).is_sweep_override() else [line] for line in last]
        swept = " ".join(line for line in last if self.parse(line).is_sweep_override())
        check_size(math.prod(map(len, choices)) * repeats, swept or "DATA")
        return [list(point) for point in product(*choices)]

    def _initialized(self) -> AbstractContextManager:
        if self.config_dir is None:
            return hydra.initialize_config_module("facetorch.conf", version_base="1.3")
        return hydra.initialize_config_dir(str(self.config_dir), version_base="1.3")

    def _parse(self, line: str) -> Override:
        name, _, value = line.partition("=")
        is_text = bool(value) and value[0] not in "'\""
        try:
            if name.lstrip("+") in PATH_KEYS and value != "null" and is_text:
                return self._parser.parse_override(f"{name}={quote(value)}")
            override = self._parser.parse_override(line)
        except HydraException as error:
            if not (is_text and re.fullmatch(PLAIN_SETTING, line)):
                raise FacetorchError(f"{line}: {str(error).splitlines()[0]}") from error
            text = str(absolute(value)) if value.startswith("~/") else value
            override = self._parser.parse_override(f"{name}={quote(text)}")
        if override.key_or_group in PATH_KEYS and not value:
            raise FacetorchError(f"{override.key_or_group} is empty; give a folder, or null for none")
        if override.is_hydra_override() and not re.match(HYDRA_KEYS, override.key_or_group):
            raise FacetorchError(f"{line}: only Hydra's launcher and sweeper keys apply; use --out for the folder")
        return override

    def _compose(self, lines: tuple[str, ...]) -> Composition:
        with self._initialized(), errors_as_one_line():
            config = hydra.compose(self.name, list(lines), return_hydra_config=True)
        tree: Any = OmegaConf.to_container(config)
        choices = tree.pop("hydra")["runtime"]["choices"]
        if "normalize" in choices and choices["normalize"] is None:  # the method supplies the pose, once it is built
            tree["normalize"] = {"_target_": "facetorch.normalize.Normalize", "pose": None} | tree.get("normalize", {})
        own = {group: name for group, name in choices.items() if not group.startswith("hydra/")}
        return Composition(OmegaConf.create(with_defaults(tree)), own, config)


def check_size(jobs: float, cause: str) -> None:
    if not jobs <= MOST_JOBS:
        raise FacetorchError(f"{cause}: a sweep has at most {MOST_JOBS:,} jobs; use fewer values, or several sweeps")


@contextmanager
def errors_as_one_line() -> Iterator[None]:
    """Turns the errors of Hydra, OmegaConf and YAML into `FacetorchError`."""
    try:
        yield
    except MissingConfigException as error:
        group, _, option = (error.missing_cfg_file or "").rpartition("/")
        advice = f"choose from {', '.join(error.options)}" if error.options else "no such config"
        extra = EXTRAS.get(option.partition("_")[0])
        if group == "hydra/launcher" and extra:
            advice = f'install the `{extra}` extra: pip install ".[{extra}]" in the source folder'
        raise FacetorchError(f"{group}={option}: {advice}") from error
    except OmegaConfBaseException as error:
        raise FacetorchError(f"{error.full_key}: {str(error).splitlines()[0]}") from error
    except (HydraException, YAMLError) as error:
        causes = [str(problem).split("\n    full_key")[0] for problem in (error, error.__cause__) if problem]
        raise FacetorchError(" ".join(": ".join(filter(None, causes)).split())) from error


def quote(text: str) -> str:
    """`text` as the value of an override."""
    return "'" + re.sub(r"(\\*)('|\Z)", lambda found: found[1] * 2 + (found[2] and "\\'"), escape(text)) + "'"
