"""The `preprocess` stage: reads a source, splits and audits it, and stores each example once."""

import re
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from steadfit import paths
from steadfit.data.audit import audit_classes, audit_copies, audit_fold_count, conflicting_copies
from steadfit.data.exclude import excluded_rows, leave_out
from steadfit.data.split import assign_folds, fold_counts
from steadfit.data.store import Store
from steadfit.data.stretches import stretch_names
from steadfit.errors import SettingError, UserError, at, suggest
from steadfit.hashes import text_hash
from steadfit.inputs.table.text import category_key
from steadfit.schema.dataset import DatasetSettings
from steadfit.schema.processed import SPLITS, Audit, DatasetInfo, Labelling
from steadfit.sources.examples import TEST, TRAIN, Examples, Inputs
from steadfit.sources.images.folder import read_folder
from steadfit.sources.images.parquet import read_parquet_images
from steadfit.sources.images.pixel_table import read_pixel_table
from steadfit.sources.listing import Listing, origin_of
from steadfit.sources.npz import read_npz
from steadfit.sources.public import read_public
from steadfit.sources.tables.source import read_table_source

MAX_CLASSES = 10_000
ORIGINALS = 6  # photos that the dataset's page shows beside their resized versions
SCRATCH = ".steadfit-scratch"  # inside the dataset's folder, so that it is on the same disk


def preprocess(dataset: str) -> None:
    settings = DatasetSettings.read(paths.dataset_config(dataset))
    origin, listing = origin_of(dataset, settings), paths.RAW / dataset / paths.LISTING
    if origin.source and origin.source != Listing.read(listing).hash:
        listing.unlink()  # so that DVC lists the files again, whatever it has recorded
        raise UserError(f"{settings.source.path} has changed since its files were listed. Run `dvc repro` again.")
    store = Store(paths.PROCESSED / dataset)
    scratch = store.folder / SCRATCH
    shutil.rmtree(scratch, ignore_errors=True)  # left by a run that was killed
    scratch.mkdir(parents=True, exist_ok=True)
    try:
        with at(f"datasets.{dataset}"):
            store_examples(store, _read(dataset, settings, scratch), settings)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    origin.write(store.folder / paths.ORIGIN)
    _print_summary(dataset, store)


def _read(dataset: str, settings: DatasetSettings, scratch: Path) -> Examples:
    if settings.source.public:
        return read_public(settings, settings.source.public, scratch)
    if settings.source.kind == "folder":
        return read_folder(settings, Listing.read(paths.RAW / dataset / paths.LISTING), scratch)
    if settings.source.kind == "npz":
        return read_npz(settings, scratch)
    if settings.source.kind == "parquet_images":
        return read_parquet_images(settings, scratch)
    if settings.source.kind == "pixel_table":
        return read_pixel_table(settings, scratch)
    return read_table_source(settings)


def _classes(examples: Examples) -> tuple[list[str], np.ndarray]:
    """The classes in order, and each example's index into them."""
    classes = examples.classes or sorted(set(examples.labels), key=_natural_order)
    if len(classes) > MAX_CLASSES:
        raise SettingError(f"has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}.")
    return classes, pd.Index(classes).get_indexer(examples.labels)


def store_examples(store: Store, examples: Examples, settings: DatasetSettings) -> None:
    excluded = excluded_rows(settings.exclude, examples.names)
    classes, y = _classes(examples)
    counts = fold_counts(examples, settings.split)
    folds, inputs = _first_usable_split(examples, y, settings, counts)
    if excluded.any():
        examples, folds = leave_out(examples, folds, excluded)
        classes, y = _classes(examples)
        inputs = examples.inputs([np.flatnonzero(split == TRAIN) for split in folds])
    train_rows = np.flatnonzero(folds[0] == TRAIN)
    # A shuffled split keeps the classes' shares. In any other, the test labels must not choose the positive class.
    known = y[(folds != TEST).any(axis=0)] if examples.given or examples.order is not None else y
    positive = _positive_class(settings.positive, classes, known)
    groups = (
        stretch_names(folds, examples.order) if examples.is_series and examples.order is not None else examples.groups
    )
    arrays_hash = store.write_examples(inputs.x, y, folds, _example_table(examples, groups, train_rows), inputs.cells)
    info = DatasetInfo(
        input=inputs.description,
        classes=classes,
        class_values=[examples.class_values.get(name, name) for name in classes],
        positive=positive,
        test_hash=_test_hash(examples, folds),
        folds=len(folds),
        could_fold=len(folds) == 1 and not (settings.split.by or {"val", "test"} & {*(examples.given or [])}),
        counts={
            name: np.bincount(y[folds[0] == split], minlength=len(classes)).tolist()
            for split, name in enumerate(SPLITS)
        },
        identifiers=examples.identifiers,
        people=examples.people,
        grouped=bool(groups),
        labelling=_labelling(examples, settings),
        hash=text_hash(repr((arrays_hash, classes, positive, inputs.description.model_dump_json()))),
    )
    findings = [*examples.findings, *inputs.findings, *audit_copies(examples, folds), *audit_classes(info, y, folds)]
    findings += audit_fold_count(counts[0], len(folds))
    store.write_description(info, Audit(findings=findings))


def _labelling(examples: Examples, settings: DatasetSettings) -> Labelling:
    automatic = (own.items[0] for own in examples.findings if own.kind in ("groups", "returning_groups"))
    return Labelling(
        target=settings.target,
        table=settings.labels,
        header=settings.header,
        group=settings.group or next(automatic, None),
        series=examples.is_series,
    )


def _first_usable_split(
    examples: Examples, y: np.ndarray, settings: DatasetSettings, counts: list[int]
) -> tuple[np.ndarray, Inputs]:
    """Tries each number of folds. A fold may lack examples, a second class, or a column that varies."""

    def attempt(count: int) -> tuple[np.ndarray, Inputs]:
        folds = assign_folds(examples, y, settings, count)
        return folds, examples.inputs([np.flatnonzero(split == TRAIN) for split in folds])

    for count in counts[:-1]:
        with suppress(UserError):
            return attempt(count)
    return attempt(counts[-1])


def _positive_class(name: str | None, classes: list[str], y: np.ndarray) -> int:
    if name is None:
        return int(len(classes) != 2 or (y == 1).sum() <= (y == 0).sum())
    if len(classes) != 2:
        raise SettingError(f"applies only where there are two classes, not {len(classes):,}. Remove it.", "positive")
    for match in ("case", "text", "value"):
        keys = [category_key(text.removesuffix(".") if match == "value" else text, match) for text in (name, *classes)]
        if keys[1:].count(keys[0]) == 1:
            return keys[1:].index(keys[0])
    raise SettingError(f'is "{name}", which is no class. {suggest(name, classes)}', "positive")


def _test_hash(examples: Examples, folds: np.ndarray) -> str:
    contents, tested = examples.contents or examples.keys, np.flatnonzero((folds == TEST).any(axis=0))
    return text_hash("\0".join(sorted(f"{contents[row]} {examples.labels[row]}" for row in tested.tolist())))


def _example_table(examples: Examples, groups: list[str] | None, train_rows: np.ndarray) -> pd.DataFrame:
    originals = np.full(len(examples.names), None)
    if examples.original:
        for row in np.unique(train_rows[np.linspace(0, len(train_rows) - 1, ORIGINALS, dtype=int)]):
            originals[row] = examples.original(row)
    grouping = {"group": pd.factorize(np.array(groups, object))[0]} if groups else {}  # a name may be a person's
    table = pd.DataFrame({"example": examples.names, **grouping, "original": originals})
    conflicts = {row: number for number, rows in enumerate(conflicting_copies(examples)) for row in rows}
    return table.assign(conflict=pd.Series(conflicts, dtype="Int64")) if conflicts else table


def _natural_order(name: str) -> list[str | int]:
    """Puts "2" before "10"."""
    return [*(int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", name))), -1, name]


def _print_summary(dataset: str, store: Store) -> None:
    info = store.info
    train, val, test = (sum(info.counts[name]) for name in SPLITS)
    sizes = f"{train:,} training, {val:,} validation, {test:,} test"
    if info.folds > 1:
        sizes = f"{train + val + test:,} examples in {info.folds} folds, the first with {sizes}"
    print(f"{dataset}: {sizes}; input {'×'.join(map(str, store.x.shape[1:]))}")
    print(f"  {len(info.classes):,} classes: {', '.join(info.classes[:12])}{', ...' * (len(info.classes) > 12)}")
    for finding in store.audit.findings:
        print(f"  {finding.level}: {finding.message}")
        if finding.level == "warning" and finding.items:
            print(f"    {', '.join(finding.items[:3])[:200]}{', ...' if len(finding.items) > 3 else ''}")
        if finding.fix:
            print(f"    Under datasets.{dataset}, you can add:  {finding.fix}")
