"""`steadfit.load` takes what a Python program holds, and answers in the caller's index and the source's types."""

import io
import json
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from handmade import make_run, make_store
from hypothesis import given, settings
from hypothesis import strategies as st
from image_samples import source_of
from PIL import Image
from projects import ONE_SPLIT, ROOT, prepare

import steadfit
from steadfit import paths
from steadfit.data.read.npz import read_npz
from steadfit.data.read.tables.source import read_table_source
from steadfit.data.read.targets.classes import guess_types
from steadfit.data.store import Store
from steadfit.errors import UserError
from steadfit.models.trained.migrations import migrate_manifest
from steadfit.schema.dataset import DatasetSettings
from steadfit.stages.train.stage import train
from steadfit.tasks.classification.dataset import class_values, number_classes

FORMAT_1 = ROOT / "tests/fixtures/format-1"
FILES = sorted(FORMAT_1.glob("digits/images/*.png"))
PIXELS = np.stack([np.asarray(Image.open(io.BytesIO(file.read_bytes()))) for file in FILES])
ROWS = pd.read_csv(FORMAT_1 / "orders/rows.csv")


@pytest.fixture(scope="module")
def digits():
    return steadfit.load(FORMAT_1 / "digits/model")


@pytest.fixture(scope="module")
def orders():
    return steadfit.load(str(FORMAT_1 / "orders/model"))


def assert_old_answers(model, X, rows, index=None):
    """Those that release 0.1.0 gave for these rows of its fixture."""
    name = "orders" if "late" in model.classes_ else "digits"
    old = pd.read_csv(FORMAT_1 / name / "answers.csv", dtype={"predicted": str}).iloc[rows]
    old = old.set_axis(pd.RangeIndex(len(old)) if index is None else index)
    pd.testing.assert_series_equal(model.predict(X), old["predicted"])
    expected = old.filter(regex="^p_").rename(columns=lambda column: column.removeprefix("p_"))
    pd.testing.assert_frame_equal(model.predict_proba(X), expected, atol=1e-5, rtol=0)


def on_its_side(pixels):
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(pixels)).save(file, "PNG", exif=exif)
    return Image.open(file)


IMAGE_FORMS = {
    "paths": FILES,
    "text": np.array([*map(str, FILES)]),
    "bytes": tuple(file.read_bytes() for file in FILES),
    "PIL": [*map(Image.fromarray, PIXELS)],
    "PIL on its side": [*map(on_its_side, PIXELS)],
    "PIL in 16 bits": [*map(Image.fromarray, PIXELS.astype(np.uint16) * 257)],
    "arrays": list(PIXELS),
    "a stack": PIXELS,
    "0–1": PIXELS / 255,
    "0–1, overshooting": np.where(PIXELS == 255, 1.02, PIXELS / 255),
    "0–1 beside 0–255": [PIXELS[0], *PIXELS[1:] / 255],
    "whole numbers in colour": PIXELS[..., None].repeat(3, axis=3).astype(int),
    "channels first": list(PIXELS[:, None]),
    "mixed": [FILES[0], FILES[1].read_bytes(), Image.fromarray(PIXELS[2]), PIXELS[3], str(FILES[4])],
}


@pytest.mark.parametrize("form", IMAGE_FORMS)
def test_each_form_of_one_image_or_many_gets_the_same_answers(digits, form):
    assert_old_answers(digits, IMAGE_FORMS[form], slice(None))
    assert_old_answers(digits, IMAGE_FORMS[form][3], [3])


def test_an_open_file_is_one_image(digits):
    with FILES[3].open("rb") as file:
        assert_old_answers(digits, file, [3])


def test_a_series_keeps_its_index_and_a_folder_gives_its_paths(digits, tmp_path):
    assert_old_answers(digits, pd.Series(FILES[::-2], index := ["b", "a", "b"]), [4, 2, 0], index)
    folder = shutil.copytree(FILES[0].parent, tmp_path / "new")
    (folder / "1.txt").write_text("no image")
    with pytest.warns(UserWarning, match=r"Left out .*1\.txt"):
        assert_old_answers(digits, folder, slice(None), [(folder / file.name).as_posix() for file in FILES])


def test_a_table_of_pixels_is_numbered_as_pandas_numbers_it(digits, tmp_path):
    table = pd.DataFrame(PIXELS.reshape(5, -1), dtype=object).add_prefix("pixel")
    table.iloc[1, 0] = "dark"
    table.to_csv(path := tmp_path / "pixels.csv", index=False)
    with pytest.warns(UserWarning, match="Left out row 3"):
        assert_old_answers(digits, path, [0, 2, 3, 4], [0, 2, 3, 4])


@settings(max_examples=8)
@given(st.lists(st.integers(0, len(ROWS) - 1), min_size=1, max_size=4), st.booleans())
def test_each_answer_lands_on_its_own_row(orders, rows, two_levels):
    frame = ROWS.iloc[rows, ::-1]
    frame = frame.set_index("region", append=True, drop=False) if two_levels else frame
    before = frame.copy()
    expected = pd.read_csv(FORMAT_1 / "orders/answers.csv")["p_late"].iloc[rows].set_axis(frame.index)
    pd.testing.assert_series_equal(orders.predict_proba(frame)["late"], expected, atol=1e-5, check_names=False)
    pd.testing.assert_frame_equal(frame, before)


def test_one_row_or_a_path_gets_the_same_answers(orders, tmp_path):
    assert_old_answers(orders, ROWS.iloc[3], [3], [3])
    header, first, *rest = ROWS.to_csv(index=False).splitlines()
    (path := tmp_path / "joined.csv").write_text("\n".join([header, first, header, *rest]))
    with pytest.warns(UserWarning, match="row 3: it looks like"):
        assert_old_answers(orders, path, slice(None), pd.read_csv(path).index.drop(1))


BAD = {
    'The DataFrame, row 2: "heavy" in column "weight"': ("orders", ROWS.assign(weight=[1, 1, "heavy", 1, 1])[2:]),
    'lacks the column "gift"': ("orders", ROWS.drop(columns="gift")),
    "The DataFrame has no rows": ("orders", ROWS[:0]),
    "not this ndarray. It needs the columns: region": ("orders", ROWS.to_numpy()),
    "This model reads tables": ("orders", FILES[0]),
    "gone.csv does not exist": ("orders", "gone.csv"),
    r"Image b \(gone.png\) cannot be read: No such file": ("digits", pd.Series({"a": FILES[0], "b": "gone.png"})),
    "Image 1 cannot be read: its type is NoneType": ("digits", [FILES[0], None]),
    "Image 0 cannot be read: it is damaged": ("digits", b"words"),
    "without normalising": ("digits", PIXELS / 128 - 1),
    "flattened image in each row": ("digits", PIXELS.reshape(5, -1)),
    r"has shape \(64,\)": ("digits", [PIXELS[0].ravel()]),
    "no images": ("digits", []),
    "no image that can be read": ("digits", FORMAT_1 / "iris/model"),
    "not a DataFrame": ("digits", ROWS),
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_input_raises_a_clear_error(request, message):
    model, X = BAD[message]
    with pytest.raises(UserError, match=message):
        request.getfixturevalue(model).predict(X)


def test_a_run_is_found_by_name_and_stays_usable_from_another_folder(workspace, monkeypatch):
    make_store("rows", ["0", "1"], 5)
    make_run("first", "rows")
    with pytest.raises(UserError, match='Did you mean "first"'):
        steadfit.load("frist")
    model = steadfit.load("first")
    monkeypatch.chdir(ROOT)
    assert model.predict(pd.DataFrame({"sign of 0": [0, 5], "sign of 1": [5, 0]})).tolist() == ["1", "0"]


RUNS = {"a": {"dataset": "rows", "recipe": "logistic", "seeds": [0]}}
TARGETS = [
    ("csv", [0, 1]),
    ("csv", [False, True]),
    ("csv", [1.0, 2.0]),
    ("csv", ["1.0", "more"]),
    ("csv", ["001", "010"]),
    ("xlsx", [False, True]),
    ("xlsx", [1.0, 2.5]),
    ("parquet", ["0", "1.0"]),
    ("parquet", pd.Categorical(["0", "1"])),
    ("parquet", pd.Categorical([3, 20])),
    ("parquet", np.array([0.1, 1], np.float32)),
    ("npz", [0.0, 1.0]),
    ("npz", [False, True]),
    ("npz", ["0", "1"]),
]


def write_source(suffix, classes):
    """Writes `rows.<suffix>`, and returns its inputs and target as pandas or NumPy reads them."""
    y, path = np.arange(60) % 2, f"rows.{suffix}"
    frame = pd.DataFrame({"x0": y + np.random.default_rng(0).normal(0, 0.05, 60), "y": pd.Series(classes)[y].array})
    if suffix == "npz":
        np.savez(path, x=(x := frame[["x0"]].to_numpy()), y=(target := np.array(classes)[y]))
    else:
        kind = {"xlsx": "excel"}.get(suffix, suffix)
        getattr(frame, f"to_{kind}")(path, index=False)
        x = pd.read_excel(path, engine="openpyxl") if kind == "excel" else getattr(pd, f"read_{kind}")(path)
        target = x["y"]
    return x, target


@pytest.fixture(scope="module")
def table_settings(tmp_path_factory):
    """Preparing a dataset is slow, so the cases below share these settings and only read their source."""
    with chdir(tmp_path_factory.mktemp("table")):
        shutil.copytree(ROOT / "conf", "conf")
        write_source("csv", [1.0, 2.0])
        prepare({"rows": {"source": "rows.csv", "target": "y"} | ONE_SPLIT}, RUNS)
        assert repr(Store(paths.PROCESSED / "rows").info.class_values) == "[1.0, 2.0]"
        return DatasetSettings.read(paths.dataset_config("rows"))


@pytest.mark.parametrize(("suffix", "classes"), TARGETS, ids=range(len(TARGETS)))
def test_classes_keep_the_type_that_pandas_gives_them(workspace, table_settings, suffix, classes):
    _, target = write_source(suffix, classes)
    if isinstance(classes, pd.Categorical):
        target = target.astype(classes.categories.dtype)
    source = table_settings.source.model_copy(update={"path": f"rows.{suffix}"})
    settings = table_settings.model_copy(update={"source": source})
    examples = read_npz(source_of(settings, workspace)) if suffix == "npz" else read_table_source(source_of(settings))
    names, y = number_classes(examples)
    values = class_values(examples, names)
    assert repr([values[index] for index in y]) == repr(target.tolist())


def test_a_trained_models_answers_equal_the_target(untracked):
    x, target = write_source("npz", classes := [False, True])
    prepare({"rows": {"source": "rows.npz"} | ONE_SPLIT}, RUNS)
    train("a")
    model = steadfit.load("a")
    assert repr(model.classes_.tolist()) == repr(classes)
    assert (model.predict(x) == target).all()
    assert ((model.predict_proba(x)[classes[1]] > 0.5) == (target == classes[1])).all()


@pytest.mark.parametrize("labels", [None, "labels.csv"])
def test_class_folders_are_text_and_a_table_of_labels_has_types(workspace, labels):
    names = [f"{index % 2}/{index}.png" for index in range(24)]
    for name, pixels in zip(names, np.random.default_rng(0).integers(0, 255, (24, 8, 8), np.uint8), strict=True):
        Path("photos", name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(Path("photos", name))
    if labels:
        pd.DataFrame({"file": names, "y": [0, 1] * 12}).to_csv(Path("photos", labels), index=False)
    source = {"source": "photos"} | ({"labels": labels, "target": "y"} if labels else {}) | ONE_SPLIT
    prepare({"photos": source}, {"a": {"dataset": "photos", "recipe": "dense"}})
    assert repr(Store(paths.PROCESSED / "photos").info.class_values) == ("[0, 1]" if labels else "['0', '1']")


@pytest.mark.parametrize("texts", [["01", "1"], ["1.1", "1.10"], ["1", "inf"], ["NA", "1"], ['a,"b', "c"]])
def test_classes_stay_text_where_a_type_would_lose_one(texts):
    assert guess_types(texts) == texts


QUIET = """
import sys
import steadfit
assert not {"numpy", "pandas", "pydantic"} & set(sys.modules)

import gc, os, random, warnings, numpy, torch
from PIL import Image

def state():
    hidden = [entry for entry in warnings.filters if "PIL" in str(entry)]
    generators = random.getstate(), numpy.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    settings = torch.get_num_threads(), torch.is_grad_enabled(), Image.MAX_IMAGE_PIXELS, gc.get_freeze_count()
    return hidden, generators, settings, sys.path[:], dict(os.environ), os.getcwd()

before = state()
assert steadfit.load(sys.argv[1]).predict(sys.argv[2]).tolist() == list("01234")
assert state() == before
assert not {"mlflow", "lightning", "pytorch_lightning"} & set(sys.modules)
"""


@pytest.mark.slow
def test_it_is_light_and_silent_and_leaves_the_callers_state_alone(tmp_path):
    script = f"import sys; sys.path.insert(0, {str(ROOT / 'src')!r}){QUIET}"
    command = [sys.executable, "-c", script, FORMAT_1 / "digits/model", FILES[0].parent]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr, [*tmp_path.iterdir()]) == (0, "", "", [])


def test_a_format_1_tables_classes_get_the_types_that_pandas_gives_them():
    stored = sorted((ROOT / "tests/fixtures/format-1").rglob("model.json"))
    described = (json.loads(path.read_bytes()) for path in stored)
    content = next(info for info in described if "columns" in info["input"])
    assert migrate_manifest(content | {"classes": ["0", "1"]}, Path())["class_values"] == [0, 1]
