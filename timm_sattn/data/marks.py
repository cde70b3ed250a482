"""An image's mark: 30 bytes by which its exact and its near copies are found.

A mark is a hash of the content, then a sketch: the shorter side, the mean colour, and the 19
lowest cosine frequencies of the brightness, which re-saving and resizing hardly move.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cache

import numpy as np
from PIL import Image

from timm_sattn import hardware
from timm_sattn.data.images import Picture
from timm_sattn.data.samples import ID_BYTES, Sample

_FREQUENCIES = [5 * u + v for u in range(5) for v in range(5) if 0 < u * u + v * v <= 18]
MARK = np.dtype(
    [
        ("id", f"S{ID_BYTES}"),
        ("side", "u1"),  # 16 log2
        ("colour", "u1", 3),
        ("gain", "i1"),  # 16 log2 of the largest wave
        ("waves", "i1", len(_FREQUENCIES)),
    ]
)
#: The sketch is taken at this size, unless the image is not much larger.
SKETCH_SIDE = 64
#: A copy is this much nearer than the image's 16th neighbour. Images that merely look alike, such
#: as handwritten ones or parts under a fixed camera, come in crowds and fail that test.
_NEIGHBOURS, _STANDS_OUT = 16, 0.27
#: How much farther a copy of another size may be.
_RESIZED = 2
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@cache
def _cosines(length: int) -> np.ndarray:
    """(5, length), scaled so that a coefficient is in grey levels at any length."""
    waves = np.cos(np.pi * np.arange(5)[:, None] * (np.arange(length) + 0.5) / length)
    waves[1:] *= math.sqrt(2)
    return (waves / length).astype(np.float32)


def mark_of(picture: Picture, rgb: Image.Image) -> bytes:
    left, top, right, bottom = picture.box
    width, height = right - left, bottom - top
    if picture.box != (0, 0, *rgb.size) or max(rgb.size) > 2 * SKETCH_SIDE:
        size = min(math.ceil(width), SKETCH_SIDE), min(math.ceil(height), SKETCH_SIDE)
        rgb = rgb.resize(size, Image.Resampling.BICUBIC, picture.box, reducing_gap=3)
    # JPEG's ripples around pure black and white are cut off on one side, and would add up.
    pixels = np.asarray(rgb).clip(3, 253).reshape(rgb.height, -1)
    rows = (_cosines(rgb.height) @ pixels).reshape(5, -1, 3)
    spectrum = _cosines(rgb.width) @ rows  # (5, 5, 3)
    waves = (spectrum.reshape(25, 3) @ _LUMA)[_FREQUENCIES]
    gain = math.ceil(16 * math.log2(max(float(np.abs(waves).max()), 0.01)))
    side = min(255, round(16 * math.log2(max(1, min(width, height) * picture.reduction))))
    head = bytes([side, *map(round, spectrum[0, 0].tolist()), gain % 256])
    steps = (waves * (127 / 2 ** (gain / 16))).round().astype(np.int8)
    return picture.digest()[:ID_BYTES] + head + steps.tobytes()


def marks_of(samples: Sequence[Sample]) -> np.ndarray:
    return np.frombuffer(b"".join(sample.mark for sample in samples), MARK)


def copy_pairs(marks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each mark's number among the distinct images, and (P, 2) numbers that are near copies."""
    from scipy.spatial import KDTree  # Slow to import, and `predict` has no need of it.

    _, first, numbers = np.unique(marks["id"], return_index=True, return_inverse=True)
    marks = marks[first]
    points = marks["waves"] * (2 ** (marks["gain"] / 16) / 127)[:, None]
    sides, contrast = 2 ** (marks["side"] / 16), np.linalg.norm(points, axis=1)
    # What JPEG at quality 75 moves a sketch by. Small images have few pixels to average it out.
    slack = 0.08 + 0.015 * contrast + (16 + 0.35 * contrast) / sides
    if len(marks) < 2:
        return numbers, np.empty((0, 2), int)
    tree, count, workers = KDTree(points), min(_NEIGHBOURS + 1, len(marks)), hardware.cores()
    # A search within a radius is quick, and takes one radius for all its points.
    radii, suspects = 2 ** (np.ceil(2 * np.log2(_RESIZED * slack)) / 2), []
    for radius in np.unique(radii):
        rows = np.flatnonzero(radii == radius)
        nearest, _ = tree.query(points[rows], [2], distance_upper_bound=radius, workers=workers)
        suspects.append(rows[nearest[:, 0] <= _RESIZED * slack[rows]])
    one = np.concatenate(suspects)[:, None]
    # A rough search does for the crowd's distance, and stays quick where there is no crowd.
    distances, other = tree.query(points[one[:, 0]], count, eps=1, workers=workers)
    crowd = distances[:, -1:] if count > 5 else math.inf
    allowance = np.where(np.abs(np.log2(sides[one] / sides[other])) > 0.1, _RESIZED, 1)
    shift = marks["colour"][one].astype(int) - marks["colour"][other]
    alike = (distances < allowance * np.minimum(slack[one], _STANDS_OUT * crowd)) & (one != other)
    alike &= (np.abs(shift @ _LUMA) <= 2 + 40 / sides[one]) & (np.abs(shift).max(2) <= 8)
    return numbers, np.stack([np.broadcast_to(one, other.shape)[alike], other[alike]], 1)


def bundles(samples: Sequence[Sample], by_group: bool = True) -> np.ndarray:
    """A number for each image, shared by those that belong together: copies, and groups."""
    from scipy.sparse import coo_array  # As in `copy_pairs`.
    from scipy.sparse.csgraph import connected_components

    numbers, pairs = copy_pairs(marks_of(samples))
    firsts: dict[str, int] = {}
    mates = [
        (firsts.setdefault(sample.group, number), number)
        for sample, number in zip(samples, numbers.tolist(), strict=True)
        if sample.group and by_group
    ]
    edges = np.concatenate([pairs, np.array(mates, int).reshape(-1, 2)])
    graph = coo_array((np.ones(len(edges)), tuple(edges.T)), shape=(len(samples),) * 2)
    return connected_components(graph, directed=False)[1][numbers]


def bundled(samples: Sequence[Sample], by_group: bool = True) -> list[list[Sample]]:
    """The images of each of `bundles`, in the order that they come in."""
    members = defaultdict(list)
    for sample, number in zip(samples, bundles(samples, by_group).tolist(), strict=True):
        members[number].append(sample)
    return list(members.values())


def copy_sets(samples: Sequence[Sample]) -> list[list[Sample]]:
    """Each image that has copies, with them."""
    return [group for group in bundled(samples, by_group=False) if len(group) > 1]
