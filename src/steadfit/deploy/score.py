"""`steadfit score`: how well the shipped model does on new labelled data, and whether its test score still holds."""

import math
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import binom

from steadfit import paths
from steadfit.bundle.loader import find_bundle, saved_scores
from steadfit.bundle.manifest import Manifest
from steadfit.bundle.predictor import Predictor
from steadfit.bundle.served import reader_for
from steadfit.data.store import Store
from steadfit.data.stretches import STRETCHES_IN_ONE_SPLIT
from steadfit.deploy.outputs import Outputs, check_replaceable
from steadfit.deploy.predict import print_warnings, say
from steadfit.errors import UserError
from steadfit.inputs.interface import Preview
from steadfit.metrics import METRICS, Metric, Predictions
from steadfit.metrics.classes import ACCURACY, by_class
from steadfit.report.answers import describe_answers
from steadfit.report.files import write_answers, write_json
from steadfit.report.score_page import NewScore, Seen, score_page, score_text
from steadfit.sources.new import Labelled, LabelReader, NewBatch, rough_count
from steadfit.statistics.agreement import agreement
from steadfit.statistics.intervals import Interval, TestSet
from steadfit.tasks.classification.classes import check_new_classes, class_indices, known_classes
from steadfit.tasks.classification.scores import all_scores
from steadfit.tasks.classification.target import read_new_labels

OUTPUTS = (paths.METRICS, paths.PREDICTIONS, paths.PAGE)
BY_CHANCE = 0.001  # more rows that equal training rows than chance gives this often are taken for copies
UNKNOWN_PROBABILITY = 1e-15  # of a class that the model does not know. Zero would make the log loss infinite.


def score(
    run: str,
    path: Path,
    out: Path | None = None,
    target: str | None = None,
    sheet: str | None = None,
    encoding: str = "utf-8",
) -> NewScore:
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    predictor = Predictor(find_bundle(run), examples=rough_count([path]))
    manifest, reader = predictor.manifest, reader_for(predictor.manifest, sheet, encoding)
    labelling = manifest.labelling.model_copy(update={"target": target or manifest.labelling.target})
    outputs, answered = _outputs(out, reader.source_of(path, labelling)), []

    def answer(batch: NewBatch) -> None:
        print_warnings(batch)
        if len(batch.x):
            answered.append((predictor.values(batch.x), predictor.fingerprints(batch.x)))

    read, is_known = (
        partial(read_new_labels, classes=manifest.classes),
        partial(known_classes, classes=manifest.classes),
    )
    new = reader.labelled(path, LabelReader(labelling, read, is_known), answer)

    names, has_label = np.array(new.names, object), np.array(new.labels, object) != ""
    rows = np.flatnonzero(has_label)
    labels, unknown = _labels(path, [new.labels[row] for row in rows], manifest.classes)
    probabilities, new_hashes = map(np.concatenate, zip(*answered, strict=True))
    classes, predicted = [*manifest.classes, *unknown], predictor.task.choose(probabilities[rows], predictor.decision)
    log_probs = np.log(probabilities[rows].clip(min=np.finfo(float).tiny))
    log_probs = np.pad(log_probs, [(0, 0), (0, len(unknown))], constant_values=math.log(UNKNOWN_PROBABILITY))
    groups = _groups(new, rows, labelling.series)

    def interval(metric: Metric, part: np.ndarray) -> Interval:
        sample = TestSet(metric, labels[part], None if groups is None else groups[part], positive=manifest.positive)
        whole = sample.interval(sample.score(predicted[None, part], log_probs[None, part]))
        known = part & (labels < len(manifest.classes))
        if metric.weights is not by_class or (known == part).all() or len(np.unique(labels[known])) < 2:
            return whole
        # In a mean over classes, an unknown one is sure to fail, however few its examples. Only the others may vary.
        own, value = interval(metric, known), whole.value
        return Interval(value, max(0, value + own.low - own.value), min(1, value + own.high - own.value))

    hashes, everything = predictor.seen, np.ones(len(rows), bool)
    seen = np.isin(new_hashes[rows], [] if hashes is None else hashes)
    by_chance = hashes is not None and _by_chance(seen, hashes, new.equal_by_chance)
    fair = everything if by_chance or seen.all() else ~seen  # the examples that are compared with the test score
    # Most metrics weigh the classes against each other, which takes two.
    metric = manifest.measure if not manifest.measure.is_share or np.ptp(labels[fair]) else ACCURACY
    scores = all_scores(Predictions(labels, log_probs, predicted, manifest.positive), manifest.measure, len(unknown))
    compared, test = interval(metric, fair), _test_score(predictor.folder, manifest)
    comparable = metric == manifest.measure and (by_chance or not seen.all())
    result = NewScore(
        run=predictor.folder.absolute().name,
        source=path.as_posix(),
        manifest=manifest,
        metric=metric,
        scores=scores,
        intervals={own: interval(own, everything) for own in (metric, *METRICS.values()) if own.name in scores},
        rates=TestSet(ACCURACY, labels, groups, positive=manifest.positive).recall_and_precision(predicted)
        if "recall" in scores
        else {},
        groups=None if groups is None else len(np.unique(groups)),
        commonest=classes[np.bincount(labels).argmax()],
        commonest_share=float(np.bincount(labels).max() / len(labels)),
        seen=None if hashes is None else Seen(names[rows][seen].tolist(), by_chance, None if fair.all() else compared),
        test=test and test[0],
        agreement=agreement(metric, compared, *test) if test and comparable else None,
        unknown=dict(zip(unknown, np.bincount(labels)[len(manifest.classes) :].tolist(), strict=True)),
        absent=[classes[index] for index in np.setdiff1d(range(len(manifest.classes)), labels[fair])],
        unlabelled=names[~has_label].tolist(),
        unreadable=new.unreadable,
    )
    say(score_text(result))
    if out:
        left_out = set(new.identifiers) - {column.name for column in manifest.columns}
        answers = describe_answers(
            classes,
            labels,
            predicted,
            log_probs,
            lambda index: Preview(names[rows[index]], *new.shown(rows[index])),
            left_out,
        )
        page, flags = score_page(result, answers), np.where(seen, "true", "false" * (hashes is not None))
        with outputs.writing() as (metrics_file, predictions_file, page_file):
            write_json(metrics_file, scores)
            known = {"example": names[rows], "label": np.array(classes, object)[labels]}
            columns = predictor.task.columns(probabilities[rows], predicted) | {"trained_on": flags}
            carried = new.identifiers.iloc[rows] if len(new.identifiers) else pd.DataFrame()
            write_answers(predictions_file, [(known, columns, carried)])
            page_file.write_text(page, encoding="utf-8", errors="backslashreplace", newline="\n")
        say(f"\nReport: {out / paths.PAGE}")
    return result


def _labels(path: Path, labels: list[str], classes: list[str]) -> tuple[np.ndarray, list[str]]:
    if not labels:
        raise UserError(f"No example in {path} has a label. Add the labels, or use `steadfit predict`.")
    indices, unknown = class_indices(labels, classes)
    check_new_classes(path, indices, classes, unknown)
    return indices, unknown


def _groups(new: Labelled, rows: np.ndarray, series: bool) -> np.ndarray | None:
    """As in the run's test set, a series counts as a few unbroken stretches."""
    if series:
        return np.arange(len(rows)) * STRETCHES_IN_ONE_SPLIT // len(rows)
    return pd.factorize(np.array(new.groups, object)[rows])[0] if new.groups else None


def _by_chance(seen: np.ndarray, hashes: np.ndarray, equal_by_chance: float) -> bool:
    """Whether truly new rows would equal training rows this often, as in a table with few different values.

    They would about as often as the training rows equal each other, unless those were pasted in twice.
    """
    repeated = (pd.Series(hashes).duplicated(keep=False).sum() + 1) / (len(hashes) + 1)  # none may be luck
    expected = min(float(repeated), equal_by_chance * len(hashes))
    return bool(seen.any() and binom.sf(seen.sum() - 1, len(seen), expected) > BY_CHANCE)


def _test_score(bundle: Path, manifest: Manifest) -> tuple[Interval, np.ndarray] | None:
    """The score that the run's page shows, and each seed's. None unless this project has evaluated this model."""
    run, store = bundle.name, Store(paths.PROCESSED / manifest.dataset)
    with suppress(FileNotFoundError, UserError):
        if saved_scores(bundle) and store.info.hash == manifest.data_hash:
            test_set, log_probs = (
                TestSet.of(store, manifest.measure),
                np.load(paths.log_probabilities(run, "test"), "r"),
            )
            scored = test_set.score(np.load(paths.RUN_REPORTS / run / paths.PREDICTED), log_probs)
            return test_set.interval(scored), scored.by_seed
    return None


def _outputs(out: Path | None, source: Path) -> Outputs:
    if out is None:
        return Outputs()
    if out.resolve().is_relative_to(source.resolve()):
        raise UserError(f"--out would write into {source}, which holds your data. Choose a folder outside it.")
    if out.exists() and not out.is_dir():
        raise UserError(f"--out takes a folder, and {out} is a file. Choose another name.")
    outputs = Outputs(*(out / name for name in OUTPUTS))
    for file in outputs.files:
        check_replaceable(file, [source])
    return outputs
