"""A grid's effects, on simulated answers whose truth is known."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from steadfit.metrics.classes import ACCURACY
from steadfit.schema.grid import Factor
from steadfit.statistics import intervals
from steadfit.statistics.effects import Effects
from steadfit.statistics.verdicts import PairedGap, PairwiseTests, judged_together
from steadfit.targets import Targets

FACTORS = [Factor(name="activation", values=["relu", "tanh", "sigmoid"]), Factor(name="norm", values=[False, True])]


def simulated(accuracies, examples=3000, seed=0):
    """Each cell's three seeds are right on the easier examples, with luck of their own on a tenth. None diverged."""
    random = np.random.default_rng(seed)
    test_set = intervals.TestSet(ACCURACY, Targets.of("classes", np.ones(examples, int)))
    difficulty = random.random(examples)
    cells = []
    for accuracy in accuracies:
        lucky = np.where(random.random((3, examples)) < 0.1, random.random((3, examples)), difficulty)
        cells.append(accuracy and test_set.seed_scores((lucky < accuracy).astype(int)))
    return test_set, cells


def effects_of(accuracies, factors=FACTORS, **options):
    test_set, cells = simulated(accuracies, **options)
    return Effects(test_set, factors, cells)


@given(st.lists(st.integers(1, 3), min_size=1, max_size=3), st.integers(0, 1000))
def test_an_effect_is_the_difference_of_two_means(sizes, seed):
    factors = [Factor(name=str(axis), values=[*range(size)]) for axis, size in enumerate(sizes)]
    found = effects_of(np.random.default_rng(seed).uniform(0.5, 0.9, np.prod(sizes)), factors, examples=50)
    scores = dict(zip(product(*map(range, sizes)), (cell.scores.mean() for cell in found.cells), strict=True))
    effects = found.main()
    assert len(effects) == sum(sizes) - len(sizes)
    for effect in effects:
        ours, first = (
            np.mean([s for key, s in scores.items() if key[int(effect.factor)] == v]) for v in (effect.value, 0)
        )
        difference = effect.difference
        assert difference.value == pytest.approx(ours - first)
        assert (difference.verdict == "unclear") == (difference.low <= 0 <= difference.high)


def test_two_cells_are_compared_as_two_runs_are_but_at_a_stricter_level():
    test_set, cells = simulated([0.8, 0.83])
    runs = PairwiseTests(test_set, dict(zip("ab", map(test_set.over_seeds, cells), strict=True)))
    (effect,) = Effects(test_set, FACTORS[1:], cells).main()
    ours, theirs = effect.difference, runs.difference("b", "a")
    assert (ours.value, ours.verdict) == (theirs.value, "better")
    assert 1 < (ours.high - ours.low) / (theirs.high - theirs.low) < 1.25


def test_an_effect_that_depends_on_another_factor_is_found_and_an_even_one_is_not():
    (found,) = effects_of([0.9, 0.9, 0.9, 0.9, 0.8, 0.9]).interactions()
    assert (found.factor, found.value, found.against, found.other) == ("norm", True, False, "activation")
    assert [(level, gap.verdict) for level, gap in found.at] == [
        ("relu", "unclear"),
        ("tanh", "unclear"),
        ("sigmoid", "better"),
    ]
    even = effects_of([0.85, 0.9, 0.8, 0.85, 0.7, 0.75])
    assert [effect.difference.verdict for effect in even.main()] == ["worse", "worse", "better"]
    assert not even.interactions()


def test_a_cell_that_diverged_takes_its_partner_out_of_the_mean():
    tanh, sigmoid, norm = effects_of([0.9, 0.9, None, None, 0.5, None]).main()
    assert tanh.difference is None
    assert sigmoid.difference.value == pytest.approx(-0.4, abs=0.03) and sigmoid.left_out == 1
    assert norm.difference.verdict == "unclear" and norm.left_out == 2
    relu, sigmoid, _ = effects_of([None, None, 0.9, 0.9, 0.8, 0.8]).main()
    assert (relu.value, relu.difference, sigmoid.against) == ("relu", None, "tanh")


def test_a_factor_that_changes_nothing_adds_no_certainty():
    test_set, (first, second) = simulated([0.8, 0.81])
    alone, repeated = (
        Effects(test_set, [FACTORS[1], Factor(name="idle", values=[*range(n)])], [first] * n + [second] * n).main()[0]
        for n in (1, 5)
    )
    assert repeated.difference.high - repeated.difference.low >= alone.difference.high - alone.difference.low


def test_few_grids_of_equal_cells_get_any_verdict():
    false = 0
    for seed in range(200):
        found = effects_of([0.85] * 6, examples=400, seed=seed)
        false += bool(found.interactions()) or any(effect.difference.verdict != "unclear" for effect in found.main())
    assert false <= 10


@given(st.lists(st.floats(0.78, 0.84), min_size=1, max_size=6))
def test_verdicts_together_are_holms(accuracies):
    test_set, cells = simulated([0.8, *accuracies])
    first, *others = map(test_set.over_seeds, cells)
    gaps = [PairedGap(test_set, other, first) for other in others]
    p_values = np.array([gap.p_value() for gap in gaps])
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(p_values[order] * np.arange(len(gaps), 0, -1))
    found = np.array([difference.verdict != "unclear" for difference in judged_together(gaps)])
    assert found[order].tolist() == (adjusted < 0.05).tolist()
