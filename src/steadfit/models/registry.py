"""The kinds of model, and the three things that are done alike for all: describe, fit and load."""

import numpy as np

from steadfit.errors import UserError, at
from steadfit.inputs.batch import Arrays, under
from steadfit.models import boosting, forest, logistic, network, probe
from steadfit.models.blend import OF_LOGITS, Blend, BlendEstimator
from steadfit.models.calibration import CALIBRATION, INTERVALS, Calibrated, WithIntervals
from steadfit.models.folds import Folds
from steadfit.models.interface import Context, Estimator, Model, ModelKind
from steadfit.schema.model import ModelArguments, ModelSpec
from steadfit.schema.run import Component, RunSettings
from steadfit.tasks.interface import Calibration

KINDS = {kind.name: kind for kind in (network.KIND, probe.KIND, logistic.KIND, forest.KIND, boosting.KIND)}


def kind_of(target: str) -> ModelKind:
    """Any `_target_` that no kind lists is a user's own network."""
    return next((kind for kind in KINDS.values() if target in kind.arguments), network.KIND)


def built_in_arguments(model: Component) -> ModelArguments | None:
    schema = kind_of(model.target).arguments.get(model.target)
    return schema.model_validate(model.arguments) if schema else None


def check_input(settings: RunSettings, shape: tuple[int, ...]) -> None:
    """Refuses examples of `shape` unless the run can train on them."""
    settings.check_input(shape)
    for model in settings.models:
        if arguments := built_in_arguments(model):
            with at("model"):
                arguments.check_input(settings.seen_shape(shape) if model is settings.model else shape)


def check_beside_images(settings: RunSettings) -> None:
    """For a dataset of images beside columns, where a model takes the columns and the images' scores."""
    try:
        check_input(settings, (1,))
    except UserError:
        raise UserError(
            "the dataset has images beside columns, which need a frozen backbone. "
            "Use the recipe `probe`, `blend` or another for tables, or remove the dataset's `keep`."
        ) from None


def model_spec(settings: RunSettings, is_single_label: bool = True) -> ModelSpec:
    plain = settings.plain()
    members = [
        ModelSpec(
            kind=kind_of(model.target).name,
            target=model.target,
            arguments=model.arguments,
            mirror=plain.get("test_mirror", False),
            image_size=plain.get("image_size"),
            is_single_label=is_single_label,
            code_hash=plain.get("user_code", {}).get("model") if model is settings.model else None,
        )
        for model in settings.models
    ]
    return members[0].model_copy(update={"kind": "blend", "members": members}) if members[1:] else members[0]


def new_estimator(settings: RunSettings, folds: Folds) -> Estimator:
    spec, inputs = model_spec(settings, folds.task.is_single_label), folds.inputs
    linear = next((own for own in spec.members if own.kind == "logistic"), None)
    # A few labels gain from trees, which learn how the heads' scores for different labels go together.
    has_few_labels = folds.task.form == "labels" and folds.task.width <= logistic.FEW_LABELS
    if linear and not has_few_labels and all(getattr(own, "is_one_text", False) for own in inputs):
        spec = linear
        note = "The text is the only input, so the blend weighs its heads linearly, and needs no trees."
        folds.notes += [note] * (note not in folds.notes)
    else:
        check_input(settings, inputs[0].shape)
    members = [KINDS[own.kind].estimator(own, settings, folds) for own in spec.members or [spec]]
    return (
        BlendEstimator(spec, [KINDS[own.kind] for own in spec.members], members, folds) if members[1:] else members[0]
    )


def load_model(spec: ModelSpec, arrays: Arrays, context: Context) -> Model:
    if bounds := under(INTERVALS, arrays):
        own = {name: array for name, array in arrays.items() if not name.startswith(INTERVALS)}
        return WithIntervals(load_model(spec, own, context), bounds)
    if calibration := under(CALIBRATION, arrays):
        own = {name: array for name, array in arrays.items() if not name.startswith(CALIBRATION)}
        return Calibrated(load_model(spec, own, context), Calibration(**calibration), np.dtype(context.task.dtype))
    if not spec.members:
        return KINDS[spec.kind].load(spec, arrays, context)
    used = np.flatnonzero(weights := arrays["weights"])
    members = (spec.members[index] for index in used)
    loaded = [load_model(own, under(f"{own.kind}/", arrays), context) for own in members]
    return Blend(loaded, weights[used], context.task, arrays.get(OF_LOGITS))
