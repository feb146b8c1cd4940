"""Leaves out the examples that `exclude` names. The split is drawn first, so that no other example moves."""

import numpy as np

from steadfit.data.split import SPLIT_WORDS, drop_shared, given_splits, unit_numbers
from steadfit.errors import SettingError, suggest
from steadfit.inputs.units import join
from steadfit.schema.processed import Finding
from steadfit.sources.examples import LEFT_OUT, TEST, TRAIN, Examples, named_in


def excluded_rows(exclude: list[str], names: list[str]) -> np.ndarray:
    """Whether each example is excluded."""
    excluded = np.zeros(len(names), bool)
    for entry, row in named_in(exclude, names).items():
        if row is None:
            otherwise = f'Write each name as predictions.csv does, in quotation marks, such as "{names[0]}".'
            raise SettingError(f'names "{entry}", which is no example. {suggest(entry, names, otherwise)}', "exclude")
        excluded[row] = True
    return excluded


def leave_out(examples: Examples, folds: np.ndarray, excluded: np.ndarray) -> tuple[Examples, np.ndarray]:
    """The other examples, and their places in the folds."""
    finding = _finding(examples, folds, excluded)
    kept = np.flatnonzero(~excluded)
    for split, word in ({TRAIN: "training"} | SPLIT_WORDS).items():
        if not (folds[:, kept] == split).any(axis=1).all():
            where = " in one of the folds" * (len(folds) > 1)
            raise SettingError(f"leaves no {word} example{where}. Exclude fewer.", "exclude")
    examples = examples.take(kept).noting([finding])
    return examples, _bring_back(examples, folds[:, kept])


def _bring_back(examples: Examples, folds: np.ndarray) -> np.ndarray:
    """An example that was left out only because a later split held its excluded copy returns to its own split."""
    if "order" in examples.rows:  # its stretch is no longer known
        return folds
    units, given = unit_numbers(examples), given_splits(examples)
    if (equal := examples.column("equal_inputs")) is not None:
        units = join(units, equal)
    returned = [drop_shared(np.where(split == LEFT_OUT, given, split), units) for split in folds]
    return np.where(folds == LEFT_OUT, returned, folds)


def _finding(examples: Examples, folds: np.ndarray, excluded: np.ndarray) -> Finding:
    names = examples.rows["name"][excluded].tolist()
    tested = int((folds[:, excluded] == TEST).any(axis=0).sum())
    message = (
        f"`exclude` leaves out {len(names):,} example{'s' * (len(names) > 1)}, of which {tested:,} would have been "
        "tested. Dropping hard test examples flatters the score."
    )
    return Finding(kind="excluded", level="note", message=message, items=names, beside_scores=True)
