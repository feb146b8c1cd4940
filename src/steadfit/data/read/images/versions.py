"""Finds the versions of one photo that augmentation makes: mirrored or turned by any angle, or named after it.

Versions count as copies only where their targets agree, since a 6 upside down is a 9.
"""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from steadfit.data.read.images.copies import BATCH_VALUES, MAX_TINT, MIN_CONTRAST, nearest, shrink
from steadfit.inputs.batch import chunks
from steadfit.inputs.units import linked

# A picture's largest disc is described by the Fourier coefficients ("waves") around each of its rings. Turning the
# picture only shifts their phases, and the disc leaves out the corners that a turn fills in.
SIDE, RINGS = 24, 6
RING_OF, FREQUENCIES = np.nonzero(np.arange(9) <= 2 * np.arange(RINGS)[:, None])  # of each wave
ANGLES = 360
DISC_NEIGHBOURS, DISC_ROUNDS = 12, 4  # the farthest neighbour stands for an unrelated image
# Distances are at the best angle, between discs scaled to a contrast of 1.
MAX_DISC_DISTANCE = 0.4
COLOUR_RATIO, GREY_RATIO = 0.42, 0.25  # of the distance to unrelated neighbours. Grey shapes match more by chance.
WAVE_RATIO = 0.7  # the same for the waves' strengths alone: closer ones are compared in detail
NAMESAKE_DISTANCE, NAMESAKE_RATIO = 0.7, 0.7  # for two files with one original's name, where that alone is not enough

# What Roboflow, Augmentor and people's scripts add to the name of an original.
CHANGE = r"aug(?:mented)?|orig(?:inal)?|[hv]?flip(?:ped)?|mirror(?:ed)?|rot(?:ated?)?|crop(?:ped)?|blur(?:red)?|copy"
TOOLS = r"(?:_[a-z]{3,4})?\.rf\.[0-9a-z]{20,}|\.[a-z]{3,4}_[0-9a-f-]{36}"
ADDED = re.compile(rf"(?:{TOOLS}|[_ -]+(?:{CHANGE})[_ -]*[hvlr]{{0,2}}\d*)+$")
GENERIC = ["image", "images", "img", "photo", "download", "frame", "untitled"]
MOST_VERSIONS = 50  # more files with one name had different originals


class Discs(NamedTuple):
    waves: np.ndarray  # complex (n, channels, waves) of length 1, or zero for a plain disc
    tints: np.ndarray  # (n, channels): the mean colour, less its brightness
    unrelated: np.ndarray  # (n, 2): the rows of images that are near each, but too far to be its versions


def find_versions(x: np.ndarray, scratch: Path, names: list[str] | None = None) -> np.ndarray:
    """For uint8 images (n, height, width, channels), and their files' paths: the first row of each one's versions."""
    sure, unsure = _namesakes(names or [])
    if len(x) < 3 or min(x.shape[1:3]) < 8:
        return linked(len(x), sure.T.tolist())
    shape = (len(x), x.shape[3], len(FREQUENCIES))
    waves = np.asarray(np.memmap(scratch / "waves.bin", np.complex64, "w+", shape=shape))
    strengths = np.asarray(np.memmap(scratch / "strengths.bin", np.float32, "w+", shape=shape))
    tints = np.empty(shape[:2], np.float32)
    for part in chunks(len(x), x[0].size, BATCH_VALUES):
        waves[part], tints[part] = _waves(x[part])
    np.abs(waves, out=strengths)
    count = min(DISC_NEIGHBOURS, max(2, len(x) // 2))
    neighbours, distances = nearest(strengths.reshape(len(x), -1), count, DISC_ROUNDS)
    ones, ranks = np.nonzero(distances < np.minimum(MAX_DISC_DISTANCE, WAVE_RATIO * distances[:, -1:]))
    discs = Discs(waves, tints, neighbours[:, -2:])
    likely = np.stack([ones, neighbours[ones, ranks]])
    turned = _close(discs, likely, MAX_DISC_DISTANCE, COLOUR_RATIO if np.abs(tints).max() > 1 else GREY_RATIO)
    return linked(len(x), [*sure.T.tolist(), *turned, *_close(discs, unsure, NAMESAKE_DISTANCE, NAMESAKE_RATIO)])


def _close(discs: Discs, pairs: np.ndarray, most: float, ratio: float) -> Iterator[list[int]]:
    """The pairs, of (2, n), whose distance is below `most` and below `ratio` times that to unrelated images."""
    waves, tints, unrelated = discs
    for part in chunks(pairs.shape[1], ANGLES, BATCH_VALUES):
        one, other = some = pairs[:, part]
        distance = _disc_distance(waves[one], waves[other])
        near = (distance < most) & (np.abs(tints[one] - tints[other]).max(axis=1) < 2 * MAX_TINT)
        others = [
            _disc_distance(waves[members], waves[rows]) for members in some[:, near] for rows in unrelated[members].T
        ]
        yield from some[:, near].T[distance[near] < ratio * np.min(others, axis=0)].tolist()


def _disc_distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The distance at the best angle, mirrored or not. Mirroring turns each wave into its conjugate."""
    products = np.stack([(first * other).sum(axis=1) for other in (second.conj(), second)])
    turns = np.exp(2j * np.pi * np.outer(np.arange(ANGLES) / ANGLES, FREQUENCIES)).astype(np.complex64)
    likeness = products.view(np.float32) @ turns.view(np.float32).T  # the real part of each sum
    return np.sqrt(np.maximum(2 - 2 * likeness.max(axis=(0, 2)), 0))


def _waves(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rings' Fourier coefficients, and each image's mean colour less its brightness."""
    side = min(SIDE, *images.shape[1:3])
    basis, disc = _basis(side)
    pictures = shrink(images, side).reshape(-1, side * side)
    colour = pictures @ disc
    waves = ((pictures - colour[:, None]) @ basis).reshape(len(images), -1)
    length = np.linalg.norm(waves, axis=1, keepdims=True)
    colour = colour.reshape(len(images), -1)
    waves /= np.where(length < MIN_CONTRAST * side * images.shape[3] ** 0.5, np.inf, length)
    return waves.view(np.complex64).reshape(*colour.shape, -1), colour - colour.mean(axis=1, keepdims=True)


@cache
def _basis(side: int) -> tuple[np.ndarray, np.ndarray]:
    """The weight of each pixel in the real and the imaginary part of each wave, and in the disc's mean."""
    steps = (np.arange(side) + 0.5) * 2 / side - 1
    places = (steps + 1j * steps[:, None]).reshape(-1, 1)
    rings = np.maximum(1 - np.abs(np.abs(places) * RINGS - np.arange(RINGS)), 0)
    scaled = (rings / np.maximum(np.linalg.norm(rings, axis=0), 1e-6))[:, RING_OF] * np.where(FREQUENCIES, 2**0.5, 1)
    basis = np.ascontiguousarray(scaled * np.exp(1j * np.angle(places) * FREQUENCIES), np.complex64)
    return basis.view(np.float32), (rings.sum(axis=1) / rings.sum()).astype(np.float32)


def _namesakes(names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The pairs (2, n) of files with one original's name: those for which that is enough, and the others.

    Two folders may each have had a 1.jpg, so there the content must agree too.
    """
    if not any(ADDED.search(name.lower().rpartition(".")[0]) for name in names):
        return np.empty((2, 0), int), np.empty((2, 0), int)
    paths = pd.DataFrame([name.lower().rpartition("/")[::2] for name in names], columns=["folder", "file"])
    stems = [file.rpartition(".")[0] for file in paths["file"].tolist()]
    paths = paths.assign(original=[ADDED.sub("", stem) for stem in stems]).reset_index(names="row")
    paths = paths[paths["original"].isin(paths["original"][paths["original"] != stems]) & (paths["original"] != "")]
    paths = paths[paths.groupby("original")["row"].transform("size") <= MOST_VERSIONS]
    # north_crop_1.jpg and north_crop_2.jpg may be just numbered, and any number of files were once called image.jpg.
    is_varied = paths.groupby("folder")["original"].transform("nunique") > 2
    is_augmented = paths["file"].str.contains(f"{TOOLS}|aug|flip|mirror") & is_varied
    paths = paths.assign(sure=(is_augmented | paths["original"].isin(stems)) & ~paths["original"].isin(GENERIC))
    pairs = paths.merge(paths, on="original").query("row_x < row_y")
    beside = ((pairs["folder_x"] == pairs["folder_y"]) & (pairs["sure_x"] | pairs["sure_y"])).to_numpy()
    rows = pairs[["row_x", "row_y"]].to_numpy()
    return rows[beside].T, rows[~beside].T
