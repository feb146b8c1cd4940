"""A dataset's labels: how its splits share them out, and which are too rare."""

from typing import Any

import numpy as np

from steadfit.errors import SettingError
from steadfit.schema.dataset import DatasetSettings
from steadfit.schema.processed import DatasetInfo, Finding, finding_for
from steadfit.sources.examples import TEST, TRAIN, VAL, Examples
from steadfit.tasks.multilabel.task import as_matrix

FEWEST = 10  # examples from which a label can be learnt, or scored


def label_matrix(examples: Examples) -> np.ndarray:
    return as_matrix(examples.rows["target"].tolist(), [*examples.labels])


def label_strata(examples: Examples) -> tuple[list[str], np.ndarray]:
    """An example is in the stratum of each of its labels, or else in a last one."""
    y = label_matrix(examples)
    return [*examples.labels, ""], np.c_[y, ~y.any(axis=1)].astype(bool)


def describe(examples: Examples, folds: np.ndarray, settings: DatasetSettings) -> dict[str, Any]:
    return {"task": "multilabel", "classes": examples.labels}


def check_folds(strata: np.ndarray, folds: np.ndarray) -> None:
    for split in folds:
        if (own := strata[split == TRAIN]).all(axis=0).sum() == own.any(axis=0).sum():
            raise SettingError("is the same in all training examples, so there is nothing to learn.", "target")
        if strata[split == VAL, -1].all():
            raise SettingError("leaves no validation example with a label. Add some, or raise `split.val`.", "split")
    if strata[(folds == TEST).any(axis=0), -1].all():
        raise SettingError("leaves no test example with a label. Label them, or remove those rows.", "split")


def audit_labels(info: DatasetInfo, examples: Examples, folds: np.ndarray, settings: DatasetSettings) -> list[Finding]:
    y, names = label_matrix(examples), examples.rows["name"]
    message = f"The task is multilabel: an example has {y.sum() / len(y):.2g} of the {y.shape[1]:,} labels on average."
    findings = [Finding(kind="task", level="note", message=message)]
    bare = names[~y.any(axis=1)].tolist()
    message = (
        f"Examples with no label: {len(bare):,}. They teach that no label applies. "
        "If they are only waiting for their labels, remove them."
    )
    findings += finding_for("no_label", "warning" if 2 * len(bare) > len(y) else "note", message, bare)
    learnt = np.min([y[split == TRAIN].sum(axis=0) for split in folds], axis=0)
    scored = y[(folds == TEST).any(axis=0)].sum(axis=0)
    for kind, split, verb, counts in (
        ("tiny_labels", "training", "learn", learnt),
        ("unscored_labels", "test", "score", scored),
    ):
        rare = [f"{info.classes[own]} ({counts[own]})" for own in counts.argsort(kind="stable") if counts[own] < FEWEST]
        message = f"Labels with fewer than {FEWEST} {split} examples, too few to {verb} well: {len(rare):,}."
        findings += finding_for(kind, "warning", message, rare)
    return findings
