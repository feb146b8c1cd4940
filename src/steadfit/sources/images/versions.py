"""Finds the versions of one photo that augmentation makes: mirrored or turned by any angle, or named after it.

Versions count as copies only where their targets agree, since a 6 upside down is a 9.
"""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from steadfit.inputs.batch import chunks
from steadfit.sources.examples import linked
from steadfit.sources.images.copies import BATCH_VALUES, MAX_TINT, MIN_CONTRAST, nearest, shrink

# The largest disc of a picture is described by the waves around each of its rings. Turning it only shifts their phases,
# and leaves out the corners that the turn has filled in.
SIDE, RINGS, WAVES = 24, 6, 9
ANGLES = 360
NEIGHBOURS, ROUNDS = 12, 4  # the farthest stands for an unrelated image
# Distances are at the best angle, between discs scaled to a contrast of 1.
MAX_DISTANCE = 0.4
MAX_RATIO = 0.3  # of the distance to unrelated neighbours
WAVE_RATIO = 0.7  # the same for the waves' strengths alone: closer ones are compared in detail
NAMESAKE_DISTANCE, NAMESAKE_RATIO = 0.7, 0.7  # for two files with one original's name, in different folders

# What Roboflow, Augmentor and people's own scripts add to the name of an original.
CHANGE = r"aug(?:mented)?|orig(?:inal)?|[hv]?flip(?:ped)?|mirror(?:ed)?|rot(?:ated?)?|crop(?:ped)?|blur(?:red)?|copy"
TOOLS = r"(?:_[a-z]{3,4})?\.rf\.[0-9a-z]{20,}|\.[a-z]{3,4}_[0-9a-f-]{36}"
ADDED = re.compile(rf"(?:{TOOLS}|[_ -]+(?:{CHANGE})[_ -]*[hvlr]{{0,2}}\d*)+$")
MOST_VERSIONS = 50  # more files with one name, such as image.jpg, had different originals


def find_versions(x: np.ndarray, scratch: Path, names: list[str] | None = None) -> np.ndarray:
    """For uint8 images (n, height, width, channels), and their files' paths: the first row of each one's versions."""
    has_detail = len(x) >= 3 and min(x.shape[1:3]) >= 8
    unrelated, pairs = _turned_pairs(x, scratch) if has_detail else (None, [])
    return linked(len(x), [*pairs, *_namesakes(names or [], x, unrelated)])


def _turned_pairs(x: np.ndarray, scratch: Path) -> tuple[np.ndarray, list[tuple[int, int]]]:
    """The row of an image that is near each but unrelated to it, and the pairs that are far nearer."""
    used = _basis(min(SIDE, *x.shape[1:3]))[1]
    strengths = np.memmap(scratch / "waves.bin", np.float32, "w+", shape=(len(x), int(used.sum()) * x.shape[3]))
    for part in chunks(len(x), x[0].size, BATCH_VALUES):
        strengths[part] = np.abs(_waves(x[part])[0][:, :, used]).reshape(-1, strengths.shape[1])
    neighbours, distances = nearest(np.asarray(strengths), min(NEIGHBOURS, max(2, len(x) // 2)), ROUNDS)
    ones, ranks = np.nonzero(distances < np.minimum(MAX_DISTANCE, WAVE_RATIO * distances[:, -1:]))
    pairs = np.unique(np.sort([ones, neighbours[ones, ranks]], axis=0), axis=1)
    unrelated = neighbours[:, -2:]
    return unrelated, list(_close(x, pairs, unrelated, MAX_DISTANCE, MAX_RATIO))


def _close(
    x: np.ndarray, pairs: np.ndarray, unrelated: np.ndarray, most: float, ratio: float
) -> Iterator[tuple[int, int]]:
    """Those of the pairs (2, n) that are close in themselves, and beside the distance to unrelated images."""
    for part in chunks(pairs.shape[1], x[0].size, BATCH_VALUES):
        (first, tint), (second, other_tint) = (_waves(x[rows]) for rows in pairs[:, part])
        distance = _distance(first, second)
        near = (distance < most) & (np.abs(tint - other_tint).max(axis=1) < 2 * MAX_TINT)
        if not near.any():
            continue
        others = [
            _distance(waves[near], _waves(x[rows])[0])
            for waves, own in zip((first, second), pairs[:, part][:, near], strict=True)
            for rows in unrelated[own].T
        ]
        yield from pairs[:, part][:, near].T[distance[near] < ratio * np.min(others, axis=0)].tolist()


def _distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """At the best angle, mirrored or not. Mirroring gives each wave its conjugate."""
    products = np.stack([(first * other).sum(axis=(1, 2)) for other in (second.conj(), second)])
    turns = np.exp(2j * np.pi * np.outer(np.arange(WAVES), np.arange(ANGLES) / ANGLES)).astype(np.complex64)
    return np.sqrt(np.maximum(2 - 2 * (products @ turns).real.max(axis=(0, 2)), 0))


def _waves(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(n, channels, RINGS, WAVES) of length 1, or zero for a plain disc; and each disc's tint."""
    basis, _, disc = _basis(side := min(SIDE, *images.shape[1:3]))
    pictures = shrink(images, side)
    colour = pictures @ disc
    waves = ((pictures - colour[..., None]).reshape(-1, side * side) @ basis).view(np.complex64)
    waves = waves.reshape(len(images), -1, RINGS, WAVES)
    length = np.linalg.norm(waves.reshape(len(images), -1), axis=1)
    is_plain = length < MIN_CONTRAST * side * images.shape[3] ** 0.5
    return waves / np.where(is_plain, np.inf, length)[:, None, None, None], colour - colour.mean(axis=1, keepdims=True)


@cache
def _basis(side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From pixels to the real and imaginary part of each wave; which waves fit their ring; and the disc's mean."""
    steps = (np.arange(side) + 0.5) * 2 / side - 1
    places = (steps + 1j * steps[:, None]).ravel()
    rings = np.maximum(1 - np.abs(np.abs(places)[:, None] * RINGS - np.arange(RINGS)), 0)
    used = np.arange(WAVES) <= 2 * np.arange(RINGS)[:, None]
    weights = used * np.where(np.arange(WAVES), 2**0.5, 1) / np.maximum(np.linalg.norm(rings, axis=0), 1e-6)[:, None]
    basis = rings[:, :, None] * np.exp(1j * np.angle(places)[:, None, None] * np.arange(WAVES)) * weights
    disc = rings.sum(axis=1, dtype=np.float32)
    return basis.reshape(side * side, -1).astype(np.complex64).view(np.float32), used, disc / disc.sum()


def _namesakes(names: list[str], x: np.ndarray, unrelated: np.ndarray | None) -> Iterator[tuple[int, int]]:
    """In one folder the name is enough. Two folders may each have had a 1.jpg, so there the content must agree too."""
    paths = pd.DataFrame([name.lower().rpartition("/")[::2] for name in names], columns=["folder", "file"])
    stems = [file.rpartition(".")[0] for file in paths["file"].tolist()]
    paths = paths.assign(original=[ADDED.sub("", stem) for stem in stems]).reset_index(names="row")
    paths = paths[paths["original"].isin(paths["original"][paths["original"] != stems]) & (paths["original"] != "")]
    paths = paths[paths.groupby("original")["row"].transform("size") <= MOST_VERSIONS]
    # corn_crop_1.jpg, corn_crop_2.jpg and so on, alone in their folder, are just numbered.
    is_varied = paths.groupby("folder")["original"].transform("nunique") > 2
    paths = paths[is_varied | paths["original"].isin(stems) | paths["file"].str.contains(TOOLS)]
    pairs = paths.merge(paths, on="original").query("row_x < row_y")
    beside = (pairs["folder_x"] == pairs["folder_y"]).to_numpy()
    rows = pairs[["row_x", "row_y"]].to_numpy()
    yield from rows[beside].tolist()
    if unrelated is not None:
        yield from _close(x, rows[~beside].T, unrelated, NAMESAKE_DISTANCE, NAMESAKE_RATIO)
