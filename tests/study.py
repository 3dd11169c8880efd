"""A few synthetic people as files, one folder each."""

from functools import cache

import trimesh

from facetorch.datasets import Auto

PEOPLE = ("ann", "bob", "cat")


@cache
def records():
    """Two neutral scans of each person."""
    return Auto(people=len(PEOPLE), scans_per_person=2, resolution=240).records(None)


@cache
def scans():
    return [record.read() for record in records()]


def write_cloud(path, points, colors=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    trimesh.PointCloud(points.numpy(), None if colors is None else (colors * 255).byte().numpy()).export(path)
    return path


def write_study(folder, textured=True):
    for at, scan in enumerate(scans()):
        write_cloud(folder / PEOPLE[at // 2] / f"{at % 2 + 1}.ply", scan.points, scan.colors if textured else None)
    return folder
