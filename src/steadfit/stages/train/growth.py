"""Fits a quick model again on a half, a quarter and so on of its training examples, and scores each on validation."""

import math

import numpy as np

from steadfit.errors import UserError
from steadfit.inputs.batch import Arrays
from steadfit.metrics import Metric, Predictions, jackknife
from steadfit.models.calibration import INTERVALS, calibrated
from steadfit.models.folds import Folds
from steadfit.models.frozen.scorer import views_of
from steadfit.models.interface import Estimator
from steadfit.models.probe import ProbeEstimator
from steadfit.models.registry import loaded
from steadfit.models.shares import Subset, places, units_of
from steadfit.models.trained.weights import DECISION
from steadfit.networks.monitor import Monitor
from steadfit.schema.model import Growth
from steadfit.schema.run import RunSettings
from steadfit.tasks.registry import stored_targets

SHARES = (1 / 8, 1 / 4, 1 / 2)
FEWEST = 12  # training examples in the smallest share
DRAWS = 5  # the most times that the shares are drawn at random. Each draw takes the next fold.
BUDGET = 5  # seconds, by `rough_seconds`
# The seconds that one tree, or one output of a linear model, takes: a fixed part, and a part for each training value.
COSTS = {"probe": (0, 1.5e-7), "logistic": (0, 1.5e-7), "boosting": (1.6e-3, 6e-9), "forest": (4e-3, 3e-8)}

# These two constants were chosen on the validation examples of tables that the benchmark does not use.
SLOWING = 0.1  # each doubling takes about 2 ** -SLOWING as large a share off the error as the one before
BEND = 0.7  # a curve may flatten or steepen, and so miss the forecast gain by this share of it


def growth(estimator: Estimator, folds: Folds, settings: RunSettings, by_fold: list[Arrays]) -> Growth | None:
    """Returns how the score grows with the training examples, or None if the model is too slow or has too few.

    `by_fold` has the finished models of the first seed.
    """
    store, task = folds.store, folds.task
    draws = int(min(DRAWS, BUDGET // rough_seconds(estimator.of(0), folds, by_fold[0])))
    if not draws or SHARES[0] * len(store.rows("train")) < FEWEST:
        return None
    units = units_of(store)
    counts, answers, rows = [], [], []
    for draw in range(draws):
        number = draw % len(folds)
        fold, whole = folds[number], by_fold[number]
        place = places(store, number, units, draw)
        counts.append([np.sum(place < share) for share in (*SHARES, 1)])
        if not np.diff(counts[-1]).all():  # a few large groups cannot be cut so finely
            return None
        try:
            by_share = [
                _refit(estimator.of(number), folds, settings, number, place >= share, whole) for share in SHARES
            ]
        except UserError:  # as when no column varies among so few
            return None
        outputs = task.activate(fold.outputs(loaded(estimator, folds, fold, whole).outputs, fold.val_rows))
        by_share.append((outputs, whole[DECISION]))
        val = stored_targets(store, fold.val_rows)
        answers.append([task.predictions(val, outputs, decision) for outputs, decision in by_share])
        rows.append(fold.val_rows)
    pooled = [_pooled(of_share) for of_share in zip(*answers, strict=True)]
    groups = np.unique(units[np.concatenate(rows)], return_inverse=True)[1]
    return forecast(folds.measure, np.mean(counts, axis=0), pooled, groups) if groups.any() else None


def rough_seconds(estimator: Estimator, folds: Folds, arrays: Arrays) -> float:
    """Estimates one draw's time on one core. It goes by sizes and not by the clock, so that reruns are identical."""
    if estimator.spec.kind not in COSTS:
        return np.inf
    store, fold, width = folds.store, folds[0], folds.task.width
    features = estimator.width if isinstance(estimator, ProbeEstimator) else fold.x[0].size
    each, per_value = COSTS[estimator.spec.kind]
    seconds = len(arrays.get("splits", range(width))) * (each + per_value * len(fold.train_rows) * features)
    if width == 1 and not each:  # ridge regression solves one equation for each feature
        seconds += (features / 1000) ** 3
    if not fold.has_pixels:  # a table is encoded anew for each share
        seconds += features * (2e-3 + 1e-7 * len(store.y))
    for view in views_of(folds.inputs[0], folds.frozen):  # and so are its texts and images
        seconds += 0.2 + (len(fold.train_rows) / 3000) ** 2 + 1e-4 * len(store.y)
        seconds += 0 if view.extractor else 2e-6 * store.cells[view.column].str.len().sum()
    return seconds


def _refit(
    estimator: Estimator, folds: Folds, settings: RunSettings, number: int, left_out: np.ndarray, whole: Arrays
) -> tuple[np.ndarray, np.ndarray]:
    """Fits again without the training examples in `left_out`. Returns the validation outputs and the decision."""
    splits = folds.store.folds[[number]]
    splits[0, folds.store.rows("train", number)[left_out]] = -1
    smaller = Folds(Subset.of(folds.store, splits), settings, folds.frozen)
    fold, task = smaller[0], folds.task
    raw = calibrated(estimator.on(smaller).fit(fold, settings.seeds[0], Monitor()), task, fold.val).val_outputs
    outputs = task.activate(raw.clip(*whole.get(INTERVALS + "bounds", (-np.inf, np.inf))))
    return outputs, task.fit_decision(folds.metric, outputs, fold.val, fold.train)


def _pooled(parts: tuple[Predictions, ...]) -> Predictions:
    *arrays, positive, weights = zip(*parts, strict=True)
    joined = None if weights[0] is None else np.concatenate(weights)
    return Predictions._make([*map(np.concatenate, arrays), positive[0], joined])


def forecast(metric: Metric, examples: np.ndarray, answers: list[Predictions], groups: np.ndarray) -> Growth | None:
    """Returns what twice as many training examples would add to the score.

    `answers` are for the same validation examples, in those `groups`, at each number of training `examples`.
    The error, which is the distance from the best score, falls almost as a power of that number. So this fits a line
    to its logarithm, where larger numbers weigh more. None if there is no error left to see.
    """
    scores = np.array([*map(metric.score, answers)])
    errors = np.abs(scores - metric.best)
    if not (errors[-1] > 0 and np.isfinite(errors).all()):
        return None
    errors = errors.clip(min=errors[-1] / 2)
    x = (examples / examples[-1]) ** -SLOWING
    centred = x - np.average(x, weights=examples)
    # The line's fall over the next doubling is a weighted sum of the logarithms.
    weights = (1 - 2**-SLOWING) * examples * centred / (examples @ centred**2)
    fall = max(0, weights @ np.log(errors))
    sampling = jackknife.variance((weights / errors) @ np.array([metric.without(each, groups) for each in answers]))
    margin = math.hypot(BEND * fall, 2 * math.sqrt(sampling))
    gain, low, high = (errors[-1] * (1 - math.exp(-drop)) for drop in (fall, max(0, fall - margin), fall + margin))
    return Growth(examples=examples.round().tolist(), scores=scores.tolist(), gain=gain, low=low, high=high)
