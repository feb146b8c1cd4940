"""The kinds of model, and the three things that are done alike for all: describe, fit and load."""

import numpy as np

from steadfit.errors import UserError, at
from steadfit.inputs.batch import Arrays, under, without
from steadfit.models import boosting, forest, logistic, network, probe
from steadfit.models.blend import LEAST_LOGIT, Blend, BlendEstimator
from steadfit.models.calibration import CALIBRATION, INTERVALS, Calibrated, WithIntervals
from steadfit.models.folds import Fold, Folds
from steadfit.models.interface import Context, Estimator, Model, ModelKind
from steadfit.models.trained.weights import DECISION, REFIT
from steadfit.schema.inputs import TableInput
from steadfit.schema.model import ModelArguments, ModelSpec
from steadfit.schema.run import Component, RunSettings
from steadfit.tasks.interface import Calibration

KINDS = {kind.name: kind for kind in (network.KIND, probe.KIND, logistic.KIND, forest.KIND, boosting.KIND)}
ONE_TEXT = "The text is the only input, so the blend weighs its heads linearly, and needs no trees."


def kind_of(target: str) -> ModelKind:
    """Any `_target_` that no kind lists is taken for a user's network."""
    return next((kind for kind in KINDS.values() if target in kind.arguments), network.KIND)


def kind_of_recipe(recipe: object) -> ModelKind:
    """Each kind has a recipe of its name. Any other recipe is taken for a network's."""
    return KINDS.get(str(recipe), network.KIND)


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
    """Refuses a run that cannot take a flat row, which is what images beside columns are turned into."""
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
            shifts=plain.get("test_shifts", False),
            image_size=plain.get("image_size"),
            is_single_label=is_single_label,
            code_hash=plain.get("user_code", {}).get("model") if model is settings.model else None,
        )
        for model in settings.models
    ]
    if len(members) == 1:
        return members[0]
    return members[0].model_copy(update={"kind": "blend", "members": members})


def new_estimator(settings: RunSettings, folds: Folds) -> Estimator:
    spec = model_spec(settings, folds.task.is_single_label)
    if all(isinstance(encoding, TableInput) and encoding.is_one_text for encoding in folds.inputs):
        for member in spec.members:
            if KINDS[member.kind].suffices_for_one_text(folds.task):
                if ONE_TEXT not in folds.notes:
                    folds.notes.append(ONE_TEXT)
                return KINDS[member.kind].estimator(member, settings, folds)
    check_input(settings, folds.inputs[0].shape)
    if not spec.members:
        return KINDS[spec.kind].estimator(spec, settings, folds)
    kinds = [KINDS[member.kind] for member in spec.members]
    estimators = [KINDS[member.kind].estimator(member, settings, folds) for member in spec.members]
    return BlendEstimator(spec, kinds, estimators, folds)


def model_needs_torch(spec: ModelSpec) -> bool:
    """Whether it answers with torch. An unknown kind is left for `load_model` to refuse."""
    return any(KINDS[part.kind].needs_torch(part) for part in spec.members or [spec] if part.kind in KINDS)


def load_model(spec: ModelSpec, arrays: Arrays, context: Context) -> Model:
    """The arrays' names say what is wrapped around the model: intervals outermost, then calibration, then a blend."""
    if intervals := under(INTERVALS, arrays):
        return WithIntervals(load_model(spec, without(INTERVALS, arrays), context), intervals)
    if calibration := under(CALIBRATION, arrays):
        model = load_model(spec, without(CALIBRATION, arrays), context)
        return Calibrated(model, Calibration(**calibration), np.dtype(context.task.dtype))
    if not spec.members:
        return KINDS[spec.kind].load(spec, arrays, context)
    used = np.flatnonzero(arrays["weights"])
    members = [spec.members[index] for index in used]
    models = [load_model(member, under(f"{member.kind}/", arrays), context) for member in members]
    return Blend(models, arrays["weights"][used], context.task, arrays.get(LEAST_LOGIT))


def loaded(estimator: Estimator, folds: Folds, fold: Fold, arrays: Arrays) -> Model:
    """Returns the model of these arrays as it was validated, without any refit."""
    estimator = estimator.of(fold.number)
    context = Context(folds.task, fold.x.shape[1:], estimator.extractor, estimator.hardware.device)
    return load_model(estimator.spec, without((DECISION, REFIT), arrays), context)
