"""The step that turns conversations into ids, and marks those that a language model is to learn."""

from __future__ import annotations

import datetime
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import JsonValue, model_validator

from pipeline_cli.core.diagnostics import SpecError, notices
from pipeline_cli.core.fields import Field
from pipeline_cli.core.kinds import PATH
from pipeline_cli.core.markers import AsWritten, PathOption
from pipeline_cli.core.options import Name, invalid, option
from pipeline_cli.io.store.fingerprints import library_versions
from pipeline_cli.modalities.text.chats.conversations import (
    Conversation,
    bad_conversation,
    conversation_of,
    items_in,
    messages_in,
    text_in,
    text_of,
)
from pipeline_cli.modalities.text.chats.published import chat_templates, is_template_name, special_tokens
from pipeline_cli.modalities.text.chats.tokenizer_classes import as_transformers_loads
from pipeline_cli.modalities.text.encoders.encoding import of_each_text
from pipeline_cli.modalities.text.encoders.published import PublishedTokenizer, remembered
from pipeline_cli.modalities.text.kinds import LossMask, Tokens
from pipeline_cli.steps.base import Node, ReadPass, Scope, Step, Traits, map_traits, refuse_after_batch
from pipeline_cli.steps.blocks import Block, Record, elements
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.kernels import BlockKernel, FieldAllocator

if TYPE_CHECKING:
    from pipeline_cli.modalities.text.chats.encoding import ChatEncoder

_FIELD_OPTIONS = ("field", "prompt", "response", "system", "tools")
_USUAL_FIELDS = ("messages", "conversations", "conversation")
# Enough for the tokenizer's threads, while the working arrays of long conversations stay small.
_CONVERSATIONS_AT_ONCE = 256
# The variables that `chat` gives a template itself.
_OWN_VARIABLES = ("messages", "tools", "documents", "add_generation_prompt")


class Chat(Step):
    """Writes a conversation with the tokenizer's chat template, and gives its `tokens` and their `loss_mask`.

    The ids are those of transformers' `apply_chat_template`. The mask is 1 on what the assistant says, and on the token
    that ends its turn.

    Nothing is cut or padded.

    Messages may be a list or JSON text, and a `content` may be a list of text parts. An answer may have `tool_calls`
    and `reasoning_content`, and one with `weight: 0` is not learnt. In CSV, a `response` such as 2.50 is learnt as it
    is written. The null keys that Parquet adds to each object are dropped. JSON Lines keeps the order of a call's
    arguments, and Parquet does not. If the template prints the date and there is no `date`, the tokens change each day,
    and are made again.

    The mask uses no `{% generation %}` block. The template is run with a probe in an answer's place, and what differs
    is masked. That also holds for templates that trim, add a system turn, or drop earlier reasoning.

    - Tool calls and reasoning are learnt. Headers, tool results and the line break after a turn's end are not.
    - A token that spans the header and the answer is learnt. Where a template has no end token, so is the text that
      closes the turn.
    - A mask is never all zeros. These make a bad record: no answer, an unknown role, a part that is not text, tool
      calls that the template would leave out, an error that it raises, and an answer that cannot be found.
    - A template runs in Jinja's sandbox. It is stopped after 2 seconds or 33 million characters on one conversation.

    For `GPT2Tokenizer` and `LlamaTokenizer`, transformers splits text in its own way, whatever `tokenizer.json` says.
    `chat` follows transformers, and `tokenize` follows the file. For SmolLM2 they differ only at some white space
    before a digit.
    """

    name = "chat"

    tokenizer: Annotated[str, PathOption(is_published=True)] = option(
        "hf://NAME, a folder, or a tokenizer.json.", min_length=1
    )
    field: Name | None = option(
        "The field with the messages, each with `role` and `content`, or `from` and `value`. "
        "By default `messages` or `conversations`.",
        None,
    )
    prompt: Name | None = option("In place of `field`, the one with the user's text, or with some messages.", None)
    response: Name | None = option("With `prompt`, the field with the answer.", None)
    system: Name | None = option("A field with a system message, which is put first unless it is empty.", None)
    tools: Name | None = option("The field with the schemas of the tools. By default `tools`, if there is one.", None)
    template: Annotated[str | None, PathOption(on_disk=True, is_name=is_template_name)] = option(
        "A Jinja file, or the name of one of the tokenizer's templates. By default the tokenizer's own.",
        None,
        min_length=1,
    )
    variables: dict[str, JsonValue] = option("More values for the template, such as `enable_thinking: false`.", {})
    date: Annotated[str | None, AsWritten()] = option(
        "The day that a template takes for today, as in 2025-01-31. By default the day on which the spec is loaded.",
        None,
    )

    @model_validator(mode="after")
    def _is_sound(self) -> Self:
        if self.field and (self.prompt or self.response):
            raise invalid("give either `field`, or `prompt` and `response`", at=("field",))
        if bool(self.prompt) != bool(self.response):
            raise invalid("`prompt` and `response` go together", at=("prompt" if self.prompt else "response",))
        if taken := [name for name in self.variables if name in _OWN_VARIABLES]:
            raise invalid(f"`chat` sets '{taken[0]}' itself", at=("variables", taken[0]))
        try:
            datetime.date.fromisoformat(self.date or "2025-01-31")
        except ValueError:
            raise invalid(f"'{self.date}' is no day", "Write it as 2025-01-31.", at=("date",)) from None
        return self

    def fingerprint(self) -> object:
        # The store's key also covers what is loaded: the tokenizer, the templates, and the date if they print it.
        return [super().fingerprint(), library_versions("tokenizers")]

    def settled(self, flow: Flow) -> Self:
        fields = flow.schema.fields
        usual = None if self.prompt else next(filter(fields.__contains__, _USUAL_FIELDS), _USUAL_FIELDS[0])
        # A column in which every record's list is empty is not text.
        has_tools = "tools" in fields and fields["tools"].is_text
        return self.model_copy(
            update={"field": self.field or usual, "tools": self.tools or ("tools" if has_tools else None)}
        )

    def adds(self) -> list[str]:
        return ["tokens", "loss_mask"]

    def takes_as_text(self) -> list[str]:
        return [name for name in (self.prompt, self.response, self.system) if name]

    @property
    def _read_fields(self) -> dict[str, str]:
        """By the option that names each."""
        return {key: name for key in _FIELD_OPTIONS if (name := getattr(self, key))}

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        refuse_after_batch(self, flow)
        for key, name in self._read_fields.items():
            field = flow.schema.need(name, (key,))
            if field.kind == PATH:
                hint = "Read the files first, with `decode: text`."
                raise SpecError("invalid-value", f"'{name}' is a path, not a conversation", hint, (key,))
            is_number = field.dtype not in ("string", None)
            if len(field.shape or ()) > (key != "system") or (is_number and (key == "field" or field.shape)):
                raise SpecError("invalid-value", f"'{name}' is {field}, not text or a list of messages", at=(key,))
        if "tokens" in flow.schema.fields and isinstance(flow.schema.fields["tokens"].kind, Tokens):
            raise SpecError("invalid-value", "this would replace the earlier 'tokens'", "Rename those first.")
        fit = scope.learned or {}
        made_from = frozenset(self._read_fields.values()) - set(self.adds())
        tokens = Tokens(made_from, fit.get("padding", 0), self.tokenizer, fit.get("size"), fit.get("end"))
        mask = LossMask(frozenset(["tokens"]))
        after = flow.writing({"tokens": Field("int32", (None,), tokens), "loss_mask": Field("uint8", (None,), mask)})
        return after.thinned() if scope.skip_errors else after

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        reads = self._read_fields.values()
        return map_traits(
            reads, self.adds(), takes="batch", may_fail=True, may_drop=scope.skip_errors, costly=True, may_reshape=True
        )

    def learns(self) -> Literal["types"]:
        return "types"

    def learn_by_running(self, flow: Flow, blocks: ReadPass) -> Any:
        """Loads the tokenizer and its templates. Never while planning, so that checking a spec needs no network."""
        try:
            published = as_transformers_loads(PublishedTokenizer.read(self.tokenizer))
            ids = published.ids()
        except SpecError as error:
            raise error.under("tokenizer") from None
        templates = chat_templates(published, self.template)
        fit = {
            "definition": published.definition,
            "templates": templates,
            "variables": special_tokens(published) | self.variables,
            "date": self._day() if any("strftime_now" in source for source in templates.values()) else None,
        }
        # A template that cannot be used is the spec's fault, and not that of each record.
        size = remembered("the trial of a chat template", fit, lambda: self.encoder(fit).vocabulary.size)
        tools = self.settled(flow).tools
        if tools and not any("tools" in source for source in templates.values()):
            notices.warning("warning: the chat template does not write tools, so a model will not see '%s'.", tools)
        # Padding is not learnt, so any id will do that the model has.
        return fit | {"size": size, "padding": ids.padding or 0, "end": ids.end}

    def _day(self) -> str:
        if self.date:
            return self.date
        today = datetime.date.today().isoformat()
        notices.info("The chat template prints the date. To get the same tokens tomorrow, give `date: %s`.", today)
        return today

    def encoder(self, fit: dict[str, Any]) -> ChatEncoder:
        """Raises SpecError."""
        from pipeline_cli.modalities.text.chats.encoding import ChatEncoder
        from pipeline_cli.modalities.text.chats.sandbox import TemplateFailure

        try:
            return ChatEncoder(fit)
        except TemplateFailure as error:
            at = ("template" if self.template else "tokenizer",)
            raise SpecError("bad-model", f"the chat template cannot be used: {error}", at=at) from None

    def conversation(self, record: Record) -> Conversation:
        """Of a record with the fields that a settled step reads. Raises RecordError."""
        if self.prompt and self.response:
            items = messages_in(record[self.prompt], self.prompt, "user")
            items += messages_in(record[self.response], self.response, "assistant")
        else:
            items = items_in(record[str(self.field)], str(self.field))
        tools = items_in(record[self.tools], self.tools) if self.tools else []
        conversation = conversation_of(items, tools)
        if self.prompt and not text_of(conversation.messages[0]).strip() and len(items) == 2:
            raise bad_conversation(f"'{self.prompt}' is empty, so the answer has no question")
        if self.system and (system := text_in(record[self.system], self.system)):
            conversation.messages.insert(0, {"role": "system", "content": system})
        return conversation

    def kernel(self, node: Node, seed: int) -> BlockKernel:
        encoder, names = self.encoder(node.scope.learned), list(self._read_fields.values())

        def run(block: Block, _: FieldAllocator) -> Block:
            records = list(elements([{name: block[name] for name in names}]))
            written: Block = {"tokens": [], "loss_mask": []}
            for first in range(0, len(records), _CONVERSATIONS_AT_ONCE):
                some = records[first : first + _CONVERSATIONS_AT_ONCE]
                ids, mask, lengths = encoder.encode(list(map(self.conversation, some)))
                written["tokens"] += of_each_text(ids, lengths)
                written["loss_mask"] += of_each_text(mask, lengths)
            return written

        return BlockKernel(run, takes_lists=True)
