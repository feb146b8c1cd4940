"""A folder of tables with the same columns, such as one for each month, is one source."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from test_image_tables import stored

from steadfit.commands.project.first_params import dataset_entry
from steadfit.data.examples import TEST
from steadfit.data.read.formats import source_tables
from steadfit.errors import UserError

MONTHS = {"source": "claims", "target": "y"}
RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "claim_id": [f"C{row:04}" for row in range(900)],
        "size": RANDOM.lognormal(0.5, 0.5, 900).round(3),
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(RANDOM.integers(0, 300, 900), "D"),
        "region": RANDOM.choice(["north", "south"], 900),
        "y": RANDOM.choice(["paid", "refused"], 900),
    }
)


@pytest.fixture(autouse=True)
def claims(workspace):
    Path("claims").mkdir()
    ROWS[:300].to_csv("claims/1.csv", index=False, date_format="%m/%d/%Y")


def fold_by_claim(store):
    return pd.Series((store.folds == TEST).argmax(axis=0), store.cells["claim_id"])


def test_files_in_different_dialects_give_what_one_clean_file_does():
    ROWS.to_csv("all.csv", index=False)
    clean, _ = stored(source="all.csv", target="y")
    x, y, folds = clean.x, clean.y, clean.folds
    turned = ROWS[300:600].iloc[:, ::-1].rename(columns=str.upper)
    text = turned.to_csv(index=False, sep=";", decimal=",", date_format="%d/%m/%Y")
    Path("claims/2.csv").write_text(f"Claims of February\n\n{text}")
    ROWS[600:].to_excel("claims/10.xlsx", index=False)
    Path("claims/README.txt").write_text("One file for each month.")
    store, findings = stored(**MONTHS)
    pd.testing.assert_frame_equal(store.x, x)
    assert np.array_equal(store.y, y) and np.array_equal(store.folds, folds)
    assert store.examples["example"][[0, 300, 600]].tolist() == ["1.csv, row 2", "2.csv, row 4", "10.xlsx, row 2"]
    assert findings["other_files"].items == ["README.txt"]


def test_a_file_that_cannot_tell_its_dates_follows_the_others_only_if_they_agree():
    early = ROWS[300:600].query("day.dt.day < 13")
    early.to_csv("claims/2.csv", index=False, date_format="%m/%d/%Y")
    days = stored(**MONTHS)[0].x["day"][300:]
    assert pd.to_datetime(days, unit="D").tolist() == early["day"].tolist()
    ROWS[600:].to_csv("claims/3.csv", index=False, date_format="%d/%m/%Y")
    with pytest.raises(UserError, match=r"2\.csv, row \d+: .* may have the day or the month first"):
        stored(**MONTHS)


def test_one_file_may_leave_out_a_unit_or_number_its_days_but_not_have_another_unit():
    later = ROWS[300:600]
    serial = (later["day"] - pd.Timestamp("1899-12-30")).dt.days
    later.assign(size=later["size"].map("${:.3f}".format), day=serial).to_csv("claims/2.csv", index=False)
    x = stored(**MONTHS)[0].x
    assert x["size"].tolist() == ROWS["size"][:600].tolist()
    assert pd.to_datetime(x["day"], unit="D").tolist() == ROWS["day"][:600].tolist()
    later.assign(size=later["size"].map("€{:.2f}".format)).to_csv("claims/3.csv", index=False)
    with pytest.raises(UserError, match=r'"size" is in \$ in .*2\.csv, and in € in .*3\.csv'):
        stored(**MONTHS)


def test_a_spreadsheet_takes_the_others_unit_and_leaves_them_their_order_of_dates():
    first = ROWS[:300].assign(size=ROWS["size"].map("${:.3f}".format))
    first.to_csv("claims/1.csv", index=False, date_format="%d/%m/%Y")
    ROWS[300:600].to_excel("claims/2.xlsx", index=False)
    store, _ = stored(**MONTHS)
    formats = {column.name: column.format for column in store.info.input.columns}
    assert (formats["size"].unit, formats["day"].day_first) == ("$", True)
    assert store.x["size"].tolist() == ROWS["size"][:600].tolist()


def test_files_are_joined_in_the_order_of_their_months():
    names = ["dec 2023.csv", "Jan-2024.csv", "2024_february.csv", "licensed mar 2024.csv", "apr 2024.csv"]
    Path("claims/1.csv").unlink()
    for name in [*names, "holdout_test.csv", "LICENSE.txt"]:
        Path("claims", name).touch()
    found = [(path.name, split) for path, split in source_tables(Path("claims")).items()]
    assert found == [*((name, "train") for name in names), ("holdout_test.csv", "test")]


@pytest.mark.parametrize("name", ["0.csv", "2.csv"])
def test_a_column_that_one_file_lacks_is_named_unless_it_is_ignored(name):
    ROWS[300:600].drop(columns="region").to_csv(f"claims/{name}", index=False)
    with pytest.raises(UserError, match=f'{name} lacks columns that .*1.csv has: "region"'):
        stored(**MONTHS)
    assert [*stored(**MONTHS, ignore=["region"])[0].x] == ["size", "day"]


def test_a_new_file_moves_few_of_the_old_examples():
    ROWS[300:600].to_csv("claims/2.csv", index=False)
    before = fold_by_claim(stored(**MONTHS)[0])
    ROWS[600:].to_csv("claims/0.csv", index=False)
    assert (fold_by_claim(stored(**MONTHS)[0])[before.index] != before).mean() < 0.1  # a new draw would move 80%


def test_a_test_file_beside_the_months_is_the_test_set():
    ROWS[300:400].to_csv("claims/test.csv", index=False)
    store, _ = stored(**MONTHS)
    assert store.rows("test").tolist() == [*range(300, 400)]


def test_a_column_may_name_the_splits():
    for name, part in (("1", "train"), ("2", "test")):
        ROWS[:300].assign(part=part, size=RANDOM.normal(size=300)).to_csv(f"claims/{name}.csv", index=False)
    assert stored(**MONTHS, split={"column": "part"})[0].rows("test").tolist() == [*range(300, 600)]


def test_init_takes_the_folder_for_a_table():
    shutil.copy("claims/1.csv", "claims/2.csv")
    with pytest.raises(UserError, match="Name the column to predict with --target"):
        dataset_entry(Path("project"), Path("claims"), None, {})
    _, kind, examples = dataset_entry(Path("project"), Path("claims"), "y", {})
    assert (kind, len(examples.rows)) == ("table", 600)
