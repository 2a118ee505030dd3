"""Guards the kernels of installed plugins, so that a bug in one gives a message and not a traceback."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from typing import Any

from pipeline_cli.compiler.plan.planner import step_keys
from pipeline_cli.core.diagnostics import PipeError, SpecError, shown_path
from pipeline_cli.core.registry import plugin_of
from pipeline_cli.steps.base import Node
from pipeline_cli.steps.chance import kernel_with_chance
from pipeline_cli.steps.computed.user_code import describe_failure
from pipeline_cli.steps.kernels import BlockKernel, Kernel, RecordError, RecordKernel
from pipeline_cli.steps.plugin_errors import plugin_errors


def kernel_of(node: Node, seed: int) -> Kernel:
    """The kernel as the engine runs it: guarded, and only on the records that the step's `chance` chooses."""
    return kernel_with_chance(_own_kernel(node, seed), node, seed)


def _own_kernel(node: Node, seed: int) -> Kernel:
    """Whatever a plugin's kernel raises becomes a RecordError. Raises SpecError if the plugin gives no kernel."""
    step = node.step
    if not plugin_of(step):
        return step.kernel(node, seed)
    package = step.__module__.partition(".")[0]
    try:
        with plugin_errors(step):
            kernel = step.kernel(node, seed)
        if isinstance(kernel, BlockKernel):
            return BlockKernel(_guarded(kernel.run, package), kernel.takes_lists)
        if isinstance(kernel, RecordKernel):
            return RecordKernel(lambda keys: _guarded(kernel.start(keys), package), kernel.fetch_ahead)
        wanted = f"`kernel` of '{step.name}' should return a RecordKernel or a BlockKernel"
        raise SpecError("function-error", f"{wanted}, but returned a {type(kernel).__name__}")
    except SpecError as error:
        raise error.under(*step_keys(step, node.number)) from None


def _guarded(function: Callable[..., Any], package: str) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except (RecordError, PipeError):
            raise
        except Exception as error:
            # An installed plugin lies among the libraries, whose lines `describe_failure` leaves out.
            places = [
                f" ({shown_path(frame.f_code.co_filename)}, line {line})"
                for frame, line in traceback.walk_tb(error.__traceback__)
                if frame.f_globals.get("__name__", "").partition(".")[0] == package
            ]
            raise RecordError(describe_failure(error.with_traceback(None)) + "".join(places[-1:])) from None

    return call
