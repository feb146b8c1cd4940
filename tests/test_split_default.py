"""When a dataset is cross-validated without being told to."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from image_samples import source_of
from projects import DIGITS, IRIS, prepare
from test_split import audited, draw
from test_table_audit import examples_of, table_settings

from steadfit.data.examples import Examples
from steadfit.data.read.images.arrays import ImageInputs
from steadfit.data.read.tables.source import examples_from_frame
from steadfit.data.split import TEST, TRAIN, VAL, fold_counts
from steadfit.data.store import Store
from steadfit.errors import UserError
from steadfit.schema.dataset import SplitSettings
from steadfit.stages.preprocess import store_examples

AUTO = SplitSettings(val=0.15, test=0.2, seed=0, folds="auto")


def stored(folder, frame, split=None, **changes):
    """The store and its findings, for a frame whose target is `y`."""
    dataset = table_settings("frame", "y", **changes).model_copy(update={"split": AUTO.model_copy(update=split)})
    store = Store(folder / "processed")
    store_examples(store, examples_from_frame(frame, source_of(dataset)), dataset)
    return store, {finding.kind: finding for finding in store.audit.findings}


def noise(count, **columns):
    return pd.DataFrame({"x": np.random.default_rng(0).normal(size=count), "y": np.arange(count) % 2} | columns)


@pytest.mark.parametrize(
    ("count", "is_table", "last", "folds"),
    [
        (9999, True, "train", 5),
        (10_000, True, "train", 1),
        (1999, False, "train", 5),
        (2000, False, "train", 1),
        (100, True, "val", 1),
        (100, False, "test", 1),
    ],
)
def test_small_sets_with_no_split_of_their_own_get_five_folds(count, is_table, last, folds):
    examples = Examples(
        pd.DataFrame({"split": ["train"] * (count - 1) + [last]}),
        examples_of(x=[1, 2], y=[*"ab"]).inputs if is_table else ImageInputs,
    )
    assert fold_counts(examples, AUTO)[0] == folds


@pytest.mark.parametrize(
    ("dataset", "split", "folds", "val"),
    [
        (DIGITS, {}, 5, 270),
        (IRIS, {"val": 30}, 5, 30),
        (IRIS, {"val": 0.3}, 5, 45),
        (IRIS, {"test": 0.2}, 1, 22),
        (IRIS, {"folds": 1}, 1, 22),
    ],
)
def test_the_settings_decide_the_folds(workspace, dataset, split, folds, val):
    store, findings = audited(source=dataset["source"], split=split)
    assert (store.folds == VAL).sum(axis=1).tolist() == [val] * folds
    assert "fewer_folds" not in findings


def test_a_test_share_that_was_changed_in_conf_means_one_split(workspace):
    conf = Path("conf/dataset.yaml")
    conf.write_text(conf.read_text().replace("test: 0.2", "test: 0.3"))
    assert (audited(source=IRIS["source"])[0].folds == TEST).sum(axis=1).tolist() == [45]


@pytest.mark.parametrize(
    ("frame", "folds"),
    [
        (noise(60, site=np.arange(60) // 15), 4),
        (noise(60, site=np.arange(60) // 20), 3),
        (noise(60, site=np.arange(60) // 6, y=np.arange(60) < 6), 1),  # one site holds all of a class
    ],
)
def test_few_groups_get_fewer_folds_and_a_note(tmp_path, frame, folds):
    store, findings = stored(tmp_path, frame, group="site")
    assert store.info.folds == folds
    assert findings["fewer_folds"].message.startswith("Used one split" if folds == 1 else f"Used {folds} folds")
    with pytest.raises(UserError, match="fold"):
        stored(tmp_path, frame, {"folds": 5}, group="site")


@pytest.mark.slow
@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 999), st.integers(4, 30), st.integers(2, 12), st.sampled_from([0.15, 0.7, 2, 9]))
def test_the_default_works_wherever_one_split_does(tmp_path, seed, count, sites, val):
    random = np.random.default_rng(seed)
    frame = noise(count, site=random.integers(0, sites, count), y=np.where(random.random(count) < 0.3, "a", "b"))

    def splits(folds):
        try:
            return [
                set(split) for split in stored(tmp_path, frame, {"val": val, "folds": folds}, group="site")[0].folds
            ]
        except UserError:
            return []

    default = splits("auto")
    assert len(default) >= len(splits(1))
    assert all(parts == {TRAIN, VAL, TEST} for parts in default)


@pytest.mark.parametrize(
    ("rare", "common", "setting", "expected"),
    [
        ("a", "b", None, "a"),
        ("b", "a", None, "b"),
        ("no", "Yes", " YES", "Yes"),
        ("False", "True", True, "True"),
        ("00", "01", 1, "01"),
        ("AA", "Aa", "Aa", "Aa"),
    ],
)
def test_the_positive_class_is_the_rarer_unless_named(tmp_path, rare, common, setting, expected):
    info = stored(tmp_path, noise(40, y=[rare] * 10 + [common] * 30), positive=setting)[0].info
    assert info.classes[info.positive] == expected


@pytest.mark.parametrize(("classes", "message"), [("ab", "no class. Choose from: a, b"), ("abc", "two classes, not 3")])
def test_a_positive_class_that_does_not_fit_is_refused(tmp_path, classes, message):
    with pytest.raises(UserError, match=f"positive .*{message}"):
        stored(tmp_path, noise(60, y=list(classes * 30)[:60]), positive="c")


def test_the_test_hash_follows_only_the_tested_examples_and_their_labels(tmp_path):
    frame = noise(60, z=np.arange(60) / 7, user_id=np.arange(60) // 2)

    def digest(table, split=None, **changes):
        return stored(tmp_path, table, split, **changes)[0].info.test_hash

    same = {digest(frame), digest(frame, ignore=["z"]), digest(frame, keep=["user_id"]), digest(frame.sort_values("x"))}
    assert same == {digest(frame, {"seed": 1})}  # folds test every example, whatever the seed
    others = [frame[1:], frame.assign(y=[1, *frame["y"][1:]]), frame.assign(x=[0, *frame["x"][1:]])]
    one_split = [digest(frame, {"folds": 1, "seed": seed}) for seed in (0, 1)]
    assert len({*same, *map(digest, others), *one_split}) == 6


def test_the_test_hash_does_not_follow_the_image_size(workspace):
    for index in range(20):
        draw(f"photos/class-{index % 2}/{index}.png", index)
    datasets = {f"d{size}": {"source": "photos", "image_size": size, "split": {"folds": 1}} for size in (8, 10)}
    prepare(datasets, {"a": {"dataset": "d8", "recipe": "dense"}})
    small, large = (Store(Path("data/processed", name)).info for name in datasets)
    assert small.test_hash == large.test_hash
    assert small.hash != large.hash
