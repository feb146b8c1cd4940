"""Finds the inputs that give the target away: alone, by a formula or a rule, or by being empty.

Every measurement here is made on training rows only.
"""

import re
from itertools import combinations

import numpy as np
import pandas as pd

from steadfit.data.quick_model import MOST_CLASSES, MOST_COLUMNS, as_outputs, sums_by, telling_columns
from steadfit.data.read.tables.audit import how_to_keep
from steadfit.data.read.tables.named import NamedColumns
from steadfit.errors import setting_line
from steadfit.inputs.batch import thinned
from steadfit.inputs.heads import NgramHead
from steadfit.inputs.table.encoding import is_constant
from steadfit.inputs.table.leakage import (
    MIN_ROWS,
    as_classes,
    balanced_sample,
    filled_for_some_classes,
    leaking_by_missingness,
    samples_for,
    value_leakage,
)
from steadfit.inputs.table.names import quoted
from steadfit.logits import sigmoid
from steadfit.schema.inputs import TableInput
from steadfit.schema.processed import Finding, finding_for
from steadfit.targets import Targets

Folds = list[tuple[np.ndarray, TableInput]]  # each with its training rows, and the encoding fitted on them

UNEXPLAINED = 0.002  # of a number's variance. Honest inputs leave more.
EXCEPTIONS = 0.05  # of the rows need not obey a formula
MOST_TERMS, ROWS_PER_TERM = 12, 10
SAMPLE_ROWS, SAMPLE_TEXTS = 4000, 2000
RULE_COLUMNS, RULE_DEPTH = 3, 3
RULE_ERRORS = 0.03  # the largest balanced error of a rule
ALONE_ERRORS = 0.1  # the smallest balanced error of each of its columns alone, unless the rule is exact
GIVEN_AWAY = 0.95  # by a text: in balanced accuracy, or of the variance


def audit_leaks(frame: pd.DataFrame, targets: Targets, folds: Folds, named: NamedColumns) -> list[Finding]:
    """The findings about leaks. Single columns are tried in every fold, and texts and formulas in the first."""
    is_number = targets.form == "numbers"
    scores = {} if is_number else _leaking_alone(frame, targets, folds)

    train, spec = folds[0]
    target = targets.take(train).as_one_column()
    texts = [column.name for column in spec.columns if column.is_text]
    for name in [] if spec.is_one_text else texts:
        if score := _text_leakage(frame[name].take(train), target):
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

    what = "a label" if targets.form == "labels" else "the target"
    measure, kinds = ("", "targets") if is_number else (", by balanced accuracy", "classes")
    alone = ", ".join(f'"{name}" ({score:.0%})' for name, score in list(scores.items())[:8])
    ways = "; and ".join(f"from {quoted(names)} {'together' if len(names) > 1 else 'alone'}" for names in sets[:8])
    classes = as_classes(targets)
    sided = _one_sided(frame, classes, folds)
    gaps = f"Filled, or empty, for some {kinds} and never for the others: {quoted(sided)}."
    return [
        *_dropped(frame, classes, folds, named.keep),
        *leak("value_leakage", f"One column alone predicts {what}{measure} on training rows: {alone}.", [*scores]),
        *leak("value_leakage", f"On training rows {what} follows {ways}.", [name for names in sets for name in names]),
        *leak("one_sided_columns", gaps, sided),
    ]


def _leaking_alone(frame: pd.DataFrame, targets: Targets, folds: Folds) -> dict[str, float]:
    """The columns that alone predict a class or a label suspiciously well, each with its best score in any fold."""
    scores: dict[str, float] = {}
    for train, spec in folds:
        if spec.is_one_text and len(frame.columns) == 1:
            continue
        inputs = frame.take(train)
        samples = samples_for(inputs, targets.take(train))
        for name in spec.column_names:
            rows, sampled = samples[name]
            if score := value_leakage(inputs[name].take(rows), sampled):
                scores[name] = max(score, scores.get(name, 0))
    return scores


def _one_sided(frame: pd.DataFrame, classes: Targets, folds: Folds) -> list[str]:
    """The inputs that are filled, or empty, for some classes only."""
    if classes.form == "labels":  # among many labels, chance would often give a few empty cells to one
        return []
    names = []
    for train, spec in folds:
        found = filled_for_some_classes(frame.take(train), classes.take(train))
        names += [name for name in found if name in spec.column_names]
    return [*dict.fromkeys(names)]


def _dropped(frame: pd.DataFrame, classes: Targets, folds: Folds, keep: list[str]) -> list[Finding]:
    """The findings for the columns that a fold's encoding leaves out."""
    leaks: dict[str, bool] = {}  # whether each does, or is only of no use
    for train, spec in folds:
        if unused := frame.columns.difference(spec.column_names, sort=False).tolist():
            inputs = frame.take(train)
            by_gaps = leaking_by_missingness(inputs, classes.take(train))
            leaks |= {name: leaks.get(name) or (name in by_gaps and not is_constant(inputs[name])) for name in unused}
    constant = [name for name in leaks if not leaks[name]]
    leaking = [name for name in leaks if leaks[name]]
    left_out = "Left out of the inputs, in one fold or more," if len(folds) > 1 else "Left out of the inputs"
    message = f"{left_out} as the same in every training row, or different in each: {quoted(constant)}."
    findings = finding_for("constant_columns", "note", message, constant)
    message = f"{left_out} for leaking the target by being empty or not: {quoted(leaking)}.{how_to_keep(leaking, keep)}"
    return findings + finding_for("missingness_leakage", "warning", message, leaking)


def formulas(frame: pd.DataFrame, y: np.ndarray) -> list[list[str]]:
    """The sets of columns that give a number away: one that is a function of it, or some that add or multiply to it."""
    frame, y = thinned(frame, SAMPLE_ROWS), thinned(y, SAMPLE_ROWS)
    if len(y) < 2 * ROWS_PER_TERM or not np.ptp(y):
        return []
    alone = [str(name) for name, values in frame.items() if _follows(values, y)]
    numbers = frame.drop(columns=alone).select_dtypes("number").clip(-1e100, 1e100)
    terms = _terms(numbers.fillna(0), y)
    is_positive = y > 0
    if not terms and is_positive.mean() > 0.9:  # a product is a sum of logarithms
        terms = _terms(_logarithms(numbers[is_positive]), np.log(y[is_positive]))
    terms = terms or _with_products(numbers, y)
    return [[name] for name in alone] + ([terms] if terms else [])


def _with_products(numbers: pd.DataFrame, y: np.ndarray) -> list[str]:
    """Three columns from which the target follows as price * count + postage does, or price * count * (1 - rebate)."""
    names = telling_columns(numbers, as_outputs(Targets.of("numbers", y)), 2 * RULE_COLUMNS)
    if not names:
        return []
    sets = [factors for size in range(1, RULE_COLUMNS + 1) for factors in combinations(names, size)]
    products = pd.DataFrame({place: numbers[[*factors]].to_numpy().prod(axis=1) for place, factors in enumerate(sets)})
    used = {name for place in _terms(products.clip(-1e100, 1e100), y) for name in sets[int(place)]}
    return [name for name in numbers.columns.tolist() if name in used] if len(used) <= RULE_COLUMNS else []


def _logarithms(numbers: pd.DataFrame) -> pd.DataFrame:
    """The logarithms of the columns that are mostly positive. Their other cells become empty."""
    positive = numbers.where(numbers > 0)
    return positive.loc[:, positive.notna().mean() > 0.5].apply(np.log)


def _follows(values: pd.Series, y: np.ndarray) -> bool:
    """Whether numbers rank the rows as the target does, or a category is a narrow range of it."""
    rows = pd.DataFrame({"value": values.array, "y": y}).dropna()
    if len(rows) < max(2 * ROWS_PER_TERM, len(y) / 2) or rows.nunique().min() < 2:
        return False
    ranks = rows["y"].rank()
    if values.dtype != "category" and rows["value"].rank().corr(ranks) ** 2 > 1 - UNEXPLAINED:
        return True
    ends = rows.groupby("value", observed=True)["y"].agg(["min", "max"]).sort_values(["min", "max"]).to_numpy()
    return bool(3 <= len(ends) <= len(rows) / 5 and (ends[1:, 0] >= ends[:-1, 1]).all())


def _standardised(numbers: pd.DataFrame) -> pd.DataFrame:
    """The columns that vary, with mean 0 and deviation 1. Empty cells stay empty."""
    numbers = numbers.loc[:, numbers.std() > 0]
    return (numbers - numbers.mean()) / numbers.std()


def _best_first(x: np.ndarray, y: np.ndarray, count: int) -> list[int]:
    """Columns picked one at a time, each to explain most of what the others leave of `y`."""
    chosen, rest, left = [], np.nan_to_num(x), y - y.mean()
    for _ in range(min(count, x.shape[1])):
        sizes = np.square(rest).sum(axis=0).clip(min=1e-6)
        best = int((np.square(left @ rest) / sizes).argmax())
        chosen.append(best)
        direction = rest[:, best] / sizes[best] ** 0.5
        left, rest = left - direction * (direction @ left), rest - np.outer(direction, direction @ rest)
    return [*dict.fromkeys(chosen)]


def _terms(numbers: pd.DataFrame, y: np.ndarray) -> list[str]:
    """The few columns whose weighted sum is the target, if there are any."""
    numbers = _standardised(numbers)
    x = numbers.to_numpy()

    def unexplained(columns: list[int]) -> float:
        """The share of the variance that these columns leave, in the rows that have them, without the worst few."""
        known = ~np.isnan(x[:, columns]).any(axis=1)
        terms, target = np.c_[np.ones(len(y)), x[:, columns]][known], y[known]
        if len(target) < max(len(y) / 2, 2 * ROWS_PER_TERM):
            return 1.0
        fits = np.ones(len(target), bool)
        for _ in range(3):
            errors = np.abs(target - terms @ np.linalg.lstsq(terms[fits], target[fits])[0])
            fits = errors <= np.quantile(errors, 1 - EXCEPTIONS)
        return float(np.mean(np.square(errors[fits])) / target[fits].var()) if np.ptp(target[fits]) else 1.0

    order = _best_first(x, y, min(MOST_TERMS, len(y) // ROWS_PER_TERM))
    chosen = min(*(order[:count] for count in range(2, RULE_COLUMNS + 2)), order, key=unexplained)
    least = unexplained(chosen) if chosen else 1.0
    if least > UNEXPLAINED:
        return []
    for column in chosen[::-1]:
        fewer = [other for other in chosen if other != column]
        if fewer and unexplained(fewer) <= max(2 * least, 1e-9):
            chosen = fewer
    return numbers.columns[sorted(chosen)].tolist()


def rules(frame: pd.DataFrame, y: np.ndarray) -> list[list[str]]:
    """At most one set of two or three columns, from which a few comparisons tell the class though none does alone."""
    rows = balanced_sample(y)
    if len(rows) < 20 * MIN_ROWS or len(np.unique(y[rows])) > MOST_CLASSES:
        return []
    frame, y = frame.take(rows), np.unique(y[rows], return_inverse=True)[1]
    targets = as_outputs(Targets.of("classes", y))
    frame = frame[telling_columns(frame, targets, MOST_COLUMNS)]
    numbers = frame.select_dtypes("number").clip(-1e100, 1e100)
    scores: dict[tuple[str, ...], np.ndarray] = {(str(name),): values.to_numpy() for name, values in numbers.items()}
    for name in frame.columns.difference(numbers.columns):  # categories are ranked by their classes
        codes = pd.factorize(frame[name])[0]
        if codes.max() < len(y) / ROWS_PER_TERM:
            scores[name,] = (sums_by(codes, y[:, None])[:, 0] / np.bincount(codes))[codes]
    trials = [scores]
    for table in map(_standardised, (numbers, _logarithms(numbers))):
        trials += [{names: score} for names, score in _weighted_sums(table, y).items()]
    # In a small sample, honest measurements can part the classes by luck.
    allowed, found = max(0, RULE_ERRORS - 6 / len(y)), []
    for trial in filter(None, trials):
        error, names = _tree(trial, y)
        if 1 < len(names) <= RULE_COLUMNS and error <= allowed:
            found.append((names, error))
    if not found:
        return []
    names, error = min(found, key=lambda rule: len(rule[0]))
    least_alone = min(_tree({(name,): scores[name,]}, y)[0] for name in names)
    needed = ALONE_ERRORS if error else min(ALONE_ERRORS, 30 / len(y))
    return [[name for name in frame if name in names]] if least_alone >= needed else []


def _weighted_sums(numbers: pd.DataFrame, y: np.ndarray) -> dict[tuple[str, ...], np.ndarray]:
    """For the likeliest two and three columns, the weighted sum that best parts the classes."""
    x, classes = np.nan_to_num(numbers.to_numpy()), y.max() + 1
    if x.shape[1] < 2:
        return {}
    moments, gram = sums_by(y, x) / np.sqrt(np.bincount(y))[:, None], x.T @ x + 1e-6 * np.eye(x.shape[1])
    sums = {}
    for size in range(2, min(RULE_COLUMNS, x.shape[1]) + 1):
        sets = np.array([*combinations(range(x.shape[1]), size)])
        between = moments.T[sets]  # (sets, size, classes)
        directions = np.linalg.solve(gram[sets[:, :, None], sets[:, None]], between)
        best = (directions * between).sum(axis=(1, 2)).argmax()
        columns = sets[best]
        centres = moments[:, columns] @ directions[best, :, 0] / np.sqrt(np.bincount(y))
        is_high = (centres.argsort().argsort() >= classes // 2)[y]
        score = _logistic_score(x[:, columns], is_high)
        sums[tuple(numbers.columns[columns])] = np.where(numbers.iloc[:, columns].isna().any(axis=1), np.nan, score)
    return sums


def _logistic_score(x: np.ndarray, is_high: np.ndarray) -> np.ndarray:
    """The logits of a logistic regression, by Newton's method. A row that is far on the wrong side is ignored."""
    x, weights = np.c_[x, np.ones(len(x))], np.zeros(x.shape[1] + 1)
    for _ in range(15):
        chance = sigmoid(x @ weights)
        counts = (np.abs(is_high - chance) < 0.98) / np.where(is_high, is_high.mean(), 1 - is_high.mean())
        curvature = (x.T * counts * chance * (1 - chance)) @ x + 1e-3 * np.eye(len(weights))
        weights += np.linalg.solve(curvature, x.T @ (counts * (is_high - chance)))
    return x @ weights


def _tree(scores: dict[tuple[str, ...], np.ndarray], y: np.ndarray) -> tuple[float, set[str]]:
    """The balanced error of a small decision tree, on rows that have its cells, and the columns that it uses."""
    x, flags = np.column_stack([*scores.values()]), np.eye(y.max() + 1, dtype=np.float32)[y] / np.bincount(y)
    orders, answers, used = x.argsort(axis=0).T, np.full(len(y), -1), set[str]()

    def grow(inside: np.ndarray, depth: int) -> None:
        total = flags[inside].sum(axis=0)
        answers[inside] = total.argmax()
        if not depth or total.max() >= (1 - RULE_ERRORS) * total.sum():
            return
        rows = orders[inside[orders]].reshape(len(orders), -1)  # (scores, rows), each in ascending order
        values, below = np.take_along_axis(x.T, rows, 1), flags[rows].cumsum(axis=1)[:, :-1]
        purity = sum(np.square(side).sum(axis=2) / side.sum(axis=2).clip(min=1e-9) for side in (below, total - below))
        purity = np.where(values[:, 1:] > values[:, :-1], purity, 0)
        if purity.any():
            score, place = np.unravel_index(purity.argmax(), purity.shape)
            used.update([*scores][score])
            answers[inside] = -1
            for side in (x[:, score] <= values[score, place], x[:, score] > values[score, place]):
                grow(inside & side, depth - 1)

    grow(np.ones(len(y), bool), RULE_DEPTH)
    answered, wrong = np.bincount(y, answers >= 0), np.bincount(y, (answers >= 0) & (answers != y))
    return float(np.mean(wrong / answered)) if (answered > np.bincount(y) / 2).all() else 1.0, used


def _text_leakage(values: pd.Series, targets: Targets) -> float | None:
    """How well the words alone predict the target, if that is suspiciously well."""
    is_number = targets.form == "numbers"
    rows = thinned(np.arange(len(targets)) if is_number else balanced_sample(targets.y), SAMPLE_TEXTS)
    if len(rows) < 4 * MIN_ROWS:
        return None
    texts = values.to_numpy(object)[rows]
    y = targets.y[rows] if is_number else pd.factorize(targets.y[rows])[0]
    outputs = y[:, None] if is_number else np.eye(y.max() + 1)[y]
    outputs = ((outputs - outputs.mean(0)) / (outputs.std() or 1)).astype(np.float32)
    answers = NgramHead.fit(texts, outputs, pd.factorize(targets.groups[rows])[0])[1][:, : outputs.shape[1]]
    if is_number:
        score = 1 - np.square(answers - outputs).mean()
        if len(np.unique(y.round())) > 10:  # a text may hold one of a few small numbers by chance
            score = max(score, np.mean([*map(_states, texts, y)]))
    else:
        score = np.mean(np.bincount(y, answers.argmax(1) == y) / np.bincount(y))
    return float(score) if score >= GIVEN_AWAY else None


def _states(text: str, number: float) -> bool:
    """Whether the text holds the number, once both are rounded."""
    written = re.findall(r"\d+(?:\.\d+)?", re.sub(r"(?<=\d),(?=\d{3})", "", text))
    return any(round(float(digits[:20])) == round(abs(number)) for digits in written)
