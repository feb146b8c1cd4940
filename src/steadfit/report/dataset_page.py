"""The page of one dataset: its audit, its class counts and a few training examples of each class."""

from typing import Any

import numpy as np
import pandas as pd

from steadfit.data.store import Store
from steadfit.report import pictures
from steadfit.report.html import render
from steadfit.schema.processed import SPLITS

CLASSES_SHOWN = 100
PICTURES, ROWS = 400, 100  # on the whole page
COLUMNS = 30
CONFLICTS = 24  # pairs of copies whose labels differ


def dataset_page(name: str, store: Store) -> str:
    info, training = store.info, store.rows("train")
    classes = info.classes[:CLASSES_SHOWN]
    samples: dict[str, Any]
    if info.input.kind == "image":
        picks = _picks(training, store.y, len(classes), min(10, PICTURES // len(classes)))
        samples = {
            **_conflicts(store),
            "pictures": [[pictures.example_picture(store.x[row]) for row in rows] for rows in picks],
            "originals": [
                (info.classes[store.y[row]], pictures.data_url("jpeg", jpeg), pictures.example_picture(store.x[row]))
                for row, jpeg in store.examples.get("original", pd.Series()).dropna().items()
            ],
        }
    else:
        cells = store.cells
        picks = _picks(training, store.y, len(classes), min(4, ROWS // len(classes)))
        samples = {
            "columns": list(cells.columns[:COLUMNS]),
            "hidden_columns": max(0, len(cells.columns) - COLUMNS),
            "rows": [cells.iloc[rows, :COLUMNS].to_numpy().tolist() for rows in picks],
        }
    return render(
        "dataset.html",
        name=name,
        info=info,
        findings=sorted(store.audit.findings, key=lambda finding: finding.level != "warning"),
        counts=list(zip(info.classes, *(info.counts[split] for split in SPLITS), strict=True)),
        classes=classes,
        **samples,
    )


def _conflicts(store: Store) -> dict[str, Any]:
    """Two copies with different labels from each set, as their name, class and picture."""
    sets = store.examples.get("conflict", pd.Series()).dropna()
    pairs = []
    for number in sets.unique()[:CONFLICTS]:
        rows = sets.index[sets == number].to_numpy()
        pair = rows[0], rows[store.y[rows] != store.y[rows[0]]][0]
        names, classes = store.examples["example"], store.info.classes
        pairs.append([(names[row], classes[store.y[row]], pictures.example_picture(store.x[row])) for row in pair])
    return {"conflicts": pairs, "conflict_count": sets.nunique()}


def _picks(training: np.ndarray, labels: np.ndarray, classes: int, each: int) -> list[np.ndarray]:
    """Spread evenly through each class, since neighbouring files or rows tend to be alike."""
    members = (training[labels[training] == label] for label in range(classes))
    return [rows[np.linspace(0, len(rows) - 1, min(each, len(rows))).astype(int)] for rows in members]
