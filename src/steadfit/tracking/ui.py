"""`steadfit ui`: MLflow's own server, on loopback."""

import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from steadfit.errors import UserError, without_password
from steadfit.tracking.location import tracking_uri
from steadfit.tracking.sync import sync


def ui(port: int) -> None:
    sync()
    if (uri := tracking_uri()).startswith(("http://", "https://")):
        print(f"The runs are on the server at {without_password(uri)}")
        return
    # Left on, this starts several large processes that only serve features for language models.
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    os.environ["MLFLOW_BACKEND_STORE_URI"] = uri  # on the command line, other users could read its password
    run_server(["server", "--workers", "1"], "127.0.0.1", port, f"Open http://127.0.0.1:{port} in a browser")


def run_server(command: list[str], host: str, port: int, invitation: str) -> None:
    try:
        socket.create_server((host, port)).close()
    except (OSError, OverflowError) as error:
        raise UserError(f"Cannot listen on {host}, port {port}: {error}. Choose another with --port.") from None
    print(f"{invitation}, once the server has started. Ctrl-C stops it.", flush=True)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # MLflow looks for uvicorn there
    arguments = [sys.executable, "-m", "mlflow", *command, "--host", host, "--port", str(port)]
    with subprocess.Popen(arguments, env=os.environ | {"PATH": path}) as server:
        try:
            if server.wait():
                raise UserError("MLflow's server failed. Its message is above.")
        finally:
            with suppress(psutil.NoSuchProcess):
                for process in [*psutil.Process(server.pid).children(recursive=True), server]:
                    process.terminate()
