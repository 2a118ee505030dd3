"""How a command starts and ends: notices, errors, Ctrl-C and closed pipes."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, NoReturn

import typer

from pipeline_cli.cli.rendering.diagnostic_formats import as_json, print_diagnostics
from pipeline_cli.cli.rendering.terminal import only_json_on_stdout, print_json, say
from pipeline_cli.cli.streams import outlive_readers
from pipeline_cli.core.diagnostics import Diagnostic, PipeError, notices, refusal
from pipeline_cli.core.frameworks import let_gpu_memory_grow
from pipeline_cli.core.wording import error_text
from pipeline_cli.steps.computed.user_code import has_loaded_any

INTERRUPTED = 130  # the shell's exit status for Ctrl-C
_GRACE_SECONDS = 0.7  # for a command to end by itself after Ctrl-C


class _NoticeHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage(), "yellow" if record.levelno >= logging.WARNING else "dim", error=True)


def _report(error: PipeError, format: str | None) -> None:
    print_diagnostics(error.diagnostics, error=True)
    if format == "json":
        print_json(as_json(error.diagnostics, ok=False))


def reporting_errors(command: Callable[..., None]) -> Callable[..., None]:
    """The command, with its notices shown, and its errors turned into messages and an exit status."""

    @functools.wraps(command)
    def guarded(**arguments: Any) -> None:
        handler, level = _NoticeHandler(logging.INFO), notices.level
        notices.addHandler(handler)
        notices.setLevel(logging.DEBUG if arguments.get("verbose") else logging.INFO)
        try:
            try:
                with only_json_on_stdout() if arguments.get("format") == "json" else contextlib.nullcontext():
                    command(**arguments)
                sys.stdout.flush()
            except BrokenPipeError:
                # Standard output and error never raise this.
                raise refusal("io-error", "the reader left before the end", arguments.get("output")) from None
            except OSError as error:
                raise PipeError(
                    Diagnostic("io-error", error_text(error), error.filename and os.fsdecode(error.filename))
                ) from None
        except PipeError as error:
            _report(error, arguments.get("format"))
            raise typer.Exit(1) from None
        except KeyboardInterrupt:
            raise typer.Exit(INTERRUPTED) from None
        finally:
            notices.removeHandler(handler)
            notices.setLevel(level)

    return guarded


def run_process(app: typer.Typer) -> None:
    outlive_readers()
    _pin_environment()
    _end_soon_after_ctrl_c()
    try:
        app()
    except SystemExit as ending:
        # A user's module may hold a file that only a full shutdown would flush.
        if isinstance(ending.code, int) and (ending.code or not has_loaded_any()):
            # TensorFlow takes most of a second to shut down, and for ever if a service call is stuck.
            _leave(ending.code)
        raise


def _pin_environment() -> None:
    """Settings meant for the user's other programs. The library leaves them alone, since it runs inside those."""
    os.environ.update(KERAS_BACKEND="tensorflow", KERAS_NNX_ENABLED="false")
    # A user's module may be the first to import it.
    let_gpu_memory_grow()
    for name in ("TF_DETERMINISTIC_OPS", "TF_USE_LEGACY_KERAS", "KERAS_X64_MODE"):
        os.environ.pop(name, None)


def stop_process(error: PipeError, format: str) -> NoReturn:
    """From any thread, whatever the main one is doing."""
    _report(error, format)
    sys.stdout.flush()
    sys.stderr.flush()
    _break_off(1)


def _break_off(status: int) -> NoReturn:
    if sys.stderr.isatty():
        # A progress bar has hidden the cursor.
        os.write(2, b"\x1b[?25h\n")
    os._exit(status)


def _leave(status: int) -> NoReturn:
    import atexit

    atexit._run_exitfuncs()
    with contextlib.suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(status)


def _end_soon_after_ctrl_c() -> None:
    """KeyboardInterrupt cannot be raised while an op runs. Files are replaced atomically, so leaving is safe."""
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.fileno())

    def watch(_keep_open: socket.socket = sender) -> None:
        while receiver.recv(1)[0] != signal.SIGINT:
            pass
        time.sleep(_GRACE_SECONDS)
        _break_off(INTERRUPTED)

    threading.Thread(target=watch, daemon=True).start()
