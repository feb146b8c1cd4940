import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax
from sklearn import metrics as reference
from sklearn.calibration import calibration_curve

from steadfit.report import scores

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:sklearn")


@st.composite
def cases(draw, classes=None):
    """Small enough for some classes to be absent from the labels, the predictions or both. Logits often tie."""
    classes, size = classes or draw(st.integers(2, 7)), draw(st.integers(2, 25))
    random = np.random.default_rng(draw(st.integers(0, 2**16)))
    return random.integers(classes, size=size), log_softmax(random.integers(-2, 3, (size, classes)) * 0.7, axis=1)


@given(cases())
def test_scores_agree_with_scikit_learn(case):
    labels, logs = case
    found = scores.all_scores(scores.Answers.of(labels, logs), logs.shape[1])
    predicted = logs.argmax(1)
    assert found["examples"] == len(labels)
    assert found["accuracy"] == pytest.approx(reference.accuracy_score(labels, predicted))
    assert found["balanced_accuracy"] == pytest.approx(reference.balanced_accuracy_score(labels, predicted))
    assert found["macro_f1"] == pytest.approx(reference.f1_score(labels, predicted, average="macro"))
    assert found["loss"] == pytest.approx(reference.log_loss(labels, np.exp(logs), labels=range(logs.shape[1])))


@given(cases())
def test_scores_by_class_agree_with_scikit_learn(case):
    labels, logs = case
    predicted, classes = logs.argmax(1), range(logs.shape[1])
    matrix = scores.confusion(labels, predicted, len(classes))
    np.testing.assert_array_equal(matrix, reference.confusion_matrix(labels, predicted, labels=classes))
    expected = reference.precision_recall_fscore_support(labels, predicted, labels=classes, zero_division=np.nan)
    np.testing.assert_allclose(scores.precision_recall_f1(matrix), expected[:3])


@given(cases(classes=2))
def test_two_class_curves_agree_with_scikit_learn(case):
    labels, logs = case
    answers = scores.Answers.of(labels, logs)
    found = scores.all_scores(answers, 2)
    if len(set(labels)) == 1:
        assert "roc_auc" not in found
        return
    assert found["roc_auc"] == pytest.approx(reference.roc_auc_score(labels, answers.margin))
    precision, recall, _ = reference.precision_recall_curve(labels, answers.margin)
    curve = scores.precision_recall_curve(labels == 1, answers.margin)
    np.testing.assert_allclose(curve, (precision[-2::-1], recall[-2::-1]))


def test_a_saturated_model_keeps_a_finite_loss_and_its_ranking():
    logs = log_softmax(np.array([[0, 900.0], [0, 1000.0]]), axis=1)
    found = scores.all_scores(scores.Answers.of(np.array([0, 1]), logs), 2)
    assert (found["loss"], found["roc_auc"]) == (450, 1)


def test_calibration_error_by_hand():
    # Three answers at 95% of which two are right, and one right at 55%.
    correct, confidence = np.array([True, True, False, True]), np.array([0.9 + 1e-9, 1.0, 0.95, 0.55])
    assert scores.calibration_error(correct, confidence) == pytest.approx(0.75 * (0.95 - 2 / 3) + 0.25 * 0.45)


def test_reliability_agrees_with_scikit_learn():
    random = np.random.default_rng(0)
    confidence = random.uniform(0.35, 1, 500)
    correct = random.random(500) < confidence**2
    claimed, achieved, counts = scores.reliability(correct, confidence)
    np.testing.assert_allclose((achieved, claimed), calibration_curve(correct, confidence, n_bins=10))
    assert counts.sum() == 500
