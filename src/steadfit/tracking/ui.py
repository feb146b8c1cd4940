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

HOST = "127.0.0.1"


def ui(port: int) -> None:
    sync()
    if (uri := tracking_uri()).startswith(("http://", "https://")):
        print(f"The runs are on the server at {without_password(uri)}")
        return
    # Left on, this starts several large processes that only serve features for language models.
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    os.environ["MLFLOW_BACKEND_STORE_URI"] = uri  # on the command line, other users could read its password
    _run_server(port)


def _run_server(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError) as error:
        raise UserError(f"Cannot listen on {HOST}, port {port}: {error}. Choose another with --port.") from None
    print(f"Open http://{HOST}:{port} in a browser, once the server has started. Ctrl-C stops it.", flush=True)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # MLflow looks for uvicorn there
    arguments = [sys.executable, "-m", "mlflow", "server", "--workers", "1", "--host", HOST, "--port", str(port)]
    with subprocess.Popen(arguments, env=os.environ | {"PATH": path}) as server:
        try:
            if server.wait():
                raise UserError("MLflow's server failed. Its message is above.")
        finally:
            with suppress(psutil.NoSuchProcess):
                for process in [*psutil.Process(server.pid).children(recursive=True), server]:
                    process.terminate()
