"""Scores each cell of a run's grid, from the answers that `train` saved, and finds the factors' effects."""

from statistics import fmean

from steadfit.data.store import Store
from steadfit.metrics import Predictions
from steadfit.models.trained.cells import CellAnswers, read_cells
from steadfit.schema.grid import Grid
from steadfit.statistics.effects import CellScores, Effects, GridResult
from steadfit.statistics.intervals import SeedScores, TestSet
from steadfit.tasks.registry import stored_targets


def score_grid(run: str, grid: Grid, store: Store, test_set: TestSet) -> GridResult:
    cells = read_cells(run, grid)
    on_test = [test_set.seed_scores(*cell.of_split("test")) if cell else None for cell in cells]
    effects = Effects(test_set, grid.factors, on_test)
    scores = [
        _cell_scores(cell, scored, store, test_set) if cell and scored else None
        for cell, scored in zip(cells, on_test, strict=True)
    ]
    return GridResult(cells=scores, effects=effects.main(), interactions=effects.interactions())


def _cell_scores(cell: CellAnswers, on_test: SeedScores, store: Store, test_set: TestSet) -> CellScores:
    val = stored_targets(store, store.held_out("val")[0])
    predicted, outputs = cell.of_split("val")
    by_seed = zip(predicted if outputs is None else outputs, predicted, strict=True)
    return CellScores(
        validation=fmean(
            test_set.metric.score(Predictions(val.y, *answers, test_set.positive, val.weights)) for answers in by_seed
        ),
        test=test_set.interval(test_set.over_seeds(on_test)),
        seed_scores=on_test.scores.tolist(),
        parameters=cell.training.parameters,
    )
