"""How often a report on subgroups has a verdict, where they are truly equal and where one is not.

    python benchmarks/subgroups.py [REPORTS]

The answers are simulated, so no model is trained. Each report has four columns, with up to 22 subgroups in all.
"""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import ndtr

from steadfit.metrics import Predictions
from steadfit.schema.processed import TargetSpec
from steadfit.statistics.subgroups import Gap, find_gaps
from steadfit.targets import Targets
from steadfit.tasks.registry import task_of

Random = np.random.Generator
# Takes which examples are seniors, and the luck that each shares with its group, as a standard normal.
Answers = Callable[[Random, np.ndarray, np.ndarray], tuple[Predictions, TargetSpec]]
SHARES = {"senior": [0.84, 0.16], "sex": [0.5, 0.5], "age": [0.2] * 5, "country": 0.6 ** np.arange(13)}


def happens(random: Random, chance: np.ndarray, luck: np.ndarray) -> np.ndarray:
    """Four fifths of what decides it is the group's."""
    return ndtr(0.8**0.5 * luck + 0.2**0.5 * random.normal(size=chance.shape)) < chance


def two_classes(
    random: Random,
    senior: np.ndarray,
    luck: np.ndarray,
    share: float = 0.24,
    alarms: tuple[float, float] = (0.22, 0.22),
) -> tuple[Predictions, TargetSpec]:
    """Seniors are positive more often, so their accuracy and precision differ."""
    y = (random.random(len(senior)) < share * (1 + 0.75 * senior)).astype(int)
    wrong = happens(random, np.where(y, 0.3, np.take(alarms, senior)), luck)
    return Predictions(y, y, y ^ wrong), TargetSpec(classes=["no", "yes"])


def classes(random: Random, senior: np.ndarray, luck: np.ndarray, count: int) -> tuple[Predictions, TargetSpec]:
    """Seniors have more of the rare classes, which are the hard ones."""
    y = (count * random.random(len(senior)) ** np.where(senior, 1, 3)).astype(int)
    wrong = happens(random, 0.02 + 0.5 * y / count, luck)
    return Predictions(y, y, (y + wrong * random.integers(1, 3, len(y))) % count), TargetSpec(
        classes=[*map(str, range(count))]
    )


def numbers(
    random: Random, senior: np.ndarray, luck: np.ndarray, skewed: bool = False, factor: float = 1
) -> tuple[Predictions, TargetSpec]:
    noise = 0.8**0.5 * luck + 0.2**0.5 * random.normal(size=len(luck))
    errors, y = (np.expm1(1.5 * noise) if skewed else noise) * np.where(senior, factor, 1), 5.0 * senior
    outputs = (y + errors)[:, None] + np.array([0, -1, 1]) * (6 if skewed else 1.64)
    return Predictions(y, outputs, outputs[:, 0]), TargetSpec(task="regression")


def labels(
    random: Random, senior: np.ndarray, luck: np.ndarray, more_missed: float = 0
) -> tuple[Predictions, TargetSpec]:
    """Seniors have more of the hard labels."""
    shares = 0.4 * 0.6 ** np.arange(8)
    y = random.random((len(senior), 8)) < np.where(senior[:, None], shares[::-1], shares)
    wrong = happens(
        random, np.where(y, np.linspace(0.1, 0.6, 8) + more_missed * senior[:, None], shares / 4), luck[:, None]
    )
    return Predictions(y, y, y ^ wrong), TargetSpec(task="multilabel")


def report(random: Random, answers: Answers, size: int, group_size: int = 1) -> list[Gap]:
    """A group's examples are in the same subgroups, as a patient's visits are, but for their age."""
    groups = np.arange(size) // group_size
    codes = {name: random.choice(len(shares), size, p=shares / np.sum(shares)) for name, shares in SHARES.items()}
    codes = {name: values if name == "age" else values[groups] for name, values in codes.items()}
    predictions, target = answers(random, codes["senior"], random.normal(size=size)[groups])
    columns = {
        name: pd.Categorical.from_codes(codes[name], pd.Index(map(str, range(len(SHARES[name]))))) for name in codes
    }
    task = task_of(target)
    return find_gaps(columns, task.rates(predictions, task.metrics[0]), Targets(task.form, predictions.targets, groups))


def share_with_verdict(answers: Answers, size: int, group_size: int, reports: int, of_seniors: bool = False) -> float:
    def counts(gap: Gap) -> bool:
        return not of_seniors or (gap.column, gap.value, gap.verdict) == ("senior", "1", "worse")

    random = np.random.default_rng([size, group_size])
    return float(np.mean([any(map(counts, report(random, answers, size, group_size))) for _ in range(reports)]))


EQUAL: dict[str, Answers] = {
    "Two classes": two_classes,
    "2% positive": partial(two_classes, share=0.02, alarms=(0.01, 0.01)),
    "5 classes": partial(classes, count=5),
    "50 classes": partial(classes, count=50),
    "A number": numbers,
    "A number, skewed errors": partial(numbers, skewed=True),
    "8 labels": labels,
}
UNEQUAL: dict[str, Answers] = {
    "False alarms: 48% against 22%": partial(two_classes, alarms=(0.22, 0.48)),
    "Errors 1.5 times as large": partial(numbers, factor=1.5),
    "Recall of labels 20 points lower": partial(labels, more_missed=0.2),
}
SIZES = [(100, 1), (500, 1), (1400, 1), (5000, 1), (1400, 5), (1400, 50)]  # examples, and those in one group


def main(reports: int) -> None:
    for title, cases in (("Equal: any verdict", EQUAL), ("Unequal: seniors found worse", UNEQUAL)):
        print(f"\n| {title} |", " | ".join(f"{size:,}" + f" in {each}s" * (each > 1) for size, each in SIZES), "|")
        for name, answers in cases.items():
            count = reports if cases is EQUAL else reports // 5
            shares = [share_with_verdict(answers, *size, count, cases is UNEQUAL) for size in SIZES]
            print(f"| {name} |", " | ".join(f"{share:.1%}" for share in shares), "|", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
