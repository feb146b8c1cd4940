"""How a model's predicted numbers err, and how often their intervals hold."""

import numpy as np
import pandas as pd

from steadfit.data.store import Store
from steadfit.report.contents import Held, Suspects
from steadfit.schema.processed import SplitName
from steadfit.statistics.intervals import share_inside
from steadfit.tasks.regression.task import ANSWER

PARTS, FEWEST = 5, 20  # by predicted value; examples in each
FAR = 2  # interval widths outside, from which a target is doubted


def intervals_held(y: np.ndarray, outputs: np.ndarray, groups: np.ndarray) -> list[Held]:
    """Over all examples, and then for each fifth of them, from the lowest predictions up."""
    order = np.argsort(outputs[:, 0], kind="stable")

    def held(own: np.ndarray) -> Held:
        predicted, low, high = outputs[own].T
        return Held(predicted[0], predicted[-1], np.mean(high - low), share_inside(y[own], outputs[own], groups[own]))

    return [*map(held, [order, *(np.array_split(order, PARTS) if len(y) >= PARTS * FEWEST else [])])]


def find_outliers(store: Store, outputs: dict[SplitName, np.ndarray]) -> Suspects:
    """The targets outside their interval, by the mean of the seeds. The first lies farthest out, in interval widths."""
    parts = [
        pd.DataFrame(outputs[split].mean(axis=0), columns=ANSWER).assign(row=store.held_out(split)[0])
        for split in ("test", "val")
    ]
    answers = pd.concat(parts).drop_duplicates("row")
    answers["label"] = label = store.y[answers["row"]]
    beyond = np.maximum(answers["low"] - label, label - answers["high"]) / (answers["high"] - answers["low"])
    ranked = answers.assign(beyond=-beyond, doubtful=beyond > FAR).query("beyond < 0").sort_values(["beyond", "row"])
    return Suspects(ranked, len(answers), int((store.folds >= 0).any(axis=0).sum()) - len(answers))
