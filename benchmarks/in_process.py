"""The stages as plain calls in the current folder, for benchmarks that train hundreds of models and need no MLflow."""

from pathlib import Path
from typing import Any

from harness import write_params

from steadfit import paths
from steadfit.data.store import Store
from steadfit.models.trained.predictor import Predictor
from steadfit.networks.monitor import Monitor
from steadfit.schema.run import RunSettings
from steadfit.stages.configure.stage import configure
from steadfit.stages.download import download
from steadfit.stages.preprocess import preprocess
from steadfit.stages.train.fitting import fit, prepare
from steadfit.stages.train.saving import save_model


def preprocessed(name: str, dataset: dict[str, Any], run: dict[str, Any]) -> tuple[RunSettings, Store]:
    """The dataset and its one run both get this name."""
    write_params(Path(), {name: dataset}, {name: {"dataset": name} | run})
    configure()
    if not (paths.PROCESSED / name).exists():
        download(name)
        preprocess(name)
    store = Store(paths.PROCESSED / name)
    return RunSettings.read(paths.run_config(name)).for_task(store.info.task), store


def trained(settings: RunSettings, store: Store) -> Predictor:
    """Each model learns from its fold's training examples alone, with no second fit."""
    estimator, folds = prepare(settings, store)
    jobs = [(seed, fold) for seed in settings.seeds for fold in range(len(folds))]
    fits = {job: fit(estimator, folds, *job, Monitor()) for job in jobs}
    save_model(paths.MODELS / settings.dataset, settings, estimator, folds, fits)
    return Predictor(paths.MODELS / settings.dataset, cache=paths.FEATURES)
