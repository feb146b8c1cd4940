"""The page of one run. Its scores are means over the seeds; its details show the seed that was best on validation."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from steadfit import paths
from steadfit.data.store import Store
from steadfit.errors import setting_line
from steadfit.models.trained.manifest import Manifest
from steadfit.report import charts, pictures
from steadfit.report.contents import RunResult
from steadfit.report.curves import diagnose
from steadfit.report.html import render
from steadfit.report.wording import count, missed_goal, short_coverage
from steadfit.schema.network import DENSE
from steadfit.schema.processed import Finding
from steadfit.statistics.intervals import Interval, TestSetSummary
from steadfit.tasks.registry import task_of

UNITS, FEATURES, COLUMNS = 32, 40, 20
FILES = {
    "suspects": paths.SUSPECTS,
    "outliers": paths.SUSPECTS,
    "label_suspects": paths.SUSPECTS,
    "importance": paths.IMPORTANCE,
    "subgroups": paths.SUBGROUPS,
}  # of the sections that have one
CONTENTS = {  # each section's id and short title
    **{
        name: (name, name.capitalize())
        for name in ("classes", "labels", "errors", "intervals", "subgroups", "learning")
    },
    **dict.fromkeys(("suspects", "outliers", "label_suspects"), ("suspects", "Wrong labels")),
    **dict.fromkeys(("confidence", "label_confidence"), ("confidence", "Probabilities")),
    "decision": ("decision", "Threshold"),
    "reasons": ("reasons", "Worst mistakes"),
    "importance": ("importance", "Columns"),
    "growth": ("growth", "More data"),
    "abstention": ("abstention", "Unsure answers"),
}

STEPS = 5
LOW_RECALL = 2 / 3

Step = tuple[str, str]  # the id of the section that shows why, if any, and a sentence


def run_page(
    result: RunResult,
    by_seed: dict[str, Any],
    test_set: TestSetSummary,
    sections: dict[str, Any],
    first_layer: np.ndarray | None,
    store: Store,
) -> str:
    manifest, shown = result.manifest, {name: own for name, own in sections.items() if own is not None}
    metrics = dict.fromkeys([manifest.measure, *task_of(manifest).metrics])
    return render(
        "run.html",
        metric=manifest.measure,
        metrics=[own for own in metrics if own.name in result.metrics["test"]],
        loss=task_of(manifest).loss,
        result=result,
        run=result.run,
        manifest=manifest,
        scores=result.metrics,
        by_seed=by_seed,
        interval=result.test,
        test_set=test_set,
        cautions=[finding for finding in store.audit.findings if finding.beside_scores],
        files=[paths.PREDICTIONS, *(file for name, file in FILES.items() if name in shown), paths.CURVES],
        sections=shown,
        steps=next_steps(result, shown, store.audit.findings),
        contents=dict([("scores", "Scores"), *(CONTENTS[name] for name in shown), ("model", "Model")]),
        weights=None if first_layer is None else _weights(manifest, first_layer),
        charts=charts,
        diagnose=diagnose,
        setting_line=setting_line,
        importance_plot=_importance,
    )


def _importance(importance: dict[str, Interval]) -> dict[str, Any]:
    shown = list(importance.items())[:COLUMNS]
    low, high = min(0, *(own.low for _, own in shown)), max(1e-9, *(own.high for _, own in shown))
    return {"rows": shown, "all": len(importance), "at": lambda value: f"{100 * (value - low) / (high - low):.2f}%"}


def _weights(manifest: Manifest, weights: np.ndarray) -> dict[str, Any]:
    shown, spec, model = weights[:UNITS], manifest.inputs[0], manifest.model
    is_linear = model.kind == "logistic" or (model.target == DENSE and not model.arguments["hidden"])
    about = {"units": len(weights), "shown": len(shown), "coloured": weights.ndim == 4 and weights.shape[3] == 3}
    about["names"] = manifest.classes[:UNITS] if is_linear else []
    if spec.kind == "image":
        return about | {"pictures": [pictures.weight_picture(unit) for unit in shown]}
    strongest = np.sort(np.argsort(-np.linalg.norm(weights, axis=0), kind="stable")[:FEATURES])
    scaled = shown / (np.abs(shown).max() or 1)
    names = spec.feature_names
    return about | {"pictures": None, "rows": [(names[i], scaled[:, i].tolist()) for i in strongest]}


def next_steps(result: RunResult, sections: dict[str, Any], findings: list[Finding]) -> list[Step]:
    steps = [("", "Settle the warning above first, since the scores may mislead.")] * any(
        own.beside_scores for own in findings
    )
    if result.at_chance:
        text, cause = "Do not use it yet: the test does not show that it beats guessing.", diagnose(result.manifest)
        return [*steps, ("learning" if cause else "", f"{text} {cause or 'Try other inputs, or another recipe.'}")]
    steps += islice((step for step in _steps(result, sections) if step[1]), STEPS - 1 - len(steps))
    return [*steps, ("", f"To use it, run `steadfit predict {result.run} PATH`.")]


def _steps(result: RunResult, sections: dict[str, Any]) -> Iterator[Step]:
    manifest = result.manifest
    if (found := sections.get("subgroups")) is not None:
        yield "subgroups", found.advice
    if found := sections.get("decision"):
        yield "decision", missed_goal(manifest, found.rates)
        if not manifest.goal and (recall := found.rates["recall"]).value < LOW_RECALL:
            yield (
                "decision",
                f"It finds only {recall.value:.0%} of “{found.positive}”. If a miss costs more than a false alarm, "
                "give the run a goal, such as `threshold: {recall: 0.8}`.",
            )
    if found := sections.get("intervals"):
        yield "intervals", short_coverage(manifest, found[0].share)
    yield "learning", diagnose(manifest) or ""
    if (found := sections.get("suspects") or sections.get("outliers")) and (doubted := len(found[0].doubtful)):
        yield "suspects", f"Check {count(doubted, 'label')} that may be wrong."
    if (found := sections.get("label_suspects")) and len(found[0].ranked):
        yield "suspects", "Check the labels that are likeliest to be missing or wrong."
    if (found := sections.get("growth")) is not None:
        yield "growth", found.advice
    if (found := sections.get("labels")) and len(found.scored) > 1 and (weakest := found.scored[0]).f1 < 0.9:
        yield "labels", f"The weakest label is “{weakest.name}”, with an F1 of {weakest.f1:.0%}. Look at its mistakes."
    if (found := sections.get("classes")) and len(found.classes) > 2 and found.wrong:
        cell = next(iter(found.cells.values()))
        pair = f"“{found.classes[cell.label]}” taken for “{found.classes[cell.predicted]}”"
        yield "classes", f"Look at its commonest mistake: {pair}, {count(cell.size, 'time')}."
    if sections.get("growth") is None and not manifest.settings.get("train_share"):
        yield "", "To see whether more data would help, compare it with a copy that has `train_share: 0.5`."
