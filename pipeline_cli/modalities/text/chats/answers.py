"""Writes a conversation with a chat template, and finds where in the text the assistant's answers lie.

An answer runs from where the model would begin to write, to the end of the mark that closes its turn. Searching for
its words would be wrong, since a template may trim or rewrite them, and a question may hold them too. So the template
is run again with a probe in the answer's place, and the answer is what differs. Where that also changes other turns,
the conversation is written up to the answer, which must then be how the whole text begins.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import re
from collections.abc import Mapping
from typing import Any

from pipeline_cli.modalities.text.chats.conversations import (
    REASONING_KEYS,
    Conversation,
    Message,
    bad_conversation,
    is_answer,
    text_of,
)
from pipeline_cli.modalities.text.chats.sandbox import SandboxedTemplate, TemplateFailure

# The first character of some text, and the one after its last.
Span = tuple[int, int]
# The number of one of the texts that a template writes around the messages' contents, with an offset in it.
_Place = tuple[int, int]
# The text before the first content, the one after each content, and where each answer begins and ends.
_Outline = tuple[str, list[str], list[tuple[_Place, _Place]]]

# Digits, since no filter of a template changes those.
_PROBE = "7305918264"
_QUESTION = {"role": "user", "content": "2846019537"}
_ARGUMENTS = {"type": "object", "properties": {"x": {"type": "string", "description": "X"}}, "required": ["x"]}
_TOOL = {"type": "function", "function": {"name": "f", "description": "F", "parameters": _ARGUMENTS}}
# Sequences of roles. Most data sets have a few dozen.
_MOST_OUTLINES = 512


class ChatTemplate:
    """A template, with what some trial conversations have shown of how it frames an answer."""

    def __init__(self, source: str, variables: Mapping[str, Any], special_tokens: re.Pattern[str]) -> None:
        """Raises TemplateFailure if it cannot write a question and an answer."""
        self._template = SandboxedTemplate(source, variables)
        self._writes_calls = "tool_calls" in source
        self._special = special_tokens
        self._outline = functools.lru_cache(_MOST_OUTLINES)(self._outlined)
        self._takes_parts = self._writes_plainly([{"type": "text", "text": _PROBE}])
        self._needs_parts = self._takes_parts and not self._writes_plainly(_PROBE)
        answered = [_QUESTION, {"role": "assistant", "content": _PROBE}]
        before, found, self._tail = self._tried(self._in_parts(answered)).rpartition(_PROBE)
        if not found:
            raise TemplateFailure("it does not write what the assistant says")
        self._opening = self._opening_in(before)
        self._endings = self._endings_after(answered, str(variables.get("eos_token", "")))

    def written(self, conversation: Conversation) -> tuple[str, list[Span]]:
        """The conversation's text, and where its answers lie. Raises RecordError."""
        messages, tools = conversation
        plain_roles = [it["role"] for it in messages if len(it) == 2 and isinstance(it.get("content"), str)]
        is_plain = not tools and len(plain_roles) == len(messages)
        if not is_plain and not self._writes_calls and any("tool_calls" in message for message in messages):
            hint = "Give `chat` a `template` that writes them, or skip these with `on_error: skip` and `max_errors`."
            raise bad_conversation("the chat template would leave out this conversation's tool calls", hint)
        try:
            text = self._render(messages if is_plain else self._with_content_that_suits(messages), tools)
        except TemplateFailure as error:
            if any("content" not in message for message in messages):
                # A call may come with no text, which not every template allows for.
                return self.written(Conversation([{"content": ""} | message for message in messages], tools))
            raise bad_conversation(f"the chat template fails on this conversation: {error}") from None
        outline = self._outline(*plain_roles) if is_plain else None
        spans = outline and _spans_by_outline(outline, text, messages)
        spans = spans or self._spans(text, self._with_content_that_suits(messages), tools)
        if not spans:
            hint = "The template must write each answer once, in its own place. Give `chat` another `template`."
            raise bad_conversation("the answers cannot be found in what the chat template writes", hint)
        return text, spans

    def _render(self, messages: list[Message], tools: list[Any] | None = None, *, prompting: bool = False) -> str:
        messages = self._in_parts(messages)
        return self._template.render(messages=messages, tools=tools, documents=None, add_generation_prompt=prompting)

    def _in_parts(self, messages: list[Message]) -> list[Message]:
        """With each text as a list of one part, for a template that reads nothing else."""
        if not self._needs_parts:
            return messages
        return [
            it | {"content": [{"type": "text", "text": it["content"]}]} if isinstance(it.get("content"), str) else it
            for it in messages
        ]

    def _with_content_that_suits(self, messages: list[Message]) -> list[Message]:
        """A template that knows no parts would print them as Python does."""
        suited = []
        for message in messages:
            if isinstance(message.get("content"), list) and not self._takes_parts:
                message = message | {"content": text_of(message)}
            suited.append(message)
        return suited

    # Trial conversations.

    def _tried(self, messages: list[Message], *, prompting: bool = False) -> str:
        """Some templates fail with no tools, or with no system message."""
        render = functools.partial(self._template.render, documents=None, add_generation_prompt=prompting)
        with contextlib.suppress(TemplateFailure):
            return render(messages=messages, tools=None)
        with contextlib.suppress(TemplateFailure):
            return render(messages=messages, tools=[_TOOL])
        return render(messages=[{"role": "system", "content": "0"}, *messages], tools=None)

    def _writes_plainly(self, content: Any) -> bool:
        messages = [{"role": role, "content": content} for role in ("user", "assistant")]
        try:
            text = self._tried(messages)
        except TemplateFailure:
            return False
        return text.count(_PROBE) >= 2 and not re.search(rf"text['\"]: ['\"]{_PROBE}", text)

    def _opening_in(self, before: str) -> str:
        """What comes between the generation prompt and an answer, such as an empty thought. The model writes that."""
        asked = self._in_parts([_QUESTION])
        prompt = self._tried(asked, prompting=True)
        opening = before[_common_length(prompt, before) :]
        # With no generation prompt, what follows the question may be the assistant's header.
        has_prompt = prompt != self._tried(asked)
        is_header = not has_prompt and not opening.isspace()
        return "" if is_header or _QUESTION["content"] in opening else opening

    def _endings_after(self, answered: list[Message], end_token: str) -> list[str]:
        """What closes the last answer, and what closes an earlier one. The longer comes first."""
        tail = earlier_tail = self._tail
        with contextlib.suppress(TemplateFailure):
            text = self._tried(self._in_parts([*answered, _QUESTION, {"role": "assistant", "content": "0"}]))
            earlier_tail = text.partition(_PROBE)[2].partition(_QUESTION["content"])[0] or tail
        shared = tail[: _common_length(tail, earlier_tail)]
        if mark := self._special.search(shared):
            # Some templates write the end token straight after the mark that closes a turn.
            return [shared[: mark.end()] + (end_token if shared.startswith(end_token, mark.end()) else "")]
        last_mark, earlier_mark = self._special.search(tail), self._special.match(earlier_tail)
        # With no special token, plain text closes a turn, if only a line break.
        plain = shared.rstrip() or shared
        endings = [tail[: last_mark.end()] if last_mark else plain, earlier_mark[0] if earlier_mark else plain]
        return sorted(endings, key=len, reverse=True)

    # Finding the answers of any conversation.

    def _spans(self, text: str, messages: list[Message], tools: list[Any] | None) -> list[Span] | None:
        probe = _PROBE
        while probe in text:
            probe += _PROBE[: len(probe) % 7 + 1] + probe
        spans: list[Span] = []
        for number in (number for number, message in enumerate(messages) if is_answer(message)):
            stand_in = {"role": "assistant", "content": probe}
            probed = ""
            with contextlib.suppress(TemplateFailure):
                probed = self._render([*messages[:number], stand_in, *messages[number + 1 :]], tools)
            if probed == text:
                # The template leaves this turn out.
                continue
            start, end = self._around(probe, probed, text)
            if not probed:
                start, end = self._call_in_turn(probe, text, messages, number, tools)
            try:
                start = self._start_by_prefix(text, messages[:number], tools) if start is None else start
                end = self._end_by_prefix(text, messages[: number + 1], tools) if end is None else end
            except TemplateFailure:
                return None
            if start is None or end is None or not (spans[-1][1] if spans else 0) <= start <= end:
                return None
            if start < end:
                spans.append((start, end))
        return spans

    def _around(self, probe: str, probed: str, text: str) -> tuple[int | None, int | None]:
        """Where the answer in `text` begins and ends, for each side on which the text with the probe is the same."""
        if probed.count(probe) != 1:
            return None, None
        before, _, after = probed.partition(probe)
        before = before.removesuffix(self._opening)
        start = len(before) if text.startswith(before) else None
        if start is None and text.startswith(before.rstrip()):
            start = _common_length(before, text)
        after = after.removeprefix(next(filter(after.startswith, self._endings), ""))
        return start, len(text) - len(after) if text.endswith(after) else None

    def _call_in_turn(
        self, probe: str, text: str, messages: list[Message], number: int, tools: list[Any] | None
    ) -> tuple[int | None, int | None]:
        """For a template that allows one answer to a question, so that the probe cannot stand for a call alone.

        It stands for the rest of the turn, which shows the start. The call is then written as the last message.
        """
        probed = [*messages[:number], {"role": "assistant", "content": probe}]
        later_turns = itertools.dropwhile(lambda it: it["role"] != "user", messages[number:])
        try:
            start, _ = self._around(probe, self._render([*probed, *later_turns], tools), text)
            so_far = self._render(messages[: number + 1], tools)
            first, stop = self._around(probe, self._render(probed, tools), so_far)
        except TemplateFailure:
            return None, None
        if start is None or first is None or stop is None or not text.startswith(so_far[first:stop], start):
            return None, None
        return start, start + stop - first

    def _start_by_prefix(self, text: str, earlier: list[Message], tools: list[Any] | None) -> int | None:
        for messages in (earlier, _without_reasoning(earlier)):
            prompt = self._render(messages, tools, prompting=True)
            if text.startswith(prompt):
                return len(prompt)
        return None

    def _end_by_prefix(self, text: str, so_far: list[Message], tools: list[Any] | None) -> int | None:
        after_ending = self._tail.removeprefix(next(filter(self._tail.startswith, self._endings), ""))
        for messages in (so_far, _without_reasoning(so_far)):
            written = self._render(messages, tools).removesuffix(after_ending)
            if text.startswith(written):
                return len(written)
        return None

    # The quick way, for messages of plain text. It needs no further run of the template.

    def _outlined(self, *roles: str) -> _Outline | None:
        """Runs the template on messages that hold only their numbers."""
        contents = [f"{_QUESTION['content']}{number:09}" for number in range(len(roles))]
        messages = [{"role": role, "content": content} for role, content in zip(roles, contents, strict=True)]
        try:
            text = self._render(messages)
        except TemplateFailure:
            return None
        pieces = re.split(f"({_QUESTION['content']}[0-9]{{9}})", text)
        if pieces[1::2] != contents or not (spans := self._spans(text, messages, None)):
            return None
        starts = list(itertools.accumulate(map(len, pieces), initial=0))[::2]
        places = []
        for edge in itertools.chain.from_iterable(spans):
            number = sum(start <= edge for start in starts) - 1
            places.append((number, edge - starts[number]))
        return pieces[0], pieces[2::2], list(zip(places[::2], places[1::2], strict=True))


def _spans_by_outline(outline: _Outline, text: str, messages: list[Message]) -> list[Span] | None:
    """None unless the text is exactly the outline with the contents put in, trimmed or not."""
    head, frames, answers = outline
    starts, position = [0], len(head)
    for number, frame in enumerate(frames):
        written = messages[number]["content"] + frame
        if not text.startswith(written, position):
            written = messages[number]["content"].strip() + frame
            if not text.startswith(written, position):
                return None
        position += len(written)
        starts.append(position - len(frame))
    if position != len(text) or not text.startswith(head):
        return None
    return [(starts[first] + start, starts[last] + end) for (first, start), (last, end) in answers]


def _common_length(first: str, second: str) -> int:
    return len(os.path.commonprefix([first, second]))  # noqa: RUF071


def _without_reasoning(messages: list[Message]) -> list[Message]:
    return [{key: value for key, value in it.items() if key not in REASONING_KEYS} for it in messages]
