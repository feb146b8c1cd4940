"""What the pages, the summary and the terminal are given to show. `evaluate` and `compare` work it out."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from steadfit.metrics import Metric
from steadfit.models.trained.manifest import Manifest
from steadfit.schema.model import AnswerTimes
from steadfit.schema.processed import DatasetInfo, Finding
from steadfit.statistics.effects import GridResult
from steadfit.statistics.intervals import Interval, TestSetSummary
from steadfit.statistics.subgroups import Gap
from steadfit.statistics.verdicts import Difference

Row = dict[str, str]  # of a table for people, by its columns' titles


@dataclass(frozen=True)
class RunResult:
    run: str
    manifest: Manifest
    metrics: dict[str, Any]  # metrics.json
    validation: float
    test: Interval
    seed_scores: list[float]
    at_chance: bool  # the test does not show that it beats guessing
    seconds: float | None = None  # to train one seed. A model may arrive without its times.
    hardware: str | None = None
    grid: GridResult | None = None
    answer_times: AnswerTimes | None = None
    in_words: str = ""  # from `plain_words.py`. A report from before 0.4.0 has none.

    @property
    def megabytes(self) -> float | None:
        """Of the model that ships. A report from before 0.4.0 has none."""
        return self.metrics.get("megabytes")

    @property
    def recall_and_precision(self) -> dict[str, float]:
        """Returns those on test, at the run's threshold. Only two classes have them."""
        return {name: self.metrics["test"][name] for name in ("recall", "precision") if name in self.metrics["test"]}


@dataclass(frozen=True)
class TwoClasses:
    """How well the positive class is found."""

    positive: str
    threshold: float  # the lowest probability at which the shipped model answers it
    rates: dict[str, Interval]  # `recall`, and `precision` unless it was never the answer
    others: list[tuple[float, float, float, float]]  # a threshold, the share of examples taken, recall and precision
    curve: tuple[np.ndarray, np.ndarray]  # precision and recall


@dataclass(frozen=True)
class Suspects:
    """The examples whose likeliest class, over all seeds, is not their label, or whose interval does not hold it."""

    # The likeliest wrong label first. Its columns are `row` in the store, the class indices `label` and
    # `predicted`, and their probabilities `of_label` and `confidence`. For a number, `low` and `high` replace those.
    # For several labels it has a line for each one in doubt, with `row`, `label`, `problem` and `probability`.
    ranked: pd.DataFrame
    covered: int  # how many examples were checked
    uncovered: int  # training examples with no held-out answer

    @property
    def doubtful(self) -> pd.DataFrame:
        """Returns those whose label may be wrong, and is not merely surprising."""
        return self.ranked[self.ranked["doubtful"]]

    @property
    def shown(self) -> pd.DataFrame:
        return self.doubtful if len(self.doubtful) else self.ranked


class Held(NamedTuple):
    """How well the intervals held, for the examples whose predictions lie from `first` to `last`."""

    first: float
    last: float
    width: float  # the intervals' mean
    share: Interval  # of the intervals that hold the true value


@dataclass(frozen=True)
class Abstention:
    """Where unsure answers are left empty: the share of examples answered, their accuracy, and the recall.

    An empty answer finds nothing. The recall is the positive class's, or with more classes the lowest of any.
    """

    levels: dict[float, tuple[float, float, float]]  # by the least confidence. The accuracy is NaN with no answer.
    curve: np.ndarray  # (points, 3)


@dataclass(frozen=True)
class Pair:
    """`difference` is the test score of `run` minus that of `other`."""

    run: RunResult
    other: RunResult
    metric: Metric
    difference: Difference
    changes: list[tuple[str, Any, Any]]  # the settings that differ, each with its value in `run` and in `other`
    same_probabilities: bool


class Champion(NamedTuple):
    """The model that `steadfit promote` put in use."""

    version: int
    run: str  # as it was called then
    weights_hash: str


class Untouched(NamedTuple):
    """A run's score on the test examples whose targets `relabel` has not changed."""

    result: RunResult
    metric: Metric
    examples: int
    score: float
    difference: Difference | None = None  # from the run's score on them before `relabel` last changed
    other_changes: bool = False  # its settings or the number of examples changed at the same time


@dataclass(frozen=True)
class Comparison:
    """The runs of one dataset."""

    dataset: str
    info: DatasetInfo
    metric: Metric  # that all runs are scored by
    test_set: TestSetSummary
    findings: list[Finding]
    results: list[RunResult]  # by validation score, so the leader is first
    against_leader: list[Pair]
    same_goal: list[Pair]  # runs that share a goal, compared by that goal's metric where it is not `metric`
    against_baseline: list[Pair]
    gaps: list[Gap]  # between the leader's subgroups
    main_rate: str = ""  # the title of the rate that the leader cares most about
    settings: dict[str, dict[str, str]] = field(default_factory=dict)  # those that differ, as text by key and run
    untouched: list[Untouched] = field(default_factory=list)  # if any target is relabelled
    champion: Champion | None = None

    def is_champion(self, result: RunResult) -> bool:
        return self.champion is not None and self.champion.weights_hash == result.manifest.weights_hash

    def ensemble(self, result: RunResult) -> float | None:
        """Returns the test score of the mean of a run's seeds, if they differ."""
        if not result.manifest.has_several_models:
            return None
        return result.metrics.get("ensemble", {}).get("test", {}).get(self.metric.name)

    @property
    def cautions(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.beside_scores]

    @property
    def main_pairs(self) -> list[Pair]:
        """Returns at most one for each run: with its baseline, or else with the best run that has the same goal."""
        by_run = {pair.run.run: pair for pair in [*self.against_leader, *self.same_goal, *self.against_baseline]}
        pairs = [by_run[result.run] for result in self.results if result.run in by_run]
        distinct = self.pairs
        return [pair for pair in pairs if any(pair is each for each in distinct)]

    @property
    def pairs(self) -> list[Pair]:
        """Returns each pair once. One that was asked for with `baseline` keeps that direction."""

        def key(pair: Pair) -> tuple[frozenset[str], Metric | None]:
            return frozenset((pair.run.run, pair.other.run)), None if pair.same_probabilities else pair.metric

        asked = {*map(key, self.against_baseline)}
        rest = {key(pair): pair for pair in [*self.against_leader, *self.same_goal] if key(pair) not in asked}
        return [*rest.values(), *self.against_baseline]
