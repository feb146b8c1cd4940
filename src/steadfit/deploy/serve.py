"""`steadfit serve`: MLflow's model server, on loopback unless told otherwise."""

from pathlib import Path
from tempfile import TemporaryDirectory

from steadfit.bundle.manifest import find_bundle
from steadfit.tracking.model import save_mlflow_model
from steadfit.tracking.ui import run_server


def serve(run: str, host: str, port: int) -> None:
    bundle = find_bundle(run)
    with TemporaryDirectory() as scratch:
        save_mlflow_model(bundle, model := Path(scratch, "model"))
        command = ["models", "serve", "--model-uri", str(model), "--env-manager", "local"]
        run_server(command, host, port, f"POST to http://{host}:{port}/invocations")
