"""One sentence on how good a run is, in the target's terms and beside what guessing gets. It starts with "It"."""

import math
from statistics import fmean
from typing import assert_never

import numpy as np

from steadfit.metrics import Metric, Predictions
from steadfit.metrics.classes import ACCURACY, BALANCED_ACCURACY, LOG_LOSS, by_class
from steadfit.metrics.interface import significant
from steadfit.metrics.labels import PRECISION, RECALL
from steadfit.metrics.numbers import MAE
from steadfit.models.trained.manifest import Manifest
from steadfit.report.wording import gap_unit
from steadfit.targets import JOIN, Targets
from steadfit.tasks.interface import Constant
from steadfit.weighting import quantile

LONGEST_NAME = 40  # characters of a class or a column
TOP = 0.2  # the share of the examples with the highest predictions, which is called a fifth


def in_plain_words(
    manifest: Manifest, seeds: list[Predictions], constant: Constant, train: Targets, at_chance: bool = False
) -> str:
    """`seeds` are each seed's test answers. `constant` is the best single answer, going by the `train` targets."""
    guess = seeds[0]._replace(predicted=np.broadcast_to(constant.predicted, seeds[0].targets.shape))
    match train.form:
        case "classes":
            text = _of_classes(manifest, seeds, guess, _quoted(constant.shown))
        case "numbers":
            text = _of_numbers(manifest, seeds, float(quantile(train.y, 0.5, train.weights)), at_chance)
        case "labels":
            text = _of_labels(seeds, guess, _quoted(constant.shown.replace(JOIN, f"{JOIN} ")))
        case _:
            assert_never(train.form)
    return text if train.weights is None else f"{text.removesuffix('.')}, by weight."


def about(run: str, sentence: str) -> str:
    """Returns the sentence with the run's name in place of its "It"."""
    return sentence.replace("It", run, 1)


def _of_classes(manifest: Manifest, seeds: list[Predictions], guess: Predictions, commonest: str) -> str:
    metric, y, positive = manifest.measure, guess.targets, guess.positive
    if len(manifest.classes) == 2 and np.ptp(y) and metric not in (ACCURACY, LOG_LOSS):
        name, share = _quoted(manifest.classes[positive]), guess.mean(y == positive)
        hits = fmean(seed.mean((y == positive) & (seed.predicted == positive)) for seed in seeds)
        flagged = fmean(seed.mean(seed.predicted == positive) for seed in seeds)
        if not flagged:
            return f"It never answers {name}, though {_out_of(share)} examples are that."
        return (
            f"It finds {_out_of(hits / share)} {name}. "
            f"Of those that it flags, {_out_of(hits / flagged)} are right, where guessing gets {_out_of(share)}."
        )
    if metric.emphasis is by_class and np.ptp(y):
        recognised = _out_of(_mean(BALANCED_ACCURACY, seeds))
        guessed = _out_of(1 / len(np.unique(y)))
        return f"It recognises {recognised} examples of the average class, where guessing gets {guessed}."
    target = f" about {_quoted(manifest.labelling.targets[0])}" if manifest.labelling.targets else ""
    return (
        f"It is right{target} for {_out_of(_mean(ACCURACY, seeds))} examples, "
        f"where always answering {commonest} gets {_out_of(ACCURACY.score(guess))}."
    )


def _of_numbers(manifest: Manifest, seeds: list[Predictions], usual: float, at_chance: bool) -> str:
    y, weights = seeds[0].targets, seeds[0].weights
    target = _quoted(manifest.labelling.targets[0]) if manifest.labelling.targets else "the target"
    errors = [np.abs(seed.predicted - y) for seed in seeds]
    within = fmean(quantile(error, 0.5, weights) for error in errors)
    guessed_within = float(quantile(np.abs(usual - y), 0.5, weights))
    # Where most targets are alike, as with claims of 0, the usual value is close most of the time, and yet of no use.
    if guessed_within <= within and y.min() >= 0 and y.any() and not at_chance:
        held = fmean(map(_held_by_top, seeds))
        return f"It picks out a fifth of the examples that hold {held:.0%} of all {target}, where guessing gets 20%."

    def shown(size: float, percent_sign: str, digits: int = 3) -> str:
        if manifest.target_format and manifest.target_format.unit == "%":
            return _rounded(100 * size, digits) + percent_sign
        return _rounded(size, digits) + gap_unit(MAE, manifest)

    # The usual value needs more digits where the targets hardly differ from it.
    digits = max(3, 2 + math.floor(math.log10(abs(usual) / guessed_within))) if usual and guessed_within else 6
    relative = ""
    if y.min() > 0 and shown(1, "") == shown(1, "%"):
        share = fmean(quantile(error / y, 0.5, weights) for error in errors)
        relative = f" ({_rounded(100 * share, 2)}%)"
    return (
        f"It gets {target} to within {shown(within, ' points')}{relative} half of the time, where always guessing the "
        f"usual {shown(usual, '%', digits)} gets it to within {shown(guessed_within, ' points')}."
    )


def _held_by_top(seed: Predictions) -> float:
    """Returns the share of the targets' sum that lies with the highest predictions. Equal ones share their place."""
    level = np.unique(-seed.predicted, return_inverse=True)[1]
    counts, sums = (np.r_[0, np.bincount(level, seed.scaled_weights * each).cumsum()] for each in (1, seed.targets))
    return float(np.interp(TOP, counts / counts[-1], sums / sums[-1]))


def _of_labels(seeds: list[Predictions], guess: Predictions, commonest: str) -> str:
    found, right = (_out_of(_mean(metric, seeds)) for metric in (RECALL, PRECISION))
    return (
        f"It finds {found} true labels, and {right} of those that it gives are right. Always answering {commonest} "
        f"finds {_out_of(RECALL.score(guess))}, with {_out_of(PRECISION.score(guess))} right."
    )


def _mean(metric: Metric, seeds: list[Predictions]) -> float:
    return fmean(map(metric.score, seeds))


def _out_of(share: float) -> str:
    """Returns "80 in 100". The scale is larger where that would round to none or all."""
    scale = 100
    while 1e-9 < share < 1 - 1e-9 and round(share * scale) in (0, scale):
        scale *= 10
    return f"{round(share * scale):,} in {scale:,}"


def _rounded(number: float, digits: int = 3) -> str:
    text = significant(float(f"{number:.{digits}g}"), digits)
    return text.rstrip("0").rstrip(".") if "." in text and "e" not in text else text


def _quoted(name: str) -> str:
    return f"“{name if len(name) <= LONGEST_NAME else name[: LONGEST_NAME - 1] + '…'}”"
