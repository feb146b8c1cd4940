import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from projects import long
from scipy import stats
from scipy.special import log_softmax

from steadfit.metrics import Metric, Predictions, jackknife
from steadfit.metrics.classes import ACCURACY, BALANCED_ACCURACY, CLASS_METRICS, LOG_LOSS
from steadfit.metrics.numbers import NUMBER_METRICS
from steadfit.statistics.intervals import Scored, TestSet, Variance
from steadfit.statistics.verdicts import PairwiseTests, is_at_chance
from steadfit.targets import Targets
from steadfit.tasks.interface import Constant

simulation = runpy.run_path(Path(__file__).parents[1] / "benchmarks" / "verdicts.py")


def run_with(test_set, *wrong_by_seed):
    """A run whose seeds are wrong on these examples."""
    predicted = np.tile(test_set.y, (len(wrong_by_seed), 1))
    for row, wrong in zip(predicted, wrong_by_seed, strict=True):
        row[list(wrong)] = 1 - row[list(wrong)]
    return test_set.score(predicted)


def difference(test_set, run, other, *rest):
    return PairwiseTests(test_set, {str(i): one for i, one in enumerate((run, other, *rest))}).difference("0", "1")


def two_classes(size, groups=None):
    return TestSet(ACCURACY, Targets.of("classes", np.arange(size) % 2, groups))


@st.composite
def comparisons(draw):
    """A test set, and the log-probabilities of two runs. They often tie."""
    random, metric = (
        np.random.default_rng(draw(st.integers(0, 2**16))),
        draw(st.sampled_from([*CLASS_METRICS, *NUMBER_METRICS])),
    )
    size, classes = draw(st.integers(1, 20)), draw(st.integers(2, 5))
    labels = random.integers(classes, size=size)
    if metric.ranking:  # these need each class, also with an example left out
        labels = np.r_[labels, np.arange(2 * classes) // 2]
    groups = random.integers(6, size=len(labels)) if draw(st.booleans()) else None
    test_set = TestSet(
        metric,
        Targets.of("numbers" if metric.relative else "classes", labels, groups),
        random.integers(draw(st.integers(1, 3)), size=len(labels)),
    )
    skill = draw(st.sampled_from([0, 1, 9])) * np.eye(classes)[labels]
    noise = [random.integers(3, size=(draw(st.integers(1, 4)), len(labels), classes)) for _ in range(2)]
    return test_set, *(log_softmax(skill + drawn, axis=2) for drawn in noise)


@settings(max_examples=150)
@given(comparisons())
def test_the_fast_jackknife_equals_scoring_each_subset(comparison):
    test_set, log_probs, _ = comparison
    scored, by_example = test_set.score(log_probs.argmax(2), log_probs), test_set.metric.ranking
    groups = test_set.examples if by_example else test_set.groups
    if groups.max() > 0:
        subsets = [groups != group for group in range(groups.max() + 1)]
        seeds = [(of_seed, of_seed.argmax(1)) for of_seed in log_probs]
        metric, labels = test_set.metric, test_set.y
        plain = [
            np.mean(
                [
                    metric.score(Predictions(labels[kept], of_seed[kept], predicted[kept]))
                    for of_seed, predicted in seeds
                ]
            )
            for kept in subsets
        ]
        fast = scored.without_example if by_example else scored.without_group
        np.testing.assert_allclose(np.sort(fast), np.sort(plain), atol=1e-12)


@given(comparisons())
def test_intervals_have_width_agree_with_verdicts_and_imply_no_impossible_score(comparison):
    test_set, *runs = comparison
    one, other = (test_set.score(log_probs.argmax(2), log_probs) for log_probs in runs)
    interval, gap, back = test_set.interval(one), difference(test_set, one, other), difference(test_set, other, one)
    highest, theirs = test_set.metric.bounds[1] + 1e-12, other.by_seed.mean()
    lowest = test_set.metric.bounds[0]
    assert lowest <= interval.low <= interval.value <= interval.high <= highest
    assert lowest <= theirs + gap.low <= theirs + gap.value <= theirs + gap.high + 1e-12
    if not (test_set.metric.relative and interval.value == test_set.metric.best):  # no error, so no unit for a width
        assert interval.low < interval.high and gap.low < gap.high
    assert theirs + gap.high <= highest
    assert (gap.verdict == "unclear") == (gap.low <= 0 <= gap.high) or test_set.group_count < 2
    assert {gap.verdict, back.verdict} in ({"unclear"}, {"better", "worse"})


def test_a_higher_log_loss_is_worse():
    test_set = TestSet(LOG_LOSS, Targets.of("classes", labels := np.arange(200) % 2))
    sure, unsure = (np.log(np.where(np.eye(2)[labels], chance, 1 - chance))[None] for chance in (0.9, 0.6))
    gap = difference(test_set, *(test_set.score(log_probs.argmax(2), log_probs) for log_probs in (unsure, sure)))
    assert (gap.value, gap.verdict) == (pytest.approx(np.log(0.9 / 0.6)), "worse")


def test_equal_runs_make_the_rule_stricter_and_clear_gaps_do_not():
    test_set = two_classes(1000)
    ours, theirs = run_with(test_set, range(7)), run_with(test_set, [])
    assert difference(test_set, ours, theirs).verdict == "worse"
    assert difference(test_set, ours, theirs, *[run_with(test_set, range(3))] * 6).verdict == "unclear"
    far_apart = [run_with(test_set, range(100 * step)) for step in range(1, 7)]
    assert difference(test_set, ours, theirs, *far_apart).verdict == "worse"


def test_folds_add_degrees_of_freedom_to_the_seeds_variance():
    labels = np.arange(1000) % 2
    predicted = np.tile(labels, (3, 1))
    for fold in range(5):
        for seed in range(3):  # each fold has one model at 100%, one at 90% and one at 80%
            predicted[seed, 200 * fold :][: 20 * ((seed + fold) % 3)] ^= 1
    found = (
        TestSet(ACCURACY, Targets.of("classes", labels), folds=np.arange(1000) // 200).score(predicted).seed_variance
    )
    assert found == pytest.approx((5 * (0.1 / 5) ** 2, 10), rel=0.01)


def test_an_unclear_verdict_says_what_would_settle_it():
    test_set = two_classes(10_000)
    steady = run_with(test_set, *[range(1000)] * 3)
    varied = [range(1000), range(1200), range(1400)]
    seeds, folds = difference(test_set, run_with(test_set, *varied), steady).advice
    assert not folds and 3 <= seeds <= 10
    assert difference(test_set, run_with(test_set, *varied * (1 + seeds // 3)), steady).verdict == "worse"

    def noisy_gap(size, testable=0):
        test_set = two_classes(size)
        wrong = {"a": range(size // 10), "b": range(size // 10, size // 10 + size // 12)}
        return PairwiseTests(test_set, {run: run_with(test_set, wrong[run]) for run in wrong}, testable).difference(
            "a", "b"
        )

    assert noisy_gap(1500).advice is noisy_gap(1500, testable=3000).advice is None  # no more data is asked for
    assert noisy_gap(1500, testable=7500).advice == (0, True) and noisy_gap(7500).verdict == "worse"


def test_too_small_to_matter_is_said_of_the_whole_interval():
    for size, negligible in ((400, False), (40_000, True)):
        test_set = two_classes(size)
        gap = difference(
            test_set, run_with(test_set, range(size // 10)), run_with(test_set, range(size // 10, size // 5))
        )
        assert (gap.value, gap.negligible, gap.high < 0.01) == (0, negligible, negligible)


@pytest.mark.parametrize("wrong", [0, 3, 30])
def test_seeds_that_agree_get_the_exact_binomial_interval(wrong):
    test_set = two_classes(30)
    interval = test_set.interval(run_with(test_set, *[range(wrong)] * 3))
    assert (interval.low, interval.high) == pytest.approx(stats.binomtest(30 - wrong, 30).proportion_ci(), abs=0.006)


def test_with_endless_examples_and_equal_spread_the_difference_is_welchs():
    test_set, ours, theirs = two_classes(10**6), np.array([0.71, 0.75, 0.72]), np.array([0.64, 0.67, 0.63])
    runs = (Scored(scores, np.zeros(2), np.zeros(2), Variance(scores.var(ddof=1), 2)) for scores in (ours, theirs))
    gap = difference(test_set, *runs)
    assert (gap.low, gap.high) == pytest.approx(stats.ttest_ind(ours, theirs, equal_var=False).confidence_interval())


@pytest.mark.parametrize(("losses", "verdict"), [(0, "unclear"), (5, "unclear"), (6, "worse")])
def test_few_disagreements_are_judged_as_by_the_sign_test(losses, verdict):
    test_set = two_classes(30)
    gap = difference(test_set, run_with(test_set, range(losses)), run_with(test_set, []))
    assert gap.verdict == verdict
    assert gap.low < gap.value - 0.075


def test_pairing_finds_a_gap_that_separate_intervals_hide():
    test_set = two_classes(1000)
    ours, theirs = run_with(test_set, range(200)), run_with(test_set, range(215))
    assert test_set.interval(ours).low < theirs.by_seed[0]
    assert difference(test_set, ours, theirs).verdict == "better"


def test_a_lone_seed_borrows_the_other_runs_spread():
    test_set = two_classes(10_000)
    lone, varied = run_with(test_set, range(500)), run_with(test_set, *(range(600 + 40 * seed) for seed in range(10)))
    assert difference(test_set, lone, varied).verdict == "unclear"
    assert difference(test_set, run_with(test_set, *[range(500)] * 10), varied).verdict == "better"


@pytest.mark.parametrize(
    ("groups", "verdict"),
    [(None, "worse"), (np.arange(400) % 20, "worse"), (np.arange(400) // 20, "unclear"), (np.zeros(400), "unclear")],
    ids=["no groups", "a loss in every group", "all losses in two groups", "one group"],
)
def test_whole_groups_are_the_sample(groups, verdict):
    test_set = two_classes(400, groups)
    assert difference(test_set, run_with(test_set, range(40)), run_with(test_set, [])).verdict == verdict


@pytest.mark.parametrize(("wrong", "expected"), [((20, 250), False), ((490, 500), True)])
def test_seeds_that_differ_widely_are_not_at_chance_if_both_are_far_above_it(wrong, expected):
    test_set, constant = two_classes(1000), Constant(np.log([0.5, 0.5]), 0, "a")
    predicted = np.array([test_set.y ^ (np.arange(1000) < count) for count in wrong])
    run, log_probs = test_set.score(predicted), log_softmax(np.eye(2)[predicted], axis=2)
    assert test_set.interval(run).low < 0.5  # two seeds say little of a third
    assert is_at_chance(test_set, run, constant, log_probs) == expected


def test_a_perfect_score_on_a_rare_class_is_not_trusted():
    labels = (np.arange(1000) < 4).astype(int)
    low = {}
    for metric in (ACCURACY, BALANCED_ACCURACY):
        test_set = TestSet(metric, Targets.of("classes", labels))
        low[metric] = test_set.interval(run_with(test_set, [])).low
    # Four of four allow a recall of 40%, so a balanced accuracy of 70%.
    assert low[ACCURACY] > 0.99 and low[BALANCED_ACCURACY] <= 0.7


@pytest.mark.parametrize(
    ("name", "seeds", "examples"),
    [
        long("Two runs at 80%, seeds ±10", 5, 30),
        ("Two runs at 85%, seeds ±3 and ±0.1", 3, 1000),
        long("Two runs whose seeds agree", 3, 360),
        long("Six runs at 85%, seeds ±0.1 to ±5", 3, 360),
        long("Balanced accuracy, a class of 10%", 3, 360),
        ("Groups of ten alike examples", 5, 360),
        long("Five folds, models ±3 and ±0.1", 3, 1000),
    ],
)
@pytest.mark.slow
def test_equal_recipes_rarely_get_a_verdict(name, seeds, examples):
    assert simulation["verdict_rate"](simulation["EQUAL"][name].sized(seeds, examples), 2000) <= 0.06


def test_a_gap_of_one_point_is_found():
    world = replace(simulation["STEADY"], accuracy=(0.985, 0.975))
    assert simulation["verdict_rate"](world.sized(3, 10_000), 200) >= 0.9


def test_the_classics_are_told_apart():
    found, wrong = simulation["power_and_error"](next(iter(simulation["UNEQUAL"].values())), 10)
    assert found >= 0.95 and wrong <= 0.05


def test_a_log_loss_on_one_group_is_not_trusted():
    test_set = TestSet(LOG_LOSS, Targets("classes", np.arange(500) % 2, np.zeros(500, int)))
    log_probs = log_softmax(np.random.default_rng(0).normal(size=(2, 1, 500, 2)), axis=-1)
    run, other = (test_set.score(of_run.argmax(-1), of_run) for of_run in log_probs)
    interval = test_set.interval(run)
    assert interval.low == 0
    assert interval.high > 10
    assert difference(test_set, run, other).high > 10


def test_a_metric_without_an_upper_bound_is_minimised_and_never_clipped_to_a_share():
    def errors(answers):
        return np.abs(answers.predicted - answers.targets)

    def without(answers, groups):
        return jackknife.mean_without(groups, errors(answers), answers.scaled_weights)

    metric = Metric("error", "error", lambda answers: errors(answers).mean(), without, best=0, worst=np.inf)
    random = np.random.default_rng(0)
    test_set = TestSet(metric, Targets.of("numbers", random.normal(1000, 300, 400)))
    close, far = (test_set.score(test_set.y + random.normal(0, spread, (3, 400))) for spread in (50, 100))
    band, gap = test_set.interval(close), difference(test_set, close, far)
    assert 30 < band.low < 50 * (2 / np.pi) ** 0.5 < band.high < 50
    assert gap.verdict == "better" and -55 < gap.low < gap.high < -25
    assert metric.merit(40, 0) > metric.merit(80, 0)
