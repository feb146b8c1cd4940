"""The `preprocess` stage: reads a source, splits and audits it, and stores the arrays."""

import hashlib
import re
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from steadfit import paths
from steadfit.errors import UserError
from steadfit.data.images.arrays import read_npz
from steadfit.data.audit import SPLIT_WORDS, audit_classes, audit_copies
from steadfit.data.examples import Examples
from steadfit.data.images.folder import read_folder
from steadfit.data.listing import Listing
from steadfit.data.public import read_public
from steadfit.data.split import TRAIN, cut, drop_shared, join
from steadfit.data.tables.source import read_table_source
from steadfit.schema.dataset import DatasetSettings
from steadfit.schema.processed import SPLITS, Audit, DatasetInfo
from steadfit.data.store import Store

MAX_CLASSES = 10_000
ORIGINALS = 6


def preprocess(dataset: str) -> None:
    settings = DatasetSettings.read(paths.dataset_config(dataset))
    place = f"{paths.PARAMS}: datasets.{dataset}"
    store = Store(paths.PROCESSED / dataset)
    shutil.rmtree(store.folder, ignore_errors=True)
    store.folder.mkdir(parents=True)
    # Inside the output, so that it is on the same disk, and DVC clears it after a kill.
    with TemporaryDirectory(prefix=".scratch", dir=store.folder, ignore_cleanup_errors=True) as scratch:
        store_examples(store, _read(settings, paths.RAW / dataset, Path(scratch), place), settings, place)
    _print_summary(dataset, store)


def _read(settings: DatasetSettings, raw: Path, scratch: Path, place: str) -> Examples:
    if settings.source.public:
        return read_public(settings, settings.source.public, raw, scratch, place)
    if settings.source.kind == "folder":
        return read_folder(settings, Listing.read(raw / paths.LISTING), scratch, place)
    if settings.source.kind == "npz":
        return read_npz(settings, scratch, place)
    return read_table_source(settings, place)


def store_examples(store: Store, examples: Examples, settings: DatasetSettings, place: str) -> None:
    classes = examples.classes or sorted(set(examples.labels), key=_natural_order)
    if len(classes) > MAX_CLASSES:
        raise UserError(f"{place} has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}.")
    y = pd.Index(classes).get_indexer(examples.labels)
    split = _split(examples, y, settings, place)
    rows = {name: np.flatnonzero(split == index) for index, name in enumerate(SPLITS)}

    encoded = examples.encode(rows["train"])
    table = pd.DataFrame({"example": examples.names} | ({"group": examples.groups} if examples.groups else {}))
    hashes = [store.write_split(name, rows[name], encoded.x, y, table, encoded.cells) for name in SPLITS]
    if examples.original:
        for index in np.unique(np.linspace(0, len(rows["train"]) - 1, ORIGINALS, dtype=int)).tolist():
            store.write_original(index, examples.original(int(rows["train"][index])))

    info = DatasetInfo(
        input=encoded.input,
        classes=classes,
        counts={name: np.bincount(y[rows[name]], minlength=len(classes)).tolist() for name in SPLITS},
        identifiers=examples.identifiers,
        grouped=bool(examples.groups),
        hash=hashlib.sha256(repr((hashes, classes, encoded.input.model_dump_json())).encode()).hexdigest(),
    )
    findings = [*examples.findings, *encoded.findings, *audit_copies(examples, split), *audit_classes(info)]
    store.write_description(info, Audit(findings=findings))


def _split(examples: Examples, y: np.ndarray, settings: DatasetSettings, place: str) -> np.ndarray:
    """Each example's index into SPLITS, or LEFT_OUT."""
    units, keys = examples.copies, examples.keys
    if examples.groups:
        units = join(units, pd.factorize(pd.Series(examples.groups))[0])
        keys = examples.groups  # placed by its name, a group stays put as it grows
    split = np.array([SPLITS.index(name or "train") for name in examples.given or [None] * len(y)])
    if not settings.source.public:
        split = drop_shared(split, units)

    if len(learnt := {examples.labels[row] for row in np.flatnonzero(split == TRAIN)}) < 2:
        found = f'only the class "{learnt.pop()}"' if learnt else "no examples that the other splits lack"
        raise UserError(f"{place}: the training data has {found}. A classifier needs at least two classes.")
    for name, word in SPLIT_WORDS.items():
        scored = {examples.labels[row] for row in np.flatnonzero(split == SPLITS.index(name))}
        if scored and not scored & learnt:
            names = f'"{min(scored)}" and "{min(learnt)}"'
            raise UserError(f"{place}: the {word} and training data share no class; see {names}. Name them alike.")
    asked = sum(getattr(settings.split, name) for index, name in enumerate(SPLITS) if index and index not in split)
    if asked >= (available := int((split == TRAIN).sum())):
        raise UserError(f"{place}.split asks for {asked:,.0f} of {available:,} examples. Ask for fewer.")

    split = cut(split, y, units, keys, settings.split)
    for name, word in SPLIT_WORDS.items():
        if SPLITS.index(name) not in split:
            unit = "groups" if examples.groups else "distinct examples"
            raise UserError(
                f"{place} has too few {unit} ({len(set(units)):,}) to fill a {word} split. "
                "Each class needs at least three: one to train on, one to validate and one to test."
            )
    return split


def _natural_order(name: str) -> list[str | int]:
    """Puts "2" before "10"."""
    return [*(int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", name))), -1, name]


def _print_summary(dataset: str, store: Store) -> None:
    info = store.info()
    train, val, test = (sum(info.counts[name]) for name in SPLITS)
    shape = "×".join(map(str, info.input.shape))
    sizes = f"{train:,} training, {val:,} validation, {test:,} test"
    print(f"{dataset}: {sizes}; input {shape}")
    print(f"  {len(info.classes):,} classes: {', '.join(info.classes[:12])}{', ...' * (len(info.classes) > 12)}")
    for finding in store.audit().findings:
        print(f"  {finding.level}: {finding.message}")
        if finding.level == "warning" and finding.items:
            print(f"    {', '.join(finding.items[:3])[:200]}{', ...' if len(finding.items) > 3 else ''}")
        if finding.fix:
            print(f"    Under datasets.{dataset}, you can add:  {finding.fix}")
