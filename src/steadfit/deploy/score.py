"""`steadfit score`: how well the shipped model does on new labelled data, and whether its test score still holds."""

from contextlib import suppress
from dataclasses import replace
from itertools import islice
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
from steadfit.deploy.new_targets import JUDGES, Judged, label_reader
from steadfit.deploy.outputs import Outputs, folder_outputs
from steadfit.deploy.predict import print_warnings, say
from steadfit.errors import UserError
from steadfit.inputs.interface import Preview
from steadfit.metrics import METRICS, Metric, Predictions
from steadfit.metrics.classes import ACCURACY, by_class
from steadfit.metrics.labels import MICRO_F1
from steadfit.report.files import write_answers, write_json
from steadfit.report.score_page import NewScore, Seen, score_page, score_text
from steadfit.report.subgroups import SubgroupReport
from steadfit.schema.dataset import ColumnType
from steadfit.schema.processed import JOIN, Labelling
from steadfit.sources.new import Labelled, NewBatch, require_columns, rough_count
from steadfit.sources.tables.subgroups import read_subgroups
from steadfit.statistics.agreement import agreement
from steadfit.statistics.intervals import Interval, TestSet
from steadfit.statistics.subgroups import score_subgroups

OUTPUTS = (paths.METRICS, paths.PREDICTIONS, paths.PAGE)
BY_CHANCE = 0.001  # more rows that equal training rows than chance gives this often are taken for copies


def score(
    run: str,
    path: Path,
    out: Path | None = None,
    target: str | list[str] | None = None,
    sheet: str | None = None,
    encoding: str = "utf-8",
    by: list[str] | None = None,
) -> NewScore:
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    predictor = Predictor(find_bundle(run), examples=rough_count([path]))
    manifest, reader = predictor.manifest, reader_for(predictor.manifest, sheet, encoding)
    labelling = manifest.labelling.model_copy(update={"target": target or manifest.labelling.target})
    outputs, answered = _outputs(out, reader.source_of(path, labelling), bool(by)), []

    def answer(batch: NewBatch) -> None:
        print_warnings(batch)
        if len(batch.x):
            answered.append((predictor.values(batch.x), predictor.fingerprints(batch.x)))

    new = reader.labelled(path, label_reader(manifest, labelling), answer)

    names, has_label = np.array(new.names, object), np.array(new.labels, object) != ""
    if not len(rows := np.flatnonzero(has_label)):
        raise UserError(f"No example in {path} has a label. Add the labels, or use `steadfit predict`.")
    values, new_hashes = (np.concatenate(own)[rows] for own in zip(*answered, strict=True))
    groups = _groups(new, rows, labelling.series)
    judged = JUDGES[manifest.task](path, predictor, [new.labels[row] for row in rows], values, groups)
    (labels, model_outputs, predicted, _), scores = judged.predictions, judged.scores

    def interval(metric: Metric, part: np.ndarray) -> Interval:
        sample = TestSet(metric, labels[part], None if groups is None else groups[part], positive=manifest.positive)
        whole = sample.interval(sample.score(predicted[None, part], model_outputs[None, part]))
        known = part & (labels < len(manifest.classes)) if metric.weights is by_class else part
        if (known == part).all() or len(np.unique(labels[known])) < 2:
            return whole
        # In a mean over classes, an unknown one is sure to fail, however few its examples. Only the others may vary.
        own, value = interval(metric, known), whole.value
        return Interval(value, max(0, value + own.low - own.value), min(1, value + own.high - own.value))

    hashes, everything = predictor.seen, np.ones(len(rows), bool)
    seen = np.isin(new_hashes, [] if hashes is None else hashes)
    by_chance = hashes is not None and _by_chance(seen, hashes, new.equal_by_chance)
    fair = everything if by_chance or seen.all() else ~seen  # the examples that are compared with the test score
    # Most metrics weigh the classes against each other, which takes two.
    metric = manifest.measure if not manifest.measure.is_share or np.ptp(labels[fair]) else ACCURACY
    compared, test = interval(metric, fair), _test_score(predictor.folder, manifest)
    comparable = metric == manifest.measure and (by_chance or not seen.all())
    by_column = _subgroups(new, rows[fair], by, manifest, labelling) if by else {}
    own = Predictions(labels[fair], model_outputs[fair], predicted[fair], manifest.positive)
    subgroups = SubgroupReport(
        score_subgroups(by_column, own, None if groups is None else groups[fair], manifest, metric)
    )
    result = NewScore(
        run=predictor.folder.absolute().name,
        source=path.as_posix(),
        manifest=manifest,
        metric=metric,
        scores=scores,
        intervals={own: interval(own, everything) for own in (metric, *METRICS[manifest.task]) if own.name in scores},
        rates=judged.rates,
        groups=None if groups is None else len(np.unique(groups)),
        constant=judged.constant[0] if _ties_or_beats(judged, metric) else None,
        seen=None if hashes is None else Seen(names[rows][seen].tolist(), by_chance, None if fair.all() else compared),
        test=test and test[0],
        agreement=agreement(metric, compared, *test) if test and comparable else None,
        unknown=dict(islice(judged.counts(everything).items(), len(manifest.classes), None)),
        absent=[name for name, size in islice(judged.counts(fair).items(), len(manifest.classes)) if not size],
        without_labels=names[np.array(new.labels, object) == JOIN].tolist(),
        unlabelled=names[~has_label].tolist(),
        unreadable=new.unreadable,
        subgroups=subgroups if by else None,
    )
    say(score_text(result))
    if out:
        left_out = set(new.identifiers) - {column.name for column in manifest.columns}
        answers = judged.details(lambda index: Preview(names[rows[index]], *new.shown(rows[index])), left_out)
        page, flags = score_page(result, answers), np.where(seen, "true", "false" * (hashes is not None))
        with outputs.writing() as (metrics_file, predictions_file, page_file, *subgroups_files):
            for file in subgroups_files:
                subgroups.write(file)
            write_json(metrics_file, scores)
            known = {"example": names[rows], "label": judged.shown}
            columns = predictor.task.columns(values, predictor.task.choose(values, predictor.decision)) | {
                "trained_on": flags
            }
            carried = new.identifiers.iloc[rows] if len(new.identifiers) else pd.DataFrame()
            write_answers(predictions_file, [(known, columns, carried)])
            page_file.write_text(page, encoding="utf-8", errors="backslashreplace", newline="\n")
        say(f"\nReport: {out / paths.PAGE}")
    return result


def _ties_or_beats(judged: Judged, metric: Metric) -> bool:
    """Whether one answer for all examples does as well as the model."""
    own = judged.predictions
    if not (metric in (ACCURACY, MICRO_F1) or metric.relative) or not np.ptp(own.targets):
        return False
    constant = metric.score(own._replace(predicted=np.broadcast_to(judged.constant[1], own.targets.shape)))
    return metric.direction * (constant - judged.scores[metric.name]) >= 0


def _groups(new: Labelled, rows: np.ndarray, series: bool) -> np.ndarray | None:
    """As in the run's test set, a series counts as a few unbroken stretches."""
    if series:
        return np.arange(len(rows)) * STRETCHES_IN_ONE_SPLIT // len(rows)
    return pd.factorize(np.array(new.groups, object)[rows])[0] if new.groups else None


def _subgroups(
    new: Labelled, rows: np.ndarray, by: list[str], manifest: Manifest, labelling: Labelling
) -> dict[str, pd.Categorical]:
    """An input is of the kind that the model takes it for."""
    if new.table is None:
        raise UserError("--by names a column, and these examples come with no table. Give one that lists them.")
    table = replace(new.table, cells=new.table.cells.iloc[rows])
    names = require_columns(table, by)
    if targets := [name for name in table.find(labelling.targets) if name in names]:
        raise UserError(f'--by names "{targets[0]}", which holds the true answers. Choose another column.')
    inputs = zip(table.find(own.name for own in manifest.columns), manifest.columns, strict=True)
    types: dict[str, ColumnType] = {name: own.kind for name, own in inputs if name and own.kind != "boolean"}
    group, *people = table.find([labelling.group or "", *manifest.people])
    return read_subgroups(table, names, types, group, [*filter(None, people)])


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
            test_set, model_outputs = (
                TestSet.of(store, manifest.measure),
                np.load(paths.log_probabilities(run, "test"), "r"),
            )
            scored = test_set.score(np.load(paths.RUN_REPORTS / run / paths.PREDICTED), model_outputs)
            return test_set.interval(scored), scored.by_seed
    return None


def _outputs(out: Path | None, source: Path, with_subgroups: bool) -> Outputs:
    if out is None:
        return Outputs()
    # One of an earlier command is emptied, so that it cannot pass for this one's.
    more = [paths.SUBGROUPS] * (with_subgroups or (out / paths.SUBGROUPS).exists())
    return folder_outputs(out, source, [*OUTPUTS, *more])
