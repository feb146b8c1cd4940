"""What a target's cells are taken for: classes or amounts, codes for no data, limits, and lists of labels."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from image_samples import listed
from test_split_default import stored
from test_table_audit import NOISE, N, Y, examples_of, finding
from test_table_guesses import sentences

from steadfit.data.read.tables.table import table_from_frame
from steadfit.data.read.targets.classes import read_new_labels
from steadfit.data.read.targets.numbers import missing_codes, read_new_numbers
from steadfit.models.calibration import UNBOUNDED, _bounds

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=2000)
EVEN = X.argsort().argsort() * 40 // 2000


def new(cells):
    return table_from_frame(pd.DataFrame({"y": cells}), "new")


@pytest.mark.parametrize(
    ("y", "form"),
    [
        (RANDOM.gamma(9, 1.1, 2000).round().clip(1, 24), "numbers"),
        ((EVEN + RANDOM.integers(-9, 10, 2000)).clip(0, 39), "numbers"),
        (RANDOM.permutation(40)[EVEN], "classes"),
        (RANDOM.geometric(0.12, 2000).clip(1, 20), "classes"),
        (RANDOM.choice(26, 2000, p=RANDOM.dirichlet(np.full(26, 2))), "classes"),
        (EVEN // 8, "classes"),
    ],
    ids=["a hump", "minutes", "codes that the input tells", "commonest first", "uneven classes", "five stars"],
)
def test_whole_numbers_are_amounts_if_neighbours_are_alike(y, form):
    assert examples_of(x=X, n=y.argsort(kind="stable").argsort(), y=y.astype(int)).form == form


def test_a_score_that_the_words_tell_is_an_amount():
    good = (np.random.default_rng(0).random((2000, 8)) < EVEN[:, None] / 40).astype(int)
    assert examples_of(x=[" ".join(words) for words in np.array(["poor", "fine"])[good]], y=EVEN).form == "numbers"


@pytest.mark.parametrize("codes", [[-999], [9999], [-9], [-99, -98], [-999, 999]])
def test_a_repeated_far_off_target_is_no_data(codes):
    y = np.r_[np.repeat(codes, 4), 15 + 4 * NOISE[4 * len(codes) :]]
    examples = examples_of(x=NOISE[::-1], y=y)
    assert listed(examples, "target") == pytest.approx(y[4 * len(codes) :])
    assert finding(examples, "missing_codes").beside_scores
    assert read_new_numbers(new([codes[0], 3.5]), "y", examples.target_format) == ["", "3.5"]
    assert len(examples_of({"types": {"y": "number"}}, x=NOISE[::-1], y=y).rows) == N


def test_a_far_off_target_that_the_inputs_tell_is_real():
    assert len(examples_of(x=NOISE, y=np.where(NOISE > 1, 30_000, 200 + 20 * NOISE[::-1])).rows) == N


@given(st.integers(0, 999), st.floats(0.3, 1.2))
def test_a_long_tail_of_round_prices_or_many_zeros_hold_no_code(seed, spread):
    random = np.random.default_rng(seed)
    assert missing_codes(random.lognormal(12, spread, 500).round(-4), pd.DataFrame(index=range(500))) == ()
    assert missing_codes(np.r_[np.zeros(50), random.uniform(1000, 1100, 200)], pd.DataFrame(index=range(250))) == ()


@pytest.mark.parametrize("mark", ["(null)", "\\N", "<NA>", "[missing]", "?"])
def test_a_mark_for_a_missing_value_is_no_class(tmp_path, mark):
    store, findings = stored(tmp_path, pd.DataFrame({"x": NOISE, "y": [*[mark] * 20, *Y[20:]]}))
    assert store.info.classes == ["leave", "stay"]
    assert findings["missing_marks"].beside_scores and "10% of all" in findings["missing_marks"].message
    assert read_new_labels(new([mark, "stay"]), "y", store.info.classes) == ["", "stay"]


@pytest.mark.parametrize(
    ("classes", "flagged"),
    [
        (["a", "b", "(leer)"], True),
        (["EU", "US", "NULL"], True),
        (["1", "2", "3", "99"], True),
        (["+", "-", "0"], False),
        (["<18", "18-65", "old"], False),
    ],
)
def test_an_odd_class_that_may_be_real_stays(classes, flagged):
    examples = examples_of(x=NOISE, y=np.resize(classes, N))
    assert {*listed(examples, "target")} == {*classes}
    assert any(found.beside_scores for found in examples.findings) == flagged


@pytest.mark.parametrize(("mark", "count"), [("<2", 2), ("< 0,5", 130), ("n.n.", 30)])
def test_targets_below_a_limit_are_quoted_beside_the_scores(mark, count):
    examples = examples_of(x=NOISE, y=[*[mark] * count, *(9 + NOISE[::-1][count:]).round(4)])
    flag = finding(examples, "unparsed_targets")
    assert (examples.form, len(examples.rows), flag.beside_scores) == ("numbers", N - count, True)
    assert f'"{mark}"' in flag.message


@pytest.mark.parametrize(("empty", "flagged"), [(9, False), (11, True)])
def test_a_loss_of_over_a_twentieth_of_the_rows_stands_beside_the_scores(tmp_path, empty, flagged):
    findings = stored(tmp_path, pd.DataFrame({"x": NOISE, "y": [*[""] * empty, *Y[empty:]]}))[1]
    assert findings["no_target"].beside_scores == flagged


def test_a_share_is_answered_as_one():
    shares = RANDOM.beta(4, 1, 300)
    assert [_bounds(y, unit)[1] for y, unit in ((shares / 2, "%"), (shares, ""), (100 * shares, ""))] == [1, 1, 100]
    assert [_bounds(y, unit)[1] for y, unit in ((shares / 2, ""), (shares * 3, "%"))] == [UNBOUNDED] * 2


MULTILABEL = {"task": "multilabel", "target_form": "labels"}  # as `configure` resolves it
FLAGS = RANDOM.random((N, 4)) < 0.4
FLAGS[:, 0] |= ~FLAGS.any(axis=1)
LISTED = [";".join(map(str, np.flatnonzero(row))) for row in FLAGS]


def test_a_row_for_each_label_is_merged_or_named(tmp_path):
    rows, labels = np.nonzero(FLAGS)
    frame = pd.DataFrame({"n": range(len(rows)), "text": np.array(sentences(N))[rows], "y": labels})
    assert listed(examples_of(MULTILABEL, **frame), "target") == LISTED
    flag = stored(tmp_path, frame)[1]["conflicting_labels"]
    assert (flag.fix, flag.beside_scores) == ("task: multilabel", True)


@pytest.mark.parametrize("written", [lambda row: str(row.tolist()), str, lambda row: str((row / 1).tolist())])
def test_lists_of_0_and_1_are_labels_or_named(written):
    cells = [written(row) for row in FLAGS.astype(int)]
    assert listed(examples_of(MULTILABEL, x=NOISE, y=cells), "target") == LISTED
    assert finding(examples_of(x=NOISE, y=cells), "lists_as_classes").fix == "task: multilabel"
