"""Two models on the same examples: a paired verdict, and what each gets right that the other does not."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from steadfit.commands.score.answered import Answered, NewData, answer_labelled
from steadfit.errors import UserError
from steadfit.inputs.table.names import canonical, quoted
from steadfit.metrics import Predictions
from steadfit.models.trained.manifest import Manifest
from steadfit.models.trained.predictor import Predictor
from steadfit.report.score_page import Against
from steadfit.statistics.intervals import TestSet
from steadfit.statistics.verdicts import PairwiseTests
from steadfit.targets import Targets
from steadfit.tasks.registry import task_of


class Side(NamedTuple):
    """One model's answers. Its classes are numbered in its own order."""

    name: str
    manifest: Manifest
    predictions: Predictions


def check_comparable(ours: Manifest, theirs: Manifest, other: str, target: object = None) -> None:
    if ours.task != theirs.task:
        kinds = task_of(theirs).about, task_of(ours).about
        raise UserError("{} predicts {}, and this model {}, so they cannot be compared.".format(other, *kinds))
    targets = [sorted(map(canonical, own.labelling.targets)) for own in (ours, theirs)]
    if all(targets) and targets[0] != targets[1] and not target:
        raise UserError(
            f"{other} predicts {quoted(theirs.labelling.targets)}, and this model {quoted(ours.labelling.targets)}. "
            "If those mean the same, compare the two with `steadfit score`, and name the column with --target."
        )


def on_new_data(ours: Answered, run: str, predictor: Predictor, other: str, data: NewData) -> Against:
    """On the examples that both can read, and that neither has seen."""
    theirs = answer_labelled(predictor, data)
    place = places(ours.names, theirs.names)
    shared = np.flatnonzero(place >= 0)
    is_seen = (ours.seen[shared] & (not ours.by_chance)) | (theirs.seen[place[shared]] & (not theirs.by_chance))
    if not len(rows := shared[~is_seen]):
        raise UserError(
            f"{run} or {other} was trained on every example in {data.path} that both can read. "
            "Give examples that are new to both."
        )
    judged = ours.judged(rows)
    sides = (
        Side(run, ours.predictor.manifest, judged.predictions),
        Side(other, predictor.manifest, theirs.judged(place[rows]).predictions),
    )
    notes = [f"Left out, as one of the models was trained or validated on them: {is_seen.sum():,}."] * bool(
        is_seen.any()
    )
    if unread := len(ours.names) + len(theirs.names) - 2 * len(shared):
        notes.append(f"Left out, as only one of the models can read them: {unread:,}.")
    result = compare(*sides, ours.names[rows], judged.shown, ours.targets(judged, rows).groups, notes)
    return replace(result, unsure=[name for name, own in ((run, ours), (other, theirs)) if own.predictor.seen is None])


def compare(
    ours: Side, theirs: Side, names: np.ndarray, labels: np.ndarray, groups: np.ndarray, notes: list[str]
) -> Against:
    """By our measure. These two models are what would be shipped, so the luck of their seeds is part of them."""
    manifest, classes, sides = ours.manifest, theirs.manifest.classes, (ours, theirs)
    task = task_of(manifest)
    metric = task.metric_for(manifest.measure, ours.predictions.targets)
    positive = manifest.classes[manifest.positive] if task.is_single_label else None
    positives = manifest.positive, classes.index(positive) if positive in classes else theirs.manifest.positive
    sets = [
        TestSet(metric, Targets(task.form, side.predictions.targets, groups), positive=index)
        for side, index in zip(sides, positives, strict=True)
    ]
    scored = {
        key: sample.score(own.predictions.predicted[None], own.predictions.outputs[None])
        for key, sample, own in zip(("ours", "theirs"), sets, sides, strict=True)
    }
    our_errors, their_errors = (task.errors(side.predictions.targets, side.predictions.predicted) for side in sides)
    lead = their_errors - our_errors
    differing = pd.DataFrame(
        {
            "example": names,
            "label": labels,
            "predicted": task.shown(ours.predictions.predicted),
            "other_predicted": task_of(theirs.manifest).shown(theirs.predictions.predicted),
            "better": np.where(lead > 0, ours.name, theirs.name),
        }
    ).iloc[np.argsort(-np.abs(lead), kind="stable")[: np.count_nonzero(lead)]]
    if theirs.manifest.measure != metric:
        notes = [*notes, f"{theirs.name} was trained for {theirs.manifest.measure.title}."]
    scores = float(scored["ours"].by_seed[0]), float(scored["theirs"].by_seed[0])
    tests = PairwiseTests(sets[0], scored)
    difference, needed = tests.difference("ours", "theirs"), partial(tests.examples_to_rule_out, "ours", "theirs")
    return Against(ours.name, theirs.name, manifest, metric, len(names), scores, difference, differing, notes, needed)


def places(keys: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Where each key stands among the others, or -1. Equal keys are paired in order."""
    ours, theirs = (pd.MultiIndex.from_arrays([own, pd.Series(own).groupby(own).cumcount()]) for own in (keys, among))
    return theirs.get_indexer(ours)
