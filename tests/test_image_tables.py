"""Images that come with a table: a file of labels, Parquet, or rows of pixels."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from image_samples import photo, saved
from projects import long, prepare
from ruamel.yaml import YAML

from steadfit.data.read.images.file_names import FileIndex
from steadfit.data.read.images.new import NewImages
from steadfit.data.store import Store
from steadfit.errors import UserError
from steadfit.schema.inputs import ImageInput

pytestmark = pytest.mark.usefixtures("workspace")

N = 24
X = np.array([photo(seed, 8, 8) for seed in range(N)])
GREY = X[..., :1]
LABELS = ["cat", "dog"] * (N // 2)
NAMES = [f"m{index}" for index in range(N)]
MOLES = {"source": "moles", "labels": "train.csv", "target": "kind"}


def stored(**dataset):
    shutil.rmtree("data/processed", ignore_errors=True)
    prepare({"d": {"split": {"folds": 1}} | dataset}, {"a": {"dataset": "d", "recipe": "dense"}})
    store = Store(Path("data/processed/d"))
    return store, {finding.kind: finding for finding in store.audit.findings}


def labels_of(store):
    return [store.info.classes[label] for label in store.y]


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def moles(pattern="images/m{}.png", table="train.csv", **columns):
    for index in range(N):
        write("moles/" + pattern.format(index), saved(photo(index, 8, 8)))
    write(f"moles/{table}", pd.DataFrame(columns or {"file": NAMES, "kind": LABELS}).to_csv(index=False))


def pasted(**dataset):
    """The settings at the end of the error's message."""
    with pytest.raises(UserError) as error:
        stored(**dataset)
    return YAML(typ="safe").load("{" + re.search(r"(?:add|write|entry|such as): (\w+: .*)$", str(error.value))[1] + "}")


@pytest.mark.parametrize(
    ("file", "cell", "name"),
    [
        ("a/b/Mole 1.JPG", "Mole 1", "stem"),
        ("a/b/Mole 1.JPG", "mole 1.jpg", "case"),
        ("a/b/1.x.png", r".\a\b\1.x.png", "windows"),
        ("a/b/1.x.png", "b/1.x", "dotted stem"),
        ("a/007.png", "7", "lost zeros"),
        ("a/7.png", "007.png", "added zeros"),
        ("a/007.png", "7.0", "float"),
        ("a/cafe\u0301.png", "caf\xe9", "unicode"),
        ("a/1.png", r"C:\Users\me\moles\a\1.png", "another machine"),
        ("a/leaf 1.png", "/data/local-files/?d=me/a/leaf%201.png", "Label Studio"),
        ("a/leaf 1.png", "https://example.org/set/a/leaf%201.png?signed=1", "bucket"),
    ],
)
def test_spellings_of_a_file_name(file, cell, name):
    assert FileIndex([file, "a/70.png"]).match([cell]) == {cell: [file]}, name


def test_a_name_keeps_its_folder_and_its_exact_file():
    index = FileIndex(["train/1.png", "train/01.png"])
    assert index.match(["1", "01", "val/1.png", "../1.png", "1.jpg"]) == {"1": ["train/1.png"], "01": ["train/01.png"]}


@given(st.lists(st.lists(st.sampled_from(["..", "a", "1.png", "", "C:", "b\\.."]), max_size=5).map("/".join)))
def test_a_name_only_ever_leads_to_a_listed_file(cells):
    assert all(files == ["a/1.png"] for files in FileIndex(["a/1.png"]).match(cells).values())


def test_each_image_gets_the_class_of_its_row_and_the_rest_is_named():
    order = np.random.default_rng(0).permutation(N - 1).tolist()
    rows = [f"{age};{index};{LABELS[index]}" for age, index in enumerate(order)]
    moles("images/{:03}.png")
    write("outside.png", saved(photo(99, 8, 8)))
    write("moles/images/900.png", b"damaged")
    extra = ["1;../outside.png;cat", "2;900;b\xe4r", f"3;{order[0]};{LABELS[order[0]]}", f"4;{order[1]};b\xe4r"]
    write("moles/train.csv", "\n".join(["age;id;kind", *rows, *extra]).encode("cp1252"))
    store, findings = stored(**MOLES, encoding="cp1252", group=False)
    used = [order[0], *order[2:]]
    assert np.array_equal(store.x, X[used])
    assert labels_of(store) == [LABELS[index] for index in used]
    assert store.examples["example"].tolist() == [f"images/{index:03}.png" for index in used]
    assert findings["missing_files"].items == ["../outside.png (row 25)"]
    assert findings["unlisted_files"].items == ["images/023.png"]
    assert findings["listed_twice"].items == [f"images/{order[0]:03}.png"]
    assert findings["conflicting_rows"].items == [f"images/{order[1]:03}.png (row 3, row 28)"]
    assert findings["unreadable"].items[0].startswith("images/900.png")
    assert findings["empty_classes"].items == ["b\xe4r"]


def kaggle(table):
    moles("train_images/{}.png", table, id=range(N), age=50, diagnosis=LABELS)
    for index in range(4):
        write(f"moles/test_images/{index}.png", saved(photo(50 + index, 8, 8)))
    return {"source": "moles", "labels": table, "target": "diagnosis"}


@pytest.mark.parametrize("table", [long("train.csv"), "labels.csv"])
def test_kaggles_layout_is_recognised_and_a_shared_stem_means_the_training_image(table):
    entry = kaggle(table)
    assert stored(source="moles")[0].info.labelling.target == "diagnosis"
    assert stored(source="moles", target="diagnosis")[0].info.labelling.table == table
    assert pasted(source="moles", labels=table) == {"target": "diagnosis"}
    assert np.array_equal(stored(**entry)[0].x, X)


@pytest.mark.parametrize("table", ["train.csv", "labels.csv"])
def test_a_test_image_never_takes_the_label_of_a_missing_training_image(table):
    entry = kaggle(table)
    Path("moles/train_images/2.png").unlink()
    if table == "train.csv":
        assert stored(**entry)[1]["missing_files"].items == ["2 (row 4)"]
    else:
        with pytest.raises(UserError, match=r"could be test_images/0\.png or train_images/0\.png"):
            stored(**entry)


def test_columns_give_groups_and_splits():
    patients = [f"P{index // 3}" for index in range(N)]
    parts = ["train"] * 12 + ["valid"] * 6 + ["test"] * 6
    moles(file=NAMES, kind=LABELS, patient_id=patients, part=parts, day=range(N, 0, -1))
    for group in ("patient_id", None):
        store, _ = stored(**MOLES, group=group)
        assert store.examples["group"].tolist() == pd.factorize(np.array(patients))[0].tolist()
        assert pd.Series(store.folds[0]).groupby(patients).nunique().max() == 1
    assert stored(**MOLES, split={"column": "part"})[0].folds.tolist() == [[0] * 12 + [1] * 6 + [2] * 6]
    assert stored(**MOLES, split={"by": "day"}, group=False)[0].folds.tolist() == [[2] * 5 + [1] * 4 + [0] * 15]


def test_labels_with_no_header_lose_no_row():
    moles()
    write("moles/train.csv", "\n".join(f"{name}.png\t{name in NAMES[:12]}" for name in NAMES))
    assert labels_of(stored(source="moles", **pasted(source="moles"))[0]) == ["True"] * 12 + ["False"] * 12


def test_one_hot_columns_become_the_classes():
    kinds = ["rust", "scab", "healthy"] * (N // 3)
    moles(image_id=NAMES, **pd.get_dummies(kinds, dtype=float))
    assert labels_of(stored(source="moles")[0]) == kinds
    assert stored(**MOLES | {"target": "rust"})[1]["one_hot"].level == "warning"


@pytest.mark.parametrize(
    ("columns", "change", "message"),
    [
        (
            {"file": NAMES * 2, "kind": LABELS + LABELS[::-1]},
            {"task": "classification"},
            "lists 24 files with several classes",
        ),
        ({"file": [f"x{name}" for name in NAMES], "kind": LABELS}, {}, "no column of .* names the images"),
        ({"left": NAMES, "right": NAMES[::-1], "kind": LABELS}, {}, r'both name images.*ignore: \["right"\]'),
        ({}, {"labels": "trian.csv"}, 'Did you mean "train.csv"'),
        ({}, {"labels": "../params.yaml"}, "lies outside moles"),
        ({}, {"group": "patient"}, 'group: .* has no column "patient"'),
    ],
)
def test_unclear_labels_are_refused(columns, change, message):
    moles(**columns)
    with pytest.raises(UserError, match=message):
        stored(**MOLES | change)


def test_a_table_of_labels_as_the_source_does_not_train_on_age():
    moles(file=NAMES, age=np.arange(N) * 7 % 13, kind=LABELS)
    table = {"source": "moles/train.csv", "target": "kind"}
    assert np.array_equal(stored(**table | pasted(**table))[0].x, X)
    assert stored(**table, ignore=["file"])[0].x.columns.tolist() == ["age"]
    moles(file=[f"{name}.png" for name in NAMES], age=np.arange(N) * 7 % 13, kind=LABELS)
    shutil.rmtree("moles/images")
    assert stored(**table)[1]["names_images"].beside_scores


def test_class_folders_give_way_only_if_the_table_disagrees():
    names = [f"{label}/{index}.png" for index, label in enumerate(LABELS)]
    for index, name in enumerate(names):
        write(f"pets/{name}", saved(photo(index, 8, 8)))
    pd.DataFrame({"file": names, "label": LABELS}).to_csv("pets/meta.csv", index=False)
    assert "labels_file" not in stored(source="pets")[1]
    pd.DataFrame({"file": names, "label": sorted(LABELS)}).to_csv("pets/meta.csv", index=False)
    assert stored(source="pets")[1]["labels_file"].items == ["meta.csv"]


def hugging_face(name, rows, labels):
    features = {"image": {"_type": "Image"}, "label": {"names": ["cat", "dog"], "_type": "ClassLabel"}}
    images = [{"bytes": saved(photo(row, 8, 8)), "path": None} for row in rows]
    table = pa.table({"image": images, "label": labels})
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})}), name)


def read_image_rows(path, spec):
    return ((image.name, image.problem or image.pixels) for image in NewImages(spec).images([path]))


def test_a_parquet_file_of_image_bytes():
    files = [None, b"damaged", *(saved(photo(seed, 8, 8)) for seed in range(N))]
    pq.write_table(pa.table({"jpeg": files, "label": ["cat", "cat", *LABELS]}), "pets.parquet", row_group_size=5)
    store, findings = stored(source="pets.parquet", **pasted(source="pets.parquet"))
    assert np.array_equal(store.x, X)
    assert (labels_of(store), store.examples["example"][0]) == (LABELS, "row 3")
    assert [item[:5] for item in findings["unreadable"].items] == ["row 1", "row 2"]
    names, images = zip(*read_image_rows(Path("pets.parquet"), store.info.input), strict=True)
    assert (names[2], "no image bytes" in images[0], "damaged" in images[1]) == ("row 3", True, True)
    assert np.array_equal(images[2:], X)


def test_hugging_faces_folder_of_shards():
    hugging_face("hub/data/train-00000-of-00002.parquet", range(10), [0, 1] * 5)
    hugging_face("hub/data/train-00001-of-00002.parquet", range(10, 20), [0, 1] * 5)
    hugging_face("hub/data/validation-00000-of-00001.parquet", range(20, 24), [0, 1] * 2)
    hugging_face("hub/data/test-00000-of-00001.parquet", range(50, 54), [-1] * 4)
    store, findings = stored(source="hub", target="label")
    assert np.array_equal(store.x, X)
    assert (labels_of(store), store.rows("val").tolist()) == (LABELS, [20, 21, 22, 23])
    assert store.examples["example"][10] == "data/train-00001-of-00002.parquet, row 1"
    assert findings["unlabelled_file"].items == ["test-00000-of-00001.parquet"]
    write("hub/data/train-00001-of-00002.parquet", b"PAR1 cut short")
    with pytest.raises(UserError, match=r"00001-of-00002\.parquet cannot be read"):
        stored(source="hub", target="label")


def pixel_frame(x):
    return pd.DataFrame(x.reshape(len(x), -1)).add_prefix("pixel")


@pytest.mark.slow
def test_a_table_of_pixels_stays_a_table_until_it_gets_a_size():
    write("digits/train.csv", pixel_frame(GREY).assign(label=LABELS, id=NAMES).to_csv(index=False))
    write("digits/test.csv", pixel_frame(GREY[:3]).to_csv(index=False))
    store, findings = stored(source="digits", target="label")
    assert (store.info.input.kind, findings["pixel_table"].fix) == ("table", "image_size: 8")
    store, findings = stored(source="digits", target="label", image_size=8)
    assert np.array_equal(store.x, GREY)
    assert (labels_of(store), store.examples["example"][0]) == (LABELS, "train.csv, row 2")
    assert findings["unlabelled_file"].items == ["test.csv"]
    for name, expected in (("test.csv", GREY[:3]), ("train.csv", GREY)):
        assert np.array_equal([x for _, x in read_image_rows(Path("digits", name), store.info.input)], expected)
    with pytest.raises(UserError, match=r"image_size is 9×9.* has 64\. Write: image_size: 8"):
        stored(source="digits", target="label", image_size=9)


@pytest.mark.parametrize("name", ["colour.csv", "colour.parquet"])
def test_colour_pixels_from_0_to_1_with_a_gap(name):
    frame = pixel_frame(X / 255).sort_index(axis=1).assign(label=LABELS)
    frame.loc[1, "pixel5"] = np.nan
    frame.to_csv(name, index=False) if name.endswith("csv") else frame.to_parquet(name)
    store, findings = stored(source=name, target="label", image_size=8)
    assert np.array_equal(store.x, np.delete(X, 1, axis=0))
    assert labels_of(store) == LABELS[:1] + LABELS[2:]
    rows = list(read_image_rows(Path(name), store.info.input))
    assert findings["unreadable"].items == [": ".join(rows.pop(1))]
    assert np.array_equal([x for _, x in rows], store.x)


@pytest.mark.parametrize(("gaps", "is_flagged"), [(1, False), (2, True)])
def test_losing_over_a_twentieth_of_the_rows_of_pixels_is_said_beside_the_scores(gaps, is_flagged):
    frame = pixel_frame(GREY / 255).assign(label=LABELS)
    frame.loc[: gaps - 1, "pixel5"] = np.nan
    frame.to_csv("gaps.csv", index=False)
    finding = stored(source="gaps.csv", target="label", image_size=8)[1]["unreadable"]
    assert (finding.rows_left_out, finding.beside_scores) == (gaps, is_flagged)


def test_pixels_with_no_header():
    pixel_frame(GREY).assign(label=[0, 1] * 12).to_csv("bare.csv", index=False, header=False)
    with pytest.raises(UserError, match="header: false"):
        stored(source="bare.csv", target="label", image_size=8)
    store, _ = stored(source="bare.csv", target="column 65", image_size=8, header=False)
    assert np.array_equal(store.x, GREY)
    with pytest.raises(UserError, match="leave out the labels"):
        next(read_image_rows(Path("bare.csv"), store.info.input))
    pixel_frame(GREY).to_csv("new.csv", index=False, header=False)
    name, larger = next(read_image_rows(Path("new.csv"), ImageInput(height=16, width=16, channels=3)))
    assert (name, larger.shape) == ("row 1", (16, 16, 3))


def test_wide_pixels_get_their_line_and_planes_are_refused():
    planes = np.array([photo(seed) for seed in range(4)]).transpose(0, 3, 1, 2)
    pixel_frame(planes).assign(label=LABELS[:4]).to_csv("wide.csv", index=False)
    line = pasted(source="wide.csv", target="label")
    assert line == {"image_size": 32}
    with pytest.raises(UserError, match="all red values, then all green"):
        stored(source="wide.csv", target="label", **line)


@pytest.mark.parametrize("pattern", ["{}/metadata.csv", "{}_labels.csv"])
def test_a_table_for_each_split_keeps_the_splits(pattern):
    for split, rows in (("test", range(6)), ("train", range(6, N))):
        for index in rows:
            write(f"moles/{split}/m{index % 18}.png", saved(photo(index, 8, 8)))
        table = pd.DataFrame(
            {"file_name": [f"m{index % 18}.png" for index in rows], "label": [LABELS[i] for i in rows]}
        )
        write("moles/" + pattern.format(split), table.to_csv(index=False))
    store, findings = stored(source="moles")
    assert store.examples["example"][store.rows("test")].tolist() == [f"test/m{index}.png" for index in range(6)]
    assert len(store.y) == N and "unlisted_files" not in findings


def test_a_file_outside_the_split_folders_does_not_undo_the_splits():
    for index in range(N):
        write(
            f"moles/{'extra' if index == 9 else 'test' if index < 6 else 'train'}/m{index}.png",
            saved(photo(index, 8, 8)),
        )
    write("moles/all.csv", pd.DataFrame({"file": NAMES, "kind": LABELS}).to_csv(index=False))
    with pytest.raises(UserError, match=r"extra/m9\.png lies in none"):
        stored(**MOLES | {"labels": "all.csv"})


def test_pixels_may_have_decimal_commas():
    table = pd.DataFrame(GREY.reshape(N, -1) / 255).round(3).add_prefix("pixel").assign(label=LABELS)
    write("digits.csv", table.to_csv(index=False, sep=";", decimal=","))
    assert np.array_equal(stored(source="digits.csv", target="label", image_size=8)[0].x, GREY)
