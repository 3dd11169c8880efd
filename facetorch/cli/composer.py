"""Hydra's composition, with each `_target_` node filled in from its class so that any field can be overridden.

This file holds all that uses Hydra's internals.
"""

import copy
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from importlib import import_module
from pathlib import Path
from typing import Any

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.core.plugins import Plugins
from hydra.core.utils import setup_globals
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from facetorch.errors import FacetorchError
from facetorch.settings import Settings
from facetorch.storage.keys import flatten, plain, within

HYDRA_KEYS = r"hydra[./](launcher|sweeper|searchpath)\b"
LINK = re.compile(r"\$\{([\w.]+)\}")  # a value that is another key's
EXTRAS = {"joblib": "joblib", "submitit": "slurm", "slurm": "slurm"}  # by the first word of a launcher's name


class Composer(ConfigLoaderImpl):
    def __init__(self, config_dir: Path | None = None) -> None:
        version.setbase("1.3")
        setup_globals()
        search_path = create_config_search_path("pkg://facetorch.conf")
        if config_dir is not None:
            search_path.prepend("command-line", f"file://{config_dir}", SearchPathQuery(provider="main"))
        super().__init__(search_path)
        self._parser = OverridesParser.create(config_loader=self)
        self._parsed: dict[str, Override] = {}
        self._composed: dict[tuple[str, ...], DictConfig] = {}
        self._groups: dict[str, bool] = {}

    def parse(self, line: str) -> Override:
        if line not in self._parsed:
            name, _, value = line.partition("=")
            if name.lstrip("+") == "cache.dir" and not value:
                raise FacetorchError("cache.dir is empty; give a folder, or null for no cache")
            quoted = value[:1] in ("'", '"')
            try:
                # The grammar rejects, splits or renames ordinary paths.
                as_text = name.lstrip("+") == "cache.dir" and value != "null" and not quoted
                override = self._parser.parse_override(f"{name}={quote(value)}" if as_text else line)
            except OverrideParseException:
                if not re.fullmatch(r"\+{0,2}[\w.]+", name, re.ASCII) or not value or quoted:
                    raise FacetorchError(f"{line}: not a setting; write key=value") from None
                override = self._parser.parse_override(f"{name}={quote(value)}")
            except HydraException as error:
                raise FacetorchError(f"{line}: {str(error).splitlines()[0]}") from error
            if override.is_hydra_override() and not re.match(HYDRA_KEYS, override.key_or_group):
                raise FacetorchError(f"{line}: only Hydra's launcher and sweeper keys apply; use --out for the folder")
            self._parsed[line] = override
        return self._parsed[line]

    def _is_structural(self, override: Override) -> bool:
        name = override.key_or_group
        if name not in self._groups:
            self._groups[name] = override.is_hydra_override() or self.repository.group_exists(name)
        return self._groups[name]

    def base(self, lines: Sequence[str]) -> DictConfig:
        """The config after those of `lines` that choose groups or set Hydra's keys. Do not change it: it is shared."""
        chosen = tuple(line for line in lines if self._is_structural(self.parse(line)))
        if chosen not in self._composed:
            with self._one_line():
                self._composed[chosen] = self.load_configuration("config", list(chosen), RunMode.RUN)
        return self._composed[chosen]

    def compose(self, lines: Sequence[str]) -> tuple[DictConfig, dict[str, str]]:
        """The config without Hydra's own node, and the option chosen in each group.

        Composing takes a tenth of a second, so the jobs of a sweep that choose the same groups share it.
        """
        base = self.base(lines)
        with self._one_line():
            config = OmegaConf.masked_copy(base, [str(name) for name in base if name != "hydra"])
            OmegaConf.set_struct(config, True)
            for override in (o for o in map(self.parse, lines) if not self._is_structural(o)):
                known = flatten(OmegaConf.to_container(config))  # type: ignore[arg-type]
                name = override.key_or_group
                if not (override.is_add() or override.is_force_add()):
                    _check_known(name, known)
                if name == "_target_":
                    raise FacetorchError("_target_: no such setting")
                if override.is_delete():
                    raise FacetorchError(f"{override.input_line}: a setting cannot be removed; give it a value")
                self._apply_overrides_to_config([override], config)
        choices = base.hydra.runtime.choices.items()
        return config, {group: option for group, option in choices if not group.startswith("hydra/")}

    def grid(self, lines: Sequence[str], params: dict[str, str] | None = None) -> list[list[str]]:
        """The overrides of each job of a sweep."""
        lines = [*(f"{name}={value}" for name, value in (params or {}).items()), *lines]
        swept = [override for override in map(self.parse, lines) if override.is_sweep_override()]
        with self._one_line():
            [points] = BasicSweeper.split_arguments(swept, None)
        names = {override.key_or_group for override in swept}
        return [[line for line in lines if self.parse(line).key_or_group not in names] + point for point in points]

    def optimize(self, base: DictConfig, lines: Sequence[str], launcher: Any, folder: Path) -> None:
        """Let a sweeper plugin choose the jobs, and `launcher` run them."""
        config = copy.deepcopy(base)
        folder.mkdir(parents=True, exist_ok=True)
        with open_dict(config):
            config.hydra.sweep.dir = literal(str(folder))
        context = HydraContext(config_loader=self, callbacks=None)  # type: ignore[arg-type]
        sweeper = Plugins.instance().instantiate_sweeper(hydra_context=context, task_function=print, config=config)
        getattr(sweeper, "sweeper", sweeper).launcher = launcher  # plugins keep their work in an inner sweeper
        sweeper.sweep([line for line in lines if not self.parse(line).is_hydra_override()])

    def _compose_config_from_defaults_list(self, defaults: Any, repo: Any) -> DictConfig:
        config = super()._compose_config_from_defaults_list(defaults, repo)
        given = OmegaConf.masked_copy(config, [str(name) for name in config if name != "hydra"])
        config.merge_with(_filled(OmegaConf.to_container(given)))
        return config

    @contextmanager
    def _one_line(self) -> Iterator[None]:
        try:
            yield
        except MissingConfigException as error:
            group, _, option = (error.missing_cfg_file or "").rpartition("/")
            advice = f"choose from {', '.join(self.get_group_options(group))}" if group else "no such config"
            if group == "hydra/launcher" and (extra := EXTRAS.get(option.partition("_")[0])):
                advice = f'install the `{extra}` extra: pip install ".[{extra}]" in the source folder'
            raise FacetorchError(f"{group}={option}: {advice}") from error
        except (HydraException, OmegaConfBaseException, YAMLError) as error:
            causes = [str(problem).split("\n    full_key")[0] for problem in (error, error.__cause__) if problem]
            raise FacetorchError(" ".join(": ".join(filter(None, causes)).split())) from error


def literal(text: str) -> str:
    """`text`, safe from OmegaConf's interpolation."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def quote(text: str) -> str:
    """`text` as the value of an override."""
    return "'" + re.sub(r"(\\*)('|\Z)", lambda found: found[1] * 2 + (found[2] and "\\'"), literal(text)) + "'"


def _check_known(name: str, known: dict[str, Any]) -> None:
    if any(within(other, [name]) for other in known):
        return
    for other, value in known.items():
        if name.startswith(f"{other}.") and (link := LINK.fullmatch(str(value))):
            raise FacetorchError(f"{name}: set {link[1]}{name.removeprefix(other)} instead")
    close = get_close_matches(name, [other for other in known if not other.endswith("_target_")], 1)
    advice = f"did you mean {close[0]}?" if close else "--show lists the settings"
    raise FacetorchError(f"{name}: no such setting; {advice}")


def settings_class(target: Any) -> type[Settings]:
    module, _, name = str(target).rpartition(".")
    try:
        found = getattr(import_module(module), name)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise FacetorchError(f"_target_ {target}: cannot import it ({error}); is it in --config-dir?") from error
    if not (isinstance(found, type) and issubclass(found, Settings)):
        raise FacetorchError(f"_target_ {target}: not a facetorch.Channel or another class of settings")
    return found


def _filled(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    defaults = {}
    if "_target_" in node:
        for name, field in settings_class(node["_target_"]).model_fields.items():
            default = "???" if field.is_required() else plain(field.get_default(call_default_factory=True))
            defaults[name] = _escaped(default)
    for name, value in node.items():
        if isinstance(value, dict) and isinstance(defaults.get(name), dict) and "_target_" not in value:
            value = defaults[name] | value
        defaults[name] = _filled(value)
    return defaults


def _escaped(default: Any) -> Any:
    if isinstance(default, dict):
        return {name: _escaped(value) for name, value in default.items()}
    return literal(default) if isinstance(default, str) else default
