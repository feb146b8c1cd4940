"""The short card that goes with an exported model."""

from typing import Any

import onnx
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from steadfit.commands.export.int8 import Int8Outcome
from steadfit.commands.export.snippets import example_inputs
from steadfit.data.guess.people import names_people
from steadfit.data.read.tables.categories import stray_contacts
from steadfit.models.trained.loader import saved_scores
from steadfit.models.trained.predictor import Predictor
from steadfit.report.summary import escape
from steadfit.tasks.classification.task import decision_weights
from steadfit.tasks.registry import find_metric


def render(template: str, **values: Any) -> str:
    templates = Environment(
        loader=PackageLoader("steadfit.commands.export", "cards"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["text"] = escape
    return templates.get_template(template).render(values)


def model_card(predictor: Predictor, graph: onnx.ModelProto, int8: Int8Outcome | None) -> str:
    model_folder, manifest = predictor.folder, predictor.manifest
    values = manifest.categories
    if not manifest.screened:  # an earlier release trained it, and may have kept people's names as categories
        values = {
            name: cells for name, cells in values.items() if not _is_private(name, pd.Series([*cells], dtype="str"))
        }
    return render(
        f"{manifest.inputs[0].kind}.md.jinja",
        input=manifest.inputs[0],
        run=model_folder.name,
        manifest=manifest,
        task=predictor.task,
        metric=find_metric(manifest.chosen_by, manifest.task),
        threshold=_threshold(predictor) if predictor.task.is_single_label else None,
        values=values,
        example=example_inputs(graph, manifest, values),
        output=graph.graph.output[0].name,
        int8=int8,
        kept=manifest.kept(manifest.best_seed),
        scores=(saved_scores(model_folder) or {}).get(str(manifest.best_seed)),
        has_texts=any(column.is_text for column in manifest.columns),
        image=getattr(manifest.inputs[0], "image", None),
    )


def _is_private(column: str, values: pd.Series) -> bool:
    return names_people(column, values, False) or bool(stray_contacts(values).any())


def _threshold(predictor: Predictor) -> str:
    classes, positive = predictor.manifest.classes, predictor.manifest.positive
    weights = decision_weights(predictor.decision)
    if len(classes) == 2:
        goal = ", which was chosen for {} {:g}".format(*predictor.manifest.goal) if predictor.manifest.goal else ""
        threshold = weights[1 - positive] / weights.sum()
        return f"The answer is {escape(classes[positive])} where its probability is above {threshold:.6g}{goal}"
    weighted = " times a weight that favours the rare classes" if weights.min() < 1 else ""
    return f"None. The answer is the class with the highest probability{weighted}"
