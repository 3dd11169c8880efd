"""A stand-in for a clone of ICT-FaceKit: its layout, units and number of vertices, with a cone's tip for a nose."""

import numpy as np

ROWS, COLUMNS, VERTICES = 76, 148, 26_719  # the grid has as many vertices as ICT's skin
WIDER, JAW_CM = 0.05, 2.0  # what the one identity and the shape `jawOpen` do


def neutral_cm():
    y, x = np.meshgrid(np.arange(ROWS) * 0.3 - 12, np.arange(COLUMNS) * 0.11 - 8.14, indexing="ij")
    skin = np.stack([x, y, 13 - 0.5 * np.hypot(x, y)], -1).reshape(-1, 3)
    return np.vstack([skin, np.zeros((VERTICES - len(skin), 3))])


def write_clone(clone):
    (folder := clone / "FaceXModel").mkdir(parents=True)
    neutral = neutral_cm()
    meshes = {
        "generic_neutral_mesh": neutral,
        "identity000": neutral * (1 + WIDER, 1, 1),
        "jawOpen": neutral - np.outer(neutral[:, 1] < -4, (0, JAW_CM, 0)),
    }
    for name, vertices in meshes.items():
        np.savetxt(folder / f"{name}.obj", vertices, "v %.4f %.4f %.4f", header="a stand-in")
    number = np.arange(ROWS * COLUMNS).reshape(ROWS, COLUMNS) + 1
    quads = np.stack([number[:-1, :-1], number[:-1, 1:], number[1:, 1:], number[1:, :-1]], -1).reshape(-1, 4)
    tooth = [15_001, 15_002, 15_003, 15_004]
    with (folder / "generic_neutral_mesh.obj").open("a") as file:
        file.write("vt 0 0\n")
        np.savetxt(file, [*quads, tooth], "f %d/1 %d/1 %d/1 %d/1")
    return clone
