"""Names the inputs that give the target away, and those that a fold drops."""

import numpy as np
import pandas as pd

from steadfit.data.checks.giveaways import formulas, rules, text_leakage
from steadfit.data.read.tables.audit import how_to_keep
from steadfit.data.read.tables.named import NamedColumns
from steadfit.errors import setting_line
from steadfit.inputs.table.encoding import is_constant
from steadfit.inputs.table.leakage import (
    as_classes,
    filled_for_some_classes,
    leaking_by_missingness,
    samples_for,
    value_leakage,
)
from steadfit.inputs.table.names import quoted
from steadfit.schema.inputs import TableInput
from steadfit.schema.processed import Finding, finding_for
from steadfit.targets import Targets

Folds = list[tuple[np.ndarray, TableInput]]  # each with its training rows, and the encoding fitted on them


def audit_leaks(frame: pd.DataFrame, targets: Targets, folds: Folds, named: NamedColumns) -> list[Finding]:
    """Reports what holds in any fold."""
    is_number, has_labels = targets.form == "numbers", targets.form == "labels"
    classes = as_classes(targets)
    one_sided: dict[str, None] = {}
    scores: dict[str, float] = {}
    for train, spec in folds:
        inputs = frame.take(train)
        if not has_labels:  # among many labels, chance would often give a few empty cells to one
            sided = filled_for_some_classes(inputs, classes.take(train))
            one_sided |= dict.fromkeys(name for name in sided if name in spec.column_names)
        if not (is_number or (spec.is_one_text and len(frame.columns) == 1)):
            samples = samples_for(inputs, targets.take(train))
            for name in spec.column_names:
                rows, sampled = samples[name]
                if score := value_leakage(inputs[name].take(rows), sampled):
                    scores[name] = max(score, scores.get(name, 0))

    train, spec = folds[0]
    target = targets.take(train).as_one_column()
    texts = [column.name for column in spec.columns if column.is_text]
    for name in [] if spec.is_one_text else texts:
        if score := text_leakage(frame[name].take(train), target):
            scores[name] = score
    others = frame[[name for name in spec.column_names if name not in (*texts, *scores)]].take(train)
    firsts = np.sort(np.unique(target.groups, return_index=True)[1])
    sets = formulas(others, target.y) if is_number else rules(others.take(firsts), target.y[firsts])

    def leak(kind: str, cause: str, names: list[str]) -> list[Finding]:
        message = (
            f"Possible leakage. {cause} If that is not known at the time of prediction, the scores are too good: "
            "leave it out."
        )
        fix = setting_line("ignore", [*dict.fromkeys([*named.ignore, *scores, *names])])
        return finding_for(kind, "warning", message, names, fix=fix, beside_scores=True)

    what = "a label" if has_labels else "the target"
    measure, kinds = ("", "targets") if is_number else (", by balanced accuracy", "classes")
    alone = ", ".join(f'"{name}" ({score:.0%})' for name, score in list(scores.items())[:8])
    ways = "; and ".join(f"from {quoted(names)} {'together' if names[1:] else 'alone'}" for names in sets[:8])
    sided = [*one_sided]
    return [
        *_dropped(frame, classes, folds, named.keep),
        *leak("value_leakage", f"One column alone predicts {what}{measure} on training rows: {alone}.", [*scores]),
        *leak("value_leakage", f"On training rows {what} follows {ways}.", [name for names in sets for name in names]),
        *leak(
            "one_sided_columns", f"Filled, or empty, for some {kinds} and never for the others: {quoted(sided)}.", sided
        ),
    ]


def _dropped(frame: pd.DataFrame, classes: Targets, folds: Folds, keep: list[str]) -> list[Finding]:
    leaks: dict[str, bool] = {}
    for train, spec in folds:
        if unused := frame.columns.difference(spec.column_names, sort=False).tolist():
            by_gaps = leaking_by_missingness(inputs := frame.take(train), classes.take(train))
            leaks |= {name: leaks.get(name) or (name in by_gaps and not is_constant(inputs[name])) for name in unused}
    constant, leaking = ([name for name in leaks if leaks[name] == side] for side in (False, True))
    left_out = "Left out of the inputs, in one fold or more," if folds[1:] else "Left out of the inputs"
    message = f"{left_out} as the same in every training row, or different in each: {quoted(constant)}."
    findings = finding_for("constant_columns", "note", message, constant)
    message = f"{left_out} for leaking the target by being empty or not: {quoted(leaking)}.{how_to_keep(leaking, keep)}"
    return findings + finding_for("missingness_leakage", "warning", message, leaking)
