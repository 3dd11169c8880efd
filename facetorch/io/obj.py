"""Wavefront OBJ: polygons or bare vertices, with vertex colours or any number of textures.

trimesh is not used: it takes 7 times as long, and drops the vertices that no face uses.
"""

import codecs
import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from facetorch.io import text
from facetorch.io.companions import Companions, find, find_named, named_textures, stem_of
from facetorch.io.images import texture_map
from facetorch.io.limits import MAX_NODES, MAX_POINTS, MAX_TRIANGLES, check_limit, read_bytes, read_head
from facetorch.io.polygons import could_grow, look_up, stack_columns, triangulate
from facetorch.scan import Scan

_LIBRARY = re.compile(rb"(?:^|[\r\n]|\xef\xbb\xbf)[ \t]*mtllib[ \t]+([^\r\n]+)")
_MAP_OPTIONS = re.compile(r"(?:-[a-z]+(?:\s+(?:on|off|[-+.\d]+|[rgbmlz])(?=\s))+\s+)*")


def companions(path: Path) -> Companions:
    libraries, missing = [], []
    for line in dict.fromkeys(map(os.fsdecode, _LIBRARY.findall(read_head(path)))):
        whole = find_named(path.parent, line)  # one name with spaces, or several names
        files = [whole] if whole else list(filter(None, (find_named(path.parent, name) for name in line.split())))
        libraries += files
        if not files:
            missing.append(line.strip())
    if not libraries:
        beside = find(path.parent, [f"{stem_of(path)}.mtl", f"{path.name}.mtl"])
        libraries = [beside] if beside else []
    maps: dict[str, str] = {}
    for library in libraries:
        maps |= _diffuse_maps(library, path.parent)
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
    for line in read_bytes(library).removeprefix(codecs.BOM_UTF8).splitlines():
        match os.fsdecode(line).strip().split(None, 1):
            case [keyword, material_name] if keyword.lower() == "newmtl":
                material = material_name
            case [keyword, value] if keyword.lower() == "map_kd":
                name = _MAP_OPTIONS.sub("", value, count=1)
                image = find_named(library.parent, name)
                maps[material] = os.path.relpath(image, folder) if image else name
    return maps


def read(path: Path, found: Companions) -> Scan:
    data = read_bytes(path).removeprefix(codecs.BOM_UTF8)
    if b"\\" in data:
        data = re.sub(rb"\\(\r\n?|\n)", b" ", data)  # a line that goes on in the next
    lines = _lines_by_keyword(data)
    check_limit(len(lines["v"]), MAX_POINTS, "points")
    check_limit(len(lines["f"]), MAX_TRIANGLES, "faces")
    check_limit(len(lines["usemtl"]), MAX_NODES, "material changes")
    points, colors = _vertices(data, lines["v"])

    last_index = re.search(rb"\s(-?\d{1,9})\Z", data[-16:])
    if last_index and _ends_file(data, lines["f"]) and could_grow(int(last_index[1]), len(points)):
        lines["f"] = lines["f"][:-1]
    indices, sizes = _faces(data, lines)
    corners, polygons = triangulate(sizes)
    uv = image = None
    if found.texture and len(lines["vt"]) and len(corners):
        uv_indices = indices[:, 1].take(corners)  # [T, 3], -1 where a face has no texture coordinates
        textures = _texture_numbers(data, lines, found.materials)[polygons]
        if uv_indices.min() < 0:
            textures[uv_indices.min(1) < 0] = -1
        coordinates = _numbers(data, lines["vt"], least=1, columns=2)[0]
        uv = look_up(coordinates, np.maximum(uv_indices, 0), "texture coordinate")
        uv, image = texture_map(found.textures, uv, textures)
    return Scan.from_arrays(points, colors, indices[:, 0].take(corners), uv, image)


def _lines_by_keyword(data: bytes) -> dict[str, np.ndarray]:
    """For each keyword, where its lines go on after it."""
    starts = text.line_starts(data)
    words = np.zeros(len(starts), np.int64)
    _read_first_words(np.frombuffer(data, np.uint8), starts, words)
    return {keyword: starts[words == int.from_bytes(keyword.encode())] for keyword in ("v", "vt", "f", "usemtl")}


@text.kernel
def _read_first_words(codes: np.ndarray, starts: np.ndarray, words: np.ndarray) -> None:
    """Moves each start past its line's first word, whose bytes make one integer in `words`."""
    for line in range(len(starts)):
        position = text.skip_blanks(codes, starts[line], -1)
        while text.byte_at(codes, position) > text.SPACE:
            words[line] = 256 * words[line] + text.byte_at(codes, position)
            position += 1
        starts[line] = position


def _ends_file(data: bytes, lines: np.ndarray) -> bool:
    """Whether the last of `lines` runs to the end of the file, with no line break."""
    return len(lines) > 0 and lines[-1] + len(text.line_at(data, lines[-1])) == len(data)


def _numbers(data: bytes, lines: np.ndarray, least: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    rows, counts = text.number_rows(data, lines, np.full(columns, True))
    if (counts < least).any():
        raise text.unexpected(data, lines[np.argmax(counts < least)] + 1, f"{least} or more numbers")
    return rows, counts


def _vertices(data: bytes, lines: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Points [N, 3], and colours [N, 3] if every point has one."""
    has_colors = len(lines) > 0 and len(text.line_at(data, lines[0]).split()) >= 6
    rows, counts = _numbers(data, lines, least=3, columns=6 if has_colors else 3)
    if _ends_file(data, lines) and text.may_be_cut(data):
        rows[-1], counts = np.nan, counts[:-1]
    if not has_colors:
        return rows, None
    x, y, z, red, green, blue = rows.T
    return stack_columns([x, y, z]), stack_columns([red, green, blue]) if (counts >= 6).all() else None


def _texture_numbers(data: bytes, lines: dict[str, np.ndarray], materials: tuple[str, ...]) -> np.ndarray:
    """The number of each face's material among those with a texture [F], or -1."""
    numbers = {name: number for number, name in enumerate(materials)}
    used = [numbers.get(os.fsdecode(text.line_at(data, position)).strip(), -1) for position in lines["usemtl"]]
    if max(used, default=-1) < 0:  # the names are wrong, and the first texture serves
        return np.zeros(len(lines["f"]), np.int64)
    return np.array([-1, *used])[np.searchsorted(lines["usemtl"], lines["f"])]


def _faces(data: bytes, lines: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The vertex and the texture coordinate (or -1) of all corners [C, 2], from 0; and each face's corner count [F]."""
    indices = np.empty((len(data) // 2 + 1, 2), np.int32)  # memory that is never written costs nothing
    sizes = np.zeros(len(lines["f"]), np.int64)
    stopped_at = _fill_faces(np.frombuffer(data, np.uint8), lines["f"], lines["v"], lines["vt"], indices, sizes)
    if stopped_at:
        raise text.unexpected(data, stopped_at, "a number")
    return indices[: sizes.sum()], sizes


@text.kernel
def _fill_faces(
    codes: np.ndarray, faces: np.ndarray, vertices: np.ndarray, uvs: np.ndarray, indices: np.ndarray, sizes: np.ndarray
) -> int:
    """Reads corners such as 1, 1/2, 1//3 and 1/2/3. Returns where something else stands, or 0."""
    corner = 0
    for face in range(len(faces)):
        position = text.skip_blanks(codes, faces[face], -1)
        while not text.ends_line(codes, position):
            indices[corner, 0], end = _index_at(codes, position, vertices)
            indices[corner, 1] = -1
            if end == position:
                return position
            if text.byte_at(codes, end) == text.SLASH:
                indices[corner, 1], end = _index_at(codes, end + 1, uvs)
                if text.byte_at(codes, end) == text.SLASH:
                    _, end = _index_at(codes, end + 1, uvs)  # a normal
            sizes[face] += 1
            corner, position = corner + 1, text.skip_blanks(codes, end, -1)
    return 0


@text.inlined
def _index_at(codes: np.ndarray, start: int, lines: np.ndarray) -> tuple[int, int]:
    """An index into `lines` (negative if invalid), and its end. The file counts from 1, or back from this line."""
    backwards = text.byte_at(codes, start) == text.MINUS
    position, value = start + backwards, 0
    while text.is_digit(codes, position):
        value = min(10 * value + text.byte_at(codes, position) - text.ZERO, 2**31 - 1)
        position += 1
    if backwards and value:
        return int(np.searchsorted(lines, start)) - value, position
    return value - 1, position
