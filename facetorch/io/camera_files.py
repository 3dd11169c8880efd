"""Finding and parsing the files that describe a depth image's camera."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from facetorch.errors import ScanError
from facetorch.io.companions import find_all
from facetorch.io.frame_names import bare_stem, in_depth_folder
from facetorch.io.limits import check_limit
from facetorch.rgbd.calibration import BAD_FIELDS, camera_from, depth_step_mm
from facetorch.rgbd.camera import Camera, Size

_MAX_BYTES = 16 << 20  # some list a pose for every frame
_SUFFIXES = (".json", ".yaml", ".yml", ".txt", ".csv")
_SHARED_NAMES = (
    *("scene_camera.json", "depth_intrinsics.json", "intrinsics.json", "intrinsic.json", "camera_intrinsic.json"),
    *("camera_intrinsics.json", "camera.json", "camera_info.json", "camera_params.json", "calibration.json"),
    *("calib.json", "metadata.json", "metadata", "transforms.json"),
    *("intrinsics.yaml", "camera.yaml", "camera_info.yaml", "calibration.yaml"),
    *("intrinsics.yml", "camera.yml", "camera_info.yml", "calibration.yml"),
    *("intrinsics.txt", "intrinsic_depth.txt", "camera-intrinsics.txt", "cam_K.txt", "K.txt", "camera_matrix.csv"),
)
_FOLDERS = ("cameras", "camera", "intrinsics", "intrinsic", "calibration", "corrected_cameras")  # beside depth/
_FIELD = re.compile(r'^"?([A-Za-z][^,;:=\t"\r\n]{0,60}?)"? *(?:[,;:=\t]| (?=[-\d]))[ \t]*"?([^;\t"\r\n]*)', re.M)


def camera_files(image: Path) -> tuple[Path, ...]:
    """The files that may describe the camera of a depth image: its own first, then those of the folders above it."""
    folder, stem, bare = image.absolute().parent, image.stem, bare_stem(image)
    stamped = re.sub("(?i)(depth)_", r"\1_metadata_", stem)  # rs-convert: a_Depth_metadata_TIME for a_Depth_TIME
    names = [name + suffix for name in (stem, bare) for suffix in (".json", ".yaml", ".yml")]
    for name in f"{stem}_metadata", stamped, f"{bare}_intrinsics", f"{bare}_camera":
        names += [name + suffix for suffix in _SUFFIXES if name != stem]
    files = find_all(folder, names)
    if in_depth_folder(image):
        own = [stem + suffix for suffix in _SUFFIXES] + ["intrinsic_depth.txt"]
        for name in _FOLDERS:
            files += find_all(folder.with_name(name), own)
    for parent in [folder, *folder.parents][:3]:
        files += find_all(parent, _SHARED_NAMES)
    return tuple(dict.fromkeys(files))


def is_camera_file(path: Path) -> bool:
    """Whether it has a name under which `camera_files` looks."""
    if path.suffix.lower() not in _SUFFIXES:
        return False
    named = path.name in _SHARED_NAMES or re.search("(?i)_metadata|_(intrinsics|camera)$", path.stem)
    return bool(named or path.parent.name in _FOLDERS)


def read_camera(image: Path, files: Sequence[Path], size: Size | None, given: Camera | None) -> Camera | None:
    """The camera in the first of `files` that describes one for `image`, which is of `size` if that is known.

    `given` replaces its focal lengths and principal point. The files' depth scale and lens still hold.
    """
    step_mm = camera = None
    for path in files:
        check_limit(path.stat().st_size, _MAX_BYTES, f"bytes in {path.name}")
        try:
            saved = _of_frame(_parsed(path), image)
            step_mm = step_mm or depth_step_mm(saved)
            camera = camera_from(saved, size)
        except BAD_FIELDS as error:
            if given is None:  # setting the intrinsics is the way round a file that cannot be used
                raise ScanError(f"the intrinsics in {path} cannot be read: {error}") from error
        if camera:
            break
    if given and camera:
        camera = replace(given, size=None if size else camera.size, lens=camera.lens)
    camera = camera or given
    return replace(camera, step_mm=step_mm) if camera else None


def _parsed(path: Path) -> Any:
    if path.suffix.lower() in (".json", ""):
        return json.loads(path.read_bytes())
    text = path.read_text("utf-8-sig", "replace")
    return _yaml(text) if path.suffix.lower() in (".yaml", ".yml") else _plain_text(text)


def _yaml(text: str) -> Any:
    """The first document, with every value as text, so that OpenCV's tags do no harm."""
    import yaml

    text = re.sub(r"\A%YAML.*", "", text)  # OpenCV's first line is not valid YAML
    try:
        if any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text, yaml.BaseLoader)):
            raise ValueError("it has YAML aliases; write their values out")
        return next(yaml.load_all(text, yaml.BaseLoader), None)
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).split())) from error


def _plain_text(text: str) -> dict[str, Any]:
    """A name and a value on each line, as RealSense's tools write them, or else the numbers of a matrix."""
    fields: dict[str, Any] = {}
    for name, value in _FIELD.findall(text):
        fields.setdefault(name, value.strip(", ").replace(",", "."))
    rows = [line for line in text.splitlines() if re.fullmatch(r'[-+\d.eE\s,;"\[\]]+', line)]
    numbers = re.findall(r"[-+]?[\d.]+(?:[eE][-+]?\d+)?", " ".join(rows))
    return fields | {"intrinsic_matrix": numbers} if numbers else fields


def _of_frame(saved: Any, image: Path) -> dict:
    """A file's fields. BOP's scene_camera.json has a set for each image, under its number."""
    if isinstance(saved, list):
        return {"intrinsics": saved} if len(saved) in (3, 4, 9, 16) else {"cameras": saved}
    if not isinstance(saved, dict):
        return {}
    own = saved.get(image.stem) or saved.get(image.stem.lstrip("0") or "0")
    if isinstance(own, dict):
        return own
    return {name: value for name, value in saved.items() if not name.isdigit()}
