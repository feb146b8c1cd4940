"""The sentence that starts each page, with figures that are worked out by hand."""

from types import SimpleNamespace

import numpy as np
import pytest

from steadfit.explain.pushes import Word
from steadfit.metrics import Predictions
from steadfit.report.plain_words import about, in_plain_words
from steadfit.report.reasons import marked
from steadfit.schema.inputs import ColumnFormat
from steadfit.schema.processed import Labelling
from steadfit.targets import Targets
from steadfit.tasks.interface import Constant
from steadfit.tasks.registry import TASKS, find_metric

FORMS = {"rmse": "numbers", "micro_f1": "labels"}


def sentence(metric, y, predicted, constant, classes=("No", "Yes"), unit="", weights=None):
    y, labelling = np.array(y), Labelling(target="it")
    model = SimpleNamespace(
        measure=find_metric(metric), classes=classes, labelling=labelling, target_format=ColumnFormat(unit=unit)
    )
    seed = Predictions(y, None, np.array(predicted), weights=weights)
    return in_plain_words(model, [seed], Constant(None, *constant), Targets.of(FORMS.get(metric, "classes"), y))


def test_two_classes_are_told_by_what_the_metric_cares_about():
    y, predicted = np.repeat([1, 1, 0, 0], [20, 5, 20, 55]), np.repeat([1, 0, 1, 0], [20, 5, 20, 55])
    assert sentence("precision_at_recall_0.8", y, predicted, (0, "No")) == (
        "It finds 80 in 100 “Yes”. Of those that it flags, 50 in 100 are right, where guessing gets 25 in 100."
    )
    assert about("run", sentence("accuracy", y, predicted, (0, "No"), weights=1.0 + 2 * y)) == (
        "run is right about “it” for 77 in 100 examples, where always answering “No” gets 50 in 100."
    )
    assert sentence("roc_auc", y, 0 * y, (0, "No")).startswith("It never answers “Yes”")


def test_a_share_is_never_rounded_to_all_or_none():
    y = np.arange(3000) % 3
    assert "999 in 1,000 examples" in sentence("accuracy", y, np.r_[1, 2, 0, y[3:]], (0, "a"), "abc")
    assert "recognises 100 in 100 examples of the average class, where guessing gets 33 in 100" in sentence(
        "balanced_accuracy", y, y, (0, "a"), "abc"
    )


@pytest.mark.parametrize(
    ("unit", "scale", "expected"),
    [
        (
            "€",
            1000,
            "20,000 € (10%) half of the time, where always guessing the usual 200,000 € gets it to within 100,000 €.",
        ),
        ("%", 0.001, "2 points half of the time, where always guessing the usual 20% gets it to within 10 points."),
    ],
)
def test_a_number_is_told_in_its_unit(unit, scale, expected):
    y = scale * np.array([50, 100, 200, 300, 900.0])
    assert sentence("rmse", y, 1.1 * y, (y.mean(), ""), unit=unit) == f"It gets “it” to within {expected}"


def test_the_usual_value_is_as_exact_as_its_error():
    y = 123_456 + 20 * np.arange(-2.0, 3)
    assert "the usual 123,460 gets it to within 20." in sentence("rmse", y, y + 1, (y.mean(), ""))


def test_mostly_empty_claims_are_told_by_what_the_highest_predictions_hold():
    y, predicted = np.r_[np.zeros(8), 100, 300], np.r_[np.full(7, 10), 90, 50, 200]
    assert "a fifth of the examples that hold 75% of all “it”" in sentence("rmse", y, predicted, (40, ""))


def test_labels_are_told_by_those_found_and_those_right():
    y, predicted = [[1, 1], [1, 0], [1, 0], [0, 0]], np.array([[1, 0], [1, 1], [0, 1], [0, 1]])
    assert sentence("micro_f1", y, predicted, ([1, 0], "a")) == (
        "It finds 50 in 100 true labels, and 40 in 100 of those that it gives are right. "
        "Always answering “a” finds 75 in 100, with 75 in 100 right."
    )


@pytest.mark.parametrize("task", TASKS.values())
def test_every_metric_is_explained(task):
    assert all(metric.meaning for metric in task.metrics)


def test_the_strongest_word_against_is_marked_beside_a_far_stronger_one_for():
    words = [Word("t", "joy", 0, 5.0), Word("t", "so", 4, 0.5), Word("t", "not", 7, -0.6)]
    assert [text for text, share in marked("joy so not", words) if share] == ["joy", "not"]
