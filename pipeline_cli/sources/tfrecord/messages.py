"""Parses or makes one Example or SequenceExample at a time, with protobuf's own code."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any


def parse_message(content: bytes) -> tuple[dict[str, list[Any]], dict[str, list[list[Any]]]]:
    """The features, and the steps of each feature list. Raises ValueError if the bytes are neither message."""
    from google.protobuf.message import DecodeError

    try:
        message = _message_class().FromString(content)
    except DecodeError:
        message = None
    if not message or not (message.features.entry or message.lists.entry):
        raise ValueError("the record is not a tf.train.Example or SequenceExample")
    features = {entry.key: _values(entry.value) for entry in message.features.entry}
    return features, {entry.key: list(map(_values, entry.value.step)) for entry in message.lists.entry}


def example_message(features: Iterable[tuple[str, str, list[Any]]]) -> bytes:
    """Each feature is a name, the list that holds it, such as `float_list`, and its values. Their order is kept."""
    message = _message_class()()
    add = message.features.entry.add
    for name, list_name, values in features:
        getattr(add(key=name).value, list_name).value.extend(values)
    return bytes(message.SerializeToString())


def _values(feature: Any) -> list[Any]:
    return list(feature.bytes_list.value or feature.float_list.value or feature.int64_list.value)


@functools.cache
def _message_class() -> Any:
    """An Example is a SequenceExample with no lists."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    member = descriptor_pb2.FieldDescriptorProto
    # Each member is a name, a type and whether it repeats, in the order of its field number.
    messages: dict[str, list[tuple[str, int | str, bool]]] = {
        "Bytes": [("value", member.TYPE_BYTES, True)],
        "Floats": [("value", member.TYPE_FLOAT, True)],
        "Ints": [("value", member.TYPE_INT64, True)],
        "Feature": [("bytes_list", "Bytes", False), ("float_list", "Floats", False), ("int64_list", "Ints", False)],
        "Entry": [("key", member.TYPE_STRING, False), ("value", "Feature", False)],
        "Features": [("entry", "Entry", True)],
        "Steps": [("step", "Feature", True)],
        "ListEntry": [("key", member.TYPE_STRING, False), ("value", "Steps", False)],
        "Lists": [("entry", "ListEntry", True)],
        "Example": [("features", "Features", False), ("lists", "Lists", False)],
    }
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    for name, members in messages.items():
        message = file.message_type.add(name=name)
        for number, (key, kind, repeats) in enumerate(members, 1):
            typed = {"type": member.TYPE_MESSAGE, "type_name": kind} if isinstance(kind, str) else {"type": kind}
            label = member.LABEL_REPEATED if repeats else member.LABEL_OPTIONAL
            message.field.add(name=key, number=number, label=label, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))
