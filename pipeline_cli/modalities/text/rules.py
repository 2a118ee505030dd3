"""The rules that find tokens which a network would misread."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from pipeline_cli.compiler.rules.rule import RuleContext, rule
from pipeline_cli.core.diagnostics import Diagnostic, SpecError, shown_path
from pipeline_cli.modalities.text.chats.conversations import text_of
from pipeline_cli.modalities.text.encoders.published import folder_of
from pipeline_cli.modalities.text.kinds import Tokens
from pipeline_cli.modalities.text.padding_rules import cut_before_pack, heavy_padding
from pipeline_cli.modalities.text.start_marks import doubled_by_template, doubled_by_tokenizer
from pipeline_cli.modalities.text.steps.chat import Chat
from pipeline_cli.modalities.text.steps.tokenize import Tokenize
from pipeline_cli.steps.base import Node
from pipeline_cli.steps.blocks import Record, elements
from pipeline_cli.steps.kernels import RecordError

# Of each split, spread over it. A start mark comes from whatever wrote a file, so many records have it or none.
_RECORDS_SAMPLED = 32


@rule("model-mismatch", "error")
def foreign_tokenizer(context: RuleContext) -> Iterator[SpecError]:
    """A pretrained network is given the tokens of another tokenizer than its own."""
    model = context.document.train.model if context.document.train else None
    if not (context.supervision and model and model.backbone):
        return
    features = {name: context.plans["train"].result.schema.fields[name] for name in context.supervision.features}
    if any(field.is_raster for field in features.values()):
        # The network is then for that feature.
        return
    for name, field in features.items():
        if isinstance(field.kind, Tokens) and field.kind.tokenizer != model.backbone:
            message = f"'{name}' is not from the tokenizer of '{model.backbone}', so its ids would mean other words"
            yield context.error(("train", "model"), message, "Name it as the `tokenizer`, or leave out `tokenize`.")


@rule("doubled-start", "warning", needs_data=True)
def doubled_start(context: RuleContext) -> Iterator[SpecError]:
    """Texts begin with the start mark that `tokenize` or a chat template adds, so a model would get it twice."""
    for _, _, node in context.nodes():
        step = node.step
        if isinstance(step, Tokenize) and step.tokenizer:
            values = (record[str(step.field)] for record in _sampled(node))
            texts = [value.decode(errors="replace") for value in values if isinstance(value, bytes)]
            if mark := doubled_by_tokenizer(texts, step.tokenizer):
                message = f"texts in '{step.field}' begin with {mark}, and the tokenizer adds another"
                hint = "Take it out of the texts. If a chat template wrote them, give the messages to `chat` instead."
                yield context.error(node, message, hint)
        elif isinstance(step, Chat):
            messages = _first_messages(step, node)
            if mark := doubled_by_template(messages, step.tokenizer, step.template):
                message = f"conversations begin with {mark}, and the chat template writes it as well"
                yield context.error(node, message, "Give `chat` the plain messages, with no template applied to them.")


def _sampled(node: Node) -> Iterator[Record]:
    """What the step reads of some records, if the index has that."""
    flow, names = node.before, node.traits.reads or frozenset()
    if names <= flow.index.keys() and len(flow.fit_rows):
        rows = flow.fit_rows[:: len(flow.fit_rows) // _RECORDS_SAMPLED + 1]
        yield from elements([{name: flow.index[name]().take(rows) for name in names}])


def _first_messages(step: Chat, node: Node) -> Iterator[str]:
    """A system message may come before the one that matters."""
    for record in _sampled(node):
        with contextlib.suppress(RecordError):
            yield from map(text_of, step.conversation(record).messages[:2])


@rule("two-tokenizers", "warning")
def two_tokenizers(context: RuleContext) -> Iterator[Diagnostic]:
    """Steps name different published tokenizers, so one id stands for different text. The parts of a mix count too."""
    first = None
    for within in (*map(RuleContext, context.planner.parts.values()), context):
        for _, _, node in within.nodes():
            if isinstance(node.step, Tokenize | Chat) and node.step.tokenizer and node.number is not None:
                name = folder_of(node.step.tokenizer)
                first = first or name
                if name != first:
                    message = f"this step has the tokenizer '{shown_path(name)}', but another has '{shown_path(first)}'"
                    hint = "Name the same one in both. If they are for two models, list this code under `ignore`."
                    yield within.planner.spec.locate(within.error(node, message, hint))


RULES = [foreign_tokenizer, doubled_start, two_tokenizers, heavy_padding, cut_before_pack]
