import runpy
from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from steadfit.metrics import Metric, score
from steadfit.statistics import Scored, TestSet

simulation = runpy.run_path(Path(__file__).parents[1] / "benchmarks" / "verdicts.py")


def run_with(test_set, *wrong_by_seed):
    """A run whose seeds are wrong on these examples."""
    predicted = np.tile(test_set.labels, (len(wrong_by_seed), 1))
    for row, wrong in zip(predicted, wrong_by_seed, strict=True):
        row[list(wrong)] = 1 - row[list(wrong)]
    return test_set.score(predicted)


def two_classes(size, groups=None):
    return TestSet("accuracy", np.arange(size) % 2, 2, groups)


@st.composite
def comparisons(draw):
    random = np.random.default_rng(draw(st.integers(0, 2**16)))
    size, classes = draw(st.integers(1, 20)), draw(st.integers(2, 5))
    groups = random.integers(6, size=size) if draw(st.booleans()) else None
    test_set = TestSet(draw(st.sampled_from(get_args(Metric))), random.integers(classes, size=size), classes, groups)
    skill = draw(st.sampled_from([0, 0.5, 1]))
    guesses = [random.integers(classes, size=(draw(st.integers(1, 4)), size)) for _ in range(2)]
    return test_set, *(np.where(random.random(guess.shape) < skill, test_set.labels, guess) for guess in guesses)


@given(comparisons())
def test_the_fast_jackknife_equals_scoring_each_subset(comparison):
    test_set, predicted, _ = comparison
    if test_set.group_count > 1:
        subsets = [test_set.groups != group for group in range(test_set.group_count)]
        plain = [
            np.mean(
                [score(test_set.metric, test_set.labels[kept], row[kept], test_set.num_classes) for row in predicted]
            )
            for kept in subsets
        ]
        np.testing.assert_allclose(np.sort(test_set.score(predicted).without_group), np.sort(plain), atol=1e-12)


@given(comparisons())
def test_intervals_have_width_hold_their_value_and_mirror(comparison):
    test_set, *predictions = comparison
    one, other = map(test_set.score, predictions)
    own, gap, back = test_set.interval(one), test_set.difference(one, other, 2), test_set.difference(other, one, 2)
    assert 0 <= own.low <= own.value <= own.high <= 1 and own.low < own.high
    assert -1 <= gap.low <= gap.value <= gap.high <= 1 and gap.low < gap.high
    assert (gap.low, gap.high) == pytest.approx((-back.high, -back.low))
    among_six = test_set.difference(one, other, 6)
    assert among_six.low <= gap.low and gap.high <= among_six.high


@pytest.mark.parametrize("wrong", [0, 3, 30])
def test_seeds_that_agree_get_the_exact_binomial_interval(wrong):
    test_set = two_classes(30)
    interval = test_set.interval(run_with(test_set, *[range(wrong)] * 3))
    assert (interval.low, interval.high) == pytest.approx(stats.binomtest(30 - wrong, 30).proportion_ci(), abs=0.006)


def test_with_endless_examples_and_equal_spread_the_difference_is_welchs():
    test_set, ours, theirs = two_classes(10**6), np.array([0.91, 0.95, 0.92]), np.array([0.84, 0.87, 0.83])
    gap = test_set.difference(*(Scored(scores, np.zeros(2), np.zeros(2)) for scores in (ours, theirs)), runs=2)
    assert (gap.low, gap.high) == pytest.approx(stats.ttest_ind(ours, theirs, equal_var=False).confidence_interval())


@pytest.mark.parametrize(("losses", "verdict"), [(0, "unclear"), (5, "unclear"), (6, "worse")])
def test_few_disagreements_are_judged_as_by_the_sign_test(losses, verdict):
    test_set = two_classes(30)
    gap = test_set.difference(run_with(test_set, range(losses)), run_with(test_set, []), 2)
    assert gap.verdict == verdict
    assert gap.high - gap.low > 0.15


def test_pairing_finds_a_gap_that_separate_intervals_hide():
    test_set = two_classes(1000)
    ours, theirs = run_with(test_set, range(200)), run_with(test_set, range(215))
    assert test_set.interval(ours).low < theirs.by_seed[0]
    assert test_set.difference(ours, theirs, 2).verdict == "better"


def test_a_lone_seed_borrows_the_other_runs_spread():
    test_set = two_classes(10_000)
    lone, varied = run_with(test_set, range(500)), run_with(test_set, *(range(600 + 40 * seed) for seed in range(10)))
    assert test_set.difference(lone, varied, 2).verdict == "unclear"
    assert test_set.difference(run_with(test_set, *[range(500)] * 10), varied, 2).verdict == "better"


@pytest.mark.parametrize(
    ("groups", "verdict"),
    [(None, "worse"), (np.arange(400) % 20, "worse"), (np.arange(400) // 20, "unclear"), (np.zeros(400), "unclear")],
    ids=["no groups", "a loss in every group", "all losses in two groups", "one group"],
)
def test_whole_groups_are_the_sample(groups, verdict):
    test_set = two_classes(400, groups)
    assert test_set.difference(run_with(test_set, range(40)), run_with(test_set, []), 2).verdict == verdict


def test_a_perfect_score_on_a_rare_class_is_not_trusted():
    labels = (np.arange(1000) < 4).astype(int)
    low = {}
    for metric in ("accuracy", "balanced_accuracy"):
        test_set = TestSet(metric, labels, 2)
        low[metric] = test_set.interval(run_with(test_set, [])).low
    # Four of four allow a recall of 40%, so a balanced accuracy of 70%.
    assert low["accuracy"] > 0.99 and low["balanced_accuracy"] <= 0.7


@pytest.mark.parametrize(
    ("name", "seeds", "examples"),
    [
        ("Two runs at 80%, seeds ±10", 5, 30),
        ("Two runs at 85%, seeds ±3 and ±0.1", 3, 1000),
        ("Two runs whose seeds agree", 3, 360),
        ("Six runs at 85%, seeds ±0.1 to ±5", 3, 360),
        ("Balanced accuracy, a class of 10%", 3, 360),
        ("Groups of ten alike examples", 5, 360),
    ],
)
@pytest.mark.slow
def test_equal_recipes_rarely_get_a_verdict(name, seeds, examples):
    assert simulation["verdict_rate"](simulation["EQUAL"][name].sized(seeds, examples), 2000) <= 0.06


def test_a_gap_of_one_point_is_found():
    world = replace(simulation["STEADY"], accuracy=(0.985, 0.975))
    assert simulation["verdict_rate"](world.sized(3, 10_000), 200) >= 0.9
