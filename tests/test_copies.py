"""Planted copies are found, and images that only look alike stay apart."""

import gzip
import io
import tarfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from image_samples import photo, saved
from PIL import Image, ImageEnhance
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits

from steadfit.data.read.images.copies import find_copies, nearest
from steadfit.data.read.images.files import encode_image
from steadfit.schema.inputs import ImageInput

CHANGES = [
    lambda image: image,
    lambda image: Image.open(io.BytesIO(saved(image, "JPEG", quality=60))),
    lambda image: Image.open(io.BytesIO(saved(image, "WEBP"))),
    lambda image: image.resize((image.width // 2, image.height // 2)).resize(image.size),
    lambda image: ImageEnhance.Brightness(image).enhance(1.1),
    lambda image: image.point(lambda level: max(level - 10, 0)),
]


def planted(x, sources):
    return np.concatenate([x, [change(Image.fromarray(x[row])) for row in sources for change in CHANGES]])


def all_apart(x, scratch):
    return find_copies(np.asarray(x, np.uint8), scratch).tolist() == list(range(len(x)))


@pytest.mark.parametrize("count", [20, 1500])
def test_planted_copies_are_found(tmp_path, count):
    x = planted(np.stack([photo(seed, 64, 48) for seed in range(count)]), [3, 11])
    assert find_copies(x, tmp_path).tolist() == [*range(count), *[3] * len(CHANGES), *[11] * len(CHANGES)]


@given(arrays(np.uint8, st.tuples(st.integers(1, 30), st.just(2), st.just(1), st.just(1)), elements=st.integers(0, 2)))
def test_equal_pixels_get_the_first_row(tmp_path_factory, x):
    rows = x.tolist()
    assert find_copies(x, tmp_path_factory.getbasetemp()).tolist() == [rows.index(row) for row in rows]


def test_handwritten_digits_stay_apart(tmp_path):
    assert all_apart(np.rint(load_digits().images[..., None] * 255 / 16), tmp_path)


def test_plain_images_stay_apart(tmp_path):
    assert all_apart(np.arange(100, 140)[:, None, None, None] + np.zeros((32, 32, 3)), tmp_path)


def test_one_shape_in_other_colours_stays_apart(tmp_path):
    colours = [(200, 0, 0), (0, 200, 0), (0, 0, 200), (200, 60, 0), (0, 0, 0), (120, 120, 120)]
    squares = np.full((len(colours), 32, 32, 3), 255)
    squares[:, 12:20, 12:20] = np.array(colours)[:, None, None]
    assert all_apart([*squares, *(photo(seed) for seed in range(30))], tmp_path)


@pytest.mark.parametrize("count", [8, 1200])
def test_shots_of_one_part_stay_apart_but_a_copy_among_them_is_found(tmp_path, count):
    noise = np.random.default_rng(0).normal(0, 4, (count, 32, 32, 3))
    shots = np.clip(np.asarray(photo(0)) + noise, 0, 245).astype(np.uint8)
    assert find_copies(np.concatenate([shots, shots[5:6] + 10]), tmp_path).tolist() == [*range(count), 5]


def test_neighbours_match_a_full_comparison():
    points = np.random.default_rng(0).standard_normal((300, 20), np.float32)
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    expected = cdist(points, points)
    rows, distances = nearest(points, 5)
    assert np.array_equal(rows, expected.argsort(axis=1)[:, 1:6])
    assert distances == pytest.approx(np.sort(expected, axis=1)[:, 1:6], abs=1e-5)


def test_no_neighbour_is_listed_twice():
    points = np.random.default_rng(0).standard_normal((1500, 108), np.float32)
    neighbours, _ = nearest(points / np.linalg.norm(points, axis=1, keepdims=True), 10)
    assert np.diff(np.sort(neighbours)).all()


@pytest.mark.long
def test_mnist_has_no_copies(test_data, tmp_path):
    content = gzip.decompress((test_data / "mnist/train-images-idx3-ubyte.gz").read_bytes())
    assert all_apart(np.frombuffer(content, np.uint8, offset=16).reshape(-1, 28, 28, 1), tmp_path)


@pytest.mark.long
def test_copies_of_real_photos_are_found(test_data, tmp_path):
    spec = ImageInput(height=128, width=128, channels=3)
    with tarfile.open(test_data / "clothing.tar.gz") as archive:
        members = (member for member in archive if member.isfile() and "test/" in member.name)
        x = np.stack([encode_image(archive.extractfile(member).read(), spec) for member in members])
    sources = range(0, len(x), 20)
    assert find_copies(planted(x, sources), tmp_path).tolist() == [*range(372), *np.repeat(sources, len(CHANGES))]
