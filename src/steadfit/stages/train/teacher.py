"""Gives a student its teacher. That comes from the store of fits, so it is trained once, whichever stage asks first."""

from steadfit.data.store import Store
from steadfit.errors import UserError, at
from steadfit.files import text_hash
from steadfit.models.teacher import Teacher
from steadfit.schema.run import RunSettings
from steadfit.stages.train.fitting import prepare
from steadfit.stages.train.grid import train_cells
from steadfit.stages.train.missing_fits import train_missing
from steadfit.stages.train.training import Training


def teacher_of(student: RunSettings, store: Store) -> Teacher | None:
    if not (student.teacher and student.teacher_settings):
        return None
    run, settings = student.teacher, RunSettings.from_json(student.teacher_settings)
    try:
        with at(f"runs.{run}"):
            if settings.grid:
                chosen = train_cells(run, settings, store, teacher_of).chosen()
                estimator, folds, fits, keys = chosen.estimator, chosen.folds, chosen.fits, chosen.keys
            else:
                settings = settings.for_task(store.info.task).model_copy(update={"shares_process": True})
                training = Training(settings, *prepare(settings, store, teacher_of(settings, store)))
                stored = training.stored_fits()
                if len(stored) < len(training.jobs):
                    print(f"Training the teacher {run} first")
                    stored = train_missing(run, training, stored)
                estimator, folds, fits = training.estimator, training.folds, training.for_each_seed(stored)
                keys = [training.key(*job) for job in training.jobs]
    except UserError as error:
        raise UserError(f"cannot be trained. {error}", "teacher") from None
    seeds = settings.seeds if estimator.is_random else settings.seeds[:1]
    arrays = [[fits[seed, fold].fitted.arrays for seed in seeds] for fold in range(len(folds))]
    return Teacher(estimator, folds, arrays, text_hash(repr(keys)))
