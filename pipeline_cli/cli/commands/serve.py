"""`pipe serve` answers requests for a run's predictions over HTTP."""

from __future__ import annotations

import gc
import importlib.util
import os
import re
import signal
import sys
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
    """Answer POST /predict over HTTP, until Ctrl-C or SIGTERM."""
    if not all(map(importlib.util.find_spec, _LIBRARIES)):
        raise refusal("missing-library", "`pipe serve` needs a web server's libraries", hint=install_hint("serve"))
    from pipeline_cli.tools.serve.app import nothing_logged, serving_app
    from pipeline_cli.tools.serve.limits import Limits
    from pipeline_cli.tools.web.listening import Address, server_of, url_of

    limits, address, token = Limits(size_in_bytes(max_body, "--max-body"), max_queue), Address.of(host, port), _token()
    if not token and not address.is_loopback:
        raise refusal("unset-variable", f"other machines can reach {host}, so it needs {_TOKEN}", hint=_TOKEN_HINT)
    # The port comes first, so that a busy one is known before the wait for the model.
    with address.listen() as listener, opened_predictor(run, overrides, trust_code) as predictor:
        server = server_of(serving_app(predictor, limits, token, lambda text: say(text, error=True)))
        # uvicorn raises the signal again once it has finished what it had.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        # To look for garbage among all that is loaded, or among the requests that wait, would hold those up.
        gc.freeze()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        print(f"Serving at {url_of(listener)}", flush=True)
        # A small upload could otherwise decode to gigabytes.
        with nothing_logged(), lowered(max_pixels):
            server.run([listener])


def _token() -> str | None:
    # A secret that was read from a file often ends in a line break.
    token = os.environ.get(_TOKEN, "").strip()
    if not re.fullmatch("[!-~]*", token):
        raise refusal("invalid-value", f"{_TOKEN} can hold only ASCII, and no spaces", hint=_TOKEN_HINT)
    return token or None
