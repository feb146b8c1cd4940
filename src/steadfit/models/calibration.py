"""A model whose outputs are scaled and shifted: so that probabilities mean frequencies, or into the target's units."""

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
from steadfit.tasks.interface import Calibration, Task

CALIBRATION = "calibration/"  # the prefix of its arrays

INTERVALS, TREES = "intervals/", "trees/"  # the prefixes of its arrays
SAMPLE_ROWS, SAMPLE_VALUES = 10_000, 2_000_000  # of the training rows that teach the sizes
FEWEST_ROWS = 60  # for trees
PARTS = 3
UNBOUNDED = 1e300  # several of these still have a sum
QUICK: dict[str, Any] = {"patience": 15, "min_leaf": 5, "features": 0.5, "subsample": 0.8, "l2": 1.0}
STAND_IN = QUICK | {"rounds": 150, "lr": 0.12, "leaves": 16}
SIZES = QUICK | {"rounds": 150, "lr": 0.05, "leaves": 6, "min_leaf": 20}
CURVE_PENALTY = 10  # holds the curve flat where there are few errors
SHARE_ROWS = 10
PILE_UP = 0.01  # of the targets at the lowest or the highest value show that none can lie beyond it


def calibrated(fitted: Fitted, task: Task, y_val: np.ndarray) -> Fitted:
    calibration = fitted.decoding or task.calibrate(fitted.val_outputs, y_val, fitted.logit_correction)
    return replace(
        fitted,
        arrays=fitted.arrays
        | prefixed(CALIBRATION, {name: own for name, own in calibration._asdict().items() if own is not None}),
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
        scale, shift, offset, ceiling = (None if own is None else own.astype(self.dtype) for own in self.calibration)
        raw = self.model.add_to(graph, x)
        raw = raw if self.dtype == np.float32 else graph.add("Cast", raw, to=DOUBLE)
        scaled = graph.add("Mul", graph.add("Add", raw, shift), scale)  # type: ignore[arg-type]
        if offset is None or ceiling is None:
            return scaled
        return graph.add("Sub", graph.add("Exp", graph.add("Min", scaled, ceiling)), offset)


@dataclass(frozen=True)
class WithIntervals(Model):
    model: Model
    arrays: Arrays

    @cached_property
    def trees(self) -> Trees | None:
        return Trees(False, 1, **own) if (own := under(TREES, self.arrays)) else None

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
        (centre, spread, first, last), bounds = self.arrays["placing"].tolist(), self.arrays["bounds"].tolist()
        predicted = graph.add("Clip", self.model.add_to(graph, x), *bounds)
        near = graph.add("Div", graph.add("Sub", graph.add("Clip", predicted, first, last), centre), spread)
        place = graph.add("Cast", graph.add("Asinh", graph.as_float(near)), to=DOUBLE)
        constant, linear, square = self.arrays["curve"][:, 0].tolist()
        logarithm = graph.add(
            "Add", graph.add("Mul", graph.add("Add", graph.add("Mul", place, square), linear), place), constant
        )
        if self.trees:
            logarithm = graph.add("Add", logarithm, graph.add("Cast", self.trees.add_to(graph, x), to=DOUBLE))
        steps = graph.add("Mul", graph.add("Exp", logarithm), self.arrays["steps"])
        return graph.add("Clip", graph.add("Add", predicted, steps), *bounds)


def fit_intervals(model: Model, fold: Fold, on_val: np.ndarray, coverage: float, seed: int, unit: str) -> WithIntervals:
    """`on_val` is the model's outputs for the validation examples, and `unit` is written beside the targets."""
    y_val, bounds = fold.y[fold.val_rows], _bounds(fold.y[np.r_[fold.train_rows, fold.val_rows]], unit)
    predicted = on_val = on_val.clip(*bounds)
    errors, x = np.abs(on_val[:, 0] - y_val), None
    if not fold.has_pixels and len(fold.train_rows) >= FEWEST_ROWS:
        rows = np.random.default_rng(seed).permutation(fold.train_rows)
        x, y = fold.x[rows := rows[: min(SAMPLE_ROWS, max(1000, SAMPLE_VALUES // fold.x.shape[1]))]], fold.y[rows]
        # The model has seen these rows, so its own errors there are too small. Those of a stand-in that has not
        # are too small only where the model is the weaker one.
        predicted = _held_out_answers(x, y, seed)
        errors = np.maximum(np.abs(predicted[:, 0] - y), np.abs(fold.outputs(model.outputs, rows)[:, 0] - y))
    errors = errors + (errors.mean() or np.ptp(fold.y[fold.train_rows]) * 1e-9) / 20  # so that no size is zero
    first, low, centre, high, last = np.quantile(predicted, [0.01, 0.25, 0.5, 0.75, 0.99])
    placing = np.array([centre, high - low or last - first or 1, first, last])
    arrays = {"bounds": bounds, "placing": placing, "curve": _curve(powers := _powers(predicted, placing), errors)}
    if x is not None:
        rest, cut = errors / np.exp(powers @ arrays["curve"])[:, 0], len(x) // 5
        arrays |= prefixed(
            TREES, fit_boosting(Rows(x[cut:], rest[cut:], x[:cut], rest[:cut], 1, loss="gamma"), seed, **SIZES)
        )
    sizes = WithIntervals(model, arrays).sizes(fold.x[fold.val_rows] if x is not None else on_val, on_val)
    return WithIntervals(model, arrays | {"steps": _steps((y_val - on_val[:, 0]) / sizes[:, 0], coverage)})


def narrowing(models: list[Model], folds: Folds) -> float:
    """The mean of a seed's folds errs less than one fold does, by as much as they disagree. This is that share.

    A validation example is another fold's test example, so two models that never saw it can be compared on it.
    """
    on_test, on_val = np.full(len(folds.store.y), np.nan), []
    for number, model in enumerate(models):
        fold, rows = folds[number], folds.store.rows("test", number)
        on_test[rows] = fold.outputs(model.outputs, rows)[:, 0]
        on_val.append(np.c_[fold.val_rows, fold.y[fold.val_rows], fold.outputs(model.outputs, fold.val_rows)])
    rows, y, predicted, low, high = np.concatenate(on_val).T
    with np.errstate(divide="ignore", invalid="ignore"):  # in widths, and capped, so that no one example decides
        gaps = (np.stack([on_test[rows.astype(int)], y]) - predicted) / (high - low)
        disagreement, error = np.square(gaps[:, np.isfinite(gaps).all(axis=0)].clip(-1, 1)).sum(axis=1)
        left = 1 - (1 - 1 / len(models)) * disagreement / 2 / error
    return float(1 - np.sqrt(np.clip(np.nan_to_num(left, nan=1), 0.5, 1)))


def _bounds(y: np.ndarray, unit: str) -> np.ndarray:
    """No answer lies outside these. Where every target is positive, so is every answer, and a share stays a share."""
    lowest, highest = (np.sum(y == end) >= max(3, PILE_UP * len(y)) for end in (y.min(), y.max()))
    floor = y.min() if lowest else y.min() / 10 if y.min() >= 0 else -UNBOUNDED
    whole = 1 if y.max() <= 1 else 100  # which a share comes close to, but never passes
    crowds_below = np.ptp(y) > whole / 2 and np.sum(y > 0.95 * whole) >= max(SHARE_ROWS, PILE_UP * len(y))
    is_share = (unit == "%" and whole == 1) or crowds_below
    ceiling = whole if is_share and 0 <= y.min() <= y.max() <= whole else UNBOUNDED
    return np.array([floor, y.max() if highest else ceiling])


def _held_out_answers(x: np.ndarray, y: np.ndarray, seed: int) -> np.ndarray:
    """The rows are in random order."""
    answers, centre, spread = np.zeros((len(y), 1)), y.mean(), y.std() or 1
    z = (y - centre) / spread
    for own in (np.arange(len(y)) % PARTS == part for part in range(PARTS)):
        arrays = fit_boosting(Rows(x[~own], z[~own], x[own], z[own], 1, loss="squared"), seed, **STAND_IN)
        answers[own] = centre + spread * Trees(False, 1, **arrays).outputs(x[own])
    return answers


def _powers(predicted: np.ndarray, placing: np.ndarray) -> np.ndarray:
    centre, spread, first, last = placing
    return np.arcsinh((predicted.clip(first, last) - centre) / spread) ** np.arange(3)


def _curve(powers: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Gamma regression: the weights (3, 1) that give the logarithm of the mean error."""

    def cost(weights: np.ndarray) -> float:
        logarithm = powers @ weights
        return (
            np.sum(errors / errors.mean() / np.exp(logarithm) + logarithm)
            + CURVE_PENALTY * np.square(weights[1:]).sum() / 2
        )

    return (scipy.optimize.minimize(cost, np.zeros(3), method="L-BFGS-B").x + np.array([np.log(errors.mean()), 0, 0]))[
        :, None
    ]


def _steps(errors: np.ndarray, coverage: float) -> np.ndarray:
    """For the prediction, `low` and `high`. A new error lies below the k-th of n with a chance of k / (n + 1)."""
    tail = (1 - coverage) / 2
    low, high = np.quantile(errors, [tail, 1 - tail], method="weibull")
    if tail * (len(errors) + 1) < 1:  # too few for that, so their spread says how much farther the next may lie
        reach = scipy.special.stdtrit(len(errors), 1 - tail) * np.sqrt(np.mean(errors**2))
        low, high = min(low, -reach), max(high, reach)
    return np.array([0, min(low, 0), max(high, 0)])
