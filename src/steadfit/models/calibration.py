"""The two wrappers that validation puts around a fitted model: calibration, and intervals for a number.

Calibration scales and shifts the outputs, so that probabilities mean frequencies, or into the target's units.

An interval comes from a model of the error's *size*. That has two factors: a smooth curve in the prediction, and for a
table a few small trees on the inputs. The validation errors, each divided by its size, then say how many sizes to go
down and up. This is split conformal prediction, so it holds its share of new examples however wrong the sizes are.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from steadfit.graph import DOUBLE, Graph
from steadfit.imports import scipy
from steadfit.inputs.batch import Arrays, under
from steadfit.models.boosting import fit_boosting
from steadfit.models.flat import Rows
from steadfit.models.folds import Fold, Folds
from steadfit.models.interface import Fitted, Model, prefixed
from steadfit.models.trees import Trees
from steadfit.targets import Targets
from steadfit.tasks.interface import Calibration, Task
from steadfit.weighting import quantile

CALIBRATION, INTERVALS, TREES = "calibration/", "intervals/", "trees/"  # prefixes of arrays
SAMPLE_ROWS, SAMPLE_VALUES = 10_000, 2_000_000  # the most training rows, and values in them, that teach the sizes
FEWEST_ROWS = 60  # training rows, below which the sizes get no trees
STAND_IN_FOLDS = 3
# Boosting's settings for a stand-in of the model, and for the trees of the sizes.
QUICK: dict[str, Any] = {"patience": 15, "min_leaf": 5, "features": 0.5, "subsample": 0.8, "l2": 1.0}
STAND_IN = QUICK | {"rounds": 150, "lr": 0.12, "leaves": 16}
SIZES = QUICK | {"rounds": 150, "lr": 0.05, "leaves": 6, "min_leaf": 20}
CURVE_PENALTY = 10  # holds the curve flat where there are few errors
UNBOUNDED = 1e300  # in place of infinity. The sum of several is still finite.
PILE_UP = 0.01  # if this share of the targets has the lowest or the highest value, none is taken to lie beyond it
SHARE_ROWS = 10  # so many targets just under 1 or 100 show that the target is a share


def calibrated(fitted: Fitted, task: Task, val: Targets) -> Fitted:
    calibration = fitted.decoding or task.calibrate(fitted.val_outputs, val, fitted.logit_correction)
    arrays = {name: array for name, array in calibration._asdict().items() if array is not None}
    return replace(
        fitted,
        arrays=fitted.arrays | prefixed(CALIBRATION, arrays),
        decoding=None,
        val_outputs=calibration.apply(fitted.val_outputs),
        sample_outputs=None if fitted.sample_outputs is None else calibration.apply(fitted.sample_outputs),
        record=fitted.record | {"temperature": 1 if fitted.decoding else float(1 / np.median(calibration.scale))},
    )


@dataclass(frozen=True)
class Calibrated(Model):
    model: Model
    calibration: Calibration
    dtype: np.dtype  # of its ONNX nodes. float32 is too coarse for a large number with small differences.

    def outputs(self, x: np.ndarray) -> np.ndarray:
        return self.calibration.apply(self.model.outputs(x))

    def outputs_and_features(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        raw, features = self.model.outputs_and_features(x)
        return self.calibration.apply(raw), features

    def first_layer(self) -> np.ndarray | None:
        return self.model.first_layer()

    def add_to(self, graph: Graph, x: str) -> str:
        scale, shift, offset, ceiling = (None if part is None else part.astype(self.dtype) for part in self.calibration)
        raw = self.model.add_to(graph, x)
        raw = raw if self.dtype == np.float32 else graph.add("Cast", raw, to=DOUBLE)
        scaled = graph.add("Mul", graph.add("Add", raw, shift), scale)  # type: ignore[arg-type]
        if offset is None or ceiling is None:
            return scaled
        return graph.add("Sub", graph.add("Exp", graph.add("Min", scaled, ceiling)), offset)


@dataclass(frozen=True)
class WithIntervals(Model):
    """Its outputs are (n, 3): the prediction, `low` and `high`."""

    model: Model
    arrays: Arrays

    @cached_property
    def trees(self) -> Trees | None:
        arrays = under(TREES, self.arrays)
        return Trees(False, 1, **arrays) if arrays else None

    def outputs(self, x: np.ndarray) -> np.ndarray:
        return self._widened(x, self.model.outputs(x))

    def outputs_and_features(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        predicted, features = self.model.outputs_and_features(x)
        return self._widened(x, predicted), features

    def first_layer(self) -> np.ndarray | None:
        return self.model.first_layer()

    def sizes(self, x: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        logarithm = _powers(predicted, self.arrays["placing"]) @ self.arrays["curve"]
        return np.exp(logarithm + self.trees.outputs(x) if self.trees else logarithm)

    def _widened(self, x: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        predicted = predicted.clip(*self.arrays["bounds"])
        return (predicted + self.sizes(x, predicted) * self.arrays["steps"]).clip(*self.arrays["bounds"])

    def add_to(self, graph: Graph, x: str) -> str:
        centre, spread, first, last = self.arrays["placing"].tolist()
        bounds = self.arrays["bounds"].tolist()
        predicted = graph.add("Clip", self.model.add_to(graph, x), *bounds)
        near = graph.add("Div", graph.add("Sub", graph.add("Clip", predicted, first, last), centre), spread)
        place = graph.add("Cast", graph.add("Asinh", graph.as_float(near)), to=DOUBLE)
        constant, linear, square = self.arrays["curve"][:, 0].tolist()
        slope = graph.add("Add", graph.add("Mul", place, square), linear)
        logarithm = graph.add("Add", graph.add("Mul", slope, place), constant)
        if self.trees:
            logarithm = graph.add("Add", logarithm, graph.add("Cast", self.trees.add_to(graph, x), to=DOUBLE))
        steps = graph.add("Mul", graph.add("Exp", logarithm), self.arrays["steps"])
        return graph.add("Clip", graph.add("Add", predicted, steps), *bounds)


def fit_intervals(model: Model, fold: Fold, on_val: np.ndarray, coverage: float, seed: int, unit: str) -> WithIntervals:
    """`on_val` is the model's outputs for the validation examples, and `unit` is written beside the targets."""
    y_val = fold.y[fold.val_rows]
    bounds = _bounds(fold.y[np.r_[fold.train_rows, fold.val_rows]], unit)
    on_val = on_val.clip(*bounds)
    has_trees = not fold.has_pixels and len(fold.train_rows) >= FEWEST_ROWS
    if has_trees:
        count = min(SAMPLE_ROWS, max(1000, SAMPLE_VALUES // fold.x.shape[1]))
        rows = np.random.default_rng(seed).permutation(fold.train_rows)[:count]
        x, y = fold.x[rows], fold.y[rows]
        # The model has seen these rows, so its errors on them are too small. A stand-in that has not seen them errs
        # too little only where the model is the weaker one. So the larger error counts.
        predicted = _held_out_answers(x, y, seed)
        errors = np.maximum(np.abs(predicted[:, 0] - y), np.abs(fold.outputs(model.outputs, rows)[:, 0] - y))
    else:
        predicted = on_val
        errors = np.abs(on_val[:, 0] - y_val)
    errors = errors + (errors.mean() or np.ptp(fold.y[fold.train_rows]) * 1e-9) / 20  # so that no size is zero

    first, low, centre, high, last = np.quantile(predicted, [0.01, 0.25, 0.5, 0.75, 0.99])
    placing = np.array([centre, high - low or last - first or 1, first, last])
    powers = _powers(predicted, placing)
    arrays = {"bounds": bounds, "placing": placing, "curve": _curve(powers, errors)}
    if has_trees:
        rest = errors / np.exp(powers @ arrays["curve"])[:, 0]  # the factor that the curve leaves unexplained
        cut = len(x) // 5
        splits = Rows(x[cut:], rest[cut:], x[:cut], rest[:cut], 1, loss="gamma")
        arrays |= prefixed(TREES, fit_boosting(splits, seed, **SIZES))
    sizes = WithIntervals(model, arrays).sizes(fold.x[fold.val_rows] if has_trees else on_val, on_val)
    return WithIntervals(model, arrays | {"steps": _steps((y_val - on_val[:, 0]) / sizes[:, 0], fold.val, coverage)})


def narrowing(models: list[Model], folds: Folds) -> float:
    """Returns the share by which to narrow the intervals, since the folds' mean errs less the more they disagree.

    A validation example is another fold's test example, so two models that never saw it can be compared on it.
    """
    on_test = np.full(len(folds.store.y), np.nan)
    on_val = []
    for number, model in enumerate(models):
        fold = folds[number]
        rows = folds.store.rows("test", number)
        on_test[rows] = fold.outputs(model.outputs, rows)[:, 0]
        on_val.append(np.c_[fold.val_rows, fold.y[fold.val_rows], fold.outputs(model.outputs, fold.val_rows)])
    rows, y, predicted, low, high = np.concatenate(on_val).T
    with np.errstate(divide="ignore", invalid="ignore"):  # in widths, and capped, so that no one example decides
        gaps = (np.stack([on_test[rows.astype(int)], y]) - predicted) / (high - low)
        disagreement, error = np.square(gaps[:, np.isfinite(gaps).all(axis=0)].clip(-1, 1)).sum(axis=1)
        left = 1 - (1 - 1 / len(models)) * disagreement / 2 / error
    return float(1 - np.sqrt(np.clip(np.nan_to_num(left, nan=1), 0.5, 1)))


def _bounds(y: np.ndarray, unit: str) -> np.ndarray:
    """Returns the lowest and the highest answer allowed. Positive targets stay positive, and a share stays a share."""
    piles_at_lowest, piles_at_highest = (np.sum(y == end) >= max(3, PILE_UP * len(y)) for end in (y.min(), y.max()))
    floor = y.min() / 10 if y.min() >= 0 else -UNBOUNDED
    whole = 1 if y.max() <= 1 else 100  # which a share comes close to, but never passes
    crowds_below = np.ptp(y) > whole / 2 and np.sum(y > 0.95 * whole) >= max(SHARE_ROWS, PILE_UP * len(y))
    is_share = (unit == "%" and whole == 1) or crowds_below
    ceiling = whole if is_share and 0 <= y.min() <= y.max() <= whole else UNBOUNDED
    return np.array([y.min() if piles_at_lowest else floor, y.max() if piles_at_highest else ceiling])


def _held_out_answers(x: np.ndarray, y: np.ndarray, seed: int) -> np.ndarray:
    """Returns each row's prediction by boosted trees that were not fitted on it. The rows come in random order."""
    answers = np.zeros((len(y), 1))
    centre, spread = y.mean(), y.std() or 1
    z = (y - centre) / spread
    for number in range(STAND_IN_FOLDS):
        held_out = np.arange(len(y)) % STAND_IN_FOLDS == number
        splits = Rows(x[~held_out], z[~held_out], x[held_out], z[held_out], 1, loss="squared")
        trees = Trees(False, 1, **fit_boosting(splits, seed, **STAND_IN))
        answers[held_out] = centre + spread * trees.outputs(x[held_out])
    return answers


def _powers(predicted: np.ndarray, placing: np.ndarray) -> np.ndarray:
    """Returns (n, 3), the curve's inputs: 1, the prediction's place among the usual ones, and its square."""
    centre, spread, first, last = placing
    return np.arcsinh((predicted.clip(first, last) - centre) / spread) ** np.arange(3)


def _curve(powers: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Gamma regression: the weights (3, 1) that give the logarithm of the mean error."""

    def cost(weights: np.ndarray) -> float:
        logarithm = powers @ weights
        penalty = CURVE_PENALTY * np.square(weights[1:]).sum() / 2
        return np.sum(errors / errors.mean() / np.exp(logarithm) + logarithm) + penalty

    weights = scipy.optimize.minimize(cost, np.zeros(3), method="L-BFGS-B").x
    weights[0] += np.log(errors.mean())
    return weights[:, None]


def _steps(errors: np.ndarray, val: Targets, coverage: float) -> np.ndarray:
    """Returns how many sizes lie between the prediction and itself, `low` and `high`."""
    tail, count = (1 - coverage) / 2, val.effective_weights.sum()
    low, high = quantile(errors, [tail, 1 - tail], val.weights)
    if tail * (count + 1) < 1:  # too few for that, so their spread says how much farther the next may lie
        reach = scipy.special.stdtrit(count, 1 - tail) * np.sqrt(np.average(errors**2, weights=val.weights))
        low, high = min(low, -reach), max(high, reach)
    return np.array([0, min(low, 0), max(high, 0)])
