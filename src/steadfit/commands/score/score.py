"""`steadfit score`: how well the shipped model does on new labelled data, and whether its test score still holds."""

import re
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from steadfit import paths
from steadfit.commands.opening import open_model
from steadfit.commands.outputs import Outputs, folder_outputs, require_existing, say
from steadfit.commands.score.against import check_comparable, on_new_data
from steadfit.commands.score.answered import Answered, NewData, answer_labelled
from steadfit.data.read.new import Labelled, require_columns, rough_count
from steadfit.data.read.tables.special_columns import read_subgroups
from steadfit.data.store import Store
from steadfit.errors import UserError
from steadfit.inputs.interface import Preview
from steadfit.metrics import Metric
from steadfit.metrics.classes import ACCURACY, by_class
from steadfit.metrics.labels import MICRO_F1
from steadfit.models.trained.loader import find_model, saved_scores
from steadfit.models.trained.manifest import MANIFEST, Manifest
from steadfit.models.trained.predictor import Predictor
from steadfit.models.trained.served import reader_for
from steadfit.report.answers import describe_answers
from steadfit.report.cards import CardMaker
from steadfit.report.files import with_weights, write_answers, write_json
from steadfit.report.score_page import NewScore, Seen, score_page, score_text
from steadfit.report.subgroups import SubgroupReport
from steadfit.schema.dataset import ColumnType
from steadfit.schema.processed import Labelling
from steadfit.statistics.intervals import (
    Interval,
    TestSet,
    recall_and_precision,
    score_interval,
    share_inside,
)
from steadfit.statistics.subgroups import score_subgroups
from steadfit.statistics.verdicts import agreement
from steadfit.targets import JOIN, Targets
from steadfit.tasks.interface import Judged
from steadfit.tracking.champions import CHAMPION
from steadfit.tracking.registry import champion_folder

COMPARISON, DIFFERENCES = "comparison.json", "differences.csv"


def score(
    run: str,
    path: Path,
    out: Path | None = None,
    target: str | list[str] | None = None,
    sheet: str | None = None,
    encoding: str = "utf-8",
    by: list[str] | None = None,
    against: str | None = None,
) -> NewScore:
    require_existing(path)
    predictor = Predictor(find_model(run), examples=rough_count([path]))
    manifest, name = predictor.manifest, predictor.folder.absolute().name
    labelling = manifest.labelling.model_copy(update={"target": target or manifest.labelling.target})
    data = NewData(path, labelling, sheet, encoding)
    source = reader_for(manifest, sheet, encoding).source_of(path, labelling)
    names = [paths.METRICS, paths.PREDICTIONS, paths.PAGE]
    if by:
        names.append(paths.SUBGROUPS)
    if against:
        names += [COMPARISON, DIFFERENCES]
    outputs = folder_outputs(out, source, names, [paths.SUBGROUPS, COMPARISON, DIFFERENCES]) if out else Outputs()
    other = _open_other(against, manifest, target) if against else None
    answered = answer_labelled(predictor, data)
    judged = answered.judged()
    result = _result(name, answered, judged, by, labelling)
    if other and against:
        called = against if against != name else "the other"
        result = replace(result, against=on_new_data(answered, name, other, called, data))
    say(score_text(result))
    if out:
        with outputs.writing() as partials:
            _write(dict(zip(names, partials, strict=True)), result, answered, judged)
        say(f"\nReport: {out / paths.PAGE}")
    return result


def _open_other(name: str, manifest: Manifest, target: object) -> Predictor:
    """Opens the model of --against. `champion` means the dataset's, unless a run or a folder has that name."""
    is_champion = name == CHAMPION and not any((folder / name / MANIFEST).exists() for folder in (paths.MODELS, Path()))
    named = re.fullmatch(paths.CHAMPION_OF, f"{manifest.dataset}@{name}" if is_champion else name)
    with champion_folder(named[1]) if named else nullcontext(find_model(name)) as folder:
        other = open_model(folder)
    check_comparable(manifest, other.manifest, name, target)
    return other


def _result(run: str, answered: Answered, judged: Judged, by: list[str] | None, labelling: Labelling) -> NewScore:
    predictor, new, seen = answered.predictor, answered.new, answered.seen
    manifest, task, targets = predictor.manifest, predictor.task, answered.targets(judged)

    def interval(metric: Metric, part: np.ndarray) -> Interval:
        whole = score_interval(metric, targets.take(part), judged.predictions.take(part))
        known = part & (targets.y < len(manifest.classes)) if metric.emphasis is by_class else part
        if (known == part).all() or len(np.unique(targets.y[known])) < 2:
            return whole
        # In a mean over classes, an unknown one is sure to fail, however few its examples. Only the others may vary.
        others, value = interval(metric, known), whole.value
        return Interval(value, max(0, value + others.low - others.value), min(1, value + others.high - others.value))

    everything = np.ones(len(seen), bool)
    fair = everything if answered.by_chance or seen.all() else ~seen  # these are compared with the test score
    metric = task.metric_for(manifest.measure, targets.y[fair])
    compared = interval(metric, fair)
    test = _test_score(predictor.folder, manifest)
    comparable = metric == manifest.measure and (answered.by_chance or not seen.all())
    subgroups = None
    if by:
        columns = _subgroups(new, answered.rows[fair], by, manifest, labelling)
        found = score_subgroups(columns, judged.predictions.take(fair), targets.take(fair), task, metric)
        subgroups = SubgroupReport(found)
    copies = Seen(answered.names[seen].tolist(), answered.by_chance, None if fair.all() else compared)
    cells = pd.Series(new.labels, new.names, object)
    return NewScore(
        run=run,
        source=answered.path.as_posix(),
        manifest=manifest,
        metric=metric,
        scores=judged.scores,
        intervals={each: interval(each, everything) for each in (metric, *task.metrics) if each.name in judged.scores},
        rates=_rates(judged, targets),
        groups=None if answered.groups is None else len(np.unique(answered.groups)),
        constant=judged.constant[0] if _constant_does_as_well(judged, metric) else None,
        seen=None if predictor.seen is None else copies,
        test=test[0] if test else None,
        agreement=agreement(metric, compared, *test) if test and comparable else None,
        unknown=dict(islice(judged.counts(everything).items(), len(manifest.classes), None)),
        absent=[name for name, size in islice(judged.counts(fair).items(), len(manifest.classes)) if not size],
        without_labels=cells.index[cells == JOIN].tolist(),
        unlabelled=cells.index[cells == ""].tolist(),
        unreadable=new.unreadable,
        subgroups=subgroups,
        is_weighted=answered.weights is not None,
    )


def _write(files: dict[str, Path], result: NewScore, answered: Answered, judged: Judged) -> None:
    predictor, task, new = answered.predictor, answered.predictor.task, answered.new
    left_out = set(new.identifiers) - {column.name for column in predictor.manifest.columns}
    maker = CardMaker(lambda index: Preview(answered.names[index], *new.shown(answered.rows[index])), left_out)
    answers = describe_answers(predictor, judged.classes, answered.targets(judged), judged.predictions, maker)
    page = score_page(result, answers)
    files[paths.PAGE].write_text(page, encoding="utf-8", errors="backslashreplace", newline="\n")
    write_json(files[paths.METRICS], judged.scores)
    columns = task.columns(answered.values, task.choose(answered.values, predictor.decision))
    columns["trained_on"] = np.where(answered.seen, "true", "" if predictor.seen is None else "false")
    carried = new.identifiers.iloc[answered.rows] if len(new.identifiers) else pd.DataFrame()
    carried = with_weights(carried, result.manifest.labelling.weight, answered.weights)
    write_answers(files[paths.PREDICTIONS], [({"example": answered.names, "label": judged.shown}, columns, carried)])
    if result.subgroups:
        result.subgroups.write(files[paths.SUBGROUPS])
    if result.against:
        write_json(files[COMPARISON], result.against.figures())
        result.against.write_differences(files[DIFFERENCES])


def _rates(judged: Judged, targets: Targets) -> dict[str, Interval]:
    """Returns the intervals of the shares among the scores: recall and precision, or the coverage."""
    _, outputs, predicted, positive, _ = judged.predictions
    if "coverage" in judged.scores:
        return {"coverage": share_inside(targets, outputs)}
    if "recall" in judged.scores:
        return recall_and_precision(targets, predicted, positive)
    return {}


def _constant_does_as_well(judged: Judged, metric: Metric) -> bool:
    y = judged.predictions.targets
    if not (metric in (ACCURACY, MICRO_F1) or metric.relative) or not np.ptp(y):
        return False
    constant = metric.score(judged.predictions._replace(predicted=np.broadcast_to(judged.constant[1], y.shape)))
    return metric.direction * (constant - judged.scores[metric.name]) >= 0


def _subgroups(
    new: Labelled, rows: np.ndarray, by: list[str], manifest: Manifest, labelling: Labelling
) -> dict[str, pd.Categorical]:
    """Reads the columns of --by. One that is also an input is read as the same type as the model reads it."""
    if new.table is None:
        raise UserError("--by names a column, and these examples come with no table. Give one that lists them.")
    table = replace(new.table, cells=new.table.cells.iloc[rows])
    names = require_columns(table, by)
    if targets := [name for name in table.find(labelling.targets) if name in names]:
        raise UserError(f'--by names "{targets[0]}", which holds the true answers. Choose another column.')
    inputs = zip(table.find(column.name for column in manifest.columns), manifest.columns, strict=True)
    types: dict[str, ColumnType] = {name: column.kind for name, column in inputs if name and column.kind != "boolean"}
    group, *people = table.find([labelling.group or "", *manifest.people])
    return read_subgroups(table, names, types, group, [*filter(None, people)])


def _test_score(model_folder: Path, manifest: Manifest) -> tuple[Interval, np.ndarray] | None:
    """Returns the test score and each seed's, or None unless this project has evaluated this very model."""
    run, store = model_folder.name, Store(paths.PROCESSED / manifest.dataset)
    with suppress(FileNotFoundError, UserError):
        if saved_scores(model_folder) and store.info.hash == manifest.data_hash:
            test_set = TestSet.of(store, manifest.measure)
            model_outputs = np.load(paths.log_probabilities(run, "test"), "r")
            scored = test_set.score(np.load(paths.RUN_REPORTS / run / paths.PREDICTED), model_outputs)
            return test_set.interval(scored), scored.by_seed
    return None
