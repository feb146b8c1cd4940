"""The outcome of `compare` for one dataset, which the index, the summary and the terminal each show."""

from dataclasses import dataclass
from typing import Any

from steadfit.bundle.manifest import Manifest, Times
from steadfit.schema.base import Metric
from steadfit.schema.processed import DatasetInfo, Finding
from steadfit.statistics import Interval


@dataclass(frozen=True)
class Standing:
    run: str
    manifest: Manifest
    metrics: dict[str, Any]  # metrics.json
    times: Times | None  # the file is not part of a model, so a model may arrive without it
    test: Interval
    seed_scores: list[float]

    @property
    def seconds(self) -> float | None:
        """To train one seed."""
        return sum(self.times.train_seconds.values()) / len(self.times.train_seconds) if self.times else None


@dataclass(frozen=True)
class Match:
    """`difference` is the test score of `run` minus that of `other`."""

    run: Standing
    other: Standing
    difference: Interval

    @property
    def changes(self) -> list[tuple[str, Any, Any]]:
        """The settings that differ, each with its value in `run` and in `other`."""
        ours, theirs = self.run.manifest.settings.flat(), self.other.manifest.settings.flat()
        keys = [key for key in sorted(ours | theirs) if ours.get(key) != theirs.get(key)]
        # A `_target_` only repeats a change of `name`.
        keys = [key for key in keys if not (key.endswith("._target_") and key.replace("_target_", "name") in keys)]
        return [(key, ours.get(key), theirs.get(key)) for key in keys]


@dataclass(frozen=True)
class Ranking:
    dataset: str
    info: DatasetInfo
    metric: Metric
    groups: int | None  # in the test split
    majority: tuple[str, float]  # the commonest class, and the test score of always naming it
    cautions: list[Finding]  # shown beside the scores
    warnings: int  # in the whole audit
    standings: list[Standing]  # by validation score, so the leader is first
    against_leader: list[Match]
    against_baseline: list[Match]

    @property
    def matches(self) -> list[Match]:
        """Each pair once. Where a pair was asked for with `baseline`, it is told in that direction."""
        asked = [{match.run.run, match.other.run} for match in self.against_baseline]
        rest = [match for match in self.against_leader if {match.run.run, match.other.run} not in asked]
        return rest + self.against_baseline
