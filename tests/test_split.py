from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from projects import DIGITS, IRIS, prepare

from steadfit.errors import UserError
from steadfit.data.split import LEFT_OUT, TEST, TRAIN, VAL, cut, drop_shared, join
from steadfit.schema.dataset import SplitSettings
from steadfit.data.store import Store

SHARES = SplitSettings(val=0.15, test=0.2, seed=0)
class_sizes = st.lists(st.integers(3, 120), min_size=2, max_size=6)


def split_of(y, units=None, keys=None, settings=SHARES):
    units = np.arange(len(y)) if units is None else units
    return cut(np.zeros(len(y), int), y, units, keys or [str(unit) for unit in units], settings)


@given(class_sizes, st.integers(0, 99))
def test_every_class_is_in_every_split_in_proportion(sizes, seed):
    y = np.repeat(np.arange(len(sizes)), sizes)
    split = split_of(y, settings=SplitSettings(val=0.15, test=0.2, seed=seed))
    for part, share in ((VAL, 0.15), (TEST, 0.2)):
        counts = np.bincount(y[split == part], minlength=len(sizes))
        assert counts.min() >= 1
        assert np.abs(counts - share * np.array(sizes)).max() < 1.5
    assert set(y[split == TRAIN]) == set(y)


@given(st.lists(st.integers(30, 120), min_size=2, max_size=6), st.integers(1, 20), st.integers(1, 20))
def test_counts_are_met_exactly(sizes, val, test):
    split = split_of(np.repeat(np.arange(len(sizes)), sizes), settings=SplitSettings(val=val, test=test, seed=0))
    assert ((split == VAL).sum(), (split == TEST).sum()) == (val, test)


@given(st.integers(0, 999), st.integers(6, 80))
def test_no_unit_is_in_two_splits(seed, groups):
    random = np.random.default_rng(seed)
    y, copies, group = random.integers(0, 3, 200), random.integers(0, 20_000, 200), random.integers(0, groups, 200)
    split = split_of(y, join(copies, group))
    for numbers in (copies, group):
        assert all(len(set(split[numbers == number])) == 1 for number in set(numbers))
    assert {TRAIN, TEST} <= set(split)


@given(st.integers(0, 999))
def test_adding_examples_moves_few_and_no_test_example_into_training(seed):
    y = np.random.default_rng(seed).integers(0, 4, 605)
    keys = [f"{seed}-{index}" for index in range(605)]
    before, after = split_of(y[5:], keys=keys[5:]), split_of(y, keys=keys)[5:]
    assert (before != after).sum() <= 15
    assert not ((before == TEST) & (after == TRAIN)).any()


def test_the_split_follows_its_seed_and_not_the_order_of_examples():
    y, keys = np.arange(300) % 3, [str(index) for index in range(300)]
    assert np.array_equal(split_of(y, keys=keys), split_of(y[::-1], keys=keys[::-1])[::-1])
    assert (split_of(y) != split_of(y, settings=SplitSettings(val=0.15, test=0.2, seed=1))).mean() > 0.3


def test_what_given_splits_share_stays_only_in_the_latest():
    split = drop_shared(np.array([TRAIN, TEST, TRAIN, VAL, VAL, TRAIN, TRAIN]), np.array([0, 0, 1, 1, 0, 2, 2]))
    assert split.tolist() == [LEFT_OUT, TEST, LEFT_OUT, VAL, LEFT_OUT, TRAIN, TRAIN]


def audited(**dataset):
    prepare({"d": dataset}, {"a": {"dataset": "d", "recipe": "dense"}})
    store = Store(Path("data/processed/d"))
    return store, {finding.kind: finding for finding in store.audit().findings}


def draw(path, seed):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (12, 12, 3), np.uint8)).save(path)


@pytest.mark.parametrize("dataset", [IRIS, DIGITS])
def test_the_bundled_sets_raise_no_alarm(workspace, dataset):
    assert [finding for finding in audited(**dataset)[1].values() if finding.level == "warning"] == []


def test_planted_faults_are_found(workspace):
    for index in range(60):
        draw(f"photos/train/cat/{index}.png", index)
    for index in range(6):
        draw(f"photos/train/dog/{index}.png", 100 + index)
    draw("photos/test/cat/leak.png", 3)
    draw("photos/train/dog/wrong.png", 4)
    store, findings = audited(source="photos")
    assert findings["shared_between_splits"].items == ["train/cat/3.png"]
    assert findings["conflicting_labels"].items == ["train/cat/4.png (cat) = train/dog/wrong.png (dog)"]
    assert findings["class_absent"].items == ["dog"]
    assert findings["tiny_classes"].items[0].startswith("dog")
    assert findings["imbalance"].level == "warning"
    assert store.info().metric("auto") == "balanced_accuracy"
    assert store.examples("test")["example"].tolist() == ["test/cat/leak.png"]
    assert "train/cat/3.png" not in {*store.examples("train")["example"], *store.examples("val")["example"]}


@pytest.mark.parametrize(
    ("train", "test", "message"),
    [
        ("train_dir/{}", "test2017/{}", None),
        ("train/{}", "test/{}s", "share no class"),
        ("a_train/{}", "b_train/{}", "both"),
    ],
)
def test_folders_named_like_splits(workspace, train, test, message):
    for index in range(24):
        draw(f"photos/{(train if index < 20 else test).format(['cat', 'dog'][index % 2])}/{index}.png", index)
    if message:
        with pytest.raises(UserError, match=message):
            audited(source="photos")
    else:
        info = audited(source="photos")[0].info()
        assert (info.classes, info.counts["test"]) == (["cat", "dog"], [2, 2])


@pytest.mark.parametrize(
    ("classes", "each", "split", "message"),
    [(1, 9, {}, "at least two classes"), (2, 1, {}, "too few distinct examples"), (2, 9, {"val": 50}, "Ask for fewer")],
)
def test_data_that_cannot_be_split_is_refused(workspace, classes, each, split, message):
    for index in range(classes * each):
        draw(f"photos/class-{index % classes}/{index}.png", index)
    with pytest.raises(UserError, match=message):
        audited(source="photos", split=split)
