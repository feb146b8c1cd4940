"""Folders of images as labelling and augmenting tools leave them, in `init`, `preprocess`, `predict` and `score`."""

import json
import shutil
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from handmade import make_run
from image_samples import photo
from PIL import Image, ImageOps
from projects import long, prepare
from ruamel.yaml import YAML
from sklearn.datasets import load_digits

import steadfit
from steadfit import paths
from steadfit.commands.project.first_params import first_params
from steadfit.commands.score.score import score
from steadfit.data.read.images.copies import find_versions
from steadfit.data.read.images.file_names import masks_among
from steadfit.data.store import Store
from steadfit.errors import UserError
from steadfit.models.trained.loader import read_manifest
from steadfit.models.trained.manifest import MANIFEST

LABELS = ["green", "green", "ripe"] * 8


def save(name, image):
    path = Path("src", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


def stored(**entry):
    prepare({"d": {"source": "src"} | entry}, {"a": {"dataset": "d", "recipe": "dense"}})
    store = Store(paths.PROCESSED / "d")
    return store, {finding.kind: finding for finding in store.audit.findings}


def classes_of(store):
    return dict(zip(store.examples["example"], np.array(store.info.classes)[store.y].tolist(), strict=True))


def model_of(store, **labelling):
    make_run("a", "d", seeds=[0])
    labelling = store.info.labelling.model_copy(update=labelling)
    manifest = read_manifest(paths.MODELS / "a").model_copy(update={"labelling": labelling})
    manifest.write(paths.MODELS / "a" / MANIFEST)


def write_records(name, records):
    frame, path = pd.DataFrame(records), Path("src", name)
    if ".json" in name:
        frame.to_json(path, orient="records", lines=".jsonl" in name)
    else:
        frame.to_csv(path, index=False)


def as_task(name, label):
    answer = {"id": "x", "value": {"choices": [label]}}
    return {"annotations": [{"result": [answer]}], "data": {"image": f"/data/upload/3/0a1b2c3d-{Path(name).name}"}}


TABLES = {
    "metadata.jsonl": lambda name, label: {"file_name": name, "label": label},
    "answers.csv.gz": lambda name, label: {"width": 32, "photo": name, "class": label},
    "project-1.csv": lambda name, label: {
        "choice": label,
        "image": f"/data/local-files/?d=me/{name.replace(' ', '%20')}",
    },
    "project-2.json": lambda name, label: as_task(name.replace(" ", "_"), label),
    "bucket.json": lambda name, label: {"url": f"https://example.org/set/{name}?signed=1", "label": label},
    "_classes.csv": lambda name, label: {
        "filename": name,
        "green": int(label == "green"),
        "ripe": int(label == "ripe"),
    },
}


def batches():
    names = [f"batch_{index % 2}/leaf {index}.png" for index in range(len(LABELS))]
    for index, name in enumerate(names):
        save(name, photo(index))
    return dict(zip(names, LABELS, strict=True))


@pytest.mark.parametrize(
    "name",
    ["metadata.jsonl", "answers.csv.gz", "project-2.json", "_classes.csv", long("project-1.csv"), long("bucket.json")],
)
def test_a_file_of_labels_beside_the_images_is_the_labels(workspace, name):
    expected = batches()
    write_records(name, [TABLES[name](*pair) for pair in expected.items()])
    store, found = stored()
    assert classes_of(store) == expected and found["labels_file"].items == [name]
    assert YAML().load(first_params(Path("new"), Path("src"), None, {}))["datasets"]["src"]["labels"] == name
    model_of(store)
    score("a", Path("src"), Path("out"))
    answers = pd.read_csv("out/predictions.csv")
    assert dict(zip(answers["example"].str.removeprefix("src/"), answers["label"], strict=True)) == expected


def test_a_table_that_may_hold_the_classes_stops_the_folders_from_being_them(workspace):
    names = batches()
    write_records("notes.csv", [{"file": name, "ripeness": label, "bytes": 9} for name, label in names.items()])
    with pytest.raises(UserError, match=r"labels: false.*labels: notes.csv, target: ripeness"):
        stored()
    shutil.rmtree("data")
    assert stored(labels=False)[0].info.classes == ["batch_0", "batch_1"]


def test_a_file_of_labels_that_cannot_be_read_is_not_passed_over(workspace):
    for index in range(len(LABELS)):
        save(f"batch_{index % 2}/{index}.png", photo(index))
    Path("src/labels.json").write_text(json.dumps({"images": [{"n": f"{n}.png"} for n in range(9)], "boxes": [{}]}))
    with pytest.raises(UserError, match=r"labels.json is JSON, but not one table.*labels: false"):
        stored()


def test_each_split_may_have_one_hot_labels(workspace):
    for split, classes in {"train": "abc" * 4, "valid": "ab" * 2, "test": "cb" * 2}.items():
        for index in range(len(classes)):
            save(f"{split}/{index}_jpg.rf.{'0' * 32}.png", photo([index, len(split), ord(split[1])]))
        names = [f"{index}_jpg.rf.{'0' * 32}.png" for index in range(len(classes))]
        pd.get_dummies(pd.Series([*classes], names), dtype=int).to_csv(f"src/{split}/_classes.csv", index_label="file")
    assert stored()[0].info.counts == {"train": [4, 4, 4], "val": [2, 2, 0], "test": [0, 2, 2]}
    model_of(Store(paths.PROCESSED / "d"))
    assert score("a", Path("src")).scores["examples"] == 20


def test_each_batch_may_have_a_file_of_labels(workspace):
    expected = batches()
    for folder in ("batch_0", "batch_1"):
        rows = [{"file": name[8:], "label": label} for name, label in expected.items() if name.startswith(folder)]
        write_records(f"{folder}/labels.csv", rows)
    assert classes_of(stored()[0]) == expected


@pytest.mark.parametrize(("column", "is_asked"), [("licence", False), ("predicted_label", True)])
def test_another_table_does_not_overrule_class_folders(workspace, column, is_asked):
    for index, label in enumerate(LABELS):
        save(f"{label}/{index}.png", photo(index))
    write_records("more.csv", [{"file": f"{index}.png", column: "ab"[index % 2]} for index in range(len(LABELS))])
    with pytest.raises(UserError, match="labels: false") if is_asked else nullcontext():
        store, found = stored()
        assert store.info.classes == ["green", "ripe"] and found["possible_labels"].items == ["more.csv"]


def test_masks_and_unlabelled_images_are_left_out_everywhere(workspace):
    for index, label in enumerate(LABELS):
        save(f"{label}/x ({index}).png", photo(index))
        save(f"{label}/x ({index})_mask.png", photo(index).convert("1"))
    save("Unlabelled/1.png", photo(99))
    store, found = stored()
    assert (store.info.classes, len(store.y), len(found["masks"].items)) == (["green", "ripe"], 24, 24)
    assert "steadfit predict" in found["to_predict"].message
    model_of(store, group="patient", target="label")  # a column's name, which a folder does not have
    with pytest.warns(UserWarning, match="segmentation mask"):
        assert len(steadfit.load("a").predict("src")) == 25
    result = score("a", Path("src"))
    assert (result.scores["examples"], result.unlabelled, result.groups) == (24, ["src/Unlabelled/1.png"], None)


def test_a_name_that_fits_an_image_and_its_mask_means_the_image(workspace):
    for index in range(len(LABELS)):
        save(f"images/x{index}.png", photo(index, 8, 8))
        save(f"masks/x{index}.png", photo(index, 8, 8).convert("1"))
    write_records("train.csv", [{"id": f"x{index}", "label": label} for index, label in enumerate(LABELS)])
    store, found = stored()
    assert classes_of(store) == {f"images/x{index}.png": label for index, label in enumerate(LABELS)}
    assert len(found["masks"].items) == 24


def test_a_class_may_be_called_mask():
    kept = ["mask/1.jpg", "no_mask/1.jpg", "on/2_mask.jpg", "off/2.jpg", "flu/images/3.png", "flu/4.png", "flu/5.png"]
    kept += ["flu/6_image.png", "flu/img_7.png", "flu/images/8.png", "images/cat/9.png", "flu/x.png"]
    masks = {"flu/masks/3.png", "flu/4_mask_1.png", "flu/mask_5.png", "flu/6_mask.png", "flu/mask_7.png"}
    masks |= {"flu/masks/8_mask.png", "masks/cat/9.png", "flu/x.png.mask.png", "masks/x.png"}
    assert masks_among([*kept, *masks]) == masks


CHANGES = [
    ImageOps.mirror,
    ImageOps.flip,
    *(lambda image, angle=angle: image.rotate(angle) for angle in (-12, 90, 180)),
]


def test_turned_and_mirrored_versions_stay_in_one_split(workspace):
    for index, label in enumerate(LABELS):
        for number, change in enumerate([Image.Image.copy, *CHANGES]):
            save(f"{label}/{number * 100 + index}.jpg", change(photo(index, 48, 48)))
    store, found = stored()
    originals = store.examples["example"].str.extract(r"(\d+)")[0].astype(int) % 100
    assert len(found["duplicates"].items) == 24
    assert (pd.DataFrame(store.folds.T).groupby(originals).nunique() == 1).all(axis=None)


def test_a_six_is_no_copy_of_a_nine(workspace):
    for index in range(12):
        save(f"6/{index}.png", photo(index))
        save(f"9/{index}.png", photo(index).rotate(180))
    assert not {"duplicates", "conflicting_labels"} & {*stored()[1]}


def test_handwritten_digits_are_no_versions_of_each_other(tmp_path):
    x = np.rint(load_digits().images[..., None] * 255 / 16).astype(np.uint8)
    assert len({*find_versions(x, tmp_path)}) >= 0.998 * len(x)


def test_names_join_versions_in_one_folder_and_need_the_content_in_two(tmp_path):
    code = "_jpg.rf." + "a" * 31
    names = [f"a/1{code}0.jpg", f"a/1{code}1.jpg", "a/2.jpg", "a/2_aug_3.jpg", "a/2 - Copy.jpg", f"b/1{code}2.jpg"]
    names += [
        "c/corn_crop_1.jpg",
        "c/corn_crop_2.jpg",
        *(f"a/x{index}{code}4.jpg" for index in range(30)),
        f"c/1{code}3.jpg",
    ]
    images = [*map(photo, range(len(names) - 1)), photo(0).resize((32, 32), box=(1, 2, 31, 31))]
    found = find_versions(np.stack(images), tmp_path, names)
    assert found.tolist() == [0, 0, 2, 2, 2, *range(5, len(names) - 1), 0]


def test_pixels_a_little_past_one_keep_their_scale(workspace):
    pixels = np.stack([photo(index, 8, 8) for index in range(len(LABELS))])
    x = pixels / 255
    x[0, 0, 0, 0], pixels[0, 0, 0, 0] = 1.01, 255
    np.savez("x.npz", x=x, y=LABELS)
    store, _ = stored(source="x.npz")
    assert (store.x == pixels).all() and store.info.input.white == 1
    model_of(store)
    pd.testing.assert_frame_equal(*map(steadfit.load("a").predict_proba, (x, pixels)))


def test_an_image_of_zeros_and_ones_is_read_on_the_scale_of_training(workspace):
    np.savez("x.npz", x=np.stack([photo(index, 8, 8) for index in range(len(LABELS))]).astype(float), y=LABELS)
    model_of(stored(source="x.npz")[0])
    dark = np.ones((1, 8, 8, 3))
    pd.testing.assert_frame_equal(*map(steadfit.load("a").predict_proba, (dark, dark.astype(np.uint8))))
