"""A row's split depends neither on which columns are inputs nor on the other rows."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from image_samples import listed, source_of
from projects import examples_to_try, long
from test_table_audit import NOISE, N, Y, examples_of, fit, table_settings, with_column

from steadfit.data.read.tables.source import read_table_source
from steadfit.data.split import TEST, TRAIN
from steadfit.data.store import Store
from steadfit.stages.preprocess import store_examples

ID_STYLES = {
    "scrambled": lambda n: f"{n * 7919 % 10_000:04}-{'VHVEG' if n % 2 else 'QPYBK'}",
    "padded": lambda n: f"C{n:04}",
    "counter": lambda n: str(n),
}


def customers(count, style="padded", name="customer_id"):
    """A longer table begins with the rows of a shorter one."""
    age, bill, plan, chance = np.random.default_rng(0).random((count, 4)).T
    columns = {
        name: [ID_STYLES[style](n) for n in range(1, count + 1)],
        "age": (18 + 60 * age).astype(int),
        "bill": (100 * bill).round(2),
        "plan": np.where(plan < 0.5, "basic", "plus"),
        "notes": [f"called about the bill of day {n}" for n in range(count)],
        "y": np.where(chance < 0.3, "leave", "stay"),
    }
    return pd.DataFrame(columns)


def placement(examples):
    return listed(examples, "key"), listed(examples, "copies"), listed(examples, "group")


@cache
def with_a_repeat(name):
    """A table in which one identifier repeats, and its placement without any setting."""
    frame = customers(40, name=name)
    frame.loc[1, name] = frame.loc[0, name]
    return frame, placement(examples_of(**frame))


@pytest.mark.slow
@examples_to_try(4, 10)
@given(st.lists(st.sampled_from(["ignore", "keep", None]), min_size=4, max_size=4), st.sampled_from(["ref", "user_id"]))
def test_ignore_and_keep_change_no_key_copy_or_group(choices, name):
    frame, expected = with_a_repeat(name)
    chosen = dict(zip([name, "age", "bill", "notes"], choices, strict=True))
    changes = {key: [column for column in chosen if chosen[column] == key] for key in ("ignore", "keep")}
    assert len(set(expected[2])) == 39
    assert placement(examples_of(changes, **frame)) == expected


def test_an_unreadable_column_can_be_ignored_or_kept_and_decides_no_key():
    mass = [f"{n} {'kg' if n % 3 else 'g'}" for n in range(N)]
    keys = listed(examples_of(noise=NOISE, y=Y), "key")
    assert (
        listed(with_column("mass", mass, ignore=["mass"]), "key")
        == listed(with_column("mass", mass, keep=["mass"]), "key")
        == keys
    )
    assert listed(with_column("day", ["01/02/2024"] * N, ignore=["day"]), "key") == keys


def test_rows_differ_where_only_a_kept_column_is_an_input():
    examples = examples_of({"keep": ["id"]}, id=range(N), y=Y)
    assert len(set(listed(examples, "key"))) == N
    assert fit(examples)[0].input.column_names == ["id"]


def test_the_content_key_is_that_of_the_first_release():
    assert listed(examples_of(x=[1.5, 2], c=["m", "z"], y=[*"ab"]), "key")[0] == "d6e759ed2e92bc4d8b07a44d9aa80f6e"


@pytest.mark.parametrize("style", ID_STYLES)
def test_a_returning_customer_changes_no_key(style):
    grown = customers(150, style)
    grown.loc[149, "customer_id"] = grown.loc[7, "customer_id"].lower()
    before, after = examples_of(**grown[:100]), examples_of(**grown)
    assert (listed(before, "group"), len(set(listed(after, "group")))) == (None, 149)
    assert listed(after, "key")[:100] == listed(before, "key")
    assert listed(after, "key")[149] == listed(after, "key")[7]


def test_the_first_repeat_of_another_identifier_changes_one_key():
    grown = customers(150, name="ref")
    grown.loc[[148, 149], "ref"] = grown.loc[7, "ref"]
    before, first, second = (listed(examples_of(**grown[:count]), "key") for count in (100, 149, 150))
    assert [row for row in range(100) if before[row] != first[row]] == [7]
    assert second == [*first, first[7]]


def test_the_group_setting_decides_the_keys():
    sites = np.repeat(["EU", "NA", "", "APAC"], 50)
    content = listed(examples_of(noise=NOISE, y=Y), "key")
    assert (
        listed(with_column("site", sites, group="site"), "key")
        == ["eu"] * 50 + ["na"] * 50 + content[100:150] + ["apac"] * 50
    )
    assert listed(with_column("customer_id", range(N), group=False), "key") == content


def test_a_subject_that_is_the_class_is_no_key():
    assert len(set(listed(with_column("person_id", np.arange(N) % 10, y=[f"p{n % 10}" for n in range(N)]), "key"))) == N


def test_copies_that_only_ignore_reveals_keep_the_test_set_and_never_leak_into_it(tmp_path):
    frame = pd.concat([customers(100).drop(columns="notes")] * 2, ignore_index=True)
    frame["exported"] = np.arange(200) / 7
    anonymous = frame.drop(columns="customer_id")
    before, after = stored_split(tmp_path, anonymous), stored_split(tmp_path, anonymous, ignore=["exported"])
    assert ((before == 2) == (after == 2)).all()
    assert before.groupby(frame["customer_id"]).nunique().max() == 2
    assert after[after >= 0].groupby(frame["customer_id"]).nunique().max() == 1

    assert (
        listed(examples_of({"ignore": ["exported"]}, **frame), "equal_inputs") is None
    )  # the group keeps them together
    assert (
        listed(examples_of({"ignore": ["exported", "bill"]}, **anonymous), "equal_inputs") is None
    )  # chance explains them


def stored_split(tmp_path, frame, **changes):
    """Each row's split after the table is saved and preprocessed, under the frame's own index."""
    frame.to_csv(tmp_path / "table.csv", index=False)
    dataset, store = table_settings(tmp_path / "table.csv", "y", **changes), Store(tmp_path / "processed")
    store_examples(store, read_table_source(source_of(dataset)), dataset)
    return pd.Series(store.folds[0], frame.index)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["customer_id", long("ref")])
def test_settings_and_sorting_move_no_row(tmp_path, name):
    frame = customers(300, name=name)
    expected = stored_split(tmp_path, frame)
    assert expected.value_counts().tolist() == [210, 45, 45]
    for changes in [*({"ignore": [column]} for column in frame.columns[:-1]), {"keep": [name, "notes"]}]:
        assert stored_split(tmp_path, frame, **changes).equals(expected)
    assert stored_split(tmp_path, frame.sort_values("bill")).sort_index().equals(expected)


@pytest.mark.slow
@pytest.mark.parametrize("style", ["scrambled", long("padded"), long("counter")])
def test_new_rows_with_a_returning_customer_move_no_test_row_into_training(tmp_path, style):
    grown = customers(1050, style)
    before = stored_split(tmp_path, grown[:1000])
    returning = before.index[before == TEST][0]
    grown.loc[1049, "customer_id"] = grown.loc[returning, "customer_id"]
    after = stored_split(tmp_path, grown)
    assert after[1049] == after[returning]
    assert not ((before == TEST) & (after[:1000] == TRAIN)).any()
    assert (before != after[:1000]).sum() <= 20
