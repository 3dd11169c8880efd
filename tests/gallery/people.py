"""Synthetic people by number, normalised once, and short ways to put them through a gallery."""

import sqlite3
from contextlib import closing
from dataclasses import replace
from functools import cache

import torch

from facetorch import Faces, Gallery
from facetorch.datasets.synthetic.scanner import Scanner, Sitting
from facetorch.normalize import Normalize, normalize

FRONTAL = Normalize(pose="template")
ANY = ("doubtful", "covered", "size", "several")


def scan_of(person, take=0, **scanner):
    return Scanner(resolution=200, turn_deg=8, **scanner).read(Sitting(f"p{person}", take, "neutral").name)


@cache
def _face(person, take, scanner):
    return normalize([scan_of(person, take, **dict(scanner))], FRONTAL)


def faces_of(people, take=0, textured=True, **scanner):
    faces = Faces.cat([_face(person, take, tuple(scanner.items())) for person in people])
    return faces if textured else replace(faces, colors=0 * faces.colors, textured=torch.zeros_like(faces.textured))


def names(people):
    return [f"person {person}" for person in people]


def gallery_of(path, people=(), method=None, device="cpu", **scans):
    gallery = Gallery(path, method, normalize=FRONTAL, device=device)
    if people:
        add(gallery, people, **scans)
    return gallery


def add(gallery, people, **scans):
    return gallery.enroll(faces_of(people, **scans), names(people), accept=ANY)


def found(gallery, people, take=1, **scans):
    return [result.subject for result in gallery.identify(faces_of(people, take, **scans))]


def stored(gallery):
    """Every file's content, by its path in the gallery."""
    files = (file for file in gallery.path.rglob("*") if file.is_file())
    return {str(file.relative_to(gallery.path)): file.read_bytes() for file in files}


def sql(gallery, statement, *values):
    with closing(sqlite3.connect(gallery.path / "gallery.sqlite")) as connection, connection:
        return connection.execute(statement, values).fetchall()


def contents(gallery, table):
    """By id."""
    return dict(sql(gallery, f"SELECT id, content FROM {table}"))
