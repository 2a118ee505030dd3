"""`pipe service` starts a dispatcher or a worker of the tf.data service."""

from __future__ import annotations

import re
import signal
import sys
import time
from collections.abc import Callable
from typing import Annotated, Any

import typer

from pipeline_cli.adapters.tensorflow.cluster.trust import require_trusted_network
from pipeline_cli.cli.arguments import Verbose
from pipeline_cli.cli.help_pages import Command, Group
from pipeline_cli.cli.opening import load_tensorflow
from pipeline_cli.cli.process import reporting_errors
from pipeline_cli.cli.rendering.terminal import say
from pipeline_cli.core.frameworks import require_tensorflow

app = typer.Typer(
    cls=Group, help="Start tf.data service servers. They need PIPE_TRUSTED_NETWORK=1.", no_args_is_help=True
)

Port = Annotated[
    int, typer.Option("--port", metavar="PORT", min=0, max=65535, help="The port to listen on; 0 picks a free one.")
]


@app.command(cls=Command)
@reporting_errors
def dispatcher(port: Port = 5050, verbose: Verbose = False) -> None:
    """Start the dispatcher, which deals out work. Specs name it as runtime.service."""
    _serve("Dispatcher", lambda servers: servers.start_dispatcher(port))


@app.command(cls=Command)
@reporting_errors
def worker(
    dispatcher: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="The dispatcher to work for.")
    ] = "localhost:5050",
    port: Port = 0,
    host: Annotated[
        str | None, typer.Option(metavar="NAME", help="The name by which trainers reach this machine.")
    ] = None,
    verbose: Verbose = False,
) -> None:
    """Start a worker, which runs transforms. It needs the data at the same paths as the trainer."""
    if not re.fullmatch(r"(grpc://)?\S+:([1-5]?\d{1,4}|6[0-5]\d{3})", dispatcher):
        raise typer.BadParameter(f"'{dispatcher}' should be HOST:PORT", param_hint="--dispatcher")
    _serve("Worker", lambda servers: servers.start_worker(dispatcher, port, host))


def _serve(role: str, start: Callable[[Any], tuple[Any, str]]) -> None:
    require_tensorflow("`pipe service`")
    require_trusted_network("`pipe service`")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    load_tensorflow("`pipe service`")
    from pipeline_cli.adapters.tensorflow.devices import share_gpus
    from pipeline_cli.adapters.tensorflow.service import servers

    share_gpus(hidden=True)
    server, address = start(servers)
    _RUNNING.append(server)
    warning = "It has no authentication and listens on every interface: whoever reaches it can run code here."
    say(warning, "yellow", error=True)
    print(f"{role} ready at {address}", flush=True)
    while True:
        time.sleep(1)


# A server that is let go waits for its clients, so each is held until the process ends.
_RUNNING: list[Any] = []
