"""`steadfit serve`: answers over HTTP in the protocol of MLflow's model server, on loopback unless told otherwise."""

import logging
import socket
import sys
import time
from asyncio import CancelledError
from collections import defaultdict
from collections.abc import Iterator, Mapping
from http import HTTPStatus
from itertools import repeat
from multiprocessing.process import BaseProcess
from typing import Any

import numpy as np
import pandas as pd
import uvicorn
from anyio import CapacityLimiter, to_thread
from pydantic_core import to_json
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from steadfit.errors import UserError
from steadfit.inputs.batch import chunks
from steadfit.machine import Workers, on_one_thread
from steadfit.models.trained.loader import find_model
from steadfit.models.trained.predictor import Predictor, needs_torch
from steadfit.models.trained.served import Served, reader_for
from steadfit.schema.inputs import IMAGE, ImageInput, InputColumn

MAX_BODY = 100_000_000  # bytes
SMALL_BODY = 2000
MAX_PROBABILITIES = 50_000_000  # in one answer: rows times classes
PART = 2**17  # values that are turned into JSON at once
JSON, CSV = "application/json", "text/csv"
MAX_PROCESSES = 4  # each may hold a large request
GRACE = 5  # seconds for which a stopping server waits for unfinished requests
RESTART_PAUSE = 0.5  # seconds, so that a process which cannot start does not take a whole core

log = logging.getLogger("uvicorn.error")  # uvicorn's general log, whatever its name says

EXAMPLES = {"number": 1, "boolean": False, "date": "2024-01-31", "duration": "1:30:00", "text": "Some text"}


def serve(run: str, host: str, port: int) -> None:
    model_folder = find_model(run)
    is_ipv6 = ":" in host
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if is_ipv6 else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise UserError(f"Cannot listen on {host}, port {port}: {error}. Choose another with --port.") from None
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer's body would wait for 40 ms
        model = Served(model_folder)
        config = uvicorn.Config(application(model), lifespan="off", timeout_graceful_shutdown=GRACE)
        address = f"http://{f'[{host}]' if is_ipv6 else host}:{listener.getsockname()[1]}"
        print(f"POST to {address}/invocations. {address}/inputs says what to send. Ctrl-C stops it.", flush=True)
        count = 1 if needs_torch(model.manifest) else on_one_thread(MAX_PROCESSES).workers
        log.addFilter(_is_not_cancelled)
        if count > 1:
            _supervise(config, listener, count)
        else:
            uvicorn.Server(config).run([listener])


def _supervise(config: uvicorn.Config, listener: socket.socket, count: int) -> None:
    """Keeps `count` processes answering until this one stops. They share its socket and its loaded model."""

    def report(process: BaseProcess) -> None:
        time.sleep(RESTART_PAUSE)
        log.error("Process %s ended with code %s. Another takes its place.", process.pid, process.exitcode)

    def answer_requests(*_: Any) -> None:
        uvicorn.Server(config).run([listener])
        sys.exit()  # it was told to stop, and has closed its socket

    servers = Workers(answer_requests, count, grace=2 * GRACE)
    with servers, listener:  # the socket closes first, so that no new request waits while the last ones finish
        for _ in servers.run(repeat("serve"), on_death=report):
            pass


def _is_not_cancelled(record: logging.LogRecord) -> bool:
    """Filters out the traceback of each request that a stopping server gives up on. It also logs their number."""
    return not (record.exc_info and isinstance(record.exc_info[1], CancelledError))


def application(model: Served) -> Starlette:
    reader = reader_for(model.manifest)
    classes = model.task.answer_width
    is_quick = not needs_torch(model.manifest)  # NumPy answers one row in milliseconds
    # A request may use every core and much memory, so requests take turns. There is a queue for each eightfold in
    # size, so that a small one never waits for a large one.
    queues = defaultdict[int, CapacityLimiter](lambda: CapacityLimiter(1))

    def answer(media_type: str, body: bytes) -> Response:
        count, batches = reader.from_json(body) if media_type == JSON else reader.from_csv(body)
        if count * classes > MAX_PROBABILITIES:
            most = f"{MAX_PROBABILITIES // classes:,} rows for {classes:,} classes"
            raise HTTPException(413, f"The request is over the limit of {most}. Send it in parts.")
        answers, warnings = model.answer(batches)
        for warning in warnings:
            log.warning("%r", warning)  # quoted, since it holds the client's text
        parts = _as_json(answers, warnings)
        if answers.size <= PART:
            return Response(b"".join(parts), media_type=JSON)
        return StreamingResponse(parts, media_type=JSON)

    async def invocations(request: Request) -> Response:
        body = await _body(request)
        try:
            if len(body) < SMALL_BODY and is_quick:  # handing it to a thread would add half of its time
                return answer(_media_type(request), body)
            queue = queues[(len(body) // SMALL_BODY).bit_length() // 3]
            return await to_thread.run_sync(answer, _media_type(request), body, limiter=queue)
        except UserError as error:
            return _refusal(400, str(error))

    async def inputs(request: Request) -> Response:
        return JSONResponse(describe_interface(model))

    async def ping(request: Request) -> Response:
        return Response("\n", media_type=JSON)

    async def refuse(request: Request, error: Any) -> Response:
        way_out = ". POST to /invocations, or GET /inputs or /ping." if error.status_code in (404, 405) else ""
        return _refusal(error.status_code, error.detail + way_out, error.headers)

    routes = [Route("/invocations", invocations, methods=["POST"]), Route("/ping", ping), Route("/health", ping)]
    routes += [Route("/inputs", inputs), Route("/", inputs)]
    return Starlette(routes=routes, exception_handlers={HTTPException: refuse})


def _as_json(answers: pd.DataFrame, warnings: list[str]) -> Iterator[bytes]:
    """Yields the body in parts, since as Python's objects the probabilities would take twenty times their size."""
    names = answers.columns.tolist()
    for rows in chunks(len(answers), len(names), PART):
        records = [dict(zip(names, row, strict=True)) for row in answers.iloc[rows].to_numpy(object).tolist()]
        yield (b"," if rows.start else b'{"predictions":[') + to_json(records)[1:-1]
    yield b'],"warnings":' + to_json(warnings) + b"}" if warnings else b"]}"


def _media_type(request: Request) -> str:
    media_type, *parameters = request.headers.get("content-type", "").lower().replace(" ", "").split(";")
    if media_type not in (JSON, CSV):
        raise HTTPException(415, f'The Content-Type is "{media_type}". Set it to {JSON} or {CSV}.')
    if {parameter.replace('"', "") for parameter in parameters if parameter.startswith("charset=")} - {"charset=utf-8"}:
        raise HTTPException(415, "The Content-Type names a charset other than UTF-8. Send UTF-8.")
    return media_type


async def _body(request: Request) -> bytes:
    """Reads the body up to MAX_BODY. Starlette's limit would answer in plain text, and not say what the limit is."""
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY:
                raise HTTPException(413, f"The body is over the limit of {MAX_BODY:,} bytes. Send it in parts.")
    except ClientDisconnect:
        raise HTTPException(400, "The connection ended before the body did.") from None
    return bytes(body)


def _refusal(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    return JSONResponse({"error_code": HTTPStatus(status).name, "message": message}, status, headers)


def describe_interface(model: Predictor) -> dict[str, Any]:
    manifest, task, first = model.manifest, model.task, model.manifest.inputs[0]
    known = manifest.categories if manifest.screened else {}  # an earlier model's may be people's names
    inputs = [_column(column, sorted(known.get(column.name, set()) - {""})) for column in manifest.columns]
    if isinstance(first, ImageInput) or first.image:
        inputs.append({"name": IMAGE, "type": "image", "example": "an image file of any size, in base64"})
    no_answers = np.empty((0, task.answer_width))
    answer = task.columns(no_answers, task.choose(no_answers, model.decision))
    return {
        "task": manifest.task,
        "classes": manifest.classes,
        "example": {"dataframe_records": [{column["name"]: column.pop("example") for column in inputs}]},
        "inputs": inputs,
        "outputs": [*answer, "unfamiliar"],
    }


def _column(column: InputColumn, values: list[str]) -> dict[str, Any]:
    """Describes one input. Its example is made up or a known category, so that no training row is shown."""
    form = column.format
    kind = "text" if form.text else "duration" if form.duration else "tags" if form.separator else column.kind
    if kind in ("category", "tags"):
        return {"name": column.name, "type": kind, "values": values, "example": next(iter(values), None)}
    described = {"name": column.name, "type": kind, "example": "25%" if form.needs_unit else EXAMPLES[kind]}
    return described | ({"unit": form.unit} if form.unit else {})
