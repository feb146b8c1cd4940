"""How fast a model answers: in Python beside scikit-learn, and over HTTP."""

import json
import os
import signal
import socket
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from statistics import median

import pandas as pd
from harness import Contenders, Figures, make_project, run, start
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import steadfit

CLIENTS, SECONDS = 20, 4
RUNS = {recipe: {"dataset": "d", "recipe": recipe, "seeds": [0]} for recipe in ("logistic", "blend")}
RUNS["small"] = RUNS["blend"] | {"recipe": "small", "teacher": "blend"}
FOREST = RandomForestClassifier(200, random_state=0)
PEERS = {"logistic": LogisticRegression(max_iter=1000), "blend": FOREST, "small": FOREST}


def credit(part: str) -> Path:
    """A table of 20 mixed columns, with 600 rows in `fit` and 400 in `new`."""
    return Path(os.environ.get("STEADFIT_TEST_DATA") or sys.exit("Set STEADFIT_TEST_DATA."), f"suite/credit-{part}.csv")


def trained(folder: Path) -> Path:
    if not folder.exists():
        make_project(folder, {"d": {"source": str(credit("fit").resolve()), "target": "target"}}, RUNS)
        for stage in ("configure", "download d", "preprocess d", *(f"train {name}" for name in RUNS)):
            run(folder, sys.executable, "src", *stage.split())
    return folder


def in_python(folder: Path, recipe: str, rows: int) -> Contenders:
    """Both may use every core on many rows. On one row neither does, since threads would slow the forest down."""
    fit, new = pd.read_csv(credit("fit")), pd.read_csv(credit("new")).drop(columns="target")
    columns = make_column_transformer(
        (
            make_pipeline(SimpleImputer(strategy="median"), StandardScaler()),
            make_column_selector(dtype_include="number"),
        ),
        (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_exclude="number")),
    )
    model = clone(PEERS[recipe]).set_params(n_jobs=-1) if rows > 1 else clone(PEERS[recipe])
    peer = make_pipeline(columns, model).fit(fit.drop(columns="target"), fit["target"])
    batches = [new.sample(rows, replace=True, random_state=seed) for seed in range(100 if rows == 1 else 1)]
    ours = steadfit.load(trained(folder) / "models" / recipe)
    return {
        f"scikit-learn, {type(model).__name__}": partial(_calls, peer.predict_proba, batches),
        f"steadfit, {recipe}": partial(_calls, ours.predict_proba, batches),
    }


def _calls(answer: Callable[[pd.DataFrame], object], batches: list[pd.DataFrame]) -> Figures:
    seconds, cpu_seconds = [], []
    with warnings.catch_warnings(action="ignore"):
        for batch in batches:
            began, cpu_began = time.perf_counter(), time.process_time()
            answer(batch)
            seconds.append(time.perf_counter() - began)
            cpu_seconds.append(time.process_time() - cpu_began)
    return {"call, ms": 1000 * median(seconds), "CPU time, ms": 1000 * median(cpu_seconds)}


def over_http(folder: Path) -> Contenders:
    return {"steadfit, blend": partial(_requests, trained(folder), "blend")}


def _requests(project: Path, recipe: str) -> Figures:
    """The clients share the two cores with the server."""
    records = json.loads(pd.read_csv(credit("new")).drop(columns="target").to_json(orient="records"))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def client(number: int) -> int:
        connection, count = HTTPConnection("127.0.0.1", port), 0
        while not count or time.perf_counter() < end:
            body = json.dumps({"dataframe_records": [records[(number + CLIENTS * count) % len(records)]]})
            connection.request("POST", "/invocations", body, {"Content-Type": "application/json"})
            assert b"predicted" in connection.getresponse().read()
            count += 1
        return count

    server = start(project, sys.executable, "src", "serve", recipe, "--port", str(port))
    with server, ThreadPoolExecutor(CLIENTS + 1) as pool:
        try:
            next(line for line in server.stdout or () if "POST to" in line)
            pool.submit(list, server.stdout or ())  # a full pipe would hang it
            end = 0.0
            client(0)
            end = (began := time.perf_counter()) + SECONDS
            return {"requests a second": sum(pool.map(client, range(CLIENTS))) / (time.perf_counter() - began)}
        finally:
            server.send_signal(signal.SIGKILL)
