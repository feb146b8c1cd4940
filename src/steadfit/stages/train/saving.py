"""Writes what `train` leaves of a run: its model, and the times of its fits."""

from pathlib import Path

from steadfit import paths
from steadfit.files import files_hash
from steadfit.inputs.batch import Arrays
from steadfit.models.folds import Folds
from steadfit.models.interface import Estimator, Fitted, prefixed
from steadfit.models.trained.manifest import Manifest
from steadfit.models.trained.weights import WHOLE, save_with_weights
from steadfit.report.progress import SeedAndFold
from steadfit.schema.grid import Grid
from steadfit.schema.model import Fit, Times
from steadfit.schema.processed import TargetSpec
from steadfit.schema.run import RunSettings
from steadfit.stages.train.fitting import ByFold, as_one_model, shared_arrays
from steadfit.stages.train.growth import growth
from steadfit.stages.train.time_limit import Budget
from steadfit.stages.train.training import Fits


def save_times(run: str, fits: Fits, fingerprint: str) -> None:
    """The same fits give the same file, by which MLflow knows a run again after it is renamed."""
    seconds: dict[int, float] = {}
    for (seed, _), each in fits.items():
        seconds[seed] = seconds.get(seed, 0) + each.fitted.seconds
    Times(
        train_seconds=seconds,
        environment=max(fits.values(), key=lambda each: each.finished_at).environment,
        fingerprint=fingerprint,
        code=files_hash(Path(__file__).parent.glob("*.py")),  # the fingerprint covers the rest
    ).write(paths.times(run))


def as_models(fits: Fits) -> dict[SeedAndFold, tuple[Fit, Fitted]]:
    return {job: (each.record, each.fitted) for job, each in fits.items()}


def save_model(
    folder: Path,
    settings: RunSettings,
    estimator: Estimator,
    folds: Folds,
    fits: dict[SeedAndFold, tuple[Fit, Fitted]],
    budget: Budget | None = None,
    grid: Grid | None = None,
    whole: Arrays | None = None,
) -> None:
    """For a grid, `settings` are those of the cell that the first fold chose. `whole` is a student to ship."""

    def arrays_of(seed: int) -> list[Arrays]:
        return [fits[seed, fold][1].arrays for fold in range(len(folds))]

    info = folds.store.info
    has_growth = not budget and not (grid and len(set(grid.chosen)) > 1)
    manifest = Manifest(
        **info.model_dump(include=TargetSpec.model_fields.keys() - {"format"}),
        model=estimator.spec,
        by_fold=[estimator.of(number).spec for number in range(len(folds)) if isinstance(estimator, ByFold)],
        inputs=folds.inputs,
        encoder=getattr(folds.frozen.encoder, "name", None),
        encoder_revision=folds.encoder_revision,
        backbone=getattr(folds.frozen.backbone, "spec", None),
        notes=folds.notes,
        identifiers=info.identifiers + info.people,
        people=info.people,
        weights_hash="",
        dataset=settings.dataset,
        data_hash=info.hash,
        settings=settings.plain(),
        budget=budget or {},
        grid=grid,
        unlabelled_hash=info.unlabelled_hash if folds.lessons else None,
        ships_one=whole is not None,
        metric=folds.metric.name,
        chosen_by=folds.measure.name,
        is_random=estimator.is_random,
        class_weighted=estimator.class_weighted,
        precision=estimator.hardware.precision,
        parameters=fits[settings.seeds[0], 0][1].parameters + folds.parameters,
        layers=estimator.layers,
        fits=[record for record, _ in fits.values()],
        growth=growth(estimator, folds, settings, arrays_of(settings.seeds[0])) if has_growth else None,
    )
    if whole is None:
        shared = shared_arrays(estimator, folds, arrays_of(manifest.best_seed)[0])
    else:
        alike = {fit.fold: fits[fit.seed, fit.fold][1].arrays for fit in manifest.described_fits(settings.seeds[0])}
        shipped = estimator.of(0).finish_whole(whole, alike)
        shared = shared_arrays(estimator, folds, shipped, is_alone=True) | prefixed(WHOLE, shipped)
    by_fit = {
        (seed, fold): arrays
        for seed in settings.seeds
        for fold, arrays in enumerate(as_one_model(estimator, folds, arrays_of(seed)))
    }
    save_with_weights(folder, manifest, by_fit, shared)
