"""The page of one run. Its scores are means over the seeds; its details show the seed that was best on validation."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, assert_never

import numpy as np

from steadfit import paths
from steadfit.data.store import Store
from steadfit.models.trained.manifest import Manifest
from steadfit.report import charts, drawing, pictures
from steadfit.report.contents import RunResult
from steadfit.report.diagnosis import diagnose
from steadfit.report.grid import GridReport
from steadfit.report.html import render
from steadfit.report.wording import count, kept_the_probe, missed_goal, more_data, short_coverage
from steadfit.schema.model import layer_curves
from steadfit.schema.network import DENSE
from steadfit.statistics.intervals import Interval, TestSetSummary
from steadfit.tasks.registry import task_of

CONTENTS = {  # the anchor and short title of each section, unless both are simply its name
    **dict.fromkeys(("suspects", "outliers", "label_suspects"), ("suspects", "Wrong labels")),
    **dict.fromkeys(("confidence", "label_confidence"), ("confidence", "Probabilities")),
    "decision": ("decision", "Threshold"),
    "reasons": ("reasons", "Worst mistakes"),
    "importance": ("importance", "Columns"),
    "growth": ("growth", "More data"),
    "abstention": ("abstention", "Unsure answers"),
}
FILES = {  # each with the anchor of its section
    paths.GRID: "grid",
    paths.EFFECTS: "grid",
    paths.PREDICTIONS: "scores",
    paths.SUSPECTS: "suspects",
    paths.IMPORTANCE: "importance",
    paths.SUBGROUPS: "subgroups",
    paths.LAYERS: "learning",
    paths.CURVES: "scores",
}
UNITS, FEATURES = 32, 40  # that the first layer's weights are shown for
COLUMNS = 20  # whose importance is shown
LOGGED = 12  # values from callbacks that get a chart
STEPS = 5  # under "What to do next"
LOW_RECALL = 2 / 3
AT_CHANCE = "Do not use it yet: the test does not show that it beats guessing."

Step = tuple[str, str]  # the anchor of the section that shows why, if any, and a sentence


def run_page(
    result: RunResult,
    by_seed: dict[str, Any],
    test_set: TestSetSummary,
    sections: dict[str, Any],
    first_layer: np.ndarray | None,
    store: Store,
    grid: GridReport | None = None,
) -> str:
    manifest = result.manifest
    task = task_of(manifest)
    shown = {name: section for name, section in sections.items() if section is not None}
    names = [*(["grid"] if grid else []), "scores", *shown, "model"]
    contents = dict(CONTENTS.get(name, (name, name.capitalize())) for name in names)
    metrics = dict.fromkeys([manifest.measure, *task.metrics])
    cautions = [finding for finding in store.audit.findings if finding.beside_scores]
    return render(
        "run.html",
        metric=manifest.measure,
        metrics=[metric for metric in metrics if metric.name in result.metrics["test"]],
        loss=task.loss,
        result=result,
        run=result.run,
        manifest=manifest,
        scores=result.metrics,
        by_seed=by_seed,
        interval=result.test,
        test_set=test_set,
        cautions=cautions,
        files=[file for file, anchor in FILES.items() if anchor in contents],
        grid=grid,
        colour=drawing.page_colour,
        coloured=len(drawing.RUN_COLOURS),
        sections=shown,
        steps=_next_steps(result, shown, has_warning=any(finding.level == "warning" for finding in cautions)),
        contents=contents,
        weights=None if first_layer is None else _weights(manifest, first_layer),
        charts=charts,
        diagnosis=diagnose(manifest),
        layers=layer_curves(manifest.described_fits()),
        logged=logged_names(manifest),
        importance_plot=_importance_plot,
    )


def logged_names(manifest: Manifest) -> list[str]:
    """Returns the values from callbacks that get a chart."""
    points = (point for fit in manifest.described_fits() for point in fit.history)
    return sorted({name for point in points for name in point.logged})[:LOGGED]


def _next_steps(result: RunResult, sections: dict[str, Any], has_warning: bool) -> list[Step]:
    steps = [("", "Settle the warning above first, since the scores may mislead.")] if has_warning else []
    diagnosis = diagnose(result.manifest)
    if diagnosis and (diagnosis.is_serious or result.at_chance):  # any other advice would be about a broken model
        return [*steps, ("learning", f"{AT_CHANCE} {diagnosis}" if result.at_chance else str(diagnosis))]
    if result.at_chance:
        return [*steps, ("", f"{AT_CHANCE} Try other inputs, or another recipe.")]
    advice = ((anchor, text) for anchor, text in _advice(result.manifest, sections) if text)
    steps += islice(advice, STEPS - 1 - len(steps))
    return [*steps, ("", f"To use it, run `steadfit predict {result.run} PATH`.")]


def _advice(manifest: Manifest, sections: dict[str, Any]) -> Iterator[Step]:
    """Yields what each section suggests, the most urgent first. An empty sentence means nothing to do."""
    if subgroups := sections.get("subgroups"):
        yield "subgroups", subgroups.advice
    if decision := sections.get("decision"):
        yield "decision", missed_goal(manifest, decision.rates)
        recall = decision.rates["recall"].value
        if not manifest.goal and recall < LOW_RECALL:
            yield (
                "decision",
                f"It finds only {recall:.0%} of “{decision.positive}”. If a miss costs more than a false alarm, "
                "give the run a goal, such as `threshold: {recall: 0.8}`.",
            )
    if held := sections.get("intervals"):
        yield "intervals", short_coverage(manifest, held[0].share)
    yield "learning", kept_the_probe(manifest) or str(diagnose(manifest) or "")
    suspects = sections.get("suspects") or sections.get("outliers")
    if suspects and len(suspects[0].doubtful):
        yield "suspects", f"Check {count(len(suspects[0].doubtful), 'label')} that may be wrong."
    if "label_suspects" in sections and len(sections["label_suspects"][0].ranked):
        yield "suspects", "Check the labels that are likeliest to be missing or wrong."
    if growth := sections.get("growth"):
        yield "growth", more_data(manifest.measure, growth)
    labels = sections.get("labels")
    if labels and len(labels.scored) > 1 and labels.scored[0].f1 < 0.9:
        weakest = labels.scored[0]
        yield "labels", f"The weakest label is “{weakest.name}”, with an F1 of {weakest.f1:.0%}. Look at its mistakes."
    answers = sections.get("classes")
    if answers and len(answers.classes) > 2 and answers.wrong:
        cell = next(iter(answers.cells.values()))
        pair = f"“{answers.classes[cell.label]}” taken for “{answers.classes[cell.predicted]}”"
        yield "classes", f"Look at its commonest mistake: {pair}, {count(cell.size, 'time')}."
    if not growth and not manifest.settings.get("train_share"):
        yield "", "To see whether more data would help, compare it with a copy that has `train_share: 0.5`."


def _importance_plot(importance: dict[str, Interval]) -> dict[str, Any]:
    """Returns the rows to draw, and a function `at` that places a value along their common axis."""
    shown = list(importance.items())[:COLUMNS]
    low = min(0, *(rise.low for _, rise in shown))
    high = max(1e-9, *(rise.high for _, rise in shown))
    return {"rows": shown, "all": len(importance), "at": lambda value: f"{100 * (value - low) / (high - low):.2f}%"}


def _weights(manifest: Manifest, weights: np.ndarray) -> dict[str, Any]:
    """Returns the first layer's weights: a picture for each unit if it sees images, and a grid if it sees a table."""
    spec, model = manifest.inputs[0], manifest.model
    is_linear = model.kind == "logistic" or (model.target == DENSE and not model.arguments["hidden"])
    shown = weights[:UNITS]
    about = {"units": len(weights), "shown": len(shown), "names": manifest.classes[:UNITS] if is_linear else []}
    match spec.kind:
        case "image":
            drawn = [pictures.weight_picture(unit) for unit in shown]
            return about | {"pictures": drawn, "coloured": weights.shape[3] == 3}
        case "table":
            strongest = np.sort(np.argsort(-np.linalg.norm(weights, axis=0), kind="stable")[:FEATURES])
            scaled = shown / (np.abs(shown).max() or 1)
            names = spec.feature_names
            rows = [(names[feature], scaled[:, feature].tolist()) for feature in strongest]
            return about | {"pictures": None, "coloured": False, "rows": rows}
        case _:
            assert_never(spec)
