"""Starts the tf.data service's dispatcher and workers."""

from __future__ import annotations

import socket
import time
from typing import Any

import tensorflow as tf

from pipeline_cli.adapters.tensorflow.service import worker  # noqa: F401  (registers the function that trainers call)
from pipeline_cli.adapters.tensorflow.service.fetching import is_listening
from pipeline_cli.core.diagnostics import notices, refusal

_HEARTBEAT_MS = 1000  # a worker learns of new work at each heartbeat
_WORKER_TIMEOUT_MS = 10_000  # of silence, after which the dispatcher takes a worker for dead


def _free_port(port: int) -> int:
    """gRPC would share a port that is taken, and then get only some of its calls."""
    try:
        with socket.create_server(("", port)) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        raise refusal("service-error", f"cannot listen on port {port}: {error.strerror}") from None


def start_dispatcher(port: int) -> tuple[Any, str]:
    """The server, which runs for as long as it is referenced, and its address."""
    service, port = tf.data.experimental.service, _free_port(port)
    config = service.DispatcherConfig(port=port, worker_timeout_ms=_WORKER_TIMEOUT_MS)
    return service.DispatchServer(config), f"grpc://localhost:{port}"


def start_worker(dispatcher: str, port: int, host: str | None) -> tuple[Any, str]:
    dispatcher = dispatcher.removeprefix("grpc://")
    if not is_listening(dispatcher):
        notices.info("Waiting for the dispatcher at %s", dispatcher)
        while not is_listening(dispatcher):
            time.sleep(0.5)
    is_near = dispatcher.startswith(("localhost:", "127.", "[::1]"))
    service, port = tf.data.experimental.service, _free_port(port)
    address = f"{host or ('localhost' if is_near else socket.getfqdn())}:{port}"
    config = service.WorkerConfig(dispatcher, address, port, heartbeat_interval_ms=_HEARTBEAT_MS)
    return service.WorkerServer(config), f"grpc://{address}"
