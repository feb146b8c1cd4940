"""Cells with several values, amounts in thousands, and the other ways in which tools write a value or a class."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from projects import ONE_SPLIT, prepare

from steadfit import paths
from steadfit.data.guess.columns import guess_column
from steadfit.data.read.formats import split_named
from steadfit.data.read.tables.files import read_table
from steadfit.data.read.tables.inputs import read_column
from steadfit.data.read.tables.table import Table, table_from_frame
from steadfit.data.read.tables.values import read_columns
from steadfit.data.read.targets.reader import read_target
from steadfit.data.store import Store
from steadfit.errors import UserError
from steadfit.inputs.table.encoding import fit_encoding
from steadfit.inputs.table.features import encode
from steadfit.inputs.table.names import known_classes
from steadfit.schema.inputs import StoredTable
from steadfit.targets import Targets
from steadfit.tasks.registry import stored_targets

OPTIONS = ["Bus", "Train", "On foot", "Taxi", "Ferry"]
TICKS = np.random.default_rng(0).random((80, 5)) < 0.4


def table_of(cells, origin="text", **others):
    return Table("t.csv", pd.DataFrame({"x": cells, **others}, dtype="str"), origin)


def read(cells, declared=None, **others):
    table = table_of(cells, **others)
    return read_column(table, guess_column(table, "x", declared, strict=True), keep=False)


def fitted(cells, **options):
    column, values = read(cells, **options)
    frame = pd.DataFrame({"x": values})
    return fit_encoding(StoredTable(columns=[column]), frame, Targets.of("classes", np.arange(len(frame)) % 2)), frame


def ticked(write, options=OPTIONS):
    return [write([str(option) for option in np.array(options)[row]]) for row in TICKS]


@pytest.mark.parametrize(
    ("write", "options"),
    [
        *((separator.join, OPTIONS) for separator in (";", "; ", "|", ", ", "\n")),
        (lambda tags: ";".join(tags[::-1]).upper() + ";", OPTIONS),
        (";".join, ["Yes, often", "No, never", "a", "b", "c"]),
        (",".join, [1, 2, 3, 4, 12]),
        (" ".join, ["bus", "train", "on_foot", "taxi", "ferry"]),
        (str, OPTIONS),
        (" / ".join, ["Action", "Comedy", "Drama", "War", "Music"]),
        (lambda tags: "{" + ",".join(f'"{tag}"' for tag in tags) + "}", OPTIONS),
    ],
)
def test_each_ticked_option_is_an_input(write, options):
    spec, frame = fitted(ticked(write, options))
    found = pd.DataFrame(encode(frame, spec), columns=[name.lower() for name in spec.feature_names])
    assert (found[[f"x = {option}".lower() for option in options]].to_numpy() == TICKS).all()
    assert (found["x is empty"] == ~TICKS.any(axis=1)).all() and found.shape[1] == 6


@given(st.lists(st.sampled_from([*OPTIONS, "Rocket"]), max_size=6), st.sampled_from([";".join, list]))
def test_new_tags_count_in_any_order_and_as_a_list(tags, write):
    spec, _ = fitted(ticked(";".join))
    x = encode(read_columns(table_from_frame(pd.DataFrame({"x": [write(tags)]}), "new"), spec.columns), spec)
    assert {name for name, present in zip(spec.columns[0].categories, x[0], strict=True) if present} == (
        {*tags} - {"Rocket"} if tags else {""}
    )


@pytest.mark.parametrize(
    "cells",
    [
        ["Paris, France", "Lyon, France", "Paris, Texas", "Austin, Texas"],
        ["LAX|SFO", "SFO|LAX", "JFK|LAX", "SFO|JFK"],
        ["Yes, often", "Yes, seldom", "No", "No, but I did"],
        ["very good", "good", "bad", "very bad", "quite good", "quite bad"],
    ],
)
def test_a_value_with_parts_stays_one_category(cells):
    assert read(cells * 10)[0].categories == sorted(cells)


@pytest.mark.parametrize(
    "cells",
    [
        ["1", "1,5", "2", "2,5", "3,5", "4,5", "5"],
        ["1,3", "1,7", "2", "2,3", "2,7", "3,3", "3", "1"],
        ["1,65", "1,72", "1,8", "2"],
        ["2,1", "1,2", "3,4", "4,1"],
        ["1", "1,25", "1,5", "1,75", "2", "2,25", "2,5", "2,75", "3,25", "3,5", "5,75", "5"],
        ["1,2", "1,4", "1,6", "1,8", "2", "2,4", "2,5", "3", "3,5", "2,8", "4,6"],
        [str(tenths / 10).replace(".", ",") for tenths in range(11, 69)],
    ],
)
def test_decimal_commas_stay_numbers(cells):
    assert read(cells * 5)[1][: len(cells)].tolist() == [float(cell.replace(",", ".")) for cell in cells]


def test_pairs_that_could_be_decimals_are_settled_by_other_cells_or_refused():
    cells = ["1,2", "2,3", "1", "2", "3"] * 4
    with pytest.raises(UserError, match=r'"1,2" in column "x" may be several options.*types: \{x: "tags"\}'):
        read(cells)
    assert read(cells, "tags")[0].format.separator == read([*cells, "1,2,3"])[0].format.separator == ","
    assert read([*cells, "-99"], height=["1.75"] * 21)[0].format.separator == ","
    assert read(cells, "number")[1][0] == read(cells, origin="semicolons", height=["1,75"] * 20)[1][0] == 1.2


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["€5.2M", "€475K", "€0", "-€1.5bn"], [5.2e6, 475e3, 0, -1.5e9]),
        (["$5M", "$6.5M"], [5e6, 6.5e6]),
        (["950", "1.2K", "15K", "3M"], [950, 1200, 15e3, 3e6]),
        (["1,5 Mio. €", "300 Tsd. €"], [1.5e6, 3e5]),
        (["3.2 million", "1 billion"], [3.2e6, 1e9]),
        (["5m", "7.5m", "6"], [5, 7.5, 6]),
        (["317 K", "301", "290 K", "305 K"], [317, 301, 290, 305]),
        (["96.2M", "139,262", "1.5M"], [96.2e6, 139_262, 1.5e6]),
        (["$13.7MM", "$7 mil", "$4B+"], [13.7e6, 7e6, 4e9]),
    ],
)
def test_an_amount_in_thousands_is_a_number(cells, values):
    assert read(cells * 3)[1][: len(cells)] == pytest.approx(values)


@pytest.mark.parametrize(
    "cells", [["4K", "8K", "2K"], ["12A", "12B", "14B", "3M"], ["5k", "10k", "800m", "1500m"], ["18M", "17K", "3B"]]
)
def test_a_letter_alone_is_no_magnitude(cells):
    assert read(cells * 3)[0].categories == sorted(cells)


def test_a_model_of_plain_money_reads_millions():
    spec, _ = fitted(["$1,200,000", "$300", "$4,500"] * 3)
    assert read_columns(table_of(["$1.2M"]), spec.columns)["x"].item() == 1.2e6


@pytest.mark.parametrize(
    ("zone", "hour"), [("PM GMT+2", 18), ("p.m. GMT-3", 23), ("PM GMT+5:30", 14.5), ("PM GMT+10", 10), ("PM AEDT", 20)]
)
def test_a_forms_timestamp_is_a_date(zone, hour):
    assert read([f"1970/01/0{day} 8:00:00 {zone}" for day in (1, 2)])[1][0] == pytest.approx(hour / 24)


@pytest.mark.parametrize(
    ("cells", "targets", "values"),
    [
        (["yes", ".", "no"], ["yes", "no"], ["yes", "no"]),
        (["1", ".", "2"], ["1", "2"], [1, 2]),
        (["!", ".", "?"], ["!", ".", "?"], ["!", ".", "?"]),
        (
            ["1", "True", "0", "False", "1"],
            ["True", "True", "False", "False", "True"],
            [True, True, False, False, True],
        ),
        (["Y", "yes", "no", "0"], ["yes", "yes", "no", "no"], ["yes", "yes", "no", "no"]),
    ],
)
def test_a_target_is_read_as_its_tool_meant_it(cells, targets, values):
    target = read_target(table_of(cells), ["x"], as_written=False)
    assert (target.targets.tolist(), target.values.tolist()) == (targets, values)


def test_new_labels_and_inputs_may_write_true_as_one():
    assert known_classes(["1", "no", "2"], ["False", "True"]) == {"1": 1, "no": 0, "False": 0, "True": 1}
    assert read(["True", "1", "0", "False"])[1].tolist() == [1, 1, 0, 0]


def test_a_negation_names_no_split():
    assert [*map(split_named, ["no_train", "not_test", "non-test"])] == [None] * 3
    assert [*map(split_named, ["piano_train", "test_no_outliers"])] == ["train", "test"]


def audited(frame, **entry):
    frame.assign(y=np.arange(len(frame)) // 2 % 2).to_csv("t.csv", index=False)
    prepare(
        {"d": {"source": "t.csv", "target": "y"} | ONE_SPLIT | entry}, {"a": {"dataset": "d", "recipe": "logistic"}}
    )
    return {finding.kind: finding for finding in Store(paths.PROCESSED / "d").audit.findings}


def test_dozens_of_rare_categories_are_always_named(workspace):
    frame = pd.DataFrame({"size": [f"about {row // 2} m" for row in range(80)], "n": np.arange(80) % 7})
    assert audited(frame, types={"size": "category"})["rare_values"].items == ["size"]


def test_rows_that_differ_in_their_text_are_no_copies(workspace):
    comments = [f"this is what person {row} had to say" for row in range(80)]
    found = audited(pd.DataFrame({"comment": comments, "n": np.r_[0, 0, 0, 0, np.arange(4, 80) * 1.7]}))
    assert not {"duplicates", "conflicting_labels"} & {*found}


@pytest.mark.parametrize("separator", [";", " "])
def test_a_tag_that_one_person_wrote_is_not_stored(workspace, separator):
    cells = ticked(separator.join, ["bus", "train", "foot", "taxi", "ferry"])
    cells[0] = f"bus{separator}ann@example.org"
    assert "tags" in audited(pd.DataFrame({"travel": cells, "n": np.arange(80) * 1.7}), split={"shuffle": True})
    store = Store(paths.PROCESSED / "d")
    assert "example" not in store.info.input.model_dump_json() + store.cells.to_csv()
    spec = fit_encoding(store.info.input, store.x, stored_targets(store, np.arange(len(store.y))))
    assert spec.columns[0].categories == ["", "bus", "ferry", "foot", "taxi", "train"]
    new = read_columns(read_table(Path("t.csv")), spec.columns)
    assert (store.kind.fingerprints(new, [spec]) == store.kind.fingerprints(store.x, [spec])).all()
    assert (encode(new, spec) == encode(store.x, spec)).all()


def test_a_months_name_may_be_cut_anywhere_after_three_letters():
    cells = ["5 Feb 2024", "5 Febr 2024", "Febr. 5, 2024", "5 February 24"]
    assert read(cells)[1].tolist() == read(["2024-02-05"] * 4)[1].tolist()


def test_a_duration_may_last_for_centuries():
    assert read(["200000 days", "200000 days, 12:00:00", "1h 30m"])[1].tolist() == [200_000, 200_000.5, 1 / 16]


@pytest.mark.parametrize(
    ("first", "last", "rows"),
    [("P0,1,red,2.5", "VAT,,,19.25", 30), ("P0,1,red,2.5", "P30,,,19.25", 31), ("Sofa,,,2.5", "Lamp,,,19.25", 31)],
)
def test_a_last_row_of_a_word_and_a_target_is_a_footer_only_if_no_example_is_like_it(tmp_path, first, last, rows):
    lines = ["item,size,colour,price", first, *(f"P{row},{row % 7},red,{row}.5" for row in range(1, 30)), last]
    (tmp_path / "t.csv").write_text("\n".join(lines))
    assert len(read_table(tmp_path / "t.csv", expected=["price"]).cells) == rows
