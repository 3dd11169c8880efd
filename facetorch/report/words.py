"""Settings in the words of a paper, for axes, legends and the names of runs."""

from pathlib import PurePath
from typing import Any

from facetorch.report.formats import printable, setting_text

DATA = "DATA"  # the key of a sweep over several sets of scans
WORDS = {
    DATA: "data",
    "patches.radius_mm": "patch radius",
    "patches.samples": "patch resolution",
    "patches.count": "patches a face",
    "match.best": "best matches averaged",
    "method.components": "components",
    "normalize": "normalisation",
    "normalize.crop_mm": "crop radius",
    "degrade.noise_mm": "added noise",
    "degrade.spacing_mm": "point spacing",
    "degrade.occlude": "occlusion",
    "dataset.noise_mm": "scanner noise",
    "dataset.holes": "share lost in holes",
    "dataset.turn_deg": "largest head turn",
    "dataset.people": "people",
}
UNITS = {"_mm": "mm", "_deg": "degrees", "_px": "pixels", "patches.samples": "samples a side"}


def _words_and_unit(key: str) -> tuple[str, str]:
    ending = next((ending for ending in UNITS if key.endswith(ending)), "")
    plain = key.removesuffix(ending).removesuffix("._target_").removeprefix("method.")
    return WORDS.get(key, plain.replace(".", " ").replace("_", " ")), UNITS.get(ending, "")


def axis_title(key: str) -> str:
    """Such as "Patch radius (mm)"."""
    words, unit = _words_and_unit(key)
    if key == "degrade.spacing_mm":
        unit += "; 0 is as scanned"
    return printable(words[:1].upper() + words[1:] + (f" ({unit})" if unit else ""))


def value_text(key: str, value: Any) -> str:
    """A class or a file by its last name, and "none" for None."""
    if key.endswith("_target_"):
        return str(value).rpartition(".")[2]
    if isinstance(value, str) and PurePath(value).is_absolute():
        return printable(PurePath(value).name)
    return printable(setting_text(value)) or "none"


def phrase(key: str, value: Any) -> str:
    """Such as "patch radius 20 mm". A method or a set of scans is just its name."""
    if key in ("method", DATA):
        return value_text(key, value)
    words, unit = _words_and_unit(key)
    return f"{words} {value_text(key, value)} {unit if value is not None else ''}".rstrip()
