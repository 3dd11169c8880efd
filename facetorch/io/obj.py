"""Wavefront OBJ: polygons or bare vertices, with vertex colours or any number of textures."""

import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from facetorch.io.companions import Companions, find, find_named, named_textures, stem_of
from facetorch.io.images import texture_map
from facetorch.io.limits import read_bytes, read_head
from facetorch.io.polygons import fans, look_up
from facetorch.scan import Scan

_LIBRARY = re.compile(rb"(?:^|[\r\n]|\xef\xbb\xbf)[ \t]*mtllib[ \t]+([^\r\n]+)")
_MAP_OPTIONS = re.compile(r"(?:-[a-z]+(?:\s+(?:on|off|[-+.\d]+|[rgbmlz])(?=\s))+\s+)*")


def companions(path: Path) -> Companions:
    libraries, missing = [], []
    for line in dict.fromkeys(map(os.fsdecode, _LIBRARY.findall(read_head(path)))):
        whole = find_named(path.parent, line)  # one name with spaces, or several names
        files = [whole] if whole else list(filter(None, (find_named(path.parent, name) for name in line.split())))
        libraries += files
        missing += [] if files else [line.strip()]
    if not libraries and (library := find(path.parent, [f"{stem_of(path)}.mtl", f"{path.name}.mtl"])):
        libraries = [library]
    maps = {material: name for library in libraries for material, name in _diffuse_maps(library, path.parent).items()}
    found = named_textures(path, list(maps.values()))
    return replace(
        found,
        materials=tuple(maps) if found.materials else (),
        sidecars=tuple(libraries),
        missing=found.missing or (() if found.texture else tuple(missing)),
    )


def _diffuse_maps(library: Path, folder: Path) -> dict[str, str]:
    """Each material's image, relative to the scan's `folder`."""
    maps, material = {}, ""
    for line in read_bytes(library).removeprefix(b"\xef\xbb\xbf").splitlines():
        match os.fsdecode(line).strip().split(None, 1):
            case [keyword, material_name] if keyword.lower() == "newmtl":
                material = material_name
            case [keyword, value] if keyword.lower() == "map_kd":
                name = _MAP_OPTIONS.sub("", value, count=1)
                image = find_named(library.parent, name)
                maps[material] = os.path.relpath(image, folder) if image else name
    return maps


def read(path: Path, found: Companions) -> Scan:
    from facetorch.io.obj_lines import parse

    lines = parse(read_bytes(path))
    corners, polygons = fans(lines.sizes)
    uv = image = None
    if found.texture and len(lines.places) and len(corners):
        place_indices = lines.corners[:, 1].take(corners)  # [T, 3], -1 where a face has no place in a texture
        chosen = np.zeros(len(corners), np.int64)
        if found.materials:
            index = {name: number for number, name in enumerate(found.materials)}
            used = [index.get(name, -1) for name in lines.materials]
            if max(used, default=-1) >= 0:  # otherwise the names are wrong, and the first texture serves
                chosen = np.array([-1, *used])[np.searchsorted(lines.material_starts, polygons, "right")]
        if place_indices.min() < 0:
            chosen[place_indices.min(1) < 0] = -1
        places = look_up(lines.places, np.maximum(place_indices, 0), "texture coordinate")
        uv, image = texture_map(found.textures, places, chosen)
    return Scan.from_arrays(lines.points, lines.colors, lines.corners[:, 0].take(corners), uv, image)
