"""Tables that bring their own split, in files or in a column."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from projects import DIGITS
from test_split import audited, draw
from test_split_default import noise, stored
from test_table_series import weather

from steadfit.data.examples import TEST, TRAIN, VAL
from steadfit.errors import UserError, at
from steadfit.stages.configure.datasets import resolve_dataset

FOLDER = {"source": "census", "target": "y"}
ROWS = noise(100, colour=["red"] * 50 + ["blue"] * 49 + ["green"])


@pytest.fixture
def census(workspace):
    Path("census").mkdir()
    ROWS[:80].to_csv("census/train.csv", index=False)
    return Path("census")


def test_the_files_of_a_folder_are_the_splits_and_are_read_alike(census):
    ROWS[80:90].to_parquet(census / "Valid.parquet")
    test = ROWS[90:].assign(y=["", *ROWS["y"][91:]], x=[0, "about 3", *ROWS["x"][92:]], extra=1)
    test.iloc[:, ::-1].rename(columns=str.upper).to_csv(census / "TEST.tsv", sep="\t", index=False)
    for name in ("sample_submission.csv", "test_ids.csv", "._train.csv"):
        (census / name).write_text("id\n1\n")
    store, findings = audited(**FOLDER)
    assert store.folds.tolist() == [[TRAIN] * 80 + [VAL] * 10 + [TEST] * 9]
    names = store.examples["example"]
    assert names[[0, 80, 90]].tolist() == ["train.csv, row 2", "Valid.parquet, row 1", "TEST.tsv, row 3"]
    np.testing.assert_allclose(store.x["x"].drop(90), ROWS["x"].drop([90, 91]))
    assert store.x["colour"].tolist()[:-1] == ROWS["colour"].drop(90).tolist()[:-1]  # the last occurs only once
    assert findings["no_target"].items == ["TEST.tsv, row 2"]
    assert findings["unparsed_cells"].items == ["TEST.tsv, row 3"]
    assert findings["other_files"].items == ["sample_submission.csv", "test_ids.csv"]


@pytest.mark.parametrize("test", [ROWS[80:].drop(columns="y"), ROWS[80:].assign(y=""), ROWS[80:].assign(y="?")])
def test_a_test_file_without_labels_is_left_out(census, test):
    test.to_csv(census / "test.csv", index=False)
    store, findings = audited(**FOLDER)
    assert store.folds.shape == (5, 80)
    assert "`steadfit predict RUN census/test.csv`" in findings["unlabelled_file"].message


@pytest.mark.parametrize(("rows", "left_out"), [(100, True), (5, False)])
def test_one_class_throughout_is_a_placeholder_unless_chance_explains_it(census, rows, left_out):
    noise(200)[-rows:].assign(colour="red", y=ROWS["y"][0]).to_csv(census / "test.csv", index=False)
    assert ("unlabelled_file" in audited(**FOLDER)[1]) == left_out


def test_validation_is_the_end_of_a_training_file_that_is_a_series(census):
    weather()[:400].to_csv(census / "train.csv", index=False)
    weather()[400:].to_csv(census / "test.csv", index=False)
    assert audited(**FOLDER)[0].folds.tolist() == [[TRAIN] * 340 + [VAL] * 60 + [TEST] * 100]


@pytest.mark.parametrize(
    ("name", "rows", "split", "message"),
    [
        ("test.csv", ROWS[80:].drop(columns="colour"), {}, 'test.csv lacks columns that .*train.csv has: "colour"'),
        ("training.csv", ROWS[80:], {}, "both named like the train split"),
        ("test.csv", ROWS[80:], {"folds": 3}, "the source has a test split"),
        ("test.csv", ROWS[80:], {"column": "colour"}, "split.column does not apply to a folder"),
    ],
)
def test_a_folder_that_does_not_fit_is_refused(census, name, rows, split, message):
    rows.to_csv(census / name, index=False)
    with pytest.raises(UserError, match=message):
        audited(**FOLDER, split=split)


def test_a_folder_of_images_with_a_train_file_stays_one(census):
    with pytest.raises(UserError, match=r"needs `target`.* x,y,colour"):
        resolve_dataset({"source": "census"})
    for index in range(12):
        draw(census / f"class-{index % 2}/{index}.png", index)
    assert audited(source="census")[1]["not_images"].items == ["train.csv"]
    shutil.rmtree("data")
    with pytest.raises(UserError, match="no table in census names its images"):
        audited(**FOLDER)


def test_a_column_names_the_splits_and_is_no_input(tmp_path):
    parts = ["Train"] * 60 + ["validation"] * 10 + ["test_set"] * 30
    store, _ = stored(tmp_path, ROWS.assign(Part=parts), {"column": "part"})
    assert store.folds.tolist() == [[TRAIN] * 60 + [VAL] * 10 + [TEST] * 30]
    assert store.x.columns.tolist() == ["x", "colour"]
    store, _ = stored(tmp_path, ROWS.assign(part=["train"] * 80 + ["test"] * 20), {"column": "part"})
    assert np.bincount(store.folds[0]).tolist() == [68, 12, 20]


def test_an_automatic_group_in_several_given_splits_stays_with_a_warning(tmp_path):
    frame = ROWS.assign(part=["train"] * 80 + ["test"] * 20, user_id=np.arange(100) % 20)
    store, findings = stored(tmp_path, frame, {"column": "part"})
    assert store.folds.min() == TRAIN
    assert not set(store.rows("train") % 20) & set(store.rows("val") % 20)
    assert findings["returning_groups"].beside_scores


@pytest.mark.parametrize(
    ("parts", "message"),
    [(["train", "holdout"], 'row 2: "holdout" .* no split'), (["", "train"], "row 1"), (["val", "test"], "has train")],
)
def test_other_values_in_the_column_are_refused(tmp_path, parts, message):
    with pytest.raises(UserError, match=f"split.column.*{message}"):
        stored(tmp_path, ROWS.assign(part=parts * 50), {"column": "part"})


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"split": {"by": "x", "folds": 5}}, "folds does not apply with `by`"),
        ({"split": {"column": "x", "folds": 5}}, "folds does not apply with `column`"),
        ({"split": {"test": 9, "folds": 5}}, "test does not apply with `folds`"),
        ({"split": {"by": "x", "column": "colour"}}, "by does not apply with `column`"),
        ({"split": {"by": "x", "shuffle": True}}, "shuffle does not apply with `by`"),
        ({"split": {"by": "Y"}}, 'by names "Y", which `target` names too'),
        ({"split": {"column": "x"}, "keep": "x"}, 'column names "x", which `keep` names too'),
        ({"split": {"shuffle": 1}}, "shuffle should be auto, true or false"),
        ({"split": {"folds": 0}}, "folds should be auto, or a whole number"),
        (DIGITS | {"target": None, "split": {"by": "x"}}, "by does not apply to a public set"),
    ],
)
def test_conflicting_keys_are_refused_before_the_data_is_read(census, entry, message):
    with pytest.raises(UserError, match=f"d.split.{message}"), at("d"):
        resolve_dataset({"source": "census/train.csv", "target": "y"} | entry)


def test_a_target_that_the_training_file_lacks_is_blamed_on_that_file(census):
    ROWS[:80].rename(columns={"y": "label"}).to_csv(census / "train.csv", index=False)
    ROWS[80:].to_csv(census / "test.csv", index=False)
    with pytest.raises(UserError, match=r'train.csv has no column "y"'):
        audited(**FOLDER)
