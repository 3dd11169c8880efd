"""VRML 1.0 (GavabDB) and 2.0 (CASIA-3D, BU-3DFE). Transforms are ignored: GavabDB's scale is wrong."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from facetorch.errors import ScanError
from facetorch.io.companions import IMAGE_SUFFIXES, Companions, image_beside, named_textures
from facetorch.io.images import texture_map
from facetorch.io.limits import MAX_NESTING, MAX_NODES, MAX_POINTS, MAX_TRIANGLES, check_limit, read_bytes
from facetorch.io.polygons import look_up, triangulate
from facetorch.io.vrml_nodes import Node, parse
from facetorch.scan import Scan

State = dict[str, Node]  # the nodes that apply to a shape, by their role

_ROLES = {
    **dict.fromkeys(("Coordinate", "Coordinate3"), "points"),
    **dict.fromkeys(("TextureCoordinate", "TextureCoordinate2"), "uv"),
    **dict.fromkeys(("ImageTexture", "Texture2"), "texture"),
    **{"Color": "colors", "Material": "material", "MaterialBinding": "binding"},
}
_NO_MOVE = {
    "translation": [0, 0, 0],
    "scale": [1, 1, 1],
    "scaleFactor": [1, 1, 1],
    "matrix": np.eye(4).ravel().tolist(),
}
_IMAGE_NAME = re.compile(rb'"([^"\r\n]{1,500}\.(?i:%b))"' % "|".join(s[1:] for s in IMAGE_SUFFIXES).encode())


def companions(path: Path) -> Companions:
    data = read_bytes(path)
    names = list(dict.fromkeys(map(os.fsdecode, _IMAGE_NAME.findall(data)))) if b'"' in data else []
    if b"TextureCoordinate" not in data:
        return Companions()
    found = named_textures(path, names)
    if found.texture is None and path.stem.upper().endswith("_RAW"):  # BU-3DFE's two surfaces share one texture
        shared = image_beside(path.parent, f"{path.stem[:-4]}_F3D")
        return Companions((shared,)) if shared else found
    return found


def read(path: Path, found: Companions) -> Scan:
    offsets: dict[Node, int] = {}  # of each list of points, which shapes may share
    points: dict[Node, np.ndarray] = {}
    colors: dict[Node, np.ndarray] = {}
    triangles, uvs, textures = [], [], []
    point_count = triangle_count = 0
    for shape, state in _shapes(parse(read_bytes(path))):
        source = state["points"]
        if source not in offsets:
            offsets[source], points[source] = point_count, source.numbers("point", 3)
            colors[source] = np.full(points[source].shape, np.nan, np.float32)
            point_count += len(points[source])
            check_limit(point_count, MAX_POINTS, "points")
        indices = shape.numbers("coordIndex")[:, 0]
        is_corner = indices != -1
        vertices = look_up(np.arange(len(points[source])), indices[is_corner], "vertex")
        sizes = np.diff(np.flatnonzero(~is_corner), prepend=-1, append=len(indices)) - 1
        sizes = sizes[sizes > 0]
        corners, _ = triangulate(sizes)
        triangle_count += len(corners)
        check_limit(triangle_count, MAX_TRIANGLES, "triangles")
        triangles.append(offsets[source] + vertices.take(corners))
        _paint(colors[source], shape, state, vertices, sizes)
        if found.texture:
            textured = "uv" in state and len(corners)
            uvs.append(_uv(shape, state, vertices).take(corners, 0) if textured else np.zeros((len(corners), 3, 2)))
            textures.append(np.full(len(corners), _texture_number(state, found) if textured else -1))

    uv, image = texture_map(found.textures, np.concatenate(uvs), np.concatenate(textures)) if uvs else (None, None)
    all_points, all_colors = np.concatenate(list(points.values())), np.concatenate(list(colors.values()))
    has_colors = not np.isnan(all_colors).all()
    return Scan.from_arrays(all_points, all_colors if has_colors else None, np.concatenate(triangles), uv, image)


def _shapes(root: Node) -> list[tuple[Node, State]]:
    """Each face set or point set, with the nodes that apply to it."""
    visits = parsed_bytes = 0
    placements = set()

    def visit(node: Node, state: State, moves: list[bytes], depth: int) -> Iterator[tuple[Node, State]]:
        nonlocal visits, parsed_bytes
        visits += 1
        check_limit(visits, MAX_NODES, "nodes or more once USE is expanded")
        check_limit(depth, MAX_NESTING, "levels of nesting")
        if node.kind in _ROLES:
            state[_ROLES[node.kind]] = node
        elif node.kind in ("IndexedFaceSet", "PointSet"):
            own = state | {_ROLES[child.kind]: child for child in node.children if child.kind in _ROLES}
            if "points" in own:
                placements.add(tuple(moves))
                parsed_bytes += sum(end - start for each in (node, *own.values()) for start, end in each.spans.values())
                check_limit(parsed_bytes, 256 * len(root.data), "bytes of lists once shared ones are repeated")
                yield node, own
        else:
            # VRML 1.0 nodes apply to what follows them in their Separator; in 2.0 they apply to what they contain.
            if node.kind in ("Separator", "Shape") or (node.children and node.kind == "Transform"):
                state, moves = dict(state), list(moves)
            moves += _move(node)
            children = node.children[:1] if node.kind == "LOD" else node.children
            if node.kind == "Shape":
                children = sorted(children, key=lambda child: child.kind != "Appearance")
            for child in children:
                yield from visit(child, state, moves, depth + 1)

    shapes = list(dict(visit(root, {}, [], 0)).items())
    if not shapes:
        raise ScanError("it has no IndexedFaceSet or PointSet with coordinates")
    if len(placements) > 1:
        raise ScanError("its shapes lie under different transforms: apply them, and export it as one mesh")
    return shapes


def _move(node: Node) -> list[bytes]:
    """The values by which a transform moves things; empty if it does not."""
    if node.kind not in ("Transform", "Translation", "Rotation", "Scale", "MatrixTransform"):
        return []
    fields = {name: node.numbers(name)[:, 0] for name in (*_NO_MOVE, "rotation") if name in node.spans}
    return [
        name.encode() + values.tobytes()
        for name, values in fields.items()
        if (values[3:].any() if name == "rotation" else values.tolist() != _NO_MOVE[name])
    ]


def _own_indices(shape: Node, names: tuple[str, ...], default: np.ndarray) -> np.ndarray:
    """A list that parallels `default`, without its -1s; or `default`, if the shape has none."""
    for name in names:
        indices = shape.numbers(name)[:, 0]
        indices = indices[indices != -1]
        if 0 < len(indices) < len(default):
            raise ScanError(f"its {name} has {len(indices):,} entries, where its faces need {len(default):,}")
        if len(indices):
            return indices[: len(default)]
    return default


def _paint(colors: np.ndarray, shape: Node, state: State, vertices: np.ndarray, sizes: np.ndarray) -> None:
    """Write a shape's colours, given for each vertex or for each face, onto its vertices."""
    binding = state["binding"].words.get("value", "") if "binding" in state else ""
    if "colors" in state:
        palette, per_face = state["colors"].numbers("color", 3), shape.words.get("colorPerVertex") == "FALSE"
    elif "material" in state and binding.startswith("PER_"):
        palette, per_face = state["material"].numbers("diffuseColor", 3), not binding.startswith("PER_VERTEX")
    else:
        return
    if len(palette) < 2:
        return
    if not len(vertices):
        colors[: len(palette)] = palette[: len(colors)]
        return
    default = np.arange(len(sizes)) if per_face else vertices
    if binding == "PER_VERTEX" and len(palette) == len(vertices) != len(colors):
        default = np.arange(len(vertices))
    values = look_up(palette, _own_indices(shape, ("colorIndex", "materialIndex"), default), "colour")
    colors[vertices] = np.repeat(values, sizes, 0) if per_face else values


def _uv(shape: Node, state: State, vertices: np.ndarray) -> np.ndarray:
    """Each corner's texture coordinates [C, 2]."""
    indices = _own_indices(shape, ("texCoordIndex", "textureCoordIndex"), vertices)
    return look_up(state["uv"].numbers("point", 2), indices, "texture coordinate")


def _texture_number(state: State, found: Companions) -> int:
    words = state["texture"].words if "texture" in state else {}
    name = words.get("url", words.get("filename", ""))
    if not found.materials:
        return 0
    return found.materials.index(name) if name in found.materials else -1
