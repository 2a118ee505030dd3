"""`pipe serve` answers requests for a run's predictions over HTTP."""

from __future__ import annotations

import gc
import importlib.util
import os
import re
from typing import Annotated

import typer

from pipeline_cli.cli.arguments import Overrides, RunPath, TrustCode, Verbose, size_in_bytes
from pipeline_cli.cli.opening import opened_predictor
from pipeline_cli.cli.rendering.terminal import say
from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.core.limits import lowered
from pipeline_cli.core.wording import install_hint

_LIBRARIES = ("starlette", "uvicorn", "httptools", "python_multipart", "prometheus_client")
# More than a few hundred waiting requests hold.
_OBJECTS_BETWEEN_COLLECTIONS = 20_000
_TOKEN = "PIPE_SERVE_TOKEN"
_TOKEN_HINT = f"Set it to a long random text, as with `export {_TOKEN}=$(openssl rand -hex 32)`."


def serve(
    run: RunPath,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help=f"Where to listen. Any but loopback needs ${_TOKEN}.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option("--port", metavar="PORT", min=0, max=65535, help="The port; 0 picks a free one.")
    ] = 8000,
    max_body: Annotated[str, typer.Option(metavar="SIZE", help="The largest request. A larger one gets 413.")] = "32MB",
    max_queue: Annotated[
        int, typer.Option(metavar="N", min=1, help="How many requests may wait for the model. More get 503.")
    ] = 1024,
    max_pixels: Annotated[
        int, typer.Option(metavar="N", min=1, help="The most pixels in an image, or samples in a sound. More get 422.")
    ] = 25_000_000,
    trust_code: TrustCode = False,
    overrides: Overrides = None,
    verbose: Verbose = False,
) -> None:
    """Answer POST /predict over HTTP, until Ctrl-C or SIGTERM.

    ### Requests

    Infinity is a missing value, as `null` is, and unknown keys of a record are ignored. For a forecast, send each
    series' latest rows in one request. A row that ends no window gets `null`.

    Images, sounds and videos are sent alike, and are kept in memory. A run that takes only a text takes it as a
    `text/plain` body. In a form, a name that comes several times gives one record each time, and a name that comes once
    is for all of them. Any body may have `Content-Encoding: gzip`.

    A mask comes back in `prediction` as a PNG file in base64, at its image's size, with a class's number in each pixel.
    For one image, `Accept: image/png` gives the file itself.

    `/health` answers also while the model is busy, and tells nothing of the run. Until the model is loaded and warm,
    callers wait. One process runs one batch at a time. After SIGTERM, the exit status is 0.

    ### Statuses

    A bad record fails its request whatever the spec's `on_error` says. Records are numbered from 1. An error's message
    may quote a value, but goes only to the caller who sent it. What your own functions print is not held back.

    - 400: the body is cut short, is over 200 levels deep, or is not what its type says. Or an option is unknown.
    - 401, 403: the token is missing or wrong. Or the server has none, and the request's `Host` is not `localhost` or a
      loopback address, or its `Origin` is another site.
    - 408: the caller was silent for 5 seconds in the middle of a request, or took 2 minutes to send it.
    - 413: the body is over `--max-body`, as it is sent or once it is unpacked. Or it has over 100,000 records,
      2,000,000 JSON values or 10,000 parts.
    - 415: the run takes no body of this type.
    - 422: a record is bad, the run cannot give what an option asks for, or a file cannot be decoded. Or the file's
      header is past `--max-pixels`, of which a clip may have four times as many.
    - 431: the headers are over 64 KiB.
    - 500: the server failed. Its log has the place in the code.
    - 503: the queue has `--max-queue` requests, or 256 MB of bodies besides one of the greatest size. `Retry-After`
      says when to try again.

    ### Metrics

    - `pipe_requests_total{status}`, `pipe_request_seconds`: requests to `/predict`, and a histogram of their latency.
    - `pipe_records_total`: records that were answered.
    - `pipe_queue_requests`, `pipe_batch_requests`: requests in the queue, and a histogram of how many made a batch.
    - `pipe_drift{field}`: 1 if `pipe predict` would warn of drift in the field's latest 1,000 values, else 0. Drift is
      measured for single numbers and categories, and not for images, sounds or free text.
    - `pipe_drift_missing_ratio{field}`, `pipe_drift_unfamiliar_ratio{field}`: the share of those values that are
      missing, and that are new categories or outside the run's range.
    - `pipe_drift_records{field}`: how many values those figures rest on.
    - `process_resident_memory_bytes`, `process_cpu_seconds_total`: the process, on Linux.
    """
    if not all(map(importlib.util.find_spec, _LIBRARIES)):
        raise refusal("missing-library", "`pipe serve` needs a web server's libraries", hint=install_hint("serve"))
    from pipeline_cli.tools.serve.app import nothing_logged, serving_app
    from pipeline_cli.tools.serve.limits import Limits
    from pipeline_cli.tools.web.listening import Address, answer_until_stopped, url_of

    limits, address, token = Limits(size_in_bytes(max_body, "--max-body"), max_queue), Address.of(host, port), _token()
    if not token and not address.is_loopback:
        raise refusal("unset-variable", f"other machines can reach {host}, so it needs {_TOKEN}", hint=_TOKEN_HINT)
    # The port comes first, so that a busy one is known before the wait for the model.
    with address.listen() as listener, opened_predictor(run, overrides, trust_code) as predictor:
        app = serving_app(predictor, limits, token, lambda text: say(text, error=True))
        # To look for garbage among all that is loaded, or among the requests that wait, would hold those up.
        gc.freeze()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        # A small upload could otherwise decode to gigabytes.
        with nothing_logged(), lowered(max_pixels):
            answer_until_stopped(app, listener, f"Serving at {url_of(listener)}")


def _token() -> str | None:
    # A secret that was read from a file often ends in a line break.
    token = os.environ.get(_TOKEN, "").strip()
    if not re.fullmatch("[!-~]*", token):
        raise refusal("invalid-value", f"{_TOKEN} can hold only ASCII, and no spaces", hint=_TOKEN_HINT)
    return token or None
