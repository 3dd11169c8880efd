"""Stanford PLY, as text or binary: clouds and meshes, with colours or textures.

trimesh is not used: it is slow to import, takes 25 times as long on text, and splits vertices along a texture's seams.
"""

import os
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np

from facetorch.errors import ScanError
from facetorch.io.companions import Companions, named_textures
from facetorch.io.images import texture_map
from facetorch.io.limits import HEAD_BYTES, MAX_POINTS, MAX_TRIANGLES, check_length, check_limit, read_bytes, read_head
from facetorch.io.polygons import could_grow, look_up, ranges, stack_columns, triangulate
from facetorch.scan import Scan

_TYPES = {  # in the letters that struct and NumPy share
    **{"char": "b", "uchar": "B", "short": "h", "ushort": "H", "int": "i", "uint": "I", "float": "f", "double": "d"},
    **{"int8": "b", "uint8": "B", "int16": "h", "uint16": "H", "int32": "i", "uint32": "I"},
    **{"int64": "q", "uint64": "Q", "float16": "e", "float32": "f", "float64": "d"},
}
_COLORS = ("red", "green", "blue"), ("diffuse_red", "diffuse_green", "diffuse_blue"), ("r", "g", "b")
_UVS = ("s", "t"), ("texture_u", "texture_v"), ("u", "v")


@dataclass(frozen=True)
class Property:
    name: str
    type: str = "d"
    size_type: str | None = None  # of a list's length


@dataclass(frozen=True)
class Element:
    name: str
    count: int
    properties: list[Property] = field(default_factory=list)


@dataclass(frozen=True)
class Header:
    is_text: bool
    elements: list[Element]
    textures: list[str]
    end: int


@dataclass
class Table:
    """An element's values by property. A list's values are joined, and `sizes` has the length of each."""

    values: dict[str, np.ndarray] = field(default_factory=dict)
    sizes: dict[str, np.ndarray] = field(default_factory=dict)

    def columns(self, *choices: tuple[str, ...]) -> np.ndarray | None:
        for names in choices:
            if all(name in self.values and name not in self.sizes for name in names):
                return stack_columns([self.values[name] for name in names])
        return None


def companions(path: Path) -> Companions:
    header = _header(read_head(path))
    names = {item.name for element in header.elements for item in element.properties}
    has_uv = "texcoord" in names or any(names.issuperset(pair) for pair in _UVS)
    return named_textures(path, header.textures) if has_uv else Companions()


def read(path: Path, found: Companions) -> Scan:
    data = read_bytes(path)
    return scan_of(data, _header(data), found)


def scan_of(data: bytes, header: Header, found: Companions) -> Scan:
    tables = _text_tables(data, header) if header.is_text else _tables(data, header.end, header.elements, "bytes")
    vertices, faces = tables.get("vertex", Table()), tables.get("face", Table())
    points = vertices.columns(("x", "y", "z"))
    if points is None:
        raise ScanError("it has no vertex element with x, y and z")
    colors, vertex_uv = vertices.columns(*_COLORS), vertices.columns(*_UVS)
    key = next((key for key in ("vertex_indices", "vertex_index") if key in faces.sizes), None)
    if key is None or not len(faces.sizes[key]):
        uv, image = (None, None) if vertex_uv is None else texture_map(found.textures, vertex_uv[:, None])
        return Scan.from_arrays(points, colors, None, None if uv is None else uv[:, 0], image)

    corners, polygons = triangulate(faces.sizes[key])
    triangles = faces.values[key].take(corners)
    uv = image = None
    if found.texture and "texcoord" in faces.sizes and np.array_equal(faces.sizes["texcoord"], 2 * faces.sizes[key]):
        numbers, stated = None, faces.columns(("texnumber",))
        if stated is not None and len(found.textures) > 1:
            numbers = look_up(np.arange(-1, len(found.textures)), stated[polygons, 0] + 1, "texture")
        uv, image = texture_map(found.textures, faces.values["texcoord"].reshape(-1, 2).take(corners, 0), numbers)
    elif found.texture and vertex_uv is not None:
        uv, image = texture_map(found.textures, look_up(vertex_uv, triangles, "vertex"))
    return Scan.from_arrays(points, colors, triangles, uv, image)


def _header(data: bytes) -> Header:
    head = data[:HEAD_BYTES]
    if not re.match(rb"(\xef\xbb\xbf)?\s*ply\s", head, re.I):
        raise ScanError("it is not a PLY file: it does not start with 'ply'")
    end = re.search(rb"(\r\n|\r|\n)[ \t]*end_header[ \t]*(?:\1|\r?\n)", head)
    if end is None:
        raise ScanError("it is truncated: its header has no end_header")
    encoding, elements, textures = "", [], []
    for line in map(os.fsdecode, head[: end.start()].splitlines()):
        match line.lower().split():
            case ["format", encoding, *_]:
                pass
            case ["comment", "texturefile", _, *_]:
                textures.append(line.split(None, 2)[2].strip())
            case ["element", name, count] if re.fullmatch("[0-9]{1,18}", count):
                check_limit(int(count), MAX_POINTS if name == "vertex" else MAX_TRIANGLES, f"{name} elements")
                elements.append(Element(name, int(count)))
            case ["property", "list", size, kind, name] if elements and size in _TYPES and kind in _TYPES:
                elements[-1].properties.append(_property(encoding, name, kind, size))
            case ["property", kind, name] if elements and kind in _TYPES:
                elements[-1].properties.append(_property(encoding, name, kind, None))
            case ["element" | "property", *_]:
                raise ScanError(f"its header has the bad line {line[:60]!r}")
    if encoding not in ("ascii", "binary_little_endian", "binary_big_endian"):
        raise ScanError(f"its header gives the unknown format {encoding[:30]!r}")
    return Header(encoding == "ascii", elements, textures, end.end())


def _property(encoding: str, name: str, kind: str, size: str | None) -> Property:
    if encoding == "ascii":  # once its numbers are parsed, a text file is a binary one whose every type is float64
        return Property(name, "d", size and "d")
    order = ">" if encoding == "binary_big_endian" else "<"
    return Property(name, order + _TYPES[kind], size and order + _TYPES[size])


def _text_tables(data: bytes, header: Header) -> dict[str, Table]:
    from facetorch.io.text import may_be_cut, numbers

    values, elements = numbers(data, header.end, len(data), 4 * MAX_TRIANGLES), header.elements
    tables = _tables(values.view(np.uint8).data, 0, elements, "numbers")
    last = next((element for element in reversed(elements) if element.count and element.properties), None)
    if last and may_be_cut(data):
        table, name = tables[last.name], last.properties[-1].name
        if name in ("x", "y", "z"):
            table.values[name][-1:] = np.nan
        elif name in ("vertex_indices", "vertex_index") and name in table.sizes and table.sizes[name][-1] > 1:
            indices = table.values[name]
            if could_grow(indices[-1], sum(element.count for element in elements if element.name == "vertex")):
                indices[-1] = indices[-2]  # the last triangle now has no area
    return tables


def _tables(data: bytes | memoryview, position: int, elements: list[Element], unit: str) -> dict[str, Table]:
    tables, unit_bytes = {}, 8 if unit == "numbers" else 1
    for element in elements:
        least = position + element.count * sum(struct.calcsize(p.size_type or p.type) for p in element.properties)
        check_length(len(data) // unit_bytes, least // unit_bytes, unit)
        if element.count and element.properties:
            tables[element.name], position = _even(data, position, element) or _ragged(data, position, element)
    rest = bytes(data[position:])
    if rest.strip() if unit == "bytes" else rest:
        raise ScanError(f"its header is wrong, or it is damaged: {len(rest) // unit_bytes:,} {unit} are left over")
    return tables


def _even(data: bytes | memoryview, start: int, element: Element) -> tuple[Table, int] | None:
    """Views of an element whose rows are all laid out like the first, and where it ends. None if they are not."""
    offsets, sizes, first_end = _walk(data, start, element.properties, 1)
    table, stride, count = Table(), first_end - start, element.count
    if start + stride * count > len(data):
        return None
    for item, offset, size in zip(element.properties, offsets[:, 0], sizes[:, 0], strict=True):
        values = np.ndarray((count, size), item.type, data, offset, (stride, struct.calcsize(item.type)))
        table.values[item.name] = values.reshape(-1)
        if item.size_type:
            stated = np.ndarray(count, item.size_type, data, offset - struct.calcsize(item.size_type), (stride,))
            if (stated != int(size)).any():
                return None
            table.sizes[item.name] = np.full(count, size)
    return table, start + stride * count


def _ragged(data: bytes | memoryview, start: int, element: Element) -> tuple[Table, int]:
    """An element whose lists differ in length, such as triangles mixed with quads, and where it ends."""
    offsets, sizes, end = _walk(data, start, element.properties, element.count)
    table = Table()
    for index, item in enumerate(element.properties):
        width = struct.calcsize(item.type)
        at_every_byte = np.ndarray(max(len(data) - width + 1, 0), item.type, data, 0, (1,))
        table.values[item.name] = at_every_byte[ranges(offsets[index], sizes[index], width)]
        if item.size_type:
            table.sizes[item.name] = sizes[index]
    return table, end


def _walk(
    data: bytes | memoryview, start: int, properties: list[Property], rows: int
) -> tuple[np.ndarray, np.ndarray, int]:
    """Where each property of each row starts [P, rows], how many values it has [P, rows], and where the rows end."""
    layout = []
    for item in properties:
        size = item.size_type or ""
        layout.append((struct.calcsize(size), size.startswith(">"), size == "d", struct.calcsize(item.type)))
    offsets, sizes = np.empty((2, len(properties), rows), np.int64)
    raw, doubles = np.frombuffer(data, np.uint8), np.frombuffer(data, np.float64, len(data) // 8)
    fill = _fill_rows if rows == 1 else _compiled_fill_rows()  # most files need only one row, and so not numba
    end = fill(raw, doubles, start, np.array(layout), offsets, sizes)
    if end < 0:
        raise ScanError("it is truncated, or its header is wrong: its lists run past its end")
    return offsets, sizes, int(end)


def _fill_rows(
    raw: np.ndarray, doubles: np.ndarray, position: int, layout: np.ndarray, offsets: np.ndarray, sizes: np.ndarray
) -> int:
    """The loop of `_walk`. Returns -1 if a list runs past the end."""
    for row in range(offsets.shape[1]):
        for item in range(len(layout)):
            size_bytes, is_big_endian, is_text, value_bytes = layout[item]
            if position + size_bytes > len(raw):
                return -1
            size = np.int64(0 if size_bytes else 1)
            if is_text:
                size = np.int64(doubles[position // 8] if 0 <= doubles[position // 8] < len(raw) else -1)
            else:
                for byte in range(size_bytes):
                    size = size << 8 | np.int64(raw[position + (byte if is_big_endian else size_bytes - 1 - byte)])
            position += size_bytes
            if not 0 <= size <= (len(raw) - position) // value_bytes:
                return -1
            offsets[item, row], sizes[item, row] = position, size
            position += int(size * value_bytes)
    return position


@cache
def _compiled_fill_rows() -> Callable[..., int]:
    from facetorch.jit import exact_jit

    return exact_jit(_fill_rows)
