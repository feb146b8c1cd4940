"""Imports MLflow, quietly and with no telemetry."""

import logging
import os
from functools import cache
from importlib import import_module

from steadfit.imports import without_garbage_collection

SETTINGS = {
    # MLflow would retry a dead server for minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",  # the address may hold a password
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}


@cache
def import_mlflow() -> None:
    for key, value in SETTINGS.items():
        os.environ.setdefault(key, value)
    logging.getLogger("urllib3").setLevel(logging.ERROR)
    with without_garbage_collection():
        import_module("mlflow.store.tracking.sqlalchemy_store")
