"""The page of one dataset: its audit, its class counts and a few training examples of each class."""

from typing import Any

import numpy as np
import pandas as pd

from steadfit import paths
from steadfit.data.store import Store
from steadfit.report import pictures
from steadfit.report.html import render, sealed, within
from steadfit.schema.inputs import IMAGE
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
    info, training = store.info, store.rows("train")
    task = task_of(info)
    strata_names, strata = task.strata_names(info), task.strata(store.y)
    classes = strata_names[:CLASSES_SHOWN]
    counts = list(zip(strata_names, *(info.counts[split] for split in SPLITS), strict=True))
    samples: dict[str, Any]
    if info.input.kind == "image":
        samples = {
            **_conflicts(store),
            **_samples(store, training, strata, len(classes)),
            "originals": [
                (strata_names[strata[row]], pictures.data_url("jpeg", jpeg), pictures.example_picture(store.x[row]))
                for row, jpeg in store.examples.get("original", pd.Series()).dropna().items()
            ],
        }
        classes = classes[: len(samples["pictures"])]
    else:
        cells = store.cells
        picks = _picks(training, strata, len(classes), min(4, ROWS // len(classes)))
        samples = {
            "columns": list(cells.columns[:COLUMNS]),
            "inputs": {column.name for column in info.input.columns} & {*cells},  # the audit left out the others
            "hidden_columns": max(0, len(cells.columns) - COLUMNS),
            "rows": [cells.iloc[rows, :COLUMNS].to_numpy().tolist() for rows in picks],
            "heads": [task.shown(store.y[rows]) for rows in picks] if task.form == "labels" else None,
            "beside": _beside(store, picks) if info.input.image else {},
        }
    return render(
        "dataset.html",
        name=name,
        info=info,
        task=task,
        findings=sorted(store.audit.findings, key=lambda finding: finding.level != "warning"),
        counts=[own for own in counts if any(own[1:])],
        classes=classes,
        **samples,
    )


def _samples(store: Store, training: np.ndarray, strata: np.ndarray, classes: int) -> dict[str, Any]:
    """One picture of each class in turn, until the page is full."""
    many, tiny = classes > MANY_CLASSES, max(store.x.shape[1:3]) <= pictures.SHARP_SIDE
    picks = _picks(training, strata, classes, min(10 if tiny and not many else 5, PICTURES // classes))
    turns = sorted((turn, label, row) for label, rows in enumerate(picks) for turn, row in enumerate(rows))
    side = pictures.LARGEST_SIDE // 2 if many else pictures.LARGEST_SIDE
    made = ((label, pictures.example_picture(store.x[row], side)) for _, label, row in turns)
    by_class: list[list[str]] = [[] for _ in picks]
    for label, picture in within(SAMPLE_BYTES, made, lambda own: len(own[1])):
        by_class[label].append(picture)
    shown = next((label for label, rows in enumerate(picks) if len(rows) and not by_class[label]), classes)
    return {"pictures": by_class[:shown], "many": many, "tiny": tiny}


def _beside(store: Store, picks: list[np.ndarray]) -> dict[tuple[int, int], str]:
    """The pictures of these rows, by their class and their place in it. Each class has its turn."""
    images = pd.DataFrame(store.x)[IMAGE]
    turns = sorted((turn, label, row) for label, rows in enumerate(picks) for turn, row in enumerate(rows))
    side = pictures.LARGEST_SIDE // 2
    made = (((label, turn), pictures.example_picture(images.iloc[row], side)) for turn, label, row in turns)
    return dict(within(SAMPLE_BYTES, made, lambda own: len(own[1])))


def _conflicts(store: Store) -> dict[str, Any]:
    """Two copies with different labels from each set, as their name, class and picture."""
    sets = store.examples.get("conflict", pd.Series()).dropna()
    names, task = store.examples["example"], task_of(store.info)

    def pair(number: int) -> list[tuple[str, str, str]]:
        rows = sets.index[sets == number].to_numpy()
        both = pd.Series(task.shown(store.y[rows]), rows).drop_duplicates().head(2)
        return [(names[row], label, pictures.example_picture(store.x[row])) for row, label in both.items()]

    pairs = within(CONFLICT_BYTES, map(pair, sets.unique()[:CONFLICTS]), lambda own: len(own[0][2] + own[1][2]))
    return {"conflicts": pairs, "conflict_count": sets.nunique()}


def _picks(training: np.ndarray, labels: np.ndarray, classes: int, each: int) -> list[np.ndarray]:
    """Spread evenly through each class, since neighbouring files or rows tend to be alike."""
    members = (training[labels[training] == label] for label in range(classes))
    return [rows[np.linspace(0, len(rows) - 1, min(each, len(rows))).astype(int)] for rows in members]
