"""The server takes each of MLflow's forms of request, and says what is wrong with a bad one."""

import base64
import json
import os
import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pandas as pd
import psutil
import pytest
import requests
from projects import ROOT, Project, free_port, serving, wait_for
from starlette.testclient import TestClient

from steadfit.commands import serve
from steadfit.errors import UserError
from steadfit.machine import Workers, cores
from steadfit.models.trained.loader import read_manifest
from steadfit.models.trained.served import Served

IRIS, DIGITS = (ROOT / "tests/fixtures/format-1" / name for name in ("iris", "digits"))
ROWS = pd.read_csv(IRIS / "rows.csv")
ROW = ROWS.to_dict("records")[0]
IMAGES = [base64.encodebytes(path.read_bytes()).decode() for path in sorted(DIGITS.glob("images/*.png"))]
JSON, CSV = "application/json", "text/csv"


def post(fixture, body, media_type=JSON, path="/invocations"):
    client = TestClient(serve.application(Served(fixture / "model")))
    content = body if isinstance(body, str | bytes) else json.dumps(body)
    return client.post(path, content=content, headers={"Content-Type": media_type} if media_type else {})


def assert_answers(answer, fixture):
    expected = pd.read_csv(fixture / "answers.csv", dtype={"predicted": str}).drop(columns="example")
    assert list(answer) == ["predictions"]
    expected["unfamiliar"] = None  # these models cannot tell
    pd.testing.assert_frame_equal(pd.DataFrame(answer["predictions"]), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("fixture", "body", "media_type"),
    [
        (IRIS, {"dataframe_records": ROWS.assign(extra=[[1]] * len(ROWS)).to_dict("records"), "params": {}}, JSON),
        (IRIS, {"dataframe_split": ROWS.iloc[:, ::-1].to_dict("split")}, "Application/JSON; charset=UTF-8"),
        (IRIS, {"instances": ROWS.rename(columns=str.upper).to_dict("records")}, JSON),
        (IRIS, {"inputs": ROWS.to_dict("list")}, JSON),
        (IRIS, ROWS.to_csv(index=False), CSV),
        (DIGITS, {"dataframe_records": [{"image": image} for image in IMAGES]}, JSON),
        (DIGITS, {"instances": IMAGES}, JSON),
        (DIGITS, pd.DataFrame({"image": IMAGES}).to_csv(index=False), CSV),
    ],
    ids=range(8),
)
def test_each_form_gets_the_answers_of_release_0_1_0(fixture, body, media_type):
    assert_answers(post(fixture, body, media_type).json(), fixture)


def test_an_empty_row_of_a_csv_request_keeps_its_place():
    rows = ROWS.reindex([0, -1, 1, -1])
    by_json = post(IRIS, {"dataframe_records": rows.to_dict("records")}).json()["predictions"]
    assert post(IRIS, rows.to_csv(index=False) + "\n", CSV).json()["predictions"] == by_json
    assert len(by_json) == 4


def records(*rows):
    return {"dataframe_records": rows}


COLUMN = read_manifest(IRIS / "model").columns[0].name
BAD = {
    "not valid JSON": (IRIS, "{not json"),
    "recursion": (IRIS, "[" * 100_000),
    "surrogates": (IRIS, records(ROW | {COLUMN: "\ud800"})),
    "not UTF-8": (IRIS, b"\xff"),
    "exactly one of": (IRIS, {"inputs": [ROW], "instances": [ROW]}),
    "must be a JSON object": (IRIS, [ROW]),
    "must be a list of records": (IRIS, {"dataframe_records": ROW}),
    "has no rows": (IRIS, records()),
    "Record 2 is not an object": (IRIS, records(ROW, 7)),
    f'Record 2 lacks "{COLUMN}"': (IRIS, records(ROW, {name: 1 for name in ROW if name != COLUMN})),
    "Record 1 has two columns": (IRIS, records(ROW | {COLUMN.upper(): 1})),
    '"a" is given twice': (IRIS, '{"inputs": [{"a": 1, "a": 2}]}'),
    f'Record 1 has a list or an object in column "{COLUMN}"': (IRIS, records(ROW | {COLUMN: [1]})),
    f'row 2: "heavy" in column "{COLUMN}" is not a number': (IRIS, records(ROW, ROW | {COLUMN: "heavy"})),
    'row 1: "inf"': (IRIS, records(ROW | {COLUMN: float("inf")})),
    'needs "columns"': (IRIS, {"dataframe_split": {"data": [[1]]}}),
    "Record 1 must be a list of 2 values": (IRIS, {"dataframe_split": {"columns": ["a", "b"], "data": [[1]]}}),
    "differ in length": (IRIS, {"inputs": {"a": [1, 2], "b": [1]}}),
    "lacks the columns": (IRIS, "a,b\n1,2\n", CSV),
    "The request has no": (IRIS, "", CSV),
    "Image 2 cannot be read": (DIGITS, {"inputs": [IMAGES[0], IMAGES[1][:60]]}),
    "Image 1 is not the content of a file": (DIGITS, records({"image": None})),
    "in base64": (DIGITS, records({"image": "a"})),
    "Image 1": (DIGITS, records({"image": str(DIGITS / "images/0.png")})),
    'a column "image"': (DIGITS, "a,b\n1,2\n", CSV),
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_body_gets_400_and_the_cause(message):
    answer = post(*BAD[message])
    assert (answer.status_code, answer.json()["error_code"]) == (400, "BAD_REQUEST")
    assert message in answer.json()["message"]


@pytest.mark.parametrize(
    ("status", "message", "arguments"),
    [
        (415, "Set it to application/json or text/csv", ("{}", None)),
        (415, "Send UTF-8", ("{}", "text/csv; charset=latin-1")),
        (413, "limit of 1,000 bytes", (" " * 1001,)),
        (404, "POST to /invocations", ("{}", JSON, "/predict")),
        (405, "GET /inputs", ("{}", JSON, "/ping")),
    ],
)
def test_other_bad_requests_get_their_status_and_the_way_out(monkeypatch, status, message, arguments):
    monkeypatch.setattr(serve, "MAX_BODY", 1000)
    answer = post(IRIS, *arguments)
    assert answer.status_code == status
    assert message in answer.json()["message"]


def test_a_busy_port_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UserError, match="Choose another with --port"):
        serve.serve(str(IRIS / "model"), "127.0.0.1", taken.getsockname()[1])


@pytest.mark.slow
def test_the_command_serves_on_loopback_without_mlflow_and_stops_on_sigterm(tmp_path):
    port = free_port()
    address = f"http://127.0.0.1:{port}"
    (tmp_path / "mlflow.py").write_text("raise ImportError")
    command = ["steadfit", "serve", str(IRIS / "model"), "--port", str(port)]
    path = os.pathsep.join([str(tmp_path), str(ROOT / "src")])
    server = Project(tmp_path).start(*command, PYTHONPATH=path, OMP_NUM_THREADS="2")
    with serving(server, f"{address}/ping") as lines:
        assert requests.get(f"{address}/health").ok
        assert requests.post(f"{address}/invocations", json=records({"other": 1})).status_code == 400
        assert_answers(requests.post(f"{address}/invocations", json={"inputs": ROWS.to_dict("list")}).json(), IRIS)
        others = psutil.Process(server.pid).children()
        server.terminate()
        server.wait(60)
        assert len(others) == (2 if cores() > 1 and sys.platform == "linux" else 0)
        assert not any(process.is_running() for process in others)
    output = "".join(lines)
    assert server.returncode == 128 + signal.SIGTERM
    assert f"POST to {address}/invocations" in output
    assert "Traceback" not in output


def test_a_large_answer_comes_in_parts_and_one_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(serve, "PART", 12)
    response = post(IRIS, ROWS.to_csv(index=False), CSV)
    assert "content-length" not in response.headers
    assert_answers(response.json(), IRIS)
    monkeypatch.setattr(serve, "MAX_PROBABILITIES", 12)
    response = post(IRIS, ROWS.to_csv(index=False), CSV)
    assert response.status_code == 413 and "4 rows for 3 classes" in response.json()["message"]


def test_a_small_request_is_answered_while_a_large_one_runs(monkeypatch):
    model, started, may_end = Served(IRIS / "model"), threading.Event(), threading.Event()
    answers = model.answers

    def slow_if_large(batch):
        if len(batch) > 1:
            started.set()
            assert may_end.wait(60)
        return answers(batch)

    monkeypatch.setattr(model, "answers", slow_if_large)
    with TestClient(serve.application(model)) as client, ThreadPoolExecutor() as pool:
        large = pool.submit(client.post, "/invocations", json={"dataframe_records": [ROW] * 500})
        assert started.wait(60)
        assert client.post("/invocations", json={"dataframe_records": [ROW]}).status_code == 200
        assert not large.done()
        may_end.set()
        assert len(large.result().json()["predictions"]) == 500


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks servers")
def test_a_worker_that_dies_is_replaced_and_an_error_reaches_the_parent():
    deaths = []
    with Workers(lambda job, send: os._exit(9) if job == "die" else 1 / job, 1) as workers:
        assert [*workers.run([1, "die", 2], on_death=deaths.append)] == [1, 0.5]
        with pytest.raises(ZeroDivisionError):
            next(workers.run([0]))
    assert [process.exitcode for process in deaths] == [9]


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux" or cores() < 2, reason="only Linux with two cores forks servers")
def test_a_process_that_dies_is_replaced_and_stalled_clients_get_no_tracebacks(tmp_path):
    port = free_port()
    address = f"http://127.0.0.1:{port}"
    server = Project(tmp_path).start("steadfit", "serve", IRIS / "model", "--port", str(port), OMP_NUM_THREADS="2")
    with serving(server, f"{address}/ping") as lines, ExitStack() as stack:
        first = psutil.Process(server.pid).children()
        for process in first:
            process.kill()
        assert requests.get(f"{address}/ping", timeout=60).ok
        wait_for(lambda: len({*psutil.Process(server.pid).children()} - {*first}) == 2)
        for _ in range(10):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            client.sendall(b"POST /invocations HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n{")
        assert requests.get(f"{address}/ping").ok
        server.terminate()
        server.wait(60)
    output = "".join(lines)
    assert all(f"Process {process.pid} ended with code -9" in output for process in first)
    assert "Cancel" in output and "Traceback" not in output
