"""Two models on the same examples: a paired verdict, and what each gets right that the other does not."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from steadfit.commands.score.answered import Answered, NewData, answer_labelled
from steadfit.data.store import positions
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
        theirs_is, ours_is = task_of(theirs).about, task_of(ours).about
        raise UserError(f"{other} predicts {theirs_is}, and this model {ours_is}, so they cannot be compared.")
    targets = [sorted(map(canonical, manifest.labelling.targets)) for manifest in (ours, theirs)]
    if all(targets) and targets[0] != targets[1] and not target:
        raise UserError(
            f"{other} predicts {quoted(theirs.labelling.targets)}, and this model {quoted(ours.labelling.targets)}. "
            "If those mean the same, compare the two with `steadfit score`, and name the column with --target."
        )


def on_new_data(ours: Answered, run: str, predictor: Predictor, other: str, data: NewData) -> Against:
    """Compares two models on the examples that both can read, and that neither has seen."""
    theirs = answer_labelled(predictor, data)
    place = positions(ours.names, theirs.names)
    shared = np.flatnonzero(place >= 0)
    is_seen = (ours.seen[shared] & (not ours.by_chance)) | (theirs.seen[place[shared]] & (not theirs.by_chance))
    rows = shared[~is_seen]
    if not len(rows):
        raise UserError(
            f"{run} or {other} was trained on every example in {data.path} that both can read. "
            "Give examples that are new to both."
        )
    judged = ours.judged(rows)
    sides = (
        Side(run, ours.predictor.manifest, judged.predictions),
        Side(other, predictor.manifest, theirs.judged(place[rows]).predictions),
    )
    notes = []
    if is_seen.any():
        notes.append(f"Left out, as one of the models was trained or validated on them: {is_seen.sum():,}.")
    if unread := len(ours.names) + len(theirs.names) - 2 * len(shared):
        notes.append(f"Left out, as only one of the models can read them: {unread:,}.")
    result = compare(*sides, ours.names[rows], judged.shown, ours.targets(judged, rows), notes)
    unsure = [name for name, model in ((run, ours.predictor), (other, predictor)) if model.seen is None]
    return replace(result, unsure=unsure)


def compare(
    ours: Side, theirs: Side, names: np.ndarray, labels: np.ndarray, targets: Targets, notes: list[str]
) -> Against:
    """Compares by the metric of `ours`, with the groups and weights of `targets`.

    The luck of seeds is not counted, since these very models would be shipped.
    """
    manifest, task = ours.manifest, task_of(ours.manifest)
    metric = task.metric_for(manifest.measure, ours.predictions.targets)
    their_positive = theirs.manifest.positive
    if task.is_single_label and manifest.classes[manifest.positive] in theirs.manifest.classes:
        their_positive = theirs.manifest.classes.index(manifest.classes[manifest.positive])
    test_sets, scored = {}, {}
    for key, side, positive in (("ours", ours, manifest.positive), ("theirs", theirs, their_positive)):
        y, outputs, predicted, *_ = side.predictions
        test_sets[key] = TestSet(metric, replace(targets, y=y), positive=positive)
        scored[key] = test_sets[key].score(predicted[None], outputs[None])
    our_errors = task.errors(ours.predictions.targets, ours.predictions.predicted)
    their_errors = task.errors(theirs.predictions.targets, theirs.predictions.predicted)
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
    tests = PairwiseTests(test_sets["ours"], scored)
    difference = tests.difference("ours", "theirs")
    needed = partial(tests.examples_to_rule_out, "ours", "theirs")
    return Against(ours.name, theirs.name, manifest, metric, len(names), scores, difference, differing, notes, needed)
