"""The v, vt, f and usemtl lines of an OBJ file, parsed in one compiled pass."""

import os
import re
from dataclasses import dataclass

import numba
import numpy as np

from facetorch.errors import ScanError
from facetorch.io.limits import MAX_NODES, MAX_POINTS, MAX_TRIANGLES
from facetorch.io.polygons import could_grow
from facetorch.io.text import (
    CR,
    DOT,
    HASH,
    LF,
    SLASH,
    SPACE,
    TAB,
    ZERO,
    byte_at,
    is_digit,
    kernel,
    line_end,
    may_be_cut,
    number_at,
    unexpected,
)

_DONE, _BAD_NUMBER, _FULL = range(3)
_USEMTL = np.frombuffer(b"usemtl", np.uint8)


@dataclass(frozen=True)
class Lines:
    points: np.ndarray  # [N, 3]
    colors: np.ndarray | None  # [N, 3]
    places: np.ndarray  # [M, 2]: texture coordinates
    corners: np.ndarray  # [C, 2]: the vertex and the place (or -1) of every face's corners, from 0
    sizes: np.ndarray  # [F]: corners of each face
    materials: list[str]
    material_starts: np.ndarray  # the first face of each of `materials`


def parse(data: bytes) -> Lines:
    # Room for the shortest possible lines. Memory that is never written costs nothing.
    points, colors = np.empty((2, min(len(data) // 7 + 1, MAX_POINTS), 3), np.float32)
    places = np.empty((min(len(data) // 4 + 1, 3 * MAX_TRIANGLES), 2), np.float32)
    corners = np.empty((min(len(data) // 2 + 1, 3 * MAX_TRIANGLES), 2), np.int32)
    sizes = np.empty(min(len(data) // 2 + 1, MAX_TRIANGLES), np.int64)
    changes = np.empty((MAX_NODES, 3), np.int64)
    start = 3 if data.startswith(b"\xef\xbb\xbf") else 0
    status, position, last, counts = _parse(
        np.frombuffer(data, np.uint8), start, points, colors, places, corners, sizes, changes
    )
    if status == _BAD_NUMBER:
        raise unexpected(data, position, "a number")
    if status == _FULL:
        raise ScanError(
            f"it is over the limit of {MAX_POINTS:,} points, {MAX_TRIANGLES:,} faces or {MAX_NODES:,} material changes"
        )
    point_count, color_count, place_count, corner_count, face_count, change_count = counts
    if last == ord("v") and may_be_cut(data):
        points[point_count - 1] = np.nan
        color_count += color_count == point_count - 1 > 0  # the cut may have taken this point's colour
    elif last == ord("f") and (ending := re.search(rb"\s(-?\d{1,9})\Z", data[-16:])):
        face_count -= could_grow(int(ending[1]), point_count)
    return Lines(
        points[:point_count],
        colors[:point_count] if color_count == point_count else None,
        places[:place_count],
        corners[:corner_count],
        sizes[:face_count],
        [os.fsdecode(data[begin:end]).strip() for _, begin, end in changes[:change_count].tolist()],
        changes[:change_count, 0],
    )


@kernel
def _next_word(text: np.ndarray, position: int) -> tuple[int, bool]:
    """Skips blanks, and line breaks after a backslash. Also tells whether the line has another word."""
    while True:
        byte = byte_at(text, position)
        if byte in (SPACE, TAB):
            position += 1
        elif byte == ord("\\") and byte_at(text, position + 1) in (LF, CR):
            position += 3 if byte_at(text, position + 1) == CR and byte_at(text, position + 2) == LF else 2
        else:
            return position, byte > SPACE and byte != HASH


@kernel
def _index_at(text: np.ndarray, start: int, count: int) -> tuple[int, int]:
    """An index from 0, where the file counts from 1 or back from `count`; negative if invalid. And its end."""
    backwards = byte_at(text, start) == ord("-")
    position, value = start + backwards, 0
    while is_digit(text, position):
        value = min(10 * value + byte_at(text, position) - ZERO, 2**31 - 1)
        position += 1
    return count - value if backwards and value else value - 1, position


@numba.njit(cache=True, nogil=True)
def _parse(
    text: np.ndarray,
    position: int,
    points: np.ndarray,
    colors: np.ndarray,
    places: np.ndarray,
    corners: np.ndarray,
    sizes: np.ndarray,
    changes: np.ndarray,
) -> tuple[int, int, int, tuple[int, int, int, int, int, int]]:
    """Returns a status, where parsing stopped, whether the last line was v or f, and how much of each array is used."""
    point_count = color_count = place_count = corner_count = face_count = change_count = last = 0
    status, values = _DONE, np.zeros(6)
    while position < len(text) and status == _DONE:
        position, _ = _next_word(text, position)
        first, second, last = byte_at(text, position), byte_at(text, position + 1), 0
        is_place = first == ord("v") and second == ord("t") and byte_at(text, position + 2) <= SPACE
        if is_place or (first == ord("v") and second <= SPACE):
            position, more = _next_word(text, position + 1 + is_place)
            count, values[1] = 0, 0
            while more:
                value, end = number_at(text, position, DOT)
                if end == position or (byte_at(text, end) > SPACE and byte_at(text, end) not in (HASH, ord("\\"))):
                    break
                if count < 6:
                    values[count] = value
                count += 1
                position, more = _next_word(text, end)
            if more or count < (1 if is_place else 3):
                status = _BAD_NUMBER
            elif place_count == len(places) or (not is_place and point_count == len(points)):
                status = _FULL
            elif is_place:
                places[place_count, 0], places[place_count, 1] = values[0], values[1]
                place_count += 1
            else:
                for axis in range(3):
                    points[point_count, axis], colors[point_count, axis] = values[axis], values[3 + axis]
                point_count, color_count, last = point_count + 1, color_count + (count >= 6), first
        elif first == ord("f") and second <= SPACE:
            position, more = _next_word(text, position + 1)
            begin = corner_count
            while more and corner_count < len(corners):
                vertex, end = _index_at(text, position, point_count)
                place = -1
                if end > position and byte_at(text, end) == SLASH:
                    place, end = _index_at(text, end + 1, place_count)
                    if byte_at(text, end) == SLASH:
                        _, end = _index_at(text, end + 1, 0)
                if end == position:
                    break
                corners[corner_count, 0], corners[corner_count, 1] = vertex, place
                corner_count += 1
                position, more = _next_word(text, end)
            if face_count == len(sizes) or (more and corner_count == len(corners)):
                status = _FULL
            elif more:
                status = _BAD_NUMBER
            else:
                sizes[face_count] = corner_count - begin
                face_count, last = face_count + 1, first
        elif first == ord("u") and np.array_equal(text[position : position + 6], _USEMTL):
            if change_count == len(changes):
                status = _FULL
            else:
                changes[change_count, 0], changes[change_count, 1] = face_count, position + 6
                changes[change_count, 2] = line_end(text, position)
                change_count += 1
        if status == _DONE:
            position = line_end(text, position) + 1
    return status, position, last, (point_count, color_count, place_count, corner_count, face_count, change_count)
