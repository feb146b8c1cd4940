"""A grid's cells and effects, in the same words on a page, in the summary, in the terminal and in CSV files."""

from dataclasses import astuple
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from steadfit import paths
from steadfit.report.comparison_charts import Headings, factor_curves, scale_for
from steadfit.report.contents import Comparison, Row, RunResult
from steadfit.report.drawing import Chart
from steadfit.report.files import as_csv
from steadfit.report.wording import count, difference_cells, gap_unit
from steadfit.schema.grid import as_written, cell_name, cell_values, shown_value
from steadfit.schema.run import as_line
from steadfit.statistics.effects import CellScores, Interaction
from steadfit.statistics.intervals import Interval, TestSetSummary

SCORE_COLUMNS = ["val", "test", "low", "high"]
EFFECT_COLUMNS = ["factor", "value", "against", "difference", "low", "high", "verdict"]


class Cell(NamedTuple):
    values: dict[str, Any]  # by factor
    scores: CellScores | None  # None if it diverged
    folds: int  # that chose it
    entry: str  # for params.yaml


class Curves(NamedTuple):
    """The score against a numeric factor."""

    factor: str
    lines: list[str]  # the other factors' values on each
    validation: Chart
    test: Chart
    advice: str


class GridReport:
    def __init__(self, result: RunResult, test_set: TestSetSummary) -> None:
        manifest = result.manifest
        assert manifest.grid is not None
        assert result.grid is not None
        self.run, self.manifest, self.metric = result.run, manifest, manifest.measure
        self.factors, self.chosen = manifest.grid.factors, manifest.grid.chosen
        self.effects, self.interactions = result.grid.effects, result.grid.interactions
        self.guessing = test_set.floor
        self.cells = [
            Cell(values, scores, self.chosen.count(number), self._entry(number, values))
            for number, (values, scores) in enumerate(zip(cell_values(self.factors), result.grid.cells, strict=True))
        ]
        self.numbers = np.arange(len(self.cells)).reshape([len(factor.values) for factor in self.factors])

    @classmethod
    def all_of(cls, comparison: Comparison) -> list["GridReport"]:
        return [cls(result, comparison.test_set) for result in comparison.results if result.grid]

    def _entry(self, number: int, values: dict[str, Any]) -> str:
        settings = {"dataset": self.manifest.dataset, "extends": self.run} | values
        return f"{self.run[:55]}-cell-{number + 1}: {{{as_line(settings)}}}"

    @property
    def sentences(self) -> list[str]:
        """Says which factors matter. Settings are in backticks."""
        verdicts: dict[str, set[str]] = {}
        for effect in self.effects:
            if effect.difference:
                verdicts.setdefault(effect.factor, set()).add(effect.difference.verdict)
        described = {interaction.factor for interaction in self.interactions}
        involved = described | {interaction.other for interaction in self.interactions}
        clear = [f"`{name}`" for name, found in verdicts.items() if found != {"unclear"} and name not in described]
        unclear = [f"`{name}`" for name, found in verdicts.items() if found == {"unclear"} and name not in involved]
        sentences = [f"{_listed(clear)} {'matters' if len(clear) == 1 else 'matter'}."] if clear else []
        sentences += map(self._dependence, self.interactions)
        if unclear:
            sentences.append(f"The test cannot tell whether {_listed(unclear, 'or')} matters.")
        if diverged := [cell for cell in self.cells if not cell.scores]:
            which = f": `{cell_name(diverged[0].values)}`" if len(diverged) == 1 else ""
            sentences.append(f"{count(len(diverged), 'cell')} of {len(self.cells)} diverged{which}.")
        if len(self.manifest.seeds) == 1 and self.manifest.is_random and verdicts:
            sentences.append("With one seed, the luck of seeds was not measured, so a verdict may be due to it.")
        return sentences

    def _dependence(self, interaction: Interaction) -> str:
        """Says how one factor's effect depends on another."""
        factor, other = f"`{interaction.factor}`", f"`{interaction.other}`"
        value, against = (f"`{as_written(each)}`" for each in (interaction.value, interaction.against))
        unit = gap_unit(self.metric, self.manifest)
        by_verdict: dict[str, list[str]] = {"better": [], "worse": [], "unclear": []}
        for level, difference in interaction.at:
            size = "" if difference.verdict == "unclear" else f"by {self.metric.gap(abs(difference.value))}{unit} "
            by_verdict[difference.verdict].append(f"{size}for `{as_written(level)}`")
        unclear = by_verdict.pop("unclear")
        found = [f"{verdict} {_listed(levels)}" for verdict, levels in by_verdict.items() if levels]
        if not found:
            return f"The effect of {factor} depends on {other}, though it is not clear for any one value."
        outcome = f"against {against}, {value} is {', and '.join(found)}"
        has_two_values = sum(effect.factor == interaction.factor for effect in self.effects) == 1
        if unclear and has_two_values:
            where = [
                f"`{as_written(level)}`" for level, difference in interaction.at if difference.verdict != "unclear"
            ]
            return f"{factor} matters only for {_listed(where)}, as far as the test can tell: {outcome}."
        rest = f", with no clear difference {_listed(unclear, 'or')}" if unclear else ""
        return f"The effect of {factor} depends on {other}: {outcome}{rest}."

    @property
    def method(self) -> str:
        points = ", in points" if self.metric.percent else ""
        mean = ", as a mean over the other factors" if len(self.factors) > 1 else ""
        text = f"Each difference is in {self.metric.title} on the test examples{points}{mean}."
        if any(effect.difference and effect.left_out for effect in self.effects):
            text += " A mean leaves out each pair of cells of which one diverged."
        return f"{text} At most one grid in twenty has any false verdict."

    @property
    def choice(self) -> str:
        """Says which cells the run's model is made of."""
        first = f"`{cell_name(self.cells[self.chosen[0]].values)}`"
        flattered = "That choice flatters its validation score, but not its test score."
        if len(set(self.chosen)) == 1:
            where = " in every fold" if len(self.chosen) > 1 else ""
            return f"The run’s model is the cell {first}, which was best on validation{where}. {flattered}"
        return (
            "Each fold of the run’s model is the cell that was best on that fold’s validation examples. "
            f"{flattered} The settings and curves below are of the first fold’s cell, {first}."
        )

    @property
    def effect_rows(self) -> list[Row]:
        rows = []
        for effect in self.effects:
            row = {"Factor": effect.factor, "Value": shown_value(effect.value), "Against": shown_value(effect.against)}
            rows.append(row | difference_cells(self.metric, effect.difference, "diverged"))
        return rows

    @property
    def cell_rows(self) -> list[Row]:
        rows = []
        for cell in self.cells:
            row = {name: shown_value(value) for name, value in cell.values.items()}
            row |= {"Validation": "diverged", "Test": "", "95% interval": "", "Parameters": ""}
            if scores := cell.scores:
                row |= {"Validation": self.metric.show(scores.validation), "Test": self.metric.show(scores.test.value)}
                row |= {"95% interval": self.metric.span(scores.test), "Parameters": f"{scores.parameters:,}"}
            chosen = f"in {count(cell.folds, 'fold')}" if len(self.chosen) > 1 else "yes"
            rows.append(row | {"Chosen": chosen if cell.folds else ""})
        return rows

    @property
    def matrix(self) -> tuple[Headings, Headings, np.ndarray] | None:
        """Returns the rows, the columns and the cells' numbers. The factor with the fewest values goes across."""
        if len(self.factors) < 2:
            return None
        axis = min(reversed(range(len(self.factors))), key=self.numbers.shape.__getitem__)
        across, others = self.factors[axis], self.factors[:axis] + self.factors[axis + 1 :]
        names = [", ".join(map(shown_value, values.values())) for values in cell_values(others)]
        rows = Headings(", ".join(factor.name for factor in others), names)
        return rows, Headings(across.name, [*map(shown_value, across.values)]), self._along(axis)

    @cached_property
    def shades(self) -> np.ndarray:
        """Returns a number for each cell, from 0 for the worst, or one that failed, to 1 for the best."""
        finished = [cell.scores.test for cell in self.cells if cell.scores]
        scale = scale_for(self.metric, self.guessing, finished)
        values = [cell.scores.test.value if cell.scores else np.nan for cell in self.cells]
        shares = (np.array(values) - scale.low) / (scale.high - scale.low or 1)
        return np.nan_to_num(shares if self.metric.direction > 0 else 1 - shares).clip(0, 1)

    @property
    def curves(self) -> list[Curves]:
        return [self._curves(axis) for axis, factor in enumerate(self.factors) if factor.is_numeric]

    def _curves(self, axis: int) -> Curves:
        """There is a line for each combination of the other factors."""
        factor, others = self.factors[axis], self.factors[:axis] + self.factors[axis + 1 :]
        names = [*map(cell_name, cell_values(others))]
        lines = {
            name: [self.cells[n].scores for n in line] for name, line in zip(names, self._along(axis), strict=True)
        }
        on_test = {name: [cell.test if cell else None for cell in line] for name, line in lines.items()}
        on_validation = {name: [*map(_validation, line)] for name, line in lines.items()}
        merits = [self.metric.direction * cell.scores.validation if cell.scores else -np.inf for cell in self.cells]
        best = self.cells[int(np.argmax(merits))].values[factor.name]
        advice = f"Choose by this chart. Its best cell has `{factor.name}: {as_written(best)}`"
        numbers = np.array(factor.values)
        if best in (numbers.min(), numbers.max()):
            advice += f", the {'highest' if best == numbers.max() else 'lowest'} that was tried"
        return Curves(
            factor.name,
            names,
            factor_curves(factor, on_validation, self.metric, "validation", self.guessing),
            factor_curves(factor, on_test, self.metric, "test", self.guessing),
            f"{advice}.",
        )

    def _along(self, axis: int) -> np.ndarray:
        """Returns the cells' numbers, with a column for each value of that factor."""
        return np.moveaxis(self.numbers, axis, -1).reshape(-1, self.numbers.shape[axis])

    def cell_table(self) -> pd.DataFrame:
        """The content of grid.csv. A cell that diverged has no scores."""
        rows = [
            [*map(shown_value, cell.values.values())]
            + ([cell.scores.validation, *astuple(cell.scores.test)] if cell.scores else [np.nan] * 4)
            for cell in self.cells
        ]
        return pd.DataFrame(rows, columns=[*(factor.name for factor in self.factors), *SCORE_COLUMNS])

    def effect_table(self) -> pd.DataFrame:
        rows = [
            {"factor": effect.factor, "value": shown_value(effect.value), "against": shown_value(effect.against)}
            | (effect.difference.figures() if effect.difference else {"verdict": "diverged"})
            for effect in self.effects
        ]
        return pd.DataFrame(rows, columns=EFFECT_COLUMNS)


def write_grid(folder: Path, grid: GridReport | None) -> None:
    """A run with no grid gets only the headers, since DVC expects the files."""
    cells = grid.cell_table() if grid else pd.DataFrame(columns=SCORE_COLUMNS)
    effects = grid.effect_table() if grid else pd.DataFrame(columns=EFFECT_COLUMNS)
    (folder / paths.GRID).write_bytes(as_csv(cells))
    (folder / paths.EFFECTS).write_bytes(as_csv(effects))


def _validation(cell: CellScores | None) -> Interval | None:
    return Interval(cell.validation, cell.validation, cell.validation) if cell else None


def _listed(words: list[str], last: str = "and") -> str:
    return f"{', '.join(words[:-1])} {last} {words[-1]}" if len(words) > 1 else words[0]
