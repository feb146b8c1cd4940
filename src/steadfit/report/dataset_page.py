"""The page of one dataset: its audit, its class counts and a few training examples of each class.

For a number or several labels, the task's strata stand in for classes.
"""

from collections.abc import Callable
from typing import Any, assert_never

import numpy as np
import pandas as pd

from steadfit import paths
from steadfit.data.store import Store
from steadfit.report import pictures
from steadfit.report.html import render, sealed, within
from steadfit.schema.inputs import IMAGE, StoredTable
from steadfit.schema.processed import SPLITS
from steadfit.tasks.registry import task_of

CLASSES_SHOWN = 100
MANY_CLASSES = 20  # beyond this, the photos are smaller
PICTURES, ROWS = 400, 100  # on the whole page
SAMPLE_BYTES, CONFLICT_BYTES = 800_000, 350_000
COLUMNS = 30
CONFLICTS = 24  # pairs of copies whose labels differ


def write_dataset_page(dataset: str) -> None:
    """The last step of `preprocess`."""
    page = dataset_page(dataset, Store(paths.PROCESSED / dataset))
    with paths.replacing(paths.DATASET_REPORTS / dataset / paths.PAGE) as partial:
        partial.write_text(sealed(page, dataset), encoding="utf-8", newline="\n")


def dataset_page(name: str, store: Store) -> str:
    info = store.info
    task = task_of(info)
    classes, strata = task.strata_names(info), task.strata(store.y)
    match info.input.kind:
        case "image":
            samples = _image_samples(store, classes, strata) | _conflicts(store)
        case "table":
            samples = _table_samples(store, info.input, classes[:CLASSES_SHOWN], strata)
        case _:
            assert_never(info.input)
    counts = zip(classes, *(info.counts[split] for split in SPLITS), strict=True)
    return render(
        "dataset.html",
        name=name,
        info=info,
        task=task,
        findings=sorted(store.audit.findings, key=lambda finding: finding.level != "warning"),
        counts=[row for row in counts if any(row[1:])],
        **samples,
    )


def _image_samples(store: Store, classes: list[str], strata: np.ndarray) -> dict[str, Any]:
    count = min(len(classes), CLASSES_SHOWN)
    many = count > MANY_CLASSES
    tiny = max(store.x.shape[1:3]) <= pictures.SHARP_SIDE
    picks = _picks(store, strata, count, min(10 if tiny and not many else 5, PICTURES // count))
    side = pictures.LARGEST_SIDE // 2 if many else pictures.LARGEST_SIDE
    by_class = _pictures(picks, lambda row: store.x[row], side)
    # The list ends at the first class for which the page had no room.
    shown = next((label for label, rows in enumerate(picks) if len(rows) and not by_class[label]), count)
    originals = [
        (classes[strata[row]], pictures.data_url("jpeg", jpeg), pictures.example_picture(store.x[row]))
        for row, jpeg in store.examples.get("original", pd.Series()).dropna().items()
    ]
    return {
        "classes": classes[:shown],
        "pictures": by_class[:shown],
        "many": many,
        "tiny": tiny,
        "originals": originals,
    }


def _table_samples(store: Store, table: StoredTable, classes: list[str], strata: np.ndarray) -> dict[str, Any]:
    cells, task = store.cells, task_of(store.info)
    picks = _picks(store, strata, len(classes), min(4, ROWS // len(classes)))
    beside = []
    if table.image:
        images = pd.DataFrame(store.x)[IMAGE]
        beside = _pictures(picks, lambda row: images.iloc[row], pictures.LARGEST_SIDE // 2)
    return {
        "classes": classes,
        "columns": list(cells.columns[:COLUMNS]),
        "inputs": {column.name for column in table.columns} & {*cells},  # the audit left out the others
        "hidden_columns": max(0, len(cells.columns) - COLUMNS),
        "rows": [cells.iloc[rows, :COLUMNS].to_numpy().tolist() for rows in picks],
        "heads": [task.shown(store.y[rows]) for rows in picks] if task.form == "labels" else None,
        "beside": beside,
    }


def _picks(store: Store, strata: np.ndarray, classes: int, each: int) -> list[np.ndarray]:
    """Returns some training rows of each class, spread evenly, since neighbouring files or rows tend to be alike."""
    training = store.rows("train")
    members = (training[strata[training] == label] for label in range(classes))
    return [rows[np.linspace(0, len(rows) - 1, min(each, len(rows))).astype(int)] for rows in members]


def _pictures(picks: list[np.ndarray], pixels: Callable[[int], np.ndarray], side: int) -> list[list[str]]:
    """Returns the pictures of those rows, by class. Each class gets one in turn, until the page is full."""
    turns = sorted((turn, label, row) for label, rows in enumerate(picks) for turn, row in enumerate(rows))
    fitting = within(SAMPLE_BYTES, (pictures.example_picture(pixels(row), side) for _, _, row in turns), len)
    by_class: list[list[str]] = [[] for _ in picks]
    for (_, label, _), picture in zip(turns, fitting, strict=False):
        by_class[label].append(picture)
    return by_class


def _conflicts(store: Store) -> dict[str, Any]:
    """Returns two copies with different labels from each set of copies, as their name, label and picture."""
    sets = store.examples.get("conflict", pd.Series()).dropna()
    names, task = store.examples["example"], task_of(store.info)

    def pair(number: int) -> list[tuple[str, str, str]]:
        rows = sets.index[sets == number].to_numpy()
        both = pd.Series(task.shown(store.y[rows]), rows).drop_duplicates().head(2)
        return [(names[row], label, pictures.example_picture(store.x[row])) for row, label in both.items()]

    pairs = map(pair, sets.unique()[:CONFLICTS])
    shown = within(CONFLICT_BYTES, pairs, lambda both: sum(len(picture) for _, _, picture in both))
    return {"conflicts": shown, "conflict_count": sets.nunique()}
