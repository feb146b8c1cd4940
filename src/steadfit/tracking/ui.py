"""`steadfit ui`: MLflow's own server, on loopback."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from steadfit.errors import UserError, without_password
from steadfit.tracking.client import Tracker, connect
from steadfit.tracking.location import tracking_uri
from steadfit.tracking.sync import sync

HOST = "127.0.0.1"
VIEW = "scores"
# Without the two parameters, a fresh browser would open on a page about traces, and its table would have no score.
RUNS_PAGE = "#/experiments/{}/runs?workflowType=machine_learning&viewStateShareKey=" + VIEW


def ui(port: int) -> None:
    sync()
    with connect() as tracker:
        datasets = tracker.datasets()
        for experiment in datasets.values():
            _save_view(tracker, experiment)
    uri = tracking_uri()
    if uri.startswith(("http://", "https://")):
        print(f"The runs are on the server at {without_password(uri)}")
        _print_addresses(re.sub(r"//\S*@", "//", uri).rstrip("/"), datasets)  # without the user and password
        return
    # Left on, this starts several large processes that only serve features for language models.
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    os.environ["MLFLOW_BACKEND_STORE_URI"] = uri  # on the command line, other users could read its password
    _run_server(port, datasets)


def _save_view(tracker: Tracker, experiment: str) -> None:
    """Saves the columns of the table of runs as what MLflow calls a shared view, which is a tag of the experiment."""
    client = tracker.client
    tag = f"mlflow.sharedViewState.{VIEW}"
    logged = {key for run in client.search_runs([experiment]) for key in run.data.metrics}
    measures = sorted({key.split()[1] for key in logged if key.startswith(("Validation ", "Test "))})
    scores = [f"{split} {measure}" for measure in measures for split in ("Validation", "Test")]
    scores = scores or ["kept_val_accuracy", "test_accuracy"]  # as 0.1.0 called them
    widths = {"attributes.`Run Name`": 250} | {f"metrics.`{key}`": 150 for key in scores}
    columns = [*widths, "attributes.`Dataset`"]
    state = json.dumps({"selectedColumns": columns, "columnOrder": columns, "columnWidths": widths})
    found = client.get_experiment(experiment)
    view = json.dumps({"name": VIEW.capitalize(), "createdAt": found.creation_time or 0, "state": state})
    if found.tags.get(tag) != view:
        client.set_experiment_tag(experiment, tag, view)


def _print_addresses(server: str, datasets: dict[str, str]) -> None:
    width = max(map(len, datasets), default=0)
    lines = [f"  {name:{width}}  {server}/{RUNS_PAGE.format(experiment)}" for name, experiment in datasets.items()]
    if lines:
        lines.append('To keep the scores in that table when you go back to it, click "Override saved view" once.')
    print("\n".join(lines) or "There are no runs yet. `dvc repro` trains them.", flush=True)


def _run_server(port: int, datasets: dict[str, str]) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError) as error:
        raise UserError(f"Cannot listen on {HOST}, port {port}: {error}. Choose another with --port.") from None
    print("Starting MLflow's server...", flush=True)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # MLflow looks for uvicorn there
    arguments = [sys.executable, "-m", "mlflow", "server", "--workers", "1", "--host", HOST, "--port", str(port)]
    # Else each request prints a line, and MLflow's chat assistant prints pages of traceback while a first page loads.
    arguments += ["--uvicorn-opts", "--log-level critical"]
    with subprocess.Popen(arguments, env=os.environ | {"PATH": path}) as server:
        try:
            while server.poll() is None and not _is_listening(port):
                time.sleep(0.2)
            if server.poll() is None:
                print(f"\nMLflow is at http://{HOST}:{port} until you press Ctrl-C. Open a dataset's runs:")
                _print_addresses(f"http://{HOST}:{port}", datasets)
            if server.wait():
                raise UserError("MLflow's server failed. Its message is above.")
        finally:
            with suppress(psutil.NoSuchProcess):
                for process in [*psutil.Process(server.pid).children(recursive=True), server]:
                    process.terminate()


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
