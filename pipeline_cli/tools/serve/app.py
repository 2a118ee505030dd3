"""The server's routes. Nothing here waits for the model, so `/health` is answered while that is busy."""

from __future__ import annotations

import contextlib
import functools
import logging
import traceback
import warnings
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from pipeline_cli.learning.predicting.drift import DriftMonitor
from pipeline_cli.learning.predicting.predictor import Predictor
from pipeline_cli.tools.serve.answering import Answerer, Job
from pipeline_cli.tools.serve.batching import Batcher
from pipeline_cli.tools.serve.limits import Limits
from pipeline_cli.tools.serve.metrics import Metrics
from pipeline_cli.tools.serve.openapi import description
from pipeline_cli.tools.serve.options import options_of
from pipeline_cli.tools.web.access import for_holders_of, for_this_machine
from pipeline_cli.tools.web.errors import RequestError


def serving_app(predictor: Predictor, limits: Limits, token: str | None, log: Callable[[str], None]) -> ASGIApp:
    """Loads the model, and raises PipeError if that fails. With no token, it answers only this machine's programs."""
    predictor.warm_up()

    def failed(error: BaseException) -> Response:
        # The exception's own message may quote a value.
        frames = "".join(traceback.format_tb(error.__traceback__)).rstrip()
        log(f"error: a request failed with {type(error).__name__}, at:\n{frames}")
        return RequestError.of(500, "server-error", "the server failed; its log says where").response()

    metrics = Metrics(DriftMonitor(predictor.run.profile))
    predict = _Predict(Batcher(Answerer(predictor, limits, metrics, failed).replies), limits, failed)
    metrics.queued.set_function(lambda: predict.queued)
    described = functools.cache(lambda: JSONResponse(description(predictor, has_token=bool(token))))
    routes = [
        Route("/health", JSONResponse({"status": "ready"}), methods=["GET"]),
        Route("/predict", predict, methods=["POST"]),
        Route("/openapi.json", lambda request: described()),
        Route("/metrics", metrics.page),
    ]
    handlers: dict[Any, Any] = {HTTPException: _no_such_route, Exception: lambda request, error: failed(error)}
    starlette = Starlette(routes=routes, exception_handlers=handlers)

    def app(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        # To wait for the model inside Starlette's layers costs a quarter of the requests a second.
        is_prediction = scope["path"] == "/predict" and scope["method"] == "POST"
        return (predict if is_prediction else starlette)(scope, receive, send)

    return metrics.counting("/predict", for_holders_of(token, app, ["/health"]) if token else for_this_machine(app))


@contextlib.contextmanager
def nothing_logged() -> Iterator[None]:
    """Notices, warnings and the logs of libraries may all quote a request."""
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


async def _no_such_route(request: Request, error: HTTPException) -> Response:
    message = "this server has POST /predict, and GET /health, /openapi.json and /metrics"
    return RequestError.of(error.status_code, "no-such-route", message, error.headers).response()


class _Predict:
    """`POST /predict`: reads a body into memory, and queues it for the model if there is room."""

    def __init__(
        self, batcher: Batcher[Job, Response], limits: Limits, failed: Callable[[Exception], Response]
    ) -> None:
        self._batcher, self._limits, self._failed = batcher, limits, failed
        self.queued = 0
        # Bodies count as they arrive, so a length that is only declared takes no room from others.
        self._free_bytes = limits.queue_bytes + limits.body_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, chunks, size = dict(scope["headers"]), list[bytes](), 0
        try:
            options = options_of(scope["query_string"])
            self._check_room(int(headers.get(b"content-length", 0)))
            has_more = True
            while has_more:
                message = await receive()
                if message["type"] == "http.disconnect":
                    raise RequestError.of(400, "cut-short", "the request was cut short")
                chunks.append(message["body"])
                size += len(chunks[-1])
                self._free_bytes -= len(chunks[-1])
                self._check_room(size)
                has_more = message["more_body"]
            chunks = [b"".join(chunks)]
            self.queued += 1
            try:
                reply = await self._batcher.submit(Job(chunks[0], headers, options))
            finally:
                self.queued -= 1
        except RequestError as error:
            reply = error.response()
        except Exception as error:
            reply = self._failed(error)
        finally:
            self._free_bytes += size
        await reply(scope, receive, send)

    def _check_room(self, body_bytes: int) -> None:
        if body_bytes > self._limits.body_bytes:
            raise self._limits.too_large()
        if self.queued >= self._limits.queue_requests or self._free_bytes < 0:
            raise RequestError.of(503, "busy", "the queue is full", {"Retry-After": "1"})
