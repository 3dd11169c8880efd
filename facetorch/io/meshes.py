"""The other mesh formats, through trimesh: STL, glTF, COLLADA, 3MF and 3DXML."""

import io
import json
import operator
import os
import re
import zipfile
from functools import reduce
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from facetorch.errors import ScanError
from facetorch.io.companions import Companions, find_named
from facetorch.io.images import read_texture
from facetorch.io.limits import MAX_BYTES, MAX_PIXELS, MAX_POINTS, MAX_TRIANGLES, check_length, check_limit, read_bytes
from facetorch.scan import Scan


def companions(path: Path) -> Companions:
    files = _linked_files(path)
    missing = tuple(name for name, file in files.items() if file is None)
    return Companions(sidecars=tuple(filter(None, files.values())), missing=missing)


def read(path: Path, found: Companions) -> Scan:
    import trimesh

    data, kind = read_bytes(path), path.suffix.lower()[1:]
    # trimesh gets these files and no way to open others.
    linked = {name: read_bytes(file) for name, file in _linked_files(path).items() if file}
    resolver = trimesh.resolvers.ZipResolver(linked)
    try:
        _check(data, kind, path)
        scene = trimesh.load(io.BytesIO(data), kind, resolver=resolver, force="scene", process=False)
        geometry = _joined(scene)
        if found.texture and getattr(geometry.visual, "uv", None) is not None:
            uv = geometry.visual.uv * (1, -1) + (0, 1)
            return Scan.from_arrays(geometry.vertices, None, geometry.faces, uv, read_texture(found.texture))
        return Scan.from_trimesh(geometry)
    except ScanError:
        raise
    except ImportError as error:
        raise ScanError(f"reading .{kind} needs more packages: pip install lxml pycollada ({error})") from error
    except Exception as error:  # trimesh's loaders raise many kinds
        cause = f"{', '.join(found.missing)} is missing" if found.missing else f"{type(error).__name__}: {error}"
        raise ScanError(f"it is truncated, damaged or incomplete ({cause})") from error


def _joined(scene: Any) -> Any:
    """The scene's meshes, each in its place, as one; or else its clouds."""
    parts = [scene.geometry[scene.graph[node][1]] for node in scene.graph.nodes_geometry]
    meshes = [part for part in parts if hasattr(part, "faces")]
    check_limit(sum(len(part.vertices) for part in parts), MAX_POINTS, "points")
    check_limit(sum(len(part.faces) for part in meshes), MAX_TRIANGLES, "triangles")
    materials = [getattr(part.visual, "material", None) for part in meshes]
    images = [getattr(each, "baseColorTexture", None) or getattr(each, "image", None) for each in materials]
    pixels = {id(image): image.width * image.height for image in images if image}
    check_limit(sum(pixels.values()), MAX_PIXELS, "pixels")
    if not parts:
        raise ScanError("it is truncated, or holds no mesh")
    if len(parts) == 1:  # joining would copy the texture
        return parts[0].apply_transform(scene.graph[scene.graph.nodes_geometry[0]][0])
    return scene.to_mesh() if meshes else reduce(operator.add, scene.dump())


def _check(data: bytes, kind: str, path: Path) -> None:
    """Refuses what trimesh would allocate for, or would silently read in part."""
    if kind in ("zae", "3mf", "3dxml"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            check_limit(sum(member.file_size for member in archive.infolist()), MAX_BYTES, "bytes when unpacked")
    elif kind in ("glb", "gltf"):
        tree = _gltf_tree(path)
        for extension in tree.get("extensionsRequired", []):
            if "compression" in extension:
                raise ScanError(f"it uses {extension}: export it without compression")
        counts = [accessor["count"] for accessor in tree.get("accessors", [])]
        check_limit(sum(counts), 3 * MAX_TRIANGLES + 4 * MAX_POINTS, "values")
        if any("bufferView" not in accessor for accessor in tree.get("accessors", [])):
            raise ScanError("it has sparse or empty arrays: export it without them")
    elif kind == "stl" and not re.search(rb"endsolid[^\n]*\s*\Z", data[-1024:], re.I):
        promised = int.from_bytes(data[80:84], "little")
        if re.match(rb"\s*solid[^\n]*\s*facet", data[:1024], re.I):
            raise ScanError("it is truncated: it has no endsolid")
        check_length(len(data), 84 + 50 * promised, "bytes")


def _linked_files(path: Path) -> dict[str, Path | None]:
    """The images and buffers that a file names, and where they are."""
    names = []
    if path.suffix.lower() == ".dae":
        links = re.findall(rb"<init_from>\s*+([^<]{1,500}\.\w{1,5})\s*+</init_from>", read_bytes(path))
        names = [os.fsdecode(link) for link in links]
    elif path.suffix.lower() in (".glb", ".gltf"):
        try:
            tree = _gltf_tree(path)
            items = tree.get("buffers", []) + tree.get("images", [])
            names = [item["uri"] for item in items if not item.get("uri", "data:").startswith("data:")]
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise ScanError(f"it is truncated, or not glTF: {error}") from error
    return {name: find_named(path.parent, unquote(name)) for name in names}


def _gltf_tree(path: Path) -> Any:
    if path.suffix.lower() == ".gltf":
        return json.loads(read_bytes(path))
    with path.open("rb") as file:
        start = file.read(20)
        length = int.from_bytes(start[12:16], "little")
        check_limit(path.stat().st_size, MAX_BYTES, "bytes")
        check_length(path.stat().st_size, max(int.from_bytes(start[8:12], "little"), 20 + length), "bytes")
        return json.loads(file.read(length))
