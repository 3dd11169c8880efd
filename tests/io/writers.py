# mypy: allow-untyped-defs
"""Writers for every format that facetorch reads, sharing no code with the readers.

    path = WRITERS["abs.gz"](folder, "stem", grid)   # `grid` is `blob()`, or `Grid.of(scan)` for any face
    scan = read_scan(path, **SETTINGS.get("abs.gz", {}))

Writers keep the grid's units and axes, except those in `OWN_FRAME`, which need mm, y up and z towards the viewer.
"""

import gzip
import json
import struct
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.interpolate import LinearNDInterpolator
from scipy.spatial import cKDTree


@dataclass(frozen=True)
class Grid:
    """A range scan, top row first."""

    points: np.ndarray  # [H, W, 3], NaN where invalid
    colors: np.ndarray | None = None  # [H, W, 3] uint8

    @classmethod
    def of(cls, scan, spacing=1.0):
        """A `Scan` that faces +z, as seen from the front."""
        from facetorch.mesh import surface_points

        points, colors = surface_points(scan, 300_000)
        points = points.numpy().astype(float)
        cells = np.round(points[:, :2] / spacing).astype(int)
        order = np.argsort(-points[:, 2])
        front = order[np.unique(cells[order] @ [1 << 20, 1], return_index=True)[1]]
        low, high = cells.min(0), cells.max(0)
        x, y = np.meshgrid(np.arange(low[0], high[0] + 1) * spacing, np.arange(high[1], low[1] - 1, -1) * spacing)
        shades = None if colors is None else 255 * colors.numpy()[front]
        z, shades = _resample(points[front, :2], points[front, 2], shades, x, y)
        return cls(np.dstack([x + 0 * z, y + 0 * z, z]), shades)

    def moved(self, matrix, offset=0):
        return replace(self, points=self.points @ np.asarray(matrix).T + offset)

    @property
    def valid(self):
        return np.isfinite(self.points).all(2)

    @property
    def cloud(self):
        """[N, 3]"""
        return self.points[self.valid]

    @property
    def cloud_colors(self):
        return None if self.colors is None else self.colors[self.valid]

    @property
    def uv(self):
        """[N, 2]: each point's place in `colors`, from the bottom left."""
        rows, columns = np.nonzero(self.valid)
        return np.column_stack([(columns + 0.5) / self.valid.shape[1], 1 - (rows + 0.5) / self.valid.shape[0]])

    @property
    def quads(self):
        """[Q, 4] indices into `cloud`."""
        index = np.where(self.valid, np.cumsum(self.valid).reshape(self.valid.shape) - 1, -1)
        quads = np.dstack([index[:-1, :-1], index[1:, :-1], index[1:, 1:], index[:-1, 1:]]).reshape(-1, 4)
        return quads[quads.min(1) >= 0]

    @property
    def triangles(self):
        return self.quads[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)


def blob(rows=24, columns=20, seed=0):
    """A bumpy, coloured dome of a head's size, in mm, with its corners invalid. It is not a face."""
    rng = np.random.default_rng(seed)
    x, y = np.meshgrid(np.linspace(-100, 100, columns), np.linspace(120, -120, rows))
    height = 1 - (x / 95) ** 2 - (y / 115) ** 2
    z = np.where(height > 0, 60 * height + 0.1 * x + 0.05 * y + rng.normal(0, 0.1, x.shape), np.nan)
    colors = np.dstack([128 + x, 128 + y, 128 + 60 * np.sin(x / 20)]) + rng.integers(0, 6, (rows, columns, 3))
    return Grid(np.dstack([x + 0.37 * z / 60, y + 0.21 * z / 60, z]), colors.astype(np.uint8))


def _resample(places, values, colors, x, y):
    """Scattered samples on a grid: NaN where none is near."""
    known = np.column_stack([values] if colors is None else [values, colors])
    result = LinearNDInterpolator(places, known)(x, y)
    tree = cKDTree(places)
    reach = 1.5 * np.median(tree.query(places[:: len(places) // 200 + 1], 3)[0][:, 2])
    result[tree.query(np.dstack([x, y]), distance_upper_bound=reach)[0] > reach] = np.nan
    return result[..., 0], None if colors is None else np.nan_to_num(result[..., 1:]).round().astype(np.uint8)


def photograph(grid, focal, rows, columns, distance_mm):
    """Depth in mm [rows, columns] and colours, from a camera on the z axis, `distance_mm` from the origin."""
    x, y, z = grid.cloud.T
    depth = distance_mm - z
    places = np.column_stack([focal * x / depth + (columns - 1) / 2, -focal * y / depth + (rows - 1) / 2])
    return _resample(places, depth, grid.cloud_colors, *np.meshgrid(np.arange(columns), np.arange(rows)))


def lines(form, *tables):
    table = np.column_stack([table for table in tables if table is not None])
    return (form + "\n") * len(table) % tuple(table.ravel().tolist())


def _save(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    data = content.encode() if isinstance(content, str) else content
    path.write_bytes(gzip.compress(data, 1) if path.suffix == ".gz" else data)
    return path


def _save_image(path, pixels):
    if pixels is not None:
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path, compress_level=1)
    return path


def _unit_colors(grid):
    return None if grid.colors is None else grid.cloud_colors / 255


def write_ply(folder, stem, grid, encoding="binary_little_endian", mesh=False):
    colors, triangles = grid.cloud_colors, grid.triangles if mesh else np.empty((0, 3), int)
    header = ["ply", f"format {encoding} 1.0", f"element vertex {len(grid.cloud)}"]
    header += [f"property float {axis}" for axis in "xyz"]
    header += [] if colors is None else [f"property uchar {name}" for name in ("red", "green", "blue")]
    header += [f"element face {len(triangles)}", "property list uchar int vertex_indices"] if mesh else []
    if encoding == "ascii":
        form = "%.6f %.6f %.6f" + ("" if colors is None else " %d %d %d")
        body = (lines(form, grid.cloud, colors) + lines("3 %d %d %d", triangles)).encode()
    else:
        order = "<" if "little" in encoding else ">"
        vertices = np.zeros(len(grid.cloud), [("xyz", order + "f4", 3), ("rgb", "u1", 0 if colors is None else 3)])
        vertices["xyz"], vertices["rgb"] = grid.cloud, 0 if colors is None else colors
        faces = np.zeros(len(triangles), [("size", "u1"), ("corners", order + "i4", 3)])
        faces["size"], faces["corners"] = 3, triangles
        body = vertices.tobytes() + faces.tobytes()
    return _save(folder / f"{stem}.ply", "\n".join([*header, "end_header", ""]).encode() + body)


def write_abs(folder, stem, grid, suffix=".abs.gz"):
    """With a stem such as 02463d452, the texture is 02463d453.ppm."""
    subject, _, take = stem.partition("d")
    texture = f"{subject}d{int(take) + 1:0{len(take)}}" if (subject + take).isdigit() and subject and take else stem
    _save_image(folder / f"{texture}.ppm", grid.colors)
    rows, columns = grid.valid.shape
    text = f"{rows} rows\n{columns} columns\npixels (flag X Y Z):\n"
    text += lines("%d " * grid.valid.size, grid.valid.reshape(1, -1))
    text += lines("%.6f " * grid.valid.size, np.nan_to_num(grid.points, nan=-999999).reshape(-1, 3).T)
    return _save(folder / f"{stem}{suffix}", text)


def write_obj(folder, stem, grid, textured=True):
    """Quads, with a texture or with vertex colours."""
    if textured and grid.colors is not None:
        _save_image(folder / f"{stem}_skin.png", grid.colors)
        _save(folder / f"{stem}.mtl", f"newmtl skin\nKd 1 1 1\nmap_Kd {stem}_skin.png\n")
        text = f"mtllib {stem}.mtl\n" + lines("v %.6f %.6f %.6f", grid.cloud) + lines("vt %.6f %.6f", grid.uv)
        text += "usemtl skin\n" + lines("f" + " %d/%d" * 4, np.repeat(grid.quads + 1, 2, 1))
    else:
        text = lines("v" + " %.6f" * (3 if grid.colors is None else 6), grid.cloud, _unit_colors(grid))
        text += lines("f %d %d %d %d", grid.quads + 1)
    return _save(folder / f"{stem}.obj", text)


def write_vrml1(folder, stem, grid):
    """As GavabDB: quads, no colour, and a scale that does not apply."""
    text = "#VRML V1.0 ascii\nSeparator {\nTransform { scaleFactor 0.5 0.5 0.5 }\n"
    text += f"Coordinate3 {{ point [\n{lines('%.6f %.6f %.6f,', grid.cloud)}] }}\n"
    text += f"IndexedFaceSet {{ coordIndex [\n{lines('%d, %d, %d, %d, -1,', grid.quads)}] }}\n}}\n"
    return _save(folder / f"{stem}.wrl", text)


def write_vrml2(folder, stem, grid, textured=False):
    """As CASIA-3D, with vertex colours, or as BU-3DFE, with a texture."""
    appearance = fields = ""
    if grid.colors is not None and textured:
        _save_image(folder / f"{stem}.bmp", grid.colors)
        appearance = f'appearance Appearance {{ texture ImageTexture {{ url "{stem}.bmp" }} }}\n'
        fields = f"texCoord TextureCoordinate {{ point [\n{lines('%.6f %.6f,', grid.uv[::-1])}] }}\n"
        fields += f"texCoordIndex [\n{lines('%d, %d, %d, -1,', len(grid.cloud) - 1 - grid.triangles)}]\n"
    elif grid.colors is not None:
        fields = f"color Color {{ color [\n{lines('%.4f %.4f %.4f,', _unit_colors(grid))}] }}\n"
        fields += f"normal Normal {{ vector [\n{lines('%d %d %d,', 0 * grid.cloud + [0, 0, 1])}] }}\n"
    text = f"#VRML V2.0 utf8\nDEF head Transform {{ children [ Shape {{\n{appearance}geometry IndexedFaceSet {{\n"
    text += f"solid FALSE\ncoord Coordinate {{ point [\n{lines('%.6f %.6f %.6f,', grid.cloud)}] }}\n{fields}"
    text += f"coordIndex [\n{lines('%d, %d, %d, -1,', grid.triangles)}]\n}} }} ] }}\n"
    return _save(folder / f"{stem}.wrl", text)


def write_bnt(folder, stem, grid):
    _save_image(folder / f"{stem}.png", grid.colors)
    rows, columns = grid.valid.shape
    u, v = np.meshgrid((np.arange(columns) + 0.5) / columns, (np.arange(rows) + 0.5) / rows)
    planes = np.dstack([np.nan_to_num(grid.points, nan=-1e9), u, v])[::-1].transpose(2, 0, 1)
    name = f"{stem}.png".encode()
    header = struct.pack("<HHdH", rows, columns, -1e9, len(name)) + name + struct.pack("<I", planes.size)
    return _save(folder / f"{stem}.bnt", header + planes.astype("<f8").tobytes())


def write_pcd(folder, stem, grid, encoding="binary"):
    """An organised cloud, with NaN holes."""
    rows, columns = grid.valid.shape
    fields = [grid.points[..., axis].ravel().astype("<f4").view("<u4") for axis in range(3)]
    fields += [] if grid.colors is None else [(grid.colors.reshape(-1, 3) @ [1 << 16, 1 << 8, 1]).astype("<u4")]
    count = len(fields)
    header = f"# .PCD v0.7\nVERSION 0.7\nFIELDS x y z{' rgb' * (count - 3)}\nSIZE{' 4' * count}\nTYPE{' F' * count}\n"
    header += f"COUNT{' 1' * count}\nWIDTH {columns}\nHEIGHT {rows}\nVIEWPOINT 0 0 0 1 0 0 0\n"
    header += f"POINTS {rows * columns}\nDATA {encoding}\n"
    table = np.stack(fields)
    if encoding == "ascii":
        body = lines("%.6f %.6f %.6f" + " %.9g" * (count - 3), table.T.view("<f4")).encode()
    elif encoding == "binary":
        body = table.T.tobytes()
    else:
        packed = _lzf(table.tobytes())
        body = struct.pack("<II", len(packed), table.nbytes) + packed
    return _save(folder / f"{stem}.pcd", header.encode() + body)


def _lzf(data):
    """Blocks of 32 bytes: a back reference if they repeat the four bytes before them, else literals."""
    pieces = []
    for start in range(0, len(data), 32):
        block = data[start : start + 32]
        repeats = start and block == data[start - 4 : start] * 8
        pieces.append(bytes([7 << 5, 32 - 9, 3]) if repeats else bytes([len(block) - 1]) + block)
    return b"".join(pieces)


def write_table(folder, stem, grid, suffix=".xyz"):
    separator = "," if suffix == ".csv" else " "
    names, forms = ["x", "y", "z"], ["%.6f"] * 3
    if grid.colors is not None:
        names, forms = [*names, "red", "green", "blue"], forms + ["%d"] * 3
    header = ",".join(names) + "\n" if suffix == ".csv" else ""
    return _save(folder / f"{stem}{suffix}", header + lines(separator.join(forms), grid.cloud, grid.cloud_colors))


def write_npy_points(folder, stem, grid):
    np.save(folder / f"{stem}.npy", grid.cloud if grid.colors is None else np.hstack([grid.cloud, _unit_colors(grid)]))
    return folder / f"{stem}.npy"


def write_trimesh(folder, stem, grid, suffix):
    import trimesh

    mesh = trimesh.Trimesh(grid.cloud, grid.triangles, process=False)
    if suffix in (".glb", ".gltf", ".dae") and grid.colors is not None:
        material = trimesh.visual.material.PBRMaterial(baseColorTexture=Image.fromarray(grid.colors))
        mesh.visual = trimesh.visual.TextureVisuals(grid.uv, material)
    path = folder / stem / f"{stem}{suffix}" if suffix == ".gltf" else folder / f"{stem}{suffix}"
    path.parent.mkdir(parents=True, exist_ok=True)
    mesh.export(path)
    return path


DISTANCE_MM = 700  # from the cameras of `write_depth` and `write_rap3df` to the origin


def write_depth(folder, stem, grid, suffix=".png", step_mm=1.0, saved_by="open3d"):
    """A perspective depth image of the grid's size, with its colours and a camera file that omits the step."""
    rows, columns = grid.valid.shape
    reach = np.abs(grid.cloud[:, :2] / (DISTANCE_MM - grid.cloud[:, 2:])).max(0)
    focal, cx, cy = min((columns - 1) / 2 / reach[0], (rows - 1) / 2 / reach[1]), (columns - 1) / 2, (rows - 1) / 2
    depth, colors = photograph(grid, focal, rows, columns, DISTANCE_MM)
    _save_image(folder / f"{stem}_color.png", colors)
    camera = {"intrinsic_matrix": [focal, 0, 0, 0, focal, 0, cx, cy, 1]}
    if saved_by == "realsense":
        camera = {"fx": focal, "fy": focal, "ppx": cx, "ppy": cy, "model": "Brown Conrady", "coeffs": [0] * 5}
    _save(folder / f"{stem}_depth.json", json.dumps({"width": columns, "height": rows, **camera}))
    path = folder / f"{stem}_depth{suffix}"
    if suffix == ".npy":
        np.save(path, (depth / step_mm).astype(np.float32))
        return path
    return _save_image(path, np.nan_to_num(depth / step_mm).round().astype(np.uint16))


RANGE_STEP_MM = 0.01


def write_range(folder, stem, grid, pixel_mm=1.0, step_mm=RANGE_STEP_MM, dtype=np.uint16):
    """An orthographic image, as Texas 3DFRD. It starts at the cloud's least x, y and z."""
    low, high = grid.cloud.min(0), grid.cloud.max(0)
    x, y = np.meshgrid(np.arange(low[0], high[0], pixel_mm), np.arange(low[1], high[1], pixel_mm)[::-1])
    z, colors = _resample(grid.cloud[:, :2], grid.cloud[:, 2], grid.cloud_colors, x, y)
    _save_image(folder / f"{stem}_Portrait.png", colors)
    steps = np.nan_to_num((z - low[2]) / step_mm + 1).round()
    return _save_image(
        folder / f"{stem}_Range.png", (steps - max(steps.max() - np.iinfo(dtype).max, 0)).clip(0).astype(dtype)
    )


def write_rap3df(folder, stem, grid, part=1):
    """`stem` may be empty, as for the first part's references."""
    depth, colors = photograph(grid, 365, 149, 119, DISTANCE_MM)
    codes = np.nan_to_num(np.where(depth < 1024, (depth - 512) / 4, 128 + (depth - 1024) / 8)).round().clip(0)
    _save_image(folder / (f"{stem}k1_box_xy.bmp" if part == 1 else f"depth_rgb_bgRm_{stem}.bmp"), colors)
    name = f"{stem}k1_box_xyz_depth.data" if part == 1 else f"depth_bgRm_{stem}.data"
    return _save(folder / name, codes.astype("<u2").tobytes())


WRITERS: dict[str, Callable[..., Path]] = {
    "ply": write_ply,
    "ply-big-endian": partial(write_ply, encoding="binary_big_endian", mesh=True),
    "ply-mesh": partial(write_ply, mesh=True),
    "ply-ascii": partial(write_ply, encoding="ascii", mesh=True),
    "abs": partial(write_abs, suffix=".abs"),
    "abs.gz": write_abs,
    "obj": write_obj,
    "obj-colors": partial(write_obj, textured=False),
    "vrml1": write_vrml1,
    "vrml2": write_vrml2,
    "vrml2-textured": partial(write_vrml2, textured=True),
    "bnt": write_bnt,
    "pcd": write_pcd,
    "pcd-ascii": partial(write_pcd, encoding="ascii"),
    "pcd-compressed": partial(write_pcd, encoding="binary_compressed"),
    "xyz": write_table,
    "csv": partial(write_table, suffix=".csv"),
    "npy-points": write_npy_points,
    **{suffix[1:]: partial(write_trimesh, suffix=suffix) for suffix in (".stl", ".off", ".glb", ".gltf")},
    "depth-png": write_depth,
    "depth-tiff": partial(write_depth, suffix=".tiff", step_mm=0.2, saved_by="realsense"),
    "depth-npy": partial(write_depth, suffix=".npy", step_mm=1000),
    "range": write_range,
    "rap3df": write_rap3df,
    "rap3df-2": partial(write_rap3df, part=2),
}
SETTINGS = {"range": {"pixel_mm": 1.0, "depth_step_mm": RANGE_STEP_MM}}
WITHOUT_COLOR = {"vrml1", "stl", "off"}


def _to_camera(step_mm):
    return lambda points, grid: (points - [0, 0, DISTANCE_MM]) * [1, -1, -1] / step_mm


# Where the grid's points lie in the file, for the formats that have a frame of their own.
OWN_FRAME = {
    "depth-png": _to_camera(1),
    "depth-tiff": _to_camera(0.2),
    "depth-npy": _to_camera(1000),
    "range": lambda points, grid: points - grid.cloud.min(0) + [0, 0, RANGE_STEP_MM],
    "rap3df": lambda points, grid: points - [0, 0, DISTANCE_MM],
    "rap3df-2": lambda points, grid: points - [0, 0, DISTANCE_MM],
}
