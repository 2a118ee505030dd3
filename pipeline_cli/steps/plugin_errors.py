"""Turns an exception in the code of an installed plugin's step into an error that names the step and the plugin."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from pipeline_cli.core.diagnostics import PipeError, SpecError
from pipeline_cli.core.registry import plugin_of
from pipeline_cli.steps.base import Step
from pipeline_cli.steps.computed.user_code import describe_failure
from pipeline_cli.steps.kernels import RecordError


@contextlib.contextmanager
def plugin_errors(step: Step) -> Iterator[None]:
    """Raises SpecError. An exception in a built-in step is a bug of pipe's, and keeps its traceback."""
    try:
        yield
    except (SpecError, PipeError, RecordError):
        raise
    except Exception as error:
        if not (plugin := plugin_of(step)):
            raise
        message = f"'{step.name}' of the plugin {plugin.distribution} failed: {describe_failure(error)}"
        raise SpecError("function-error", message) from None
