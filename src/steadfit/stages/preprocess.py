"""The `preprocess` stage: reads a source, splits and audits it, and stores each example once."""

import shutil
from contextlib import suppress

import numpy as np
import pandas as pd

from steadfit import paths
from steadfit.data.audit import audit_copies, audit_fold_count, audit_unlabelled, conflicting_copies, flag_large_losses
from steadfit.data.examples import TEST, TRAIN, Examples, Prepared, Source
from steadfit.data.read.listing import Listing, origin_of
from steadfit.data.read.readers import read_source
from steadfit.data.relabel import relabelled
from steadfit.data.split import (
    assign_folds,
    excluded_rows,
    fold_counts,
    folds_for_unlabelled,
    given_splits,
    leave_out,
    stretch_numbers,
    unshared_splits,
)
from steadfit.data.store import Store
from steadfit.errors import UserError, at
from steadfit.files import text_hash
from steadfit.schema.dataset import DatasetSettings
from steadfit.schema.inputs import digest
from steadfit.schema.processed import SPLITS, SUBGROUP, Audit, DatasetInfo, Finding, Labelling
from steadfit.tasks.interface import TaskData
from steadfit.tasks.registry import task_for, task_of
from steadfit.weighting import effective, weights_of, with_mean_one

ORIGINALS = 6  # photos that the dataset's page shows beside their resized versions
COLUMNS_SHOWN = 80  # of each kind
PLURALS = {"number": "numbers", "category": "categories", "date": "dates", "boolean": "yes or no"}
SCRATCH = ".steadfit-scratch"  # inside the dataset's folder, so that it is on the same disk


def preprocess(dataset: str) -> None:
    settings = DatasetSettings.read(paths.dataset_config(dataset))
    origin = origin_of(dataset, settings)
    listing = paths.RAW / dataset / paths.LISTING
    listed = Listing.read(listing) if origin.source else Listing(files={})
    if origin.source and origin.source != listed.hash:
        listing.unlink()  # so that DVC lists the files again, whatever it has recorded
        raise UserError(f"{settings.source.path} has changed since its files were listed. Run `dvc repro` again.")
    store = Store(paths.PROCESSED / dataset)
    scratch = store.folder / SCRATCH
    shutil.rmtree(scratch, ignore_errors=True)  # left by a run that was killed
    scratch.mkdir(parents=True, exist_ok=True)
    try:
        with at(f"datasets.{dataset}"):
            examples = read_source(Source(settings, scratch, listed.files))
            store_examples(store, examples.with_versions_as_copies(), settings)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    origin.write(store.folder / paths.ORIGIN)
    _print_summary(dataset, store, settings)


def store_examples(store: Store, examples: Examples, settings: DatasetSettings) -> None:
    """Splits and audits what a reader has returned, and writes it to the store."""
    settings = settings.model_copy(update=examples.found_settings)
    task = task_for(settings.task, examples.form)
    if task.form != examples.form:
        raise UserError(
            f"its `task` or `metric` is for {task.name}, but the source gives {examples.form} to predict. "
            "Remove that setting, or use a table with a `target` column."
        )
    task_data = task.data()
    of_unlabelled = {*settings.exclude}.intersection(examples.unlabelled_names)
    of_labelled = [name for name in settings.exclude if name not in of_unlabelled]
    excluded = excluded_rows(of_labelled, examples.rows["name"].tolist())
    names, strata = task_data.strata(examples)
    given, counts = unshared_splits(examples, settings), fold_counts(examples, settings.split)
    task_data.check_given(names, strata, given)
    folds, inputs = _first_usable_split(examples, given, strata, settings, counts, task_data)
    if settings.relabel:  # after the split, so that no example moves
        with at("relabel"):
            examples = relabelled(examples, inputs, folds, excluded, settings.relabel)
        names, strata = task_data.strata(examples)
        task_data.check_after_exclude(strata, folds)
    if excluded.any():
        examples, folds = leave_out(examples, folds, excluded)
        names, strata = task_data.strata(examples)
        task_data.check_after_exclude(strata, folds)
        inputs = _prepared(examples, folds)
    target = task_data.describe(examples, folds, settings)
    table = _example_table(examples, folds)
    if inputs.columns is not None:
        table["columns"] = [*inputs.columns]
    arrays_hash = store.write_examples(inputs.x, task_data.stored(examples), folds, table, inputs.cells)

    unlabelled_hash, about_unlabelled = _store_unlabelled(store, examples, inputs, folds)

    by_split = {name: strata[folds[0] == split] for split, name in enumerate(SPLITS)}
    if examples.form == "labels":
        by_stratum = {name: part.sum(axis=0).tolist() for name, part in by_split.items()}
        sizes = {name: len(part) for name, part in by_split.items()}
    else:
        by_stratum = {name: np.bincount(part, minlength=len(names)).tolist() for name, part in by_split.items()}
        sizes = None
    weights = weights_of(examples.column("weight"), folds[0] == TRAIN)
    has_fixed_splits = settings.split.by or examples.is_series or given_splits(examples).max() > TRAIN
    # The default task adds nothing to the hash, so that its datasets keep the one that earlier releases gave them.
    hashed_target = target if task.name == DatasetInfo.model_fields["task"].default else {"task": task.name} | target
    info = DatasetInfo(
        input=inputs.description,
        task=task.name,
        **target,
        unlabelled_hash=unlabelled_hash,
        test_hash=_test_hash(examples, folds),
        folds=len(folds),
        could_fold=len(folds) == 1 and not has_fixed_splits,
        counts=by_stratum,
        sizes=sizes,
        weighted_counts=None if weights is None else _weighted_counts(by_split["train"], weights, len(names)),
        identifiers=inputs.identifiers,
        people=inputs.people,
        grouped="group" in table,
        labelling=_labelling(examples, settings),
        hash=text_hash(repr((arrays_hash, hashed_target, inputs.description.model_dump_json()))),
    )
    findings = [*examples.findings, *inputs.findings]
    rows_in_source = len(strata) + sum(finding.rows_left_out for finding in findings)
    findings += audit_copies(examples, folds) + task_data.audit(info, examples, folds, settings)
    findings += audit_fold_count(counts[0], len(folds)) + about_unlabelled
    store.write_description(info, Audit(findings=flag_large_losses(findings, rows_in_source)))


def _weighted_counts(strata: np.ndarray, weights: np.ndarray, count: int) -> list[float]:
    scaled = with_mean_one(weights, len(weights))
    return (scaled @ strata if strata.ndim == 2 else np.bincount(strata, scaled, count)).tolist()


def _store_unlabelled(
    store: Store, examples: Examples, inputs: Prepared, folds: np.ndarray
) -> tuple[str, list[Finding]]:
    """Returns their hash and their audit. Where the test lies in the future they may lie there too, so none is kept."""
    read = None if "order" in examples.rows else examples.read_unlabelled
    unlabelled, findings = None, []
    try:
        unlabelled = read(examples, inputs) if read else None
    except UserError as error:  # such rows may be notes, and must not keep the labelled ones from being used
        message = f"A run with a `teacher` cannot use the unlabelled examples. {error}"
        findings.append(Finding(kind="unlabelled_examples", level="note", message=message))
    usable = folds_for_unlabelled(examples, folds, unlabelled.ties) if unlabelled else np.empty((len(folds), 0), bool)
    unlabelled_hash = store.write_unlabelled(unlabelled.x if unlabelled else np.empty(0), usable)
    return unlabelled_hash, findings + audit_unlabelled(usable)


def _labelling(examples: Examples, settings: DatasetSettings) -> Labelling:
    return Labelling(
        target=settings.target,
        table=settings.labels or None,
        header=settings.header,
        group=settings.group or examples.group_column,
        series=examples.is_series,
        weight=settings.weight,
    )


def _first_usable_split(
    examples: Examples,
    given: np.ndarray,
    strata: np.ndarray,
    settings: DatasetSettings,
    counts: list[int],
    task_data: TaskData,
) -> tuple[np.ndarray, Prepared]:
    """Tries each number of folds in turn. One fails if a fold lacks examples, a second class or a useful column."""

    def attempt(count: int) -> tuple[np.ndarray, Prepared]:
        folds = assign_folds(examples, given, strata, settings.split, count)
        task_data.check_folds(strata, folds)
        return folds, _prepared(examples, folds)

    for count in counts[:-1]:
        with suppress(UserError):
            return attempt(count)
    return attempt(counts[-1])


def _prepared(examples: Examples, folds: np.ndarray) -> Prepared:
    return examples.inputs.prepare([np.flatnonzero(split == TRAIN) for split in folds])


def _test_hash(examples: Examples, folds: np.ndarray) -> str:
    tested = examples.rows[(folds == TEST).any(axis=0)]
    columns = [tested[name].tolist() for name in ("content", "target", "weight") if name in tested]
    return text_hash("\0".join(sorted(" ".join(map(str, cells)) for cells in zip(*columns, strict=True))))


def _example_table(examples: Examples, folds: np.ndarray) -> pd.DataFrame:
    """The content of examples.parquet."""
    originals = np.full(len(examples.rows), None)
    train_rows = np.flatnonzero(folds[0] == TRAIN)
    for row in np.unique(train_rows[np.linspace(0, len(train_rows) - 1, ORIGINALS, dtype=int)]):
        originals[row] = examples.inputs.original(row)
    groups = examples.column("group")
    if examples.is_series:
        groups = stretch_numbers(folds, examples.rows["order"].to_numpy())
    grouping = {} if groups is None else {"group": pd.factorize(groups)[0]}  # a name may be a person's
    table = pd.DataFrame({"example": examples.rows["name"], **grouping, "original": originals})
    known_by = examples.rows["content"].astype("str") + " " + examples.rows["target"].astype("str")
    table["key"] = np.array([int(digest(text), 16) for text in known_by.tolist()], np.uint64)
    table = table.join(examples.rows.filter(regex=f"^{SUBGROUP}"))  # no hash covers them, so they retrain nothing
    table = table.join(examples.rows.filter(["weight", "relabelled"]))
    conflicts = {row: number for number, rows in enumerate(conflicting_copies(examples)) for row in rows}
    return table.assign(conflict=pd.Series(conflicts, dtype="Int64")) if conflicts else table


def _columns_by_kind(info: DatasetInfo, ignore: list[str]) -> dict[str, list[str]]:
    """What each column of a table was taken for."""
    by_kind: dict[str, list[str]] = {}
    columns = info.input.columns if info.input.kind == "table" else []
    for column in columns:
        written = column.format
        kind = "text" if written.text else "tags" if written.separator else PLURALS[column.kind]
        detail = "duration" if written.duration else len(column.categories) if kind == "categories" else written.unit
        by_kind.setdefault(kind, []).append(f"{column.name} ({detail})" if detail else column.name)
    inputs = {column.name for column in columns}
    if others := [name for name in dict.fromkeys([*info.identifiers, *info.people, *ignore]) if name not in inputs]:
        by_kind["no inputs"] = others
    return by_kind


def _print_summary(dataset: str, store: Store, settings: DatasetSettings) -> None:
    info = store.info
    train, val, test = map(info.size, SPLITS)
    sizes = f"{train:,} training, {val:,} validation, {test:,} test"
    if info.folds > 1:
        sizes = f"{train + val + test:,} examples in {info.folds} folds, the first with {sizes}"
    print(f"{dataset}: {sizes}; input {'×'.join(map(str, store.x.shape[1:]))}")
    task = task_of(info)
    if task.gives_probabilities:
        print(f"  {task.about}: {', '.join(info.classes[:12])}{', ...' if len(info.classes) > 12 else ''}")
    for kind, names in _columns_by_kind(info, settings.ignore).items():
        more = f" and {len(names) - COLUMNS_SHOWN:,} more" if len(names) > COLUMNS_SHOWN else ""
        print(f"  {kind}: {', '.join(names[:COLUMNS_SHOWN])}{more}")
    if store.weights is not None:
        worth = effective(store.weights, len(store.y)).sum()
        print(f"  weight: {settings.weight}. The examples tell as much as {worth:,.0f} of equal weight would.")
    for finding in store.audit.findings:
        print(f"  {finding.level}: {finding.message}")
        if finding.level == "warning" and finding.items:
            print(f"    {', '.join(finding.items[:3])[:200]}{', ...' if len(finding.items) > 3 else ''}")
        if finding.fix:
            print(f"    Under datasets.{dataset}, you can set:  {finding.fix}")
