"""Finds the images that show one picture: its copies and its versions.

Copies have the same pixels, or were saved, resized or brightened again. Versions are what augmentation makes: mirrored,
turned by any angle, or named after an original. They count as copies only where their targets agree, since a 6 upside
down is a 9.

A false match removes training data, so a pair must be close in itself, and also far closer than either image is
to the others around it. The second test is what keeps handwritten ones, or X-rays, apart.
"""

import hashlib
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from steadfit.inputs.batch import chunks
from steadfit.machine import cores
from steadfit.targets import linked

THUMBNAIL_VALUES = 108  # 6×6 in colour, 10×10 in grey
NEIGHBOURS = 10  # the farthest of these stands for an unrelated image, so a picture may have this many versions
THUMBNAIL_RATIO = 0.5  # of the distance to unrelated neighbours: closer thumbnails are compared in detail
BATCH_VALUES = 2**20

# Distances are between pictures scaled to a contrast of 1. Unrelated ones are about 1.4 apart.
MAX_DISTANCE = 0.25
MAX_RATIO = 0.3  # of the distance to unrelated neighbours
MAX_GAIN = 1.26  # of one's contrast over the other's
# In levels of 0–255:
MIN_CONTRAST = 3  # anything plainer has no picture to recognise
MAX_BRIGHTENING = 40
MAX_TINT = 10  # the largest shift of the mean colour
MAX_RECOLOURING = 3  # of one channel's contrast, beyond the gain that all share
MAX_SPOT = 40  # the largest difference in any one place

# The search for nearest neighbours:
BLOCK = 128  # points that are all compared with each other
ROUNDS = 8
BITS = 24  # random planes in each round
STEP = 8 * BLOCK  # few enough for their distances to stay in the processor's cache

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


def find_copies(x: np.ndarray, scratch: Path) -> np.ndarray:
    """For uint8 images (n, height, width, channels): the first row of each one's set of copies."""
    digests = np.fromiter((hashlib.sha256(image.tobytes()).digest() for image in x), "S16", len(x))
    _, firsts, same = np.unique(digests, return_index=True, return_inverse=True)
    return linked(len(x), near_pairs(x, np.sort(firsts), scratch))[firsts[same]]


def near_pairs(x: np.ndarray, rows: np.ndarray, scratch: Path) -> Iterator[tuple[int, int]]:
    """The near-duplicates among these rows, which all differ."""
    if len(rows) < 3 or min(x.shape[1:3]) < 8:
        return
    neighbours, distances = nearest(_thumbnails(x, rows, scratch), min(NEIGHBOURS, max(2, len(rows) // 3)))
    ones, ranks = np.nonzero(distances < np.minimum(MAX_DISTANCE, THUMBNAIL_RATIO * distances[:, -1:]))
    others = neighbours[ones, ranks]
    side = min(32, max(8, min(x.shape[1:3]) // 2))  # half the size, where compression and resizing matter less
    for part in chunks(len(ones), x[0].size, BATCH_VALUES):
        one, other = ones[part], others[part]
        first, second = (shrink(x[rows[members]], side) for members in (one, other))
        alike = _alike(first, second)
        one, other, first, second = one[alike], other[alike], first[alike], second[alike]
        unrelated = [
            _pixel_distance(picture, shrink(x[rows[neighbours[members, -1]]], side))
            for picture, members in ((first, one), (second, other))
        ]
        copied = _pixel_distance(first, second) < MAX_RATIO * np.minimum(*unrelated)
        yield from zip(rows[one[copied]], rows[other[copied]], strict=True)


def _thumbnails(x: np.ndarray, rows: np.ndarray, scratch: Path) -> np.ndarray:
    """A tiny version of each image, as a unit vector."""
    side = min(int((THUMBNAIL_VALUES / x.shape[3]) ** 0.5), *x.shape[1:3])
    length = side * side * x.shape[3]
    thumbnails = np.asarray(np.memmap(scratch / "thumbnails.bin", np.float32, "w+", shape=(len(rows), length)))
    for part in chunks(len(rows), x[0].size, BATCH_VALUES):
        thumbnails[part] = _standardise(shrink(x[rows[part]], side))[0].reshape(-1, length) / length**0.5
    return thumbnails


def _alike(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Whether each pair shows one picture in the same colours, allowing for a little more light."""
    (a, contrast_a), (b, contrast_b) = _standardise(first), _standardise(second)
    low, high = np.minimum(contrast_a, contrast_b), np.maximum(contrast_a, contrast_b)
    colour_a, colour_b = first.mean(axis=2), second.mean(axis=2)  # (pairs, channels)
    brightening = (colour_a - colour_b).mean(axis=1)
    tint_a, tint_b = (colour - colour.mean(axis=1, keepdims=True) for colour in (colour_a, colour_b))
    tint = np.abs(tint_a - tint_b).max(axis=1) - (MAX_GAIN - 1) * np.abs(tint_a).max(axis=1)
    recolouring = np.abs(a.std(axis=2) - b.std(axis=2)).max(axis=1) * low
    spot = np.abs((a - b).mean(axis=1)).max(axis=1) * low
    return (
        (low > MIN_CONTRAST)
        & (high < MAX_GAIN * low)
        & (np.abs(brightening) < MAX_BRIGHTENING)
        & (tint < MAX_TINT)
        & (recolouring < MAX_RECOLOURING)
        & (spot < MAX_SPOT)
        & (_pixel_distance(first, second) < MAX_DISTANCE)
    )


def _pixel_distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.sqrt(np.square(_standardise(first)[0] - _standardise(second)[0]).mean(axis=(1, 2)))


def _standardise(pictures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pictures less their mean colour and divided by their contrast, and that contrast."""
    centred = pictures - pictures.mean(axis=2, keepdims=True)
    contrast = np.sqrt(np.square(centred).mean(axis=(1, 2)))
    return centred / np.maximum(contrast, 0.01)[:, None, None], contrast


def shrink(images: np.ndarray, side: int) -> np.ndarray:
    """Area averages, float32 (n, channels, side × side)."""
    n, height, width, channels = images.shape
    strips = _averaging(height, side) @ images.reshape(n, height, width * channels).astype(np.float32)
    strips = strips.reshape(n, side, width, channels).transpose(0, 3, 1, 2).reshape(-1, width)
    return (strips @ _averaging(width, side).T).reshape(n, channels, side * side)


@cache
def _averaging(length: int, side: int) -> np.ndarray:
    """Weights (side, length): the share that each old pixel has in each new one."""
    covered = np.clip(np.linspace(0, length, side + 1)[:, None] - np.arange(length), 0, 1)
    return (np.diff(covered, axis=0) * side / length).astype(np.float32)


def nearest(points: np.ndarray, count: int, rounds: int = ROUNDS) -> tuple[np.ndarray, np.ndarray]:
    """For unit vectors (n, d): the rows of each one's `count` nearest others, nearest first, and their distances.

    This is locality-sensitive hashing: approximate, but about linear in n. Each round sorts the points by their side
    of some random planes, and compares them within blocks of that order. Two very close points are seldom parted by
    a plane, so they meet in some round.
    """
    n = len(points)
    # A squared distance and a row are packed into one int64, distance first, so that one sort orders both.
    best = np.full((n, count), np.iinfo(np.int64).max)
    size = n if n <= BLOCK * ROUNDS else BLOCK
    centre = points.mean(axis=0)
    random = np.random.default_rng(0)
    whole = n - n % size
    # The blocks of a round share no row, so threads can take them. More threads inside BLAS would only compete.
    with ThreadPoolExecutor(cores()) as threads, threadpool_limits(1):
        for _ in range(1 if size == n else rounds):
            planes = random.standard_normal((points.shape[1], BITS), np.float32)
            sides = (points[start : start + STEP] @ planes > centre @ planes for start in range(0, n, STEP))
            order = np.argsort(np.concatenate([side @ (1 << np.arange(BITS)) for side in sides]), kind="stable")
            parts = [order[start : min(start + STEP, whole)].reshape(-1, size) for start in range(0, whole, STEP)]
            list(threads.map(lambda blocks: _compare(points, blocks, best), parts))
            if whole < n:
                _compare(points, order[None, -size:], best)
    halves = best.view(np.int32).reshape(n, count, 2)
    return halves[..., 0], np.sqrt(halves[..., 1].view(np.float32))


def _compare(points: np.ndarray, blocks: np.ndarray, best: np.ndarray) -> None:
    """Update `best` with the pairs inside each block of rows."""
    size, count = blocks.shape[1], best.shape[1]
    members = points[blocks]
    squared = np.abs(2 - 2 * (members @ members.transpose(0, 2, 1).copy()))
    squared[:, np.arange(size), np.arange(size)] = np.inf
    found = squared.view(np.int32).astype(np.int64) << 32 | blocks[:, None, :]  # positive floats sort as their bits do
    found = np.partition(found.reshape(-1, size), count - 1, axis=1)[:, :count]
    known = best[blocks.ravel()]
    # Drop the pairs that met in an earlier round. Only rows are compared, since a distance may round differently.
    found[(found.astype(np.int32)[:, :, None] == known.astype(np.int32)[:, None]).any(axis=2)] = np.iinfo(np.int64).max
    best[blocks.ravel()] = np.sort(np.hstack([known, found]), axis=1)[:, :count]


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
