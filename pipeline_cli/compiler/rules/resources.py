"""Steps that do not suit where they are to run."""

from __future__ import annotations

import importlib.util
import math
import os
from collections.abc import Iterator

from pipeline_cli.compiler import passes
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.sizes import image_decodes, record_bytes
from pipeline_cli.compiler.rules.rule import Finding, RuleContext, rule
from pipeline_cli.compiler.spec.models import Python
from pipeline_cli.core.diagnostics import shown_path
from pipeline_cli.core.frameworks import has_pretrained
from pipeline_cli.core.wording import install_hint, size_text
from pipeline_cli.modalities.audio.formats.audio import has_audio
from pipeline_cli.modalities.image.suffixes import HEIC_SUFFIXES
from pipeline_cli.steps.base import Node
from pipeline_cli.steps.computed.map import Map
from pipeline_cli.steps.computed.user_code import find_module
from pipeline_cli.steps.decode import Decode
from pipeline_cli.steps.stream.buffering import Cache
from pipeline_cli.steps.stream.shuffle import Shuffle

# Any machine has this much, so psutil need not be imported.
_FEW_BYTES = 2**28


def bytes_held(plan: Plan, node: Node) -> int:
    """The memory that a shuffle or a cache fills, if it runs on elements."""
    step, size = node.step, node.before.count.bound
    if isinstance(step, Shuffle) and step.buffer:
        size = min(step.buffer, size or step.buffer)
    elif not (isinstance(step, Shuffle) or (isinstance(step, Cache) and step.where == "memory")):
        return 0
    return size * math.prod(node.before.batch_sizes) * record_bytes(plan, node.before, node.live)


@rule("too-large-for-memory", "warning", needs_data=True)
def too_large_for_memory(context: RuleContext) -> Iterator[Finding]:
    """A shuffle buffer or a memory cache would take over half of this machine's memory."""
    # Only whole plans can be optimised. A held-out split also waits for whatever train has yet to fit.
    is_unfinished = bool(context.planner.errors) or any(plan.pending for plan in context.plans.values())
    for plan, _, node in context.nodes():
        is_whole_shuffle = node.traits.sorts_by_key
        if is_whole_shuffle and (is_unfinished or node.id in [it.id for it in passes.optimize(plan).on_positions]):
            continue
        if (held := bytes_held(plan, node)) > _FEW_BYTES:
            import psutil

            memory = psutil.virtual_memory().total
            if held > memory / 2:
                message = f"as written, '{node.step}' holds {size_text(held)}, and this machine has {size_text(memory)}"
                hints = {
                    "cache": "Use `cache: disk`, or leave it out.",
                    "order": "Put a plain `shuffle` first instead.",
                }
                yield Finding(node, message, hints[node.traits.kind])


@rule("missing-module", "warning")
def missing_module(context: RuleContext) -> Iterator[Finding]:
    """A function's module is neither beside the spec nor on the Python path. It is looked for, and not imported."""
    document = context.document
    users: list[tuple[tuple[str | int, ...], object]] = [(("train", "model"), document.train and document.train.model)]
    users += [(("transforms", number, step.name), step) for number, step in enumerate(document.transforms)]
    for at, user in users:
        if isinstance(user, Map | Python) and user.function and not find_module(user.function, user.folder):
            module = user.function.partition(":")[0]
            package = module.partition(".")[0]
            if not package or importlib.util.find_spec(package) is None:
                hint = f"Put {module.replace('.', '/')}.py beside the spec, or install its package."
                yield Finding((*at, "function"), f"there is no module '{module}' to import", hint)


@rule("missing-library", "error")
def missing_backbone(context: RuleContext) -> Iterator[Finding]:
    """A pretrained model is named, and the extra that loads it is not installed."""
    model = context.document.train and context.document.train.model
    if model and model.backbone and not has_pretrained():
        yield Finding(("train", "model"), "a pretrained model needs another library", install_hint("pretrained"))


@rule("missing-library", "error")
def missing_sound_library(context: RuleContext) -> Iterator[Finding]:
    """Sounds are to be decoded, and the extra that reads them is not installed."""
    for _, _, node in context.nodes():
        if isinstance(node.step, Decode) and node.step.format == "audio" and not has_audio():
            yield Finding(node, "sounds need another library", install_hint("audio"))


@rule("missing-library", "error", needs_data=True)
def missing_heic_library(context: RuleContext) -> Iterator[Finding]:
    """Files to decode are named as HEIC images, and the library that reads them is not installed."""
    if importlib.util.find_spec("pillow_heif") is not None:
        return
    suffixes = tuple(map(os.fsencode, HEIC_SUFFIXES))
    for plan in context.plans.values():
        for node, step in image_decodes(plan):
            flow = node.before
            if node.traits.opens not in flow.index:
                continue
            paths = flow.index[step.field]().take(flow.fit_rows)
            if first := next((path for path in paths if path.lower().endswith(suffixes)), None):
                message = f"{shown_path(os.fsdecode(first))} is a HEIC image, which needs another library"
                yield Finding(node, message, install_hint("heic"))
