"""What to call a run: by its method, its data, and the settings that set it apart from the others."""

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

from facetorch.report.words import DATA, phrase
from facetorch.storage.keys import flatten, within

Info = Mapping[str, Any]  # the top level of a metrics.json

CONDITIONS = (DATA, "degrade", "protocol", "dataset")  # what a method is tested on
UNNAMED = ("reporting", "device", "data", "mask")  # they change no score, or DATA stands for them


def method_name(info: Info) -> str:
    """Its YAML file's name; or that of its class, for a run from Python; or that of another tool's score file."""
    settings = flatten(info.get("settings") or {})
    if settings.get("method"):
        return str(settings["method"])
    if info.get("matcher") == "external":
        return PurePath(info["data"]).stem
    classes = [value for key, value in settings.items() if re.fullmatch(r"method\.\w+\._target_", key)]
    if not classes:
        return ""
    module, _, name = classes[0].rpartition(".")
    if module == "facetorch.methods.gervei":
        return "gervei_2d2pca" if settings.get("method.shape.bidirectional") else "gervei_2dpca"
    return module.rpartition(".")[2] if module.startswith("facetorch.methods.") else name


def data_path(info: Info) -> str:
    is_external = info.get("matcher") == "external"
    return str((info.get("settings") or {}).get("data", "") if is_external else info.get("data") or "")


def data_name(path: str | PurePath) -> str:
    """A folder's or a manifest's short name."""
    return "/".join(_parts(path)[-1:])


def _parts(path: str | PurePath) -> list[str]:
    """Without the root, a manifest's suffix, or a name that says only that it is a manifest."""
    path = PurePath(path)
    last = path.stem if path.suffix.lower() in (".csv", ".tsv", ".txt") else path.name
    parts = [part for part in (*path.parent.parts, last) if part and part != path.anchor]
    return parts[:-1] if last.lower() == "manifest" and len(parts) > 1 else parts


def short_paths(paths: Sequence[str]) -> dict[str, str]:
    """For each path, the least of its end that tells it from the others."""
    parts = {path: _parts(path) for path in paths}
    names = {}
    for path, own in parts.items():
        others = [other for name, other in parts.items() if name != path]
        lengths = (count for count in range(1, len(own) + 1) if all(own[-count:] != each[-count:] for each in others))
        count = next(lengths, 0)
        names[path] = "/".join(own[-count:]) if count else PurePath(path).name
    return names


def title(info: Info) -> str:
    """Of a run by itself, such as "lattice on frgc, added noise 2 mm"."""
    return " on ".join(filter(None, [method_name(info), shared_conditions([info])]))


def shared_conditions(infos: Sequence[Info]) -> str:
    """The data and the degradations that all these runs have, such as "frgc, added noise 2 mm"."""
    first, *others = (flatten(info.get("settings") or {}) for info in infos)
    same = {key: value for key, value in first.items() if all(other.get(key) == value for other in others)}
    data, *other_data = map(_data, infos)
    words = [data_name(data)] if all(other == data for other in other_data) else []
    words += [phrase(key, value) for key, value in same.items() if _is_degrading(key, value)]
    return ", ".join(filter(None, words))


def _data(info: Info) -> str:
    return data_path(info) or ("synthetic faces" if info.get("synthetic") else "")


def _is_degrading(key: str, value: Any) -> bool:
    return key.startswith("degrade.") and key not in ("degrade._target_", "degrade.seed") and value not in (0, "none")


def run_names(infos: Sequence[Info], folders: Sequence[str]) -> list[str]:
    """A different name for each run. Its folder's name is the last resort."""
    methods, settings = list(map(method_name, infos)), _named_settings(infos)
    everyone = range(len(infos))
    keys = [key for key in dict.fromkeys(key for each in settings for key in each) if not within(key, UNNAMED)]
    keys.sort(key=lambda key: (key != DATA, "." in key))  # a choice of file comes before all that follows from it
    conditions = [key for key in keys if within(key, CONDITIONS)]
    shown = {run: _telling(conditions, settings, []) for run in everyone}
    for method in set(methods):
        runs = [run for run in everyone if methods[run] == method]
        own = _telling(keys, [settings[run] for run in runs], shown[runs[0]])
        shown |= dict.fromkeys(runs, own)
    names = []
    for run in everyone:
        values = {key: settings[run][key] for key in shown[run] if settings[run].get(key) not in ("", None)}
        names.append(", ".join(filter(None, [methods[run], *map(phrase, values, values.values())])))
    plain_folders = [re.sub(r"_[0-9a-f]{8}(-[0-9a-f]{6})?$", "", folder) for folder in folders]
    return _told_apart(_told_apart(names, plain_folders), [f"run {run + 1}" for run in everyone])


def _named_settings(infos: Sequence[Info]) -> list[dict[str, Any]]:
    """Each run's settings and DATA, with paths made short, and "" for each degradation that is off."""
    settings = [flatten(info.get("settings") or {}) for info in infos]
    for each, info in zip(settings, infos, strict=True):
        each[DATA] = _data(info)
    for key in {key for each in settings for key in each}:
        if key.startswith("degrade.") and key != "degrade.seed":
            for each in settings:
                each[key] = each[key] if key in each and _is_degrading(key, each[key]) else ""
        paths = short_paths([each[key] for each in settings if _is_path(each.get(key))])
        for each in (each for each in settings if _is_path(each.get(key))):
            each[key] = paths[each[key]]
    return settings


def _is_path(value: Any) -> bool:
    return isinstance(value, str) and PurePath(value).is_absolute()


def _telling(keys: Sequence[str], settings: Sequence[Mapping[str, Any]], shown: Sequence[str]) -> list[str]:
    """`shown`, and each of `keys` that then tells more of the runs apart. A key that some lack tells nothing."""

    def kinds(names: Sequence[str]) -> int:
        return len({repr([each.get(name) for name in names]) for each in settings})

    shown = list(shown)
    for key in keys:
        values = {repr(each[key]) for each in settings if key in each and (key != DATA or each[key])}
        if len(values) > 1 and all(key in each for each in settings) and kinds([*shown, key]) > kinds(shown):
            shown.append(key)
    return shown


def _told_apart(names: Sequence[str], hints: Sequence[str]) -> list[str]:
    """With its hint after each name that is empty or not the only one, if that helps."""
    told = []
    for name, hint in zip(names, hints, strict=True):
        alike = {other for same, other in zip(names, hints, strict=True) if same == name}
        told.append(hint if not name else f"{name} ({hint})" if hint and len(alike) > 1 else name)
    return told
