"""Arrays as people save them."""

from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pytest
from image_samples import dataset_settings, listed, photo, pixels_of, saved, source_of

from steadfit.data.read.images.arrays import examples_from_arrays
from steadfit.data.read.images.files import encode_image
from steadfit.data.read.npz import read_npz
from steadfit.errors import UserError

X = np.stack([photo(seed, 12, 10) for seed in range(6)])
Y = np.array([0, 1, 2, 0, 1, 2])


@pytest.fixture
def read(tmp_path):
    def save_and_read(settings=None, **arrays):
        np.savez_compressed(tmp_path / "data.npz", **arrays)
        described = dataset_settings(tmp_path / "data.npz", "npz", **settings or {})
        return read_npz(source_of(described, Path(mkdtemp(dir=tmp_path))))

    return save_and_read


def test_given_splits_are_kept(read):
    examples = read(X_train=X[:3], y_train=Y[:3], x_test=X[3:5], y_test=Y[3:5], x_val=X[5:], y_val=Y[5:], extra=Y)
    assert listed(examples, "name") == ["X_train[0]", "X_train[1]", "X_train[2]", "x_val[0]", "x_test[0]", "x_test[1]"]
    assert listed(examples, "split") == ["train", "train", "train", "val", "test", "test"]
    assert listed(examples, "target") == list("012201")
    assert np.array_equal(pixels_of(examples), X[[0, 1, 2, 5, 3, 4]])
    assert [finding.items for finding in examples.findings] == [["extra"]]


@pytest.mark.parametrize("y", [Y, Y[:, None], np.eye(3)[Y], Y.astype(float), Y.astype(str), Y.astype("S1")])
def test_forms_of_labels(read, y):
    examples = read(x=X, y=y)
    assert (listed(examples, "target"), listed(examples, "split")) == (list("012012"), None)


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        (X / 255, X),
        (X.astype(np.float32), X),
        (X.astype(np.int64), X),
        (np.asfortranarray(X), X),
        (X.transpose(0, 3, 1, 2), X),
        (X[..., 0], X[..., :1]),
        (X[..., 0] > 99, (X[..., :1] > 99) * 255),
        (np.concatenate([X, np.full_like(X[..., :1], 255)], axis=3), X),
    ],
)
def test_forms_of_images(read, x, expected):
    assert np.array_equal(pixels_of(read(x=x, y=Y)), expected)


@pytest.mark.parametrize(("dtype", "offset"), [(np.uint16, 0), (np.float32, -2000)])
def test_other_ranges_are_fitted_to_the_training_rows(read, dtype, offset):
    x = (np.array([[[0, 1000]], [[2000, 4000]], [[3000, 9000]]]) + offset).astype(dtype)
    inputs = read(x=x, y=Y[:3]).inputs.prepare([np.array([0, 1])])
    assert inputs.description.value_range == (offset, 4000 + offset)
    assert inputs.x.reshape(3, 2).tolist() == [[0, 64], [128, 255], [191, 255]]


def test_resizing_matches_a_file_and_leaves_the_keys(read, tmp_path):
    settings = dataset_settings("", "public", image_size=(7, 20))
    public = examples_from_arrays({"x": X}, list("abcdef"), settings, tmp_path)
    for examples in (public, read({"image_size": (7, 20)}, x=X, y=Y)):
        inputs = examples.inputs.prepare([np.arange(6)])
        assert inputs.x.shape == (6, 7, 20, 3)
        assert np.array_equal(inputs.x[4], encode_image(saved(photo(4, 12, 10)), inputs.description))
        assert listed(examples, "key") == listed(read(x=X, y=Y), "key")


def test_rows_of_features_are_a_table(read):
    x, y = np.random.default_rng(0).normal(size=(60, 3)), np.arange(60) % 2
    examples = read(x_train=x[:40], y_train=y[:40], x_test=x[40:], y_test=y[40:])
    assert listed(examples, "split") == ["train"] * 40 + ["test"] * 20
    assert (listed(examples, "target"), listed(examples, "name")[40]) == (list("01") * 30, "x_test[0]")
    inputs = examples.inputs.prepare([np.arange(40)])
    assert [column.name for column in inputs.description.columns] == ["x0", "x1", "x2"]
    assert np.corrcoef(inputs.x[:, 1], x[:, 1])[0, 1] == pytest.approx(1)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": X, "labels": Y}, "no array x. It holds: images, labels"),
        ({"x_train": X, "y_train": Y, "x_test": X}, "no array y_test"),
        ({"x": X, "y": Y, "x_test": X, "y_test": Y}, "x_test but no x_train"),
        ({"x": X, "y": Y[:5]}, "6 examples but y has 5"),
        ({"x": X, "y": Y.astype(object)}, "Python objects"),
        ({"x": X, "y": np.ones((6, 3))}, "not one-hot"),
        ({"x": X[:0], "y": Y[:0]}, "x is empty"),
        ({"x": X[..., :2], "y": Y}, r"shape \(6, 10, 12, 2\)"),
        ({"x": X * np.nan, "y": Y}, "NaN"),
        ({"x_train": X, "y_train": Y, "x_test": X[:, :5], "y_test": Y}, "differ in shape"),
        ({"x_train": X / 255, "y_train": Y, "x_test": X, "y_test": Y}, "x_train 0–1, x_test 0–255"),
    ],
)
def test_bad_arrays_are_refused(read, arrays, message):
    with pytest.raises(UserError, match=message):
        read(**arrays)


def test_a_cut_file_is_refused(tmp_path):
    path = tmp_path / "data.npz"
    np.savez(path, x=X, y=Y)
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(UserError, match=r"data\.npz is damaged"):
        read_npz(source_of(dataset_settings(path, "npz"), tmp_path))
