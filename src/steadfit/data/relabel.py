"""Gives the examples that `relabel` names their right targets. The source stays as it is."""

from typing import Any

import numpy as np
import pandas as pd

from steadfit.data.examples import TEST, Examples, Prepared, named_in
from steadfit.data.read.tables.table import table_from_frame
from steadfit.data.read.targets.numbers import LARGEST, read_new_numbers
from steadfit.errors import SettingError, suggest
from steadfit.inputs.table.names import known_classes, quoted
from steadfit.schema.inputs import ColumnFormat
from steadfit.schema.processed import Finding, finding_for
from steadfit.targets import JOIN


def relabelled(
    examples: Examples, inputs: Prepared, folds: np.ndarray, excluded: np.ndarray, relabel: dict[str, Any]
) -> Examples:
    rows = _rows_named([*relabel], examples.rows["name"].tolist(), inputs.cells.filter(inputs.identifiers))
    before = examples.rows["target"]
    classes = pd.Categorical(before).categories.tolist() if examples.form == "classes" else []
    after = before.copy()
    for (name, given), row in zip(relabel.items(), rows, strict=True):
        match examples.form:
            case "classes":
                after.iloc[row] = _known(name, given, classes, "class")
            case "numbers":
                after.iloc[row] = _number(name, given, examples.target_format or ColumnFormat())
            case "labels":
                after.iloc[row] = _labels(name, given, [*examples.labels])
    changed = (after != before).to_numpy()
    columns = {"target": after.cat.remove_unused_categories() if after.dtype == "category" else after}
    if "value" in examples.rows:
        typed = dict(zip(before, examples.rows["value"], strict=True))
        columns["value"] = after.astype(object).map(typed) if classes else after
    findings = _audit(examples.rows["name"], before, after, changed & ~excluded, (folds == TEST).any(axis=0))
    return examples.assign(**columns, relabelled=changed).noting(findings)


def _rows_named(entries: list[str], names: list[str], identifiers: pd.DataFrame) -> list[int]:
    """Returns the row of each entry, which is an example's name or a cell of an identifier column."""
    cells = identifiers.reset_index(drop=True).stack()
    cells = cells[cells.isin(entries) & (cells != "")]
    holders = pd.Series(cells.index.get_level_values(0)).groupby(cells.to_numpy()).unique()
    entry_of: dict[int, str] = {}  # by row
    for entry, row in named_in(entries, names).items():
        found = [row] if row is not None else holders.get(entry, [])
        if len(found) == 0:
            way_out = suggest(entry, names, f'Write it as suspects.csv does, in quotes, such as "{names[0]}".')
            raise SettingError(f'names "{entry}", which is no example, or lacks a target or a weight. {way_out}')
        if len(found) > 1:
            raise SettingError(
                f'names "{entry}", which fits {quoted([names[row] for row in found])}. Name one of those.'
            )
        if entry_of.setdefault(int(found[0]), entry) != entry:
            raise SettingError(f'names one example twice, as "{entry_of[found[0]]}" and as "{entry}". Remove one.')
    return [*entry_of]


def _known(name: str, given: Any, choices: list[Any], noun: str) -> Any:
    """A target that no example has is refused, since it is likelier to be a slip than a new class."""
    text, names = str(given), [*map(str, choices)]
    index = known_classes([text], names).get(text)
    if index is None:
        raise SettingError(f'gives "{name}" the {noun} "{text}", which no example has. {suggest(text, names)}')
    return choices[index]


def _number(name: str, given: Any, written: ColumnFormat) -> float:
    """Takes a plain number, as predictions.csv has it, or a text as the source would write it."""
    number = given
    if isinstance(given, str):
        (text,) = read_new_numbers(table_from_frame(pd.DataFrame({name: [given]}), "`relabel`"), name, written)
        number = float(text) if text else None
    if type(number) not in (int, float) or not abs(number) <= LARGEST:
        raise SettingError(f'gives "{name}" the target "{given}". Write the right number there.')
    return float(number)


def _labels(name: str, given: Any, labels: list[str]) -> str:
    listed = given if isinstance(given, list) else [label.strip() for label in str(given).split(JOIN)]
    wanted = {_known(name, label, labels, "label") for label in listed if label != ""}
    return JOIN.join(label for label in labels if label in wanted)


def _audit(
    names: pd.Series, before: pd.Series, after: pd.Series, changed: np.ndarray, tested: np.ndarray
) -> list[Finding]:
    each = zip(names[changed], before[changed], after[changed], strict=True)
    items = [
        f"{name}: {'no label' if old == '' else old} → {'no label' if new == '' else new}" for name, old, new in each
    ]
    count = np.count_nonzero(changed & tested)
    message = f"`relabel` changes {len(items):,} of the targets, {count:,} of them in the test."
    if count:
        message += " Scores rise when test targets are changed to agree with a model."
    return finding_for("relabelled", "note", message, items, beside_scores=True)
