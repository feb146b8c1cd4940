"""Folders as people have them."""

import hashlib
import io
import os
import shutil
import sys
from pathlib import Path
from tempfile import mkdtemp
from types import SimpleNamespace

import numpy as np
import pytest
from image_samples import dataset_settings, listed, photo, pixels_of, saved, source_of
from PIL import Image
from ruamel.yaml import YAML

from steadfit.data.read.formats import source_kind
from steadfit.data.read.images.files import encode_image
from steadfit.data.read.images.folder import read_folder
from steadfit.data.read.images.new import NewImages
from steadfit.data.read.listing import list_files
from steadfit.errors import UserError
from steadfit.files import content_hash, text_hash
from steadfit.schema.inputs import ImageInput

needs_links = pytest.mark.skipif(sys.platform == "win32", reason="links need special rights on Windows")


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").mkdir()
    return tmp_path / "source"


def fill(source, files):
    """From names to contents, or just names, each of which gets a different picture."""
    if not isinstance(files, dict):
        files = {name: saved(photo(seed)) for seed, name in enumerate(files)}
    for name, content in files.items():
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_bytes(content)


def read(source, files=(), **changes):
    fill(source, files)
    scratch = Path(mkdtemp(dir=source.parent))
    return read_folder(source_of(dataset_settings(source, **changes), scratch, list_files(source).files))


def findings(examples):
    return {finding.kind: finding.items for finding in examples.findings}


def deep(values):
    return saved(Image.fromarray(np.asarray(values, np.uint16)))


def test_listing_hashes_visible_files(source):
    hidden = [".DS_Store", "a/._1.png", "a/.ipynb_checkpoints/1.png", "__MACOSX/a/1.png", "a/Thumbs.db"]
    fill(source, {"b/é.png": b"2", "a/1.png": b"1" * 100_000} | dict.fromkeys(hidden, b""))
    assert list(list_files(source).files.items()) == [
        ("a/1.png", hashlib.sha256(b"1" * 100_000).hexdigest()),
        ("b/é.png", hashlib.sha256(b"2").hexdigest()),
    ]
    assert list_files(source / "b/é.png").files == {"é.png": hashlib.sha256(b"2").hexdigest()}


def test_an_empty_folder_is_refused(source):
    (source / "cat").mkdir()
    with pytest.raises(UserError, match="is empty"):
        list_files(source)
    with pytest.raises(UserError, match="holds no readable"):
        read(source, {"cat/notes.txt": b"soon"})


@needs_links
def test_links(source, tmp_path):
    fill(tmp_path, {"elsewhere/1.png": saved(photo(9)), "source/cat/1.png": saved(photo(1))})
    (source / "cat/2.png").symlink_to(tmp_path / "elsewhere/1.png")
    (source / "cat/3.png").symlink_to(tmp_path / "gone.png")
    examples = read(source)
    assert np.array_equal(pixels_of(examples), [photo(1), photo(9)])
    assert findings(examples) == {"unreadable": ["cat/3.png: it is a broken link, or may not be read"]}
    (source / "dog").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(UserError, match="dog is a link to a folder, and DVC cannot see"):
        list_files(source)


@needs_links
def test_new_images_come_in_order_through_links_and_a_loop_is_named(source, tmp_path):
    fill(tmp_path, ["elsewhere/1.png", "source/a/1.png", "source/a.png", "source/c.png", "source/.hidden/1.png"])
    (source / "b").symlink_to(tmp_path / "elsewhere")
    (source / "a/up").symlink_to(source)
    images = NewImages(ImageInput(height=8, width=8, channels=3)).images([source])
    assert [(Path(image.name).relative_to(source).as_posix(), image.problem) for image in images] == [
        ("a/1.png", ""),
        ("a/up", "it links back to a folder that holds it"),
        ("a.png", ""),
        ("b/1.png", ""),
        ("c.png", ""),
    ]


def test_a_folders_hash_takes_its_files_before_its_subfolders(source):
    """Stored models hold this hash of an encoder's folder, so it must not change."""
    fill(source, {"a/1": b"first", "b": b"second", ".c": b"hidden"})
    contents = hashlib.sha256(hashlib.sha256(b"first").digest() + hashlib.sha256(b"second").digest()).hexdigest()
    assert content_hash(source) == text_hash(repr([(source / name).as_posix() for name in ("b", "a/1")]) + contents)


def test_hidden_images_do_not_make_a_folder_of_tables_one_of_images(source):
    fill(source, {"train.csv": b"x,y"} | {f".cache/{number}.png": b"" for number in range(6)})
    assert source_kind(source, {"target": "y"}) == "table"
    fill(source, {f"charts/{number}.png": b"" for number in range(6)})
    assert source_kind(source, {"target": "y"}) == "folder"


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such name")
def test_a_name_that_is_not_utf8_is_named(source):
    with pytest.raises(UserError, match=r"cat/caf\\xe9.png is not UTF-8"):
        read(source, [os.fsdecode(b"cat/caf\xe9.png")])


# Each file's path, then the class and the split that it should get. A path alone should be left out.
LAYOUTS = {
    "classes": ["cat/1.PNG cat", "dog/2.JpG dog", "dog/no-suffix dog", "loose.png"],
    "splits": ["Train/a/1.png a train", "TEST/b/1.png b test", "Valid/a/1.png a val", "Train/loose.png"],
    "flat test": ["train/a/1.png a train", "train/b/1.png b train", "test/1.png"],
    "wrappers": ["x/y/train/a/1.png a train", "x/y/validation/a/1.png a val", "x/cover.png"],
    "only train": ["train/a/1.png a train", "train/b/1.png b train"],
    "vehicles": ["car/1.png car", "train/1.png train"],
    "archive": ["seg_train/seg_train/a/1.png a train", "seg_test/seg_test/a/1.png a test", "seg_pred/x/1.png"],
    "class first": ["a/train/1.png a train", "a/test/1.png a test", "b/train/1.png b train"],
    "case": ["train/Cat/1.png Cat train", "test/cat/1.png Cat test"],
    "unicode": ["train/cafe\u0301/1.png caf\xe9 train", "test/caf\xe9/1.png caf\xe9 test"],
}


@pytest.mark.parametrize("lines", LAYOUTS.values(), ids=LAYOUTS)
def test_layouts(source, lines):
    expected = {name: where for name, *where in map(str.split, lines)}
    examples = read(source, list(expected))
    columns = (
        [listed(examples, "target"), listed(examples, "split")]
        if listed(examples, "split")
        else [listed(examples, "target")]
    )
    assert {name: where for name, *where in zip(listed(examples, "name"), *columns, strict=True)} == {
        name: where for name, where in expected.items() if where
    }
    assert findings(examples).get("unlabelled", []) == sorted(name for name, where in expected.items() if not where)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems ignore letter case")
def test_spellings_merge_only_between_splits(source):
    examples = read(source, ["train/A/1.png", "train/a/1.png", "test/a/1.png", "train/Cat/1.png", "test/CAT/1.png"])
    assert listed(examples, "target") == ["Cat", "a", "A", "Cat", "a"]
    assert findings(examples) == {"class_spellings": ["CAT → Cat"]}


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["1.png", "2.png"], "no image is in a class folder"),
        (["cat/1.png", "dog/1.png", "test/1.png"], "folder test is named like a split"),
        (["cat/1.png", "test_set/cat/1.png"], "folder test_set is named like a split"),
        (["train/1.png", "val/1.png"], "folder val is named like a split"),
        (["train_images/1.png", "test_images/1.png", "extra/1.png"], "are named like splits.*labels: train.csv"),
    ],
)
def test_unclear_layouts_are_refused(source, names, message):
    with pytest.raises(UserError, match=message):
        read(source, names)


def test_bad_files_are_listed_and_the_others_keep_their_labels(source):
    frames = {"save_all": True, "append_images": [photo(8)]}
    files = {
        "a/0.jpg": saved(photo(0), "JPEG")[:-100],
        "a/1.png": saved(photo(1)),
        "a/2.tif": saved(photo(2), "TIFF", **frames),
        "a/3.txt": b"notes",
        "b/4.png": b"",
        "c/5.gif": saved(photo(5), "GIF", **frames),
        "c/6.jpg": saved(photo(6), "MPO", **frames),
        "c/7.png": deep(np.arange(1024).reshape(32, 32)),
    }
    examples = read(source, files)
    assert listed(examples, "name") == ["a/1.png", "c/5.gif", "c/6.jpg", "c/7.png"]
    assert listed(examples, "target") == ["a", "c", "c", "c"]
    assert {kind: [item.split(":")[0] for item in items] for kind, items in findings(examples).items()} == {
        "unreadable": ["a/0.jpg", "b/4.png"],
        "multi_page": ["a/2.tif"],
        "not_images": ["a/3.txt"],
        "animations": ["c/5.gif"],
        "empty_classes": ["b"],
    }
    inputs = examples.inputs.prepare([np.arange(4)])
    assert np.array_equal(
        inputs.x, [encode_image(files[name], inputs.description) for name in listed(examples, "name")]
    )
    assert {name: (source / name).read_bytes() for name in list_files(source).files} == files


@pytest.mark.parametrize("image_size", [None, (20, 36)])
def test_a_new_file_gets_exactly_the_stored_pixels(source, image_size):
    files = {
        "a/large.jpg": saved(photo(0, 1300, 900), "JPEG"),
        "a/phone.heic": saved(photo(1, 90, 120), "HEIF"),
        "b/grey.png": saved(photo(2).convert("LA")),
        "b/scan.png": deep(np.asarray(photo(3, 70, 50).convert("L"), int) * 16),
    }
    inputs = read(source, files, image_size=image_size).inputs.prepare([np.arange(4)])
    spec = ImageInput.model_validate_json(inputs.description.model_dump_json())
    assert spec.shape == (*(image_size or (32, 32)), 3)
    assert np.array_equal(inputs.x, [encode_image(source / name, spec) for name in files])
    assert np.array_equal(inputs.x, [encode_image(content, spec) for content in files.values()])


@pytest.mark.parametrize(
    ("short_sides", "side"),
    [([300] * 7 + [20] * 3, 224), ([300] * 4 + [170] * 6, 160), ([128, 150], 128), ([70, 90], 64), ([20, 30], 20)],
)
def test_photos_are_stored_at_a_coarse_size_that_most_reach(source, short_sides, side):
    files = {
        f"train/a/{seed}.jpg": saved(photo(seed, 2 * short, short), "JPEG") for seed, short in enumerate(short_sides)
    }
    files |= {f"test/a/{seed}.png": saved(photo(seed + 50, 9, 9)) for seed in range(3)}
    inputs = read(source, files).inputs.prepare([np.arange(3, 5)])
    assert inputs.description.shape == (side, side, 3)
    assert inputs.description.from_scratch == ((128, 128) if side > 128 else None)
    assert np.array_equal(inputs.x[-1], encode_image(files[max(files)], inputs.description))


def test_a_size_that_the_user_chose_holds_for_every_network_and_finds_the_same_copies(source):
    files = {f"a/{seed:02}.jpg": saved(photo(seed, 320, 240), "JPEG") for seed in range(8)}
    files["b/1.jpg"] = saved(photo(5, 320, 240).resize((300, 225)), "JPEG", quality=60)
    chosen = read(source, files, image_size=160)
    assert chosen.inputs.prepare([np.arange(9)]).description.from_scratch is None
    assert listed(read(source), "copies") == listed(chosen, "copies") == [*range(8), 5]


def test_small_images_keep_their_size_and_raise_no_alarm(source):
    files = {f"{'ab'[seed % 2]}/{seed}.png": saved(photo(seed, 20, 24).convert("L")) for seed in range(12)}
    examples = read(source, files)
    assert pixels_of(examples).shape == (12, 24, 20, 1)
    assert (examples.findings, examples.inputs.original(0), len(set(listed(examples, "copies")))) == ([], None, 12)
    assert listed(read(source, image_size=8), "key") == listed(examples, "key")
    assert pixels_of(read(source, {"a/odd.png": saved(photo(99, 300, 200))})).shape == (13, 24, 20, 3)


@pytest.mark.slow
def test_many_files_are_decoded_by_processes_in_order(source, monkeypatch):
    monkeypatch.setattr("steadfit.data.read.images.photos.FEW_FILES", 100)
    x = np.random.default_rng(0).integers(0, 256, (200, 8, 8, 3), dtype=np.uint8)
    files = {f"{row // 120}/{row:04}.bmp": saved(Image.fromarray(image), "BMP") for row, image in enumerate(x)}
    assert np.array_equal(pixels_of(read(source, files | {"0/0130.bmp": b"BM"})), x)


def test_the_original_keeps_its_proportions(source):
    examples = read(source, {"a/1.jpg": saved(photo(0, 1024, 512), "JPEG"), "b/1.png": deep(np.eye(40, 20) * 900)})
    assert [Image.open(io.BytesIO(examples.inputs.original(row))).size for row in (0, 1)] == [(256, 128), (20, 40)]


def test_16_bit_images_share_the_range_of_the_first_folds_training_rows(source):
    rows = {"a/1.png": [0, 1000], "a/2.png": [2000, 4000], "b/held-out.png": [3000, 60_000]}
    inputs = read(source, {name: deep([row]) for name, row in rows.items()}).inputs.prepare(
        [np.array([0, 1]), np.array([1, 2])]
    )
    assert inputs.description.value_range == (0, 4000)
    assert inputs.x.reshape(3, 2).tolist() == [[0, 64], [128, 255], [191, 255]]


def test_a_hot_pixel_does_not_flatten_12_bit_data(source):
    scan = np.arange(4096).reshape(64, 64)
    scan[0, 0] = 65535
    assert 190 < pixels_of(read(source, {"a/1.png": deep(scan)}))[0, -1, -1, 0] < 255


def test_copies_in_other_formats_and_sizes_are_found(source):
    files = {f"a/{seed:02}.png": saved(photo(seed, 200, 150)) for seed in range(12)}
    files["b/1.png"] = files["a/03.png"]
    files["b/2.jpg"] = saved(photo(5, 200, 150).resize((100, 75)), "JPEG", quality=60)
    assert listed(read(source, files), "copies") == [*range(12), 3, 5]


def test_the_suggested_group_line_works(source):
    names = [f"train/{label}/p{patient}/{shot}.png" for label in "ab" for patient in (1, 2) for shot in (1, 2)]
    examples = read(source, names)
    (hint,) = examples.findings
    assert listed(examples, "group") is None
    grouped = read(source, **YAML(typ="safe").load(hint.fix))
    assert (listed(grouped, "group"), grouped.findings) == (["p1", "p1", "p2", "p2"] * 2, [])
    assert listed(grouped, "key") == listed(grouped, "group")  # so a group stays in its split as it gains images
    assert read(source, group=False).findings == []
    assert listed(read(source, group=r"p\d"), "group") == listed(grouped, "group")


@pytest.mark.parametrize(("pattern", "message"), [("(", "not a regular expression"), (r"p\d", "nothing in .* b/x.png")])
def test_a_bad_group_pattern_is_refused(source, pattern, message):
    with pytest.raises(UserError, match=message):
        read(source, ["a/p1.png", "b/x.png"], group=pattern)


def test_a_huge_image_is_refused_by_name(source):
    header = b"P5 20000 20000 255 "
    with pytest.raises(UserError, match=r"b/huge.png has more than the limit of 120,000,000 pixels"):
        read(source, {"train/a/1.png": saved(photo(0)), "test/b/huge.png": header})


def test_a_full_disk_is_noticed_first(source, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**9))
    with pytest.raises(UserError, match=r"needs 1\.2 GB of disk, and 1\.0 GB is free"):
        read(source, ["a/1.png", "b/1.png"], image_size=10_000)
