"""Reads a record's conversation into the messages that a chat template expects, whichever way the data spells it."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import from_json

from pipeline_cli.core.wording import quoted
from pipeline_cli.steps.kernels import RecordError

Message = dict[str, Any]

_ROLES = {
    "system": "system",
    "developer": "developer",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "function",
    "ipython": "ipython",
    # ShareGPT's names.
    "human": "user",
    "gpt": "assistant",
    "chatgpt": "assistant",
    "model": "assistant",
    "function_call": "assistant",
    "observation": "tool",
    "function_response": "tool",
}
# Data sets and templates differ in where they keep an answer's reasoning.
REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")


class Conversation(NamedTuple):
    """Messages with a `role` and a `content`, and the JSON schemas of the tools that the assistant may call."""

    messages: list[Message]
    tools: list[Any] | None = None


def bad_conversation(message: str, hint: str | None = None) -> RecordError:
    return RecordError(message, "bad-conversation", hint)


def is_answer(message: Message) -> bool:
    """Whether a model is to learn it. OpenAI's format gives the weight 0 to an answer that is only context."""
    return message["role"] == "assistant" and message.get("weight") != 0


def conversation_of(items: list[Any], tools: list[Any]) -> Conversation:
    """From messages and tools as JSON gives them. Raises RecordError."""
    if not items:
        raise bad_conversation("the conversation has no messages")
    messages = [_message(item, number) for number, item in enumerate(items, 1)]
    # Parquet gives every object all the keys that any other has, as nulls. A model must not learn to write those.
    is_padded = None in items[0].values() and all(item.keys() == items[0].keys() for item in items)
    if is_padded:
        messages = _without_nulls(messages)
    if not any(map(_is_full_answer, reversed(messages))):
        hint = "A model learns from the assistant's messages alone."
        is_blank = any(map(is_answer, messages))
        raise bad_conversation("the conversation has no answer" + (" but an empty one" if is_blank else ""), hint)
    if tools and not all(isinstance(tool, dict) for tool in tools):
        raise bad_conversation(f"the tools should be JSON objects, but are {quoted(tools)}")
    if tools and (is_padded or _has_null_property(tools)):
        tools = _without_nulls(tools)
    return Conversation(messages, tools or None)


def items_in(value: Any, name: str) -> list[Any]:
    """The list that a field holds: as one JSON text, or as a JSON text for each item. Raises RecordError."""
    try:
        if isinstance(value, np.ndarray) and value.ndim:
            return list(_parsed(b"[%b]" % b",".join(value.tolist())))
        text = text_in(value, name)
        items = _parsed(text) if text.strip() else None
    except (ValueError, RecursionError, TypeError) as error:
        is_list = isinstance(value, np.ndarray) and value.ndim
        shown = text_in(value.tolist()[0] if is_list else value, name)
        hint = "For plain text, give `chat` a `prompt` and a `response`."
        if shown.startswith("[{'"):
            hint = "That is how Python prints a list. Apply `json.dumps` to the column, or save it as JSON Lines."
        elif shown.startswith("[{") and isinstance(error, json.JSONDecodeError):
            hint = f"It is not valid JSON. {error}."
        raise bad_conversation(f"'{name}' should be a list of JSON objects, but has {quoted(shown)}", hint) from None
    if not isinstance(items, list | None):
        raise bad_conversation(f"'{name}' should be a list of JSON objects, but is {quoted(items)}")
    return items or []


def text_in(value: Any, name: str) -> str:
    """A single value as text. An answer may well be a number. Raises RecordError."""
    if isinstance(value, np.ndarray):
        value = value[()]
    if isinstance(value, np.floating):
        return "" if np.isnan(value) else np.format_float_positional(value, trim="-")
    try:
        return value.decode() if isinstance(value, bytes) else str(value)
    except UnicodeDecodeError:
        raise RecordError(f"'{name}' is not UTF-8 text", "bad-encoding") from None


def messages_in(value: Any, name: str, role: str) -> list[Any]:
    """A prompt or a response: a text, which is one message of this role, or else a list of messages."""
    if isinstance(value, np.ndarray) and value.ndim:
        return items_in(value, name)
    text = text_in(value, name)
    if text.startswith('[{"'):
        # Parquet gives a list of messages as one text, but an answer may also be JSON in its own right.
        try:
            items = items_in(value, name)
        except RecordError:
            items = []
        if items and all(isinstance(item, dict) and {"role", "content"} <= item.keys() for item in items):
            return items
    return [{"role": role, "content": text}]


def text_of(message: Message) -> str:
    """Its content, with any parts joined."""
    content = message.get("content", "")
    if isinstance(content, list):
        return "".join(part["text"] for part in content)
    return content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)


def _parsed(text: str | bytes) -> Any:
    """Pydantic's parser is the faster. Python's also takes half of a surrogate pair, which is then named as that."""
    try:
        return from_json(text)
    except ValueError:
        return json.loads(text)


def _message(item: Any, number: int) -> Message:
    if not isinstance(item, dict):
        raise bad_conversation(f"message {number} should be an object with a role, but is {quoted(item)}")
    if len(item) == 2 and item.get("role") in ("user", "assistant", "system") and type(item.get("content")) is str:
        return item
    # As in transformers, a template never sees a null, which it would print as "None".
    message = {key: value for key, value in item.items() if value is not None}
    if "role" not in message and "from" in message:
        names = {"from": "role", "value": "content"}
        message = {names.get(key, key): value for key, value in message.items()}
    if "role" not in message:
        raise bad_conversation(f"message {number} has no 'role' or 'from', only {quoted(list(message))}")
    written = message["role"]
    if not isinstance(written, str) or written.lower() not in _ROLES:
        hint = "The roles are system, user, assistant and tool, or ShareGPT's human and gpt."
        raise bad_conversation(f"message {number} has the unknown role {quoted(written)}", hint)
    message["role"] = _ROLES[written.lower()]
    if written == "function_call":
        message = {"role": "assistant", "content": "", "tool_calls": _calls(message.get("content"), number)}
    return _with_checked_content(message, number)


def _with_checked_content(message: Message, number: int) -> Message:
    # An empty list would make some templates write a call.
    if not message.get("tool_calls", True):
        del message["tool_calls"]
    if isinstance(message.get("tool_calls"), str):
        message["tool_calls"] = items_in(message["tool_calls"], "tool_calls")
    if reasoning := [message[key] for key in REASONING_KEYS if key in message]:
        message = {"thinking": reasoning[0], **message, "reasoning_content": reasoning[0]}
    content = message.get("content")
    if content is None and "tool_calls" not in message:
        raise bad_conversation(f"message {number} has no 'content' or 'value', or a null one")
    is_result = message["role"] not in ("system", "developer", "user", "assistant")
    if isinstance(content, list) and not all(map(_is_text_part, content)):
        if not is_result:
            other = next(part for part in content if not _is_text_part(part))
            raise bad_conversation(f"message {number} has a part that is not text: {quoted(other)}")
        message["content"] = json.dumps(content, ensure_ascii=False)
    elif isinstance(content, int | float):
        message["content"] = json.dumps(content)
    elif isinstance(content, dict) and not is_result:
        raise bad_conversation(f"the content of message {number} should be text, but is {quoted(content)}")
    return message


def _calls(content: Any, number: int) -> list[Message]:
    """ShareGPT writes one call, or a list of them, as JSON text."""
    try:
        calls = json.loads(content) if isinstance(content, str) else content
    except (ValueError, RecursionError):
        calls = None
    calls = calls if isinstance(calls, list) else [calls]
    if not all(isinstance(call, dict) and "name" in call for call in calls):
        raise bad_conversation(f"message {number} should be a call with a name, but is {quoted(content)}")
    return [{"type": "function", "function": call} for call in calls]


def _is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str)


def _is_full_answer(message: Message) -> bool:
    return is_answer(message) and ("tool_calls" in message or bool(text_of(message).strip()))


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _has_null_property(value: Any) -> bool:
    """No JSON schema has one, so the nulls are Parquet's."""
    if isinstance(value, dict):
        properties = value.get("properties")
        if isinstance(properties, dict) and None in properties.values():
            return True
        value = list(value.values())
    return isinstance(value, list) and any(map(_has_null_property, value))
