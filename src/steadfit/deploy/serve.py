"""`steadfit serve`: answers over HTTP in the protocol of MLflow's model server, on loopback unless told otherwise."""

import logging
import multiprocessing
import socket
from collections import defaultdict
from collections.abc import Iterator, Mapping
from http import HTTPStatus
from typing import Any

import pandas as pd
import uvicorn
from anyio import CapacityLimiter, to_thread
from pydantic_core import to_json
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from steadfit.bundle.loader import find_bundle
from steadfit.bundle.served import Served, reader_for
from steadfit.deploy.interface import describe_interface
from steadfit.errors import UserError
from steadfit.inputs.batch import chunks
from steadfit.machine import end_with_parent, on_one_thread

MAX_BODY, SMALL_BODY = 100_000_000, 2000  # bytes
MAX_PROBABILITIES = 50_000_000  # in one answer: rows times classes
PART = 2**17  # values that are turned into JSON at once
JSON, CSV = "application/json", "text/csv"
MAX_PROCESSES = 4  # each may hold a large request
GRACE = 5  # seconds for which a stopping server waits for unfinished requests

log = logging.getLogger("uvicorn.error")  # uvicorn's general log, whatever its name says


def serve(run: str, host: str, port: int) -> None:
    bundle, is_ipv6 = find_bundle(run), ":" in host
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if is_ipv6 else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise UserError(f"Cannot listen on {host}, port {port}: {error}. Choose another with --port.") from None
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer's body would wait for 40 ms
        model = Served(bundle)
        config = uvicorn.Config(application(model), lifespan="off", timeout_graceful_shutdown=GRACE)
        address = f"http://{f'[{host}]' if is_ipv6 else host}:{listener.getsockname()[1]}"
        print(f"POST to {address}/invocations. {address}/inputs says what to send. Ctrl-C stops it.", flush=True)
        count = 1 if model.manifest.needs_torch else on_one_thread(MAX_PROCESSES).workers
        _Server(config, listener, count - 1).run([listener])


class _Server(uvicorn.Server):
    """With further processes, which share its socket and its loaded model, and stop when it does."""

    def __init__(self, config: uvicorn.Config, listener: socket.socket, others: int) -> None:
        super().__init__(config)
        self.others = [
            multiprocessing.get_context("fork").Process(target=_serve_too, args=[config, listener], daemon=True)
            for _ in range(others)
        ]
        for process in self.others:
            process.start()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for process in self.others:
            process.terminate()  # which lets it finish its requests
        await super().shutdown(sockets)
        for process in self.others:
            process.join(GRACE)


def _serve_too(config: uvicorn.Config, listener: socket.socket) -> None:
    end_with_parent()
    uvicorn.Server(config).run([listener])


def application(model: Served) -> Starlette:
    reader, classes = reader_for(model.manifest), model.task.answer_width
    is_quick = not model.manifest.needs_torch  # NumPy answers one row in milliseconds
    # A request may use every core and much memory, so it waits for others. But only for those of about its size.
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
    """Part by part: as Python's objects, the probabilities would take twenty times their size."""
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
    """Starlette's own limit answers in plain text, and does not say what the limit is."""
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
