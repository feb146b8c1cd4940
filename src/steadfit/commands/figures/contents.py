"""Which charts and tables a dataset and a run have. Each is made from the saved files when it is asked for."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from steadfit import paths
from steadfit.data.store import Store
from steadfit.metrics import Metric, Predictions
from steadfit.metrics.interface import significant
from steadfit.models.trained.cells import read_cells
from steadfit.models.trained.loader import saved_scores
from steadfit.models.trained.manifest import Manifest
from steadfit.models.trained.predictor import Predictor
from steadfit.report import charts, pictures
from steadfit.report.answers import CLASSES_IN_FULL, class_scores, confusion_counts, number_charts
from steadfit.report.comparison_charts import Headings, interval_rows, runs_scale, shaded_table
from steadfit.report.contents import Comparison, Row, RunResult
from steadfit.report.drawing import Chart
from steadfit.report.files import from_text
from steadfit.report.grid import GridReport
from steadfit.report.index_page import comparison_charts
from steadfit.report.run_page import COLUMNS, logged_names
from steadfit.report.wording import difference_cells, size
from steadfit.schema.grid import shown_value
from steadfit.schema.model import LAYER_FIGURES, layer_curves, mean_history
from steadfit.schema.processed import HELD_OUT
from steadfit.stages.evaluate.sections import SECTIONS, BestSeed
from steadfit.statistics.intervals import Interval
from steadfit.tasks.registry import stored_targets, task_of

LONGEST = 50  # rows of a table in LaTeX that lists classes, columns or subgroups. Its CSV file has all.


class Table(NamedTuple):
    data: pd.DataFrame  # for the CSV file, with every digit
    rows: list[Row]  # for LaTeX. Data that is only for plotting has none.
    text_columns: int = 1


Items = Iterator[tuple[str, Chart | Table]]  # each with its file's stem


def of_dataset(comparison: Comparison) -> Items:
    metric = comparison.metric
    yield "scores", _scores(comparison)
    if comparison.pairs:
        yield "verdicts", _verdicts(comparison)
    scores = {result.run: result.test for result in comparison.results}
    yield "scores", interval_rows(scores, f"test {metric.title}", metric.percent, runs_scale(comparison))
    yield from comparison_charts(comparison).items()


def _scores(comparison: Comparison) -> Table:
    metric, gaps = comparison.metric, {pair.run.run: pair.difference for pair in comparison.against_leader}
    data, rows = [], []
    for result in comparison.results:
        run, test, seeds, parameters = result.run, result.test, result.seed_scores, result.manifest.parameters
        settings = {key: by_run[run] for key, by_run in comparison.settings.items()}
        verdict = gaps[run].verdict if run in gaps else "leader"
        data.append(
            {"run": run, **settings, "metric": metric.name, "val": result.validation, "test": test.value}
            | {"deviation": _deviation(seeds), "low": test.low, "high": test.high}
            | {"seeds": len(seeds), "parameters": parameters, "megabytes": result.megabytes, "verdict": verdict}
        )
        rows.append(
            {"Run": run, **{key: value or "–" for key, value in settings.items()}}
            | {"Validation": metric.show(result.validation), f"Test {metric.title}": _over_seeds(metric, seeds)}
            | {"95% interval": metric.span(test), "Seeds": str(len(seeds))}
            | {"Parameters": f"{parameters:,}", "MB": size(result.megabytes), "Verdict": verdict}
        )
    return Table(pd.DataFrame(data), rows, 1 + len(comparison.settings))


def _verdicts(comparison: Comparison) -> Table:
    data, rows = [], []
    for pair in comparison.pairs:
        run, other, metric = pair.run.run, pair.other.run, pair.metric
        data.append({"run": run, "against": other, "metric": metric.name, **pair.difference.figures()})
        rows.append({"Run": run, "Against": other, "Metric": metric.title, **difference_cells(metric, pair.difference)})
    return Table(pd.DataFrame(data), rows, 3)


def _deviation(scores: Sequence[float]) -> float:
    """Returns the sample's standard deviation, which a single seed lacks."""
    return float(np.std(scores, ddof=1)) if len(scores) > 1 else np.nan


def _over_seeds(metric: Metric, scores: Sequence[float]) -> str:
    mean = metric.show(float(np.mean(scores)))
    return f"{mean} ± {metric.gap(_deviation(scores))}" if len(scores) > 1 else mean


def of_run(result: RunResult, comparison: Comparison) -> Items:
    manifest = result.manifest
    if result.grid:
        yield from _of_grid(GridReport(result, comparison.test_set))
    yield "metrics", _metrics(result)
    if manifest.layers:
        yield from _of_training(manifest)
    if manifest.growth:
        yield "more-data", charts.growth_chart(manifest.measure, manifest.growth)
    yield from _of_answers(result.run, manifest)
    importance, subgroups = (_saved_table(result.run, name) for name in (paths.IMPORTANCE, paths.SUBGROUPS))
    if len(importance):
        yield "importance", _plain_table(importance)
        rises = {name: Interval(*rise) for name, *rise in importance.head(COLUMNS).itertuples(index=False)}
        yield "importance", interval_rows(rises, f"rise in {task_of(manifest).loss.title} when shuffled", False)
    if len(subgroups):
        yield "subgroups", _plain_table(subgroups.loc[:, :"verdict"], text_columns=2)._replace(data=subgroups)


def _of_grid(grid: GridReport) -> Items:
    metric, factors = grid.metric, len(grid.factors)
    by_seed = [cell.scores.seed_scores if cell.scores else [] for cell in grid.cells]
    rows = [
        {column: cell for column, cell in row.items() if column != "Chosen"}
        | {"Test": _over_seeds(metric, seeds) if seeds else ""}
        for row, seeds in zip(grid.cell_rows, by_seed, strict=True)
    ]
    yield "grid", Table(grid.cell_table().assign(deviation=[*map(_deviation, by_seed)]), rows, factors)
    if grid.effects:
        yield "effects", Table(grid.effect_table(), grid.effect_rows, 3)
    effects: dict[str, Interval] = {
        f"{effect.factor}: {shown_value(effect.value)} against {shown_value(effect.against)}": effect.difference
        for effect in grid.effects
        if effect.difference
    }
    if effects:
        label = f"difference in {metric.title}" + (", in points" if metric.percent else "")
        yield "effects", interval_rows(effects, label, metric.percent)
    if grid.matrix:
        row_names, column_names, numbers = grid.matrix
        scores = np.array([metric.show(cell.scores.test.value) if cell.scores else "diverged" for cell in grid.cells])
        yield "grid", shaded_table(grid.shades[numbers], scores[numbers].tolist(), row_names, column_names)
    for curves in grid.curves:
        stem = re.sub(r"\W", "-", curves.factor, flags=re.ASCII)
        yield f"validation-by-{stem}", curves.validation
        yield f"test-by-{stem}", curves.test
    assert grid.manifest.grid is not None
    points = [
        {name: shown_value(value) for name, value in cell.values.items()} | {"seed": seed} | point.figures()
        for cell, answers in zip(grid.cells, read_cells(grid.run, grid.manifest.grid), strict=True)
        if answers
        for seed, curve in answers.training.curves.items()
        for point in curve
    ]
    if points:
        yield "grid-curves", Table(pd.DataFrame(points), [])


def _metrics(result: RunResult) -> Table:
    manifest = result.manifest
    seeds = (saved_scores(paths.MODELS / result.run) or {}).values()
    data, rows = [], []
    for metric in dict.fromkeys([manifest.measure, *task_of(manifest).metrics]):
        if all(metric.name in result.metrics[split] for split in HELD_OUT):
            val, test = ([seed[split][metric.name] for seed in seeds] for split in HELD_OUT)
            data.append([metric.name, np.mean(val), _deviation(val), np.mean(test), _deviation(test)])
            rows.append(
                {"Metric": metric.title, "Validation": _over_seeds(metric, val), "Test": _over_seeds(metric, test)}
            )
    return Table(pd.DataFrame(data, columns=["metric", "val", "val_deviation", "test", "test_deviation"]), rows)


def _of_training(manifest: Manifest) -> Items:
    curves = {seed: mean_history(manifest.described_fits(seed)) for seed in manifest.seeds}
    points = [{"seed": seed} | point.figures() for seed, curve in curves.items() for point in curve]
    yield "curves", Table(pd.DataFrame(points), [])
    for figure in ("loss", "accuracy" if "val_accuracy" in points[0] else "score"):
        yield figure, charts.learning_curves(manifest, figure)
    for place, name in enumerate(logged_names(manifest), 1):
        yield f"logged-{place}", charts.logged_curves(manifest, name)
    if layers := layer_curves(manifest.described_fits()):
        for figure in filter(layers.has, LAYER_FIGURES):
            yield figure.replace("_", "-"), charts.layer_chart(layers, figure)
        yield "learning-rate", charts.rate_chart(layers)


def _of_answers(run: str, manifest: Manifest) -> Items:
    """As on the run's page, these show the seed that was best on validation."""
    store, folder = Store(paths.PROCESSED / manifest.dataset), paths.RUN_REPORTS / run
    outputs = {split: np.load(paths.log_probabilities(run, split), mmap_mode="r") for split in HELD_OUT}
    place, targets = manifest.seeds.index(manifest.best_seed), stored_targets(store, store.held_out("test")[0])
    predicted = np.load(folder / paths.PREDICTED)[place]
    seed = BestSeed(Predictor(paths.MODELS / run, as_scored=True), store, outputs, place, targets, predicted, folder)
    for name in task_of(manifest).sections:
        match name:
            case "classes":
                yield from _of_classes(manifest.classes, seed.predictions)
            case "errors":
                yield from zip(("predictions", "errors"), number_charts(seed.predictions)[:2], strict=True)
            case "decision":
                if decision := SECTIONS[name](seed):
                    yield "precision-recall", charts.precision_recall_plot(*decision.curve)
            case "confidence" | "label_confidence":
                stated, came_true, counts = SECTIONS[name](seed)
                title = "confidence" if name == "confidence" else "probability"
                yield "calibration", charts.reliability_plot(stated, came_true, counts, title)
            case "abstention":
                yield "abstention", charts.abstention_plot(**SECTIONS[name](seed))


def _of_classes(classes: list[str], predictions: Predictions) -> Items:
    counts = confusion_counts(len(classes), predictions)
    columns = ["class", "precision", "recall", "f1", "examples"]
    yield "classes", _plain_table(pd.DataFrame(class_scores(classes, predictions), columns=columns))
    texts = counts.astype(str).tolist() if len(classes) <= CLASSES_IN_FULL else []
    names = [name[:30] for name in classes]
    shades = pictures.confusion_shades(counts)
    yield "confusion", shaded_table(shades, texts, Headings("true", names), Headings("predicted", names))


def _saved_table(run: str, name: str) -> pd.DataFrame:
    """Reads a CSV file of the report, less the apostrophes that keep its names from being formulas."""
    as_name = dict.fromkeys(("column", "value"), from_text)
    return pd.read_csv(paths.RUN_REPORTS / run / name, encoding="utf-8-sig", converters=as_name)


def _plain_table(data: pd.DataFrame, text_columns: int = 1) -> Table:
    def shown(cell: Any) -> str:
        if isinstance(cell, float):
            return "–" if np.isnan(cell) else significant(cell, 3)
        return f"{cell:,}" if isinstance(cell, int) else str(cell)

    records = data.head(LONGEST).to_dict("records")
    rows = [{str(column).capitalize(): shown(cell) for column, cell in record.items()} for record in records]
    return Table(data, rows, text_columns)
