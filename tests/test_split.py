import hashlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from projects import DIGITS, IRIS, prepare

from steadfit.data.split import LEFT_OUT, TEST, TRAIN, VAL, cut, cut_folds, drop_shared
from steadfit.data.store import Store
from steadfit.errors import UserError
from steadfit.schema.dataset import SplitSettings
from steadfit.stages.download import download
from steadfit.stages.preprocess import SCRATCH, preprocess
from steadfit.targets import join
from steadfit.tasks.registry import dataset_metric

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


def lumpy(seed):
    """Labels and units: single examples, small groups that mix classes, and a large block with one rare example."""
    random = np.random.default_rng(seed)
    classes = random.integers(2, 5)
    singles = np.repeat(np.arange(classes), [random.integers(700, 900), *random.integers(40, 200, classes - 1)])
    groups = np.repeat(np.arange(40), random.integers(2, 7, 40))
    block = np.zeros(random.integers(50, 700), int)
    block[0] = classes - 1
    y = np.concatenate([singles, random.choice(singles, len(groups)), block])
    return y, np.concatenate([100 + np.arange(len(singles)), groups, np.full(len(block), 99)])


def counts_of(y, mask):
    return np.bincount(y[mask], minlength=y.max() + 1)


@given(st.integers(0, 9999))
def test_classes_are_in_proportion_despite_mixed_groups_and_blocks(seed):
    y, units = lumpy(seed)
    split = split_of(y, units, settings=SplitSettings(val=0.15, test=0.2, seed=seed))
    for part, share in ((VAL, 0.15), (TEST, 0.2)):
        assert np.abs(counts_of(y, split == part) - share * np.bincount(y)).max() < 1.5
        assert (units[split == part] == 99).mean() <= 0.5


@pytest.mark.slow
@given(st.integers(0, 9999))
def test_classes_are_in_proportion_to_within_one_group_where_all_groups_are_mixed(seed):
    random = np.random.default_rng(seed)
    units = random.integers(0, 120, 1200)
    y = (random.random(1200) < random.beta(0.5, 4, 120)[units]).astype(int)
    largest = pd.crosstab(units, y).max().to_numpy()
    split = split_of(y, units)
    for part, share in ((VAL, 0.15), (TEST, 0.2)):
        assert (np.abs(counts_of(y, split == part) - share * np.bincount(y)) <= largest).all()
    for fold in folds_of(y, units, 4):
        assert (np.abs(counts_of(y, fold == TEST) - np.bincount(y) / 4) <= largest).all()


@given(st.integers(0, 99))
def test_a_block_that_would_just_fill_the_test_set_is_passed_over(seed):
    units = np.minimum(np.arange(100), 84)  # 16 equal rows, of a class whose test quota is 16
    y = (np.arange(100) >= 20).astype(int)
    split = split_of(y, units, settings=SplitSettings(val=0.15, test=0.2, seed=seed))
    assert counts_of(y, split == TEST).tolist() == [4, 16]
    assert set(split[units == 84]) == {TRAIN}


def test_a_class_that_is_mostly_one_block_keeps_other_examples_to_train_on():
    units, y = np.minimum(np.arange(1000), 200), (np.arange(1000) >= 100).astype(int)
    assert np.bincount(split_of(y, units)[100:200]).tolist() == [25, 25, 50]


@pytest.mark.parametrize("y", [np.arange(90) % 2, np.arange(90) % 30 // 28])
def test_three_groups_fill_three_splits(y):
    assert np.bincount(split_of(y, np.arange(90) // 30)).tolist() == [30, 30, 30]


def folds_of(y, units=None, count=5, keys=None):
    units = np.arange(len(y)) if units is None else units
    settings = SplitSettings(val=0.15, test=0.2, seed=0, folds=count)
    return cut_folds(y, units, keys or [str(unit) for unit in units], settings, count)


@given(st.lists(st.integers(10, 120), min_size=2, max_size=6), st.integers(2, 10))
def test_folds_are_stratified_and_validate_on_the_next_fold_first(sizes, count):
    y = np.repeat(np.arange(len(sizes)), sizes)
    folds = folds_of(y, count=count)
    for fold, following in zip(folds, np.roll(folds, -1, axis=0), strict=True):
        assert np.abs(counts_of(y, fold == TEST) - np.divide(sizes, count)).max() < 1
        assert np.abs(counts_of(y, fold == VAL) - np.multiply(sizes, 0.15)).max() < 1.5
        shared = counts_of(y, (fold == VAL) & (following == TEST))
        assert np.array_equal(shared, np.minimum(counts_of(y, fold == VAL), counts_of(y, following == TEST)))
        assert set(y[fold == TRAIN]) == set(y)
    assert len(np.unique(folds == VAL, axis=0)) == count


@given(st.integers(0, 9999), st.integers(2, 6))
def test_folds_test_every_example_once_and_keep_units_whole(seed, count):
    y, units = lumpy(seed)
    folds = folds_of(y, units, count)
    assert ((folds == TEST).sum(axis=0) == 1).all()
    assert np.array_equal(folds, folds[:, np.unique(units, return_index=True)[1]][:, pd.factorize(units, sort=True)[0]])
    # Only a fold that the block overfills may stand out, and no class is off by more than a small group.
    counts = np.array([counts_of(y, fold == TEST) for fold in folds])
    others = counts[folds[:, -1] != TEST, 0]
    assert np.ptp(counts[:, 1:], axis=0).max() <= 6
    assert np.ptp(others) <= 6
    assert counts[:, 0].max() <= max(others.max() + 6, (units == 99).sum())


def test_classes_with_fewer_groups_than_folds_still_give_even_folds():
    units = np.arange(400) // 10
    assert (folds_of(units // 4, units) == TEST).sum(axis=1).tolist() == [80] * 5


@given(st.integers(0, 999))
def test_adding_examples_moves_few_between_folds(seed):
    y = np.random.default_rng(seed).integers(0, 4, 605)
    keys = [f"{seed}-{index}" for index in range(605)]
    before, after = folds_of(y[5:], keys=keys[5:]), folds_of(y, keys=keys)[:, 5:]
    assert (before.argmax(axis=0) != after.argmax(axis=0)).sum() <= 5 * 4  # each moves each boundary by one at most
    assert (before != after).sum(axis=1).max() <= 5 * 3


def test_what_given_splits_share_stays_only_in_the_latest():
    split = drop_shared(np.array([TRAIN, TEST, TRAIN, VAL, VAL, TRAIN, TRAIN]), np.array([0, 0, 1, 1, 0, 2, 2]))
    assert split.tolist() == [LEFT_OUT, TEST, LEFT_OUT, VAL, LEFT_OUT, TRAIN, TRAIN]


def audited(**dataset):
    prepare({"d": dataset}, {"a": {"dataset": "d", "recipe": "dense"}})
    store = Store(Path("data/processed/d"))
    return store, {finding.kind: finding for finding in store.audit.findings}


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
    assert dataset_metric(store.info, "auto").name == "balanced_accuracy"
    names = store.examples["example"]
    assert names[store.rows("test")].tolist() == ["test/cat/leak.png"]
    assert names[store.folds[0] == LEFT_OUT].tolist() == ["train/cat/3.png"]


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
        info = audited(source="photos")[0].info
        assert (info.classes, info.counts["test"]) == (["cat", "dog"], [2, 2])


@pytest.mark.parametrize(
    ("classes", "each", "split", "message"),
    [
        (1, 9, {}, "at least two classes"),
        (2, 1, {}, "too few distinct examples"),
        (2, 9, {"val": 50}, "Ask for fewer"),
        (2, 4, {"folds": 10}, r"datasets.d has too few distinct examples \(8\) to fill the test sets of 10 folds"),
        (2, 9, {"folds": 2, "val": 9}, "datasets.d.split asks for 18 of 18"),
    ],
)
def test_data_that_cannot_be_split_is_refused(workspace, classes, each, split, message):
    for index in range(classes * each):
        draw(f"photos/class-{index % classes}/{index}.png", index)
    with pytest.raises(UserError, match=message):
        audited(source="photos", split=split)


def test_a_source_with_its_own_test_split_has_no_folds(workspace):
    for index in range(24):
        draw(f"photos/{'train' if index < 20 else 'test'}/class-{index % 2}/{index}.png", index)
    with pytest.raises(UserError, match=r"datasets.d.split.folds cannot be used, because the source has a test split"):
        audited(source="photos", split={"folds": 3})


def test_the_audit_and_summary_cover_all_folds(workspace, capsys):
    for index, label in enumerate(["cat"] * 20 + ["dog"] * 20 + ["emu"]):
        draw(f"photos/{label}/{index}.png", index)
    store, findings = audited(source="photos", split={"folds": 4}, image_size=8)
    assert store.held_out("test")[0].tolist() == list(range(41))
    assert findings["unlearnt_classes"].items == findings["class_absent"].items == ["emu"]
    assert "validation split lacks in some fold" in findings["class_absent"].message
    assert "d: 41 examples in 4 folds, the first with 25 training, 6 validation, 10 test" in capsys.readouterr().out
    previews = np.flatnonzero(store.examples["original"].notna())
    assert len(previews) == 6
    assert set(previews) <= set(store.rows("train"))


def test_a_rerun_clears_its_own_scratch_folder_and_nothing_else(workspace):
    store, _ = audited(**DIGITS)
    mine = [Path("data/raw/d/mine.csv"), store.folder / "notes.txt"]
    (store.folder / SCRATCH).mkdir()
    for path in [*mine, store.folder / SCRATCH / "deep-0.npz"]:  # as a killed run leaves it
        path.write_text("text")
    download("d")
    preprocess("d")
    assert [path.read_text() for path in mine] == ["text", "text"]
    assert not (store.folder / SCRATCH).exists()
    assert Store(store.folder).info == store.info


@pytest.mark.parametrize(("dataset", "digest"), [(DIGITS, "33ec66553f0181db"), (IRIS, "7df98d2ebead1999")])
def test_the_bundled_sets_are_split_as_in_the_first_release(workspace, dataset, digest):
    assert hashlib.sha256(audited(**dataset | {"split": {"folds": 1}})[0].folds.tobytes()).hexdigest()[:16] == digest


def class_counts(source, target):
    return audited(source=str(source), target=target, split={"folds": 1})[0].info.counts


def test_a_block_of_equal_rows_with_one_rare_example_does_not_starve_that_class(workspace):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 2)).round(3), columns=["a", "b"])
    table.iloc[20:120] = 0
    table.assign(y=["pos"] * 21 + ["neg"] * 279).to_csv("rare.csv", index=False)
    assert class_counts("rare.csv", "y") == {"train": [181, 14], "val": [42, 3], "test": [56, 4]}


def test_mammography_is_split_in_proportion(workspace, test_data):
    counts = class_counts(test_data / "tables/mammography.csv", "target")
    assert [counts[split][1] for split in ("train", "val", "test")] == [169, 39, 52]
    assert [sum(counts[split]) for split in ("train", "val", "test")] == [7269, 1677, 2237]
