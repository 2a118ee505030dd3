"""`pipe view` serves a local page on which to look at a pipeline and its records."""

from __future__ import annotations

import contextlib
import importlib.util
import os
from typing import Annotated

import typer

from pipeline_cli.cli.arguments import Overrides, TrustCode, Verbose
from pipeline_cli.compiler.spec.loading import default_spec
from pipeline_cli.core.diagnostics import PipeError, refusal
from pipeline_cli.core.wording import install_hint
from pipeline_cli.io.locations.addresses import is_remote

_LIBRARIES = ("starlette", "uvicorn", "httptools")
_USUAL_PORT = 8050  # beside that of `pipe serve`, so that both can run


def view(
    spec: Annotated[
        str | None,
        typer.Argument(
            metavar="[SPEC or RUN]",
            help="A spec or a run folder. By default $PIPE_CONFIG, pipe.yaml or config.yaml.",
            show_default=False,
        ),
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(
            "--port",
            metavar="PORT",
            min=0,
            max=65535,
            help=f"By default {_USUAL_PORT}, or a free one if that is taken.",
            show_default=False,
        ),
    ] = None,
    trust_code: TrustCode = False,
    overrides: Overrides = None,
    verbose: Verbose = False,
) -> None:
    """Look at the plan, and at the records after any step, in a browser. Saving the spec redraws the page."""
    if not all(map(importlib.util.find_spec, _LIBRARIES)):
        raise refusal("missing-library", "`pipe view` needs a web server's libraries", hint=install_hint("serve"))
    from pipeline_cli.learning.runs.run_folder import RunFolder
    from pipeline_cli.tools.view.app import viewing_app
    from pipeline_cli.tools.view.subject import Subject
    from pipeline_cli.tools.web.listening import Address, answer_until_stopped, url_of

    given = os.path.expanduser(spec or default_spec())
    with contextlib.ExitStack() as stack:
        if os.path.isdir(given) or is_remote(given):
            run = stack.enter_context(RunFolder.opened(given))
            subject = Subject(os.path.abspath(run.path / "spec.yaml"), overrides or (), run, trust_code)
            # A spec may be mended while it is viewed, but a run that is refused stays so.
            subject.spec()
        elif os.path.isfile(given):
            subject = Subject(os.path.abspath(given), overrides or ())
        else:
            raise refusal("no-spec", "there is no such spec or run folder", given)
        try:
            listener = Address.of("127.0.0.1", _USUAL_PORT if port is None else port).listen()
        except PipeError:
            if port is not None:
                raise
            listener = Address.of("127.0.0.1", 0).listen()
        announcement = f"Viewing at {url_of(listener)}{'/run' if subject.run else ''}"
        answer_until_stopped(viewing_app(subject), stack.enter_context(listener), announcement)
