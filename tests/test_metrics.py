import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax
from sklearn import metrics as reference

from steadfit.metrics import Predictions
from steadfit.metrics.classes import ACCURACY, AVERAGE_PRECISION, LOG_LOSS, ROC_AUC
from steadfit.schema.processed import TargetSpec
from steadfit.tasks.classification.task import Classification

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:sklearn")


def likeliest(labels, log_probs, positive=1):
    return Predictions(labels, log_probs, log_probs.argmax(1), positive)


@st.composite
def cases(draw, classes=None):
    """Small enough for some classes to be absent from the labels, the predictions or both. Logits often tie."""
    classes, size = classes or draw(st.integers(2, 7)), draw(st.integers(2, 25))
    random = np.random.default_rng(draw(st.integers(0, 2**16)))
    return random.integers(classes, size=size), log_softmax(random.integers(-2, 3, (size, classes)) * 0.7, axis=1)


def all_scores(predictions, metric):
    classes = [str(index) for index in range(predictions.outputs.shape[1])]
    return Classification(TargetSpec(classes=classes)).scores(predictions, metric)


@given(cases())
def test_scores_agree_with_scikit_learn(case):
    labels, log_probs = case
    found = all_scores(likeliest(labels, log_probs), ACCURACY)
    predicted = log_probs.argmax(1)
    assert found["examples"] == len(labels)
    assert found["accuracy"] == pytest.approx(reference.accuracy_score(labels, predicted))
    assert found["balanced_accuracy"] == pytest.approx(reference.balanced_accuracy_score(labels, predicted))
    assert found["macro_f1"] == pytest.approx(reference.f1_score(labels, predicted, average="macro"))
    assert found["loss"] == pytest.approx(
        reference.log_loss(labels, np.exp(log_probs), labels=range(log_probs.shape[1]))
    )


@given(cases(classes=2))
def test_roc_auc_is_the_share_of_pairs_in_order(case):
    labels, log_probs = case
    found = all_scores(likeliest(labels, log_probs), ACCURACY)
    if len(set(labels)) == 1:
        assert "roc_auc" not in found
        return
    odds = log_probs[:, 1] - log_probs[:, 0]
    assert found["roc_auc"] == pytest.approx(np.mean(np.sign(odds[labels == 1, None] - odds[labels == 0])) / 2 + 0.5)


@given(st.integers(0, 10**6 - 1), st.floats(0, 1e6), st.floats(0, 50))
def test_one_more_right_answer_outweighs_any_loss_and_the_loss_breaks_ties(right, loss, other_loss):
    assert ACCURACY.merit((right + 1) / 10**6, loss) > ACCURACY.merit(right / 10**6, other_loss)
    assert ACCURACY.merit(right / 10**6, other_loss) > ACCURACY.merit(right / 10**6, other_loss + 0.01)


def test_a_saturated_model_keeps_a_finite_loss_and_its_ranking():
    log_probs = log_softmax(np.array([[0, 900.0], [0, 1000.0]]), axis=1)
    found = all_scores(likeliest(np.array([0, 1]), log_probs), ACCURACY)
    assert (found["loss"], found["roc_auc"]) == (450, 1)


def test_calibration_error_by_hand():
    # Three answers at 95% of which two are right, and one right at 55%.
    log_probs = np.log([[0.91, 0.09], [0.99, 0.01], [0.05, 0.95], [0.55, 0.45]])
    found = all_scores(likeliest(np.zeros(4, int), log_probs), ACCURACY)
    assert found["ece"] == pytest.approx(0.75 * (0.95 - 2 / 3) + 0.25 * 0.45)


def test_ranking_metrics_follow_the_positive_class_and_average_over_many():
    random = np.random.default_rng(0)
    labels, log_probs = np.arange(60) % 3, log_softmax(random.normal(size=(60, 3)), axis=1)
    assert ROC_AUC.score(likeliest(labels, log_probs)) == pytest.approx(
        reference.roc_auc_score(labels, np.exp(log_probs), multi_class="ovr")
    )
    assert AVERAGE_PRECISION.score(likeliest(labels, log_probs)) == pytest.approx(
        reference.average_precision_score(labels, log_probs)
    )
    pair = log_softmax(log_probs[:, :2], axis=1)
    expected = reference.average_precision_score(labels % 2, pair[:, 0], pos_label=0)
    assert AVERAGE_PRECISION.score(likeliest(labels % 2, pair, positive=0)) == pytest.approx(expected)


def test_a_lower_log_loss_is_the_better():
    assert LOG_LOSS.merit(0.2, 9) > LOG_LOSS.merit(0.3, 0)
