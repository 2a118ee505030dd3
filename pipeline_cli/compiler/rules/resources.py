"""Rules that find what this machine lacks for a spec: memory, or a module."""

from __future__ import annotations

import importlib.util
import math
from collections.abc import Iterator

from pipeline_cli.compiler import passes
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.sizes import record_bytes
from pipeline_cli.compiler.rules.rule import RuleContext, rule
from pipeline_cli.compiler.spec.functions import users_of_code
from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.options import GivenFunction
from pipeline_cli.core.wording import size_text
from pipeline_cli.steps.base import Node
from pipeline_cli.steps.computed.user_code import find_module

# Bytes. Any machine has this much, so psutil need not be imported.
_FEW_BYTES = 2**28


def bytes_held(plan: Plan, node: Node) -> int:
    """The memory that a shuffle or a cache fills, if it runs on elements."""
    step, size = node.step, node.before.count.bound
    if step.effect == "shuffle" and step.buffer_size:
        size = min(step.buffer_size, size or step.buffer_size)
    elif step.effect not in ("shuffle", "cache") or node.traits.persists:
        return 0
    return size * math.prod(node.before.batch_sizes) * record_bytes(plan, node.before, node.live)


@rule("too-large-for-memory", "warning", needs_data=True)
def too_large_for_memory(context: RuleContext) -> Iterator[SpecError]:
    """A shuffle buffer or a memory cache would take over half of this machine's memory."""
    # Only whole plans can be optimised. A held-out split also waits for whatever train has yet to fit.
    is_unfinished = bool(context.planner.errors) or any(plan.pending for plan in context.plans.values())
    for plan, _, node in context.nodes():
        is_whole_shuffle = node.traits.sorts_by_key
        if is_whole_shuffle and (is_unfinished or node.id not in [it.id for it in passes.optimize(plan).nodes]):
            continue
        if (held := bytes_held(plan, node)) > _FEW_BYTES:
            import psutil

            memory = psutil.virtual_memory().total
            if held > memory / 2:
                message = f"as written, '{node.step}' holds {size_text(held)}, and this machine has {size_text(memory)}"
                is_cache = node.step.effect == "cache"
                hint = "Use `cache: disk`, or leave it out." if is_cache else "Put a plain `shuffle` first instead."
                yield context.error(node, message, hint)


@rule("missing-module", "warning")
def missing_module(context: RuleContext) -> Iterator[SpecError]:
    """A function's module is neither beside the spec nor on the Python path. It is looked for, and not imported."""
    for at, user in users_of_code(context.document):
        if not isinstance(user.function, GivenFunction) and not find_module(*user.user_function):
            module = user.function.partition(":")[0]
            package = module.partition(".")[0]
            if not package or importlib.util.find_spec(package) is None:
                hint = f"Put {module.replace('.', '/')}.py beside the spec, or install its package."
                yield context.error((*at, "function"), f"there is no module '{module}' to import", hint)
