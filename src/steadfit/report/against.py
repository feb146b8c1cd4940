"""One model against another on the same examples, in words and as files."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from steadfit.metrics import Metric
from steadfit.models.trained.manifest import Manifest
from steadfit.report.files import as_cells, write_answers
from steadfit.report.wording import count, gap_sentence
from steadfit.statistics.verdicts import Difference
from steadfit.tasks.registry import task_of

SHOWN_CLASSES = 5


@dataclass(frozen=True)
class Against:
    run: str
    other: str
    manifest: Manifest  # of the run
    metric: Metric
    examples: int
    scores: tuple[float, float]
    difference: Difference
    differing: pd.DataFrame  # the examples on which one did better, with the largest gaps first
    notes: list[str]
    examples_to_rule_out: Callable[[float], int | None]  # a loss of that size, if the gap stays as it is
    unsure: Sequence[str] = ()  # the models that cannot tell which examples they were trained on

    @property
    def verdict(self) -> str:
        ours, theirs = map(self.metric.show, self.scores)
        text = gap_sentence(self.metric, self.manifest, self.difference, self.run, self.other)
        examples = count(self.examples, "example") + " that neither was trained on" * (not self.unsure)
        doubts = "".join(
            f" {name} cannot tell if it was trained on some, which would flatter it." for name in self.unsure
        )
        return f"{text}. On {examples}, their {self.metric.title} is {ours} and {theirs}.{doubts}"

    def wins(self) -> dict[str, tuple[str, list[tuple[str, ...]]]]:
        """For each model, a sentence, and the cells of the examples on which it did better."""
        task, found = task_of(self.manifest), {}
        for name in (self.run, self.other):
            own = self.differing[self.differing["better"] == name].drop(columns="better")
            if task.is_single_label:
                sizes = own["label"].value_counts()
                classes = [f'{size:,} "{label}"' for label, size in sizes.head(SHOWN_CLASSES).items()]
                which = f": {', '.join(classes)}{', ...' * (len(sizes) > SHOWN_CLASSES)}" * bool(classes)
                text = f"Only {name} {task.words.does_better} on {count(len(own), 'example')}{which}."
            else:
                text = f"{name} {task.words.does_better} on {count(len(own), 'example')}."
            cells = (as_cells(str(key), own[key], 3) for key in own)
            found[name] = text, [*zip(*cells, strict=True)]
        return found

    def text(self) -> str:
        return "\n".join(
            [self.verdict, *(f"  {line}" for line in (*(own for own, _ in self.wins().values()), *self.notes))]
        )

    def figures(self) -> dict[str, Any]:
        return {
            "run": self.run,
            "against": self.other,
            "metric": self.metric.name,
            "examples": self.examples,
            "score": self.scores[0],
            "other_score": self.scores[1],
            **self.difference.figures(),
        }

    def write_differences(self, path: Path) -> None:
        write_answers(path, [({str(name): own for name, own in self.differing.items()}, {}, pd.DataFrame())])
